"""An approver's edit is tried before it is stored, and what an approval keeps when an edit replaces it."""

import pytest

from stepward.errors import InvalidValue
from support.projects import TOOLS, call

PROJECT = {
    "flow": 'agent = Agent("Help.", tools=["pay", "refund", "card"])',
    "tools": TOOLS
    + '''
@tool
def card(number: Detokenise[str], amount: int):
    """Charge a card."""
''',
    "policy": """
        @rule(tools=["pay", "card"])
        def size(call, run):
            if run.total("pay", "amount") + call.args["amount"] > 1000:
                return Decision.reject("over the limit")
            return Decision.interrupt("check", 2, editable=["amount"], escalate_after=60, escalate_to="heads")

        @rule(tools=["refund"])
        def large(call, run):
            if call.args["amount"] > 100:
                return Decision.interrupt("large", approvers=2, editable=["amount"])
    """,
}
TOKEN = "<VAULT:CARD_0123456789ABCDEF>"


def tried(run, **args):
    """Vote with an edit as the API does, and return what policy said of it."""
    answer = {}

    def is_edit(vote):
        answer.update(run.judge.try_edit(run.step(), vote))
        return "unchanged" not in answer

    run.vote("ann", args=args, is_edit=is_edit)
    return answer


@pytest.mark.parametrize(
    ("amounts", "edited", "answer"),
    [
        pytest.param([5], 6, {}, id="another amount"),
        pytest.param([5], "5.00", {"unchanged": True}, id="the same amount, written otherwise"),
        pytest.param([5], 1001, {"rejected": "over the limit"}, id="one that a rule rejects"),
        pytest.param([5, 600], 500, {"rejected": "over the limit"}, id="one that leaves no room for the next call"),
    ],
)
def test_what_policy_says_of_an_edit(bench, amounts, edited, answer):
    run = bench.start().reply(*(call("pay", amount=amount) for amount in amounts))
    assert tried(run, amount=edited) == answer


def test_an_edit_that_turns_out_to_change_nothing_is_a_plain_vote(bench):
    run = bench.start().reply(call("pay", amount=5)).vote("bo")
    tried(run, amount="5.00")
    assert (run.drain().ran, "args" in run.facts("vote")[-1]) == ([("pay", {"amount": "5", "to": "shop"})], False)


def test_an_invalid_edit_is_not_stored(bench):
    run = bench.start().reply(call("pay", amount=5))
    with pytest.raises(InvalidValue, match="amount"):
        tried(run, amount="lots")
    assert run.facts("vote") == []


def test_the_tokens_of_an_edited_call_are_looked_up_in_its_familys_vault(bench, monkeypatch):
    run = bench.start()
    monkeypatch.setattr(bench, "unknown_tokens", lambda root, tokens: [] if root == run.run.root else tokens)
    assert tried(run.reply(call("card", number=TOKEN, amount=5)), amount=6) == {}


def test_an_edit_to_below_a_rules_threshold_can_be_edited_again(bench):
    run = bench.start().reply(call("refund", amount=500)).vote("ann", args={"amount": 50})
    (approval,) = run.pending_approvals
    assert (approval["reason"], approval["editable"]) == ("refund requires approval; large", ["amount"])
    assert run.vote("bo", args={"amount": 40}).vote("ann").drain().ran == [("refund", {"amount": "40", "note": ""})]


def test_an_escalation_is_handed_on_once_however_often_the_approval_is_replaced(bench):
    run = bench.start().reply(call("pay", amount=5)).expire().vote("ann", args={"amount": 6}).edit(note="new")
    (escalation,) = run.facts("approval_escalated")
    handed_on = [fact["approval"].get("escalated") for fact in run.facts("approval_requested")]
    assert handed_on == [None, [escalation["need"]], [escalation["need"]]]
