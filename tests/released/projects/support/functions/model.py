"""The example's model is scripted, so that it runs with no account and no key. The README shows how to switch."""

from stepward.models import ScriptedModel

model = ScriptedModel(
    [
        {"calls": [{"name": "find_order", "args": {"order_id": "A-1001"}}]},
        {"calls": [{"name": "issue_refund", "args": {"order_id": "A-1001", "amount": "49.99"}}]},
        {"text": "I have refunded 49.99 for the kettle."},
    ]
)
