"""What the engine records so that an approver or an operator has enough to decide on."""

import pytest

from stepward.errors import Conflict
from stepward.views.sizes import shortened
from support.projects import TOOLS, call

PROJECT = {
    "flow": 'agent = Agent("Help.", tools=["look", "balance", "pay", "charge"])',
    "tools": TOOLS + '@tool(effect="read")\ndef balance() -> int: "Read the balance."',
    "policy": """
        covered = After("balance", tools=["charge"], at_most={"amount": ""}, otherwise=Decision.interrupt("over"))

        @rule(tools=["pay"])
        def large(call, run):
            if call.args["amount"] > 100:
                return Decision.interrupt("large", remind_after=100 / 3, escalate_after=200 / 3, escalate_to="heads")
    """,
}


def test_evidence_shows_what_it_leaves_for_each_call_and_never_less_than_nothing(bench):
    run = bench.start().reply(call("balance")).finish(50)
    run.reply(*(call("charge", amount=amount) for amount in (30, 30, 1)))
    shown = [fact["evidence"][0]["on"]["left"] for fact in run.facts("decision")[1:]]
    assert shown == [{"amount": "50"}, {"amount": "20"}, {"amount": "0"}]


def test_a_reminder_and_an_escalation_name_their_approval_and_come_on_the_millisecond(bench):
    run = bench.start().reply(call("pay", amount=500))
    (approval,) = run.pending_approvals
    assert [run.expire().now for _ in range(2)] == [1_000_033.333, 1_000_066.667]
    (reminder,), (escalation,) = run.facts("approval_reminder"), run.facts("approval_escalated")
    assert reminder["approval_id"] == escalation["approval_id"] == approval["approval_id"]


def test_an_unknown_outcome_says_how_often_the_tool_was_tried(bench):
    run = bench.start().reply(call("pay", amount=1))
    run.settle({"c4_0": {"state": "done", "finished": {"status": "unknown", "data": {"error": "lost"}}, "tries": 3}})
    assert run.tool_results[0]["tries"] == 3


def test_the_tokens_that_a_tool_put_in_the_vault_are_remembered(bench):
    tokens = ["<VAULT:SECRET_0123456789ABCDEF>"]
    run = bench.start().reply(call("look"))
    run.settle({"c4_0": {"state": "done", "finished": {"status": "ok", "data": tokens[0], "vaulted": tokens}}})
    assert run.run.vaulted == tokens


def test_a_refusal_to_repeat_lists_each_call_with_its_arguments_cut_to_size(bench):
    short, long = {"amount": "1", "to": "shop"}, {"amount": "2", "to": "x" * 5000}
    run = bench.start().reply(call("pay", **short), call("pay", **long)).drain().reply("Done.")
    with pytest.raises(Conflict) as caught:
        run.fork(0)
    said = "going on from here could repeat pay (c4_0), pay (c4_1): name each call in `acknowledge` to accept that"
    assert (caught.value.code, str(caught.value)) == ("effect_would_repeat", said)
    assert caught.value.more["calls"] == [
        {"call_id": "c4_0", "name": "pay", "args": short},
        {"call_id": "c4_1", "name": "pay", "args": shortened(long, 1000)},
    ]
