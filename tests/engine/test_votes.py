"""Who may decide an approval, and what an edit does to it. tests/agent/test_approvals.py has the API and the waits."""

import pytest

from stepward.errors import Refusal
from support.projects import call, statuses

PROJECT = {
    "flow": """
        agent = Agent(instructions="Help.", tools=["look", "pay", "refund"])
        lenient = Agent(instructions="Help.", tools=["look", "refund"], on_approval_denied="continue")
    """,
    "policy": """
        @rule(tools=["pay"])
        def size(call, run):
            total = run.total("pay", "amount") + sum(each.args["amount"] for each in call.batch)
            if total > 10_000:
                return Decision.reject("over the limit")
            if total > 500:
                return Decision.interrupt("large", approvers=2 if total > 5000 else 1, editable=["amount"])
            if total == 400:
                return Decision.interrupt("spot check", editable=["amount"])

        @rule(tools=["pay"])
        def payee(call, run):
            if call.args["to"] == "abroad":
                return Decision.interrupt("abroad", group="compliance", timeout=60)
    """,
}
ANN = ("ann", "approve", None)


def edit(by, amount):
    return by, "approve", {"amount": amount}


@pytest.mark.parametrize(
    ("amounts", "votes", "tallies"),
    [
        pytest.param([400], [edit("ann", 6000)], [(1, 2)], id="an edit can raise the quorum"),
        pytest.param([300, 300], [ANN, edit("bo", 6000)], [(0, 2), (1, 2)], id="an edit has its siblings judged again"),
        pytest.param([9000], [ANN, ANN], [(1, 2)], id="one person has one vote"),
        pytest.param([400] * 3, [], [(0, 1)] * 3, id="a batch counts towards a total"),
    ],
)
def test_what_is_still_open(bench, amounts, votes, tallies):
    run = bench.start().reply(*(call("pay", amount=amount) for amount in amounts))
    for by, decision, args in votes:
        run.vote(by, decision, args=args)
    assert [(each["votes"], each["required"]) for each in run.pending_approvals] == tallies
    assert (run.paused_for, run.facts("dispatched")) == ("approval", [])


@pytest.mark.parametrize(
    ("amount", "votes", "code"),
    [
        pytest.param(400, [edit("ann", 40_000)], "policy_rejected", id="an edit is judged again"),
        pytest.param(9000, [ANN, ANN, ("bo", "deny", None)], "approval_denied", id="one denial is final"),
    ],
)
def test_what_rejects_the_run(bench, amount, votes, code):
    run = bench.start().reply(call("pay", amount=amount))
    for by, decision, args in votes:
        run.vote(by, decision, args=args)
    assert (run.status, run.error["code"], run.facts("dispatched")) == ("rejected", code, [])


@pytest.mark.parametrize("decision", ["approve", "deny"])
def test_an_outsider_cannot_decide_for_a_group(bench, decision):
    with pytest.raises(Refusal) as caught:
        bench.start().reply(call("pay", amount=1, to="abroad")).vote("ann", decision, groups=["sales"])
    assert (caught.value.status, caught.value.code) == (403, "not_in_group")


def test_each_call_of_a_batch_has_its_own_approval(bench):
    run = bench.start().reply(*(call("refund", amount=n) for n in (1, 2, 3)), call("look"))
    assert len({approval["approval_id"] for approval in run.pending_approvals}) == 3
    assert run.vote("ann").vote("bo", "deny").facts("dispatched") == []
    run.vote("cy").drain()
    assert sorted(args["amount"] for name, args in run.ran if name == "refund") == ["1", "3"]
    assert (run.status, run.error["code"]) == ("rejected", "approval_denied")
    assert (statuses(run), len(run.facts("model_response"))) == (["ok", "denied", "ok", "ok"], 1)
