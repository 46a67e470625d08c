from decimal import Decimal
from urllib.parse import urlsplit

import pytest

from support.projects import TOOLS, call, race, refused, script, winners

PROJECT = {
    "flow": """
        agent = Agent(instructions="Help.", tools=["look", "pay", "refund", "capped"])
        lenient = Agent(instructions="Help.", tools=["look", "refund"], on_approval_denied="continue")
    """,
    "shared": """
        from pydantic import field_validator

        class Payment(BaseModel):
            amount: Decimal
            currency: str = "GBP"

            @field_validator("amount")
            @classmethod
            def halve(cls, amount):
                return amount / 2
    """,
    "tools": TOOLS
    + '''
from functions.shared.types import Payment

@tool(requires_approval=True)
def capped(payment: Payment) -> Payment:
    """Pay."""
    return payment
''',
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
            if call.args["to"] == "self":
                return Decision.interrupt("confirm", self_approval=True)
            return Decision.allow()
    """,
}
REFUND = script(call("refund", amount=0.1), "Done.")


def approval_id(run):
    return run.pending_approvals[0]["approval_id"]


def callback(cloud, run, method="POST", body=None):
    return cloud.client().request(method, urlsplit(run.callback_urls[-1]).path, body)


def test_the_approver_sees_exactly_what_then_runs(shared):
    run = shared.run(REFUND)
    assert (run.status, run.paused_for, shared.calls("refund")) == ("paused", "approval", [])
    assert run.pending_approvals[0]["args"] == {"amount": "0.1", "note": ""}
    assert run.approve().status == "completed"
    assert shared.calls("refund") == [{"amount": Decimal("0.1"), "note": ""}]


def test_a_validator_changes_the_value_once_and_before_the_approver_sees_it(shared):
    run = shared.run(script(call("capped", payment={"amount": "100"}), "Done."))
    assert run.pending_approvals[0]["args"] == {"payment": {"amount": "50", "currency": "GBP"}}
    assert run.approve().tool_results[0]["data"] == {"amount": "50", "currency": "GBP"}


def test_continue_tells_the_model_of_a_denial(shared):
    run = shared.run({**REFUND, "workflow": "lenient"}).deny(comment="no receipt")
    assert (run.status, shared.calls("refund")) == ("completed", [])
    assert "no receipt" in run.model_requests[-1].messages[-1].results[0].text


@pytest.mark.parametrize(
    "body", [{}, {"decision": "false"}, {"decision": 1}, {"decision": True}, {"decision": "Approve"}]
)
def test_only_an_explicit_approval_counts(shared, body):
    run = shared.run(REFUND)
    with refused(422, match="decision"):
        shared.client().request("POST", f"/approvals/{approval_id(run)}", body)
    with refused(422, match="decision"):
        callback(shared, run, body=body)
    assert (run.wait().paused_for, shared.calls("refund")) == ("approval", [])


def test_an_unanswered_approval_expires(shared):
    run = shared.run(REFUND)
    late = approval_id(run)
    assert (run.expire().status, run.error["code"], run.pending_approvals) == ("failed", "timeout", [])
    with refused(409):
        shared.client().approve(late)
    assert shared.calls("refund") == []


def test_the_deadline_holds_before_the_machine_has_noticed(shared):
    run = shared.run(script(call("pay", amount=1, to="abroad")))
    shared.time.offsets[run.run_id] += 61
    with refused(409, "expired"):
        run.approve()


def test_a_decision_that_comes_before_the_task_token_is_not_missed(shared):
    def approve_at_once(event):
        if event.name == "approval_requested":  # hooks run before the Wait Task
            shared.client().approve(event.approval.approval_id)

    shared.world.listeners.append(approve_at_once)
    try:
        assert (shared.run(REFUND).status, len(shared.calls("refund"))) == ("completed", 1)
    finally:
        shared.world.listeners.clear()


def test_an_edit_never_lowers_the_quorum_and_voids_earlier_votes(shared):
    run = shared.run(script(call("pay", amount=9000), "Done.")).approve(by="ann")
    first = approval_id(run)
    run.approve(by="bo", args={"amount": "499"})
    (pending,) = run.pending_approvals
    assert (pending["voters"], pending["required"], pending["args"]["amount"]) == (["bo"], 2, "499")
    with refused(409):
        shared.client("ann").approve(first)
    assert run.approve(by="ann").status == "completed"
    assert shared.calls("pay") == [{"amount": 499, "to": "shop"}]


@pytest.mark.parametrize(("args", "code"), [({"to": "me"}, "not_editable"), ({"amount": "lots"}, "invalid_arguments")])
def test_a_bad_edit_changes_nothing(shared, args, code):
    run = shared.run(script(call("pay", amount=400)))
    head = run.ledger_head
    with refused(422, code, match=next(iter(args))):
        run.approve(args=args)
    assert run.wait().ledger_head == head


def test_whoever_started_the_run_has_no_vote_unless_the_rule_gives_one(shared):
    with refused(403, "self_approval"):
        shared.run(REFUND).approve(by="user")
    assert shared.run(script(call("pay", amount=1, to="self"), "Done.")).approve(by="user").status == "completed"


def test_every_interrupting_rule_must_be_satisfied(shared):
    run = shared.run(script(call("pay", amount=9000, to="abroad"), "Done."))
    run.approve(groups=[]).approve(groups=["sales"])
    assert (run.paused_for, run.pending_approvals[0]["editable"], run.callback_urls) == ("approval", [], [])
    assert run.approve(groups=["compliance"]).status == "completed"


def test_a_callback_decides_once_and_never_on_a_get(shared):
    run = shared.run(REFUND)
    assert callback(shared, run, "GET")["name"] == "refund"
    assert run.wait().paused_for == "approval"
    with refused(422, match="args"):
        callback(shared, run, body={"decision": "approve", "args": {"amount": 9}})
    callback(shared, run, body={"decision": "approve"})
    with refused(409):
        callback(shared, run, body={"decision": "deny"})
    with refused(404):
        shared.client().request("POST", "/callbacks/guess", {"decision": "approve"})
    assert (run.wait().status, run.facts("vote")[0]["by"]) == ("completed", "callback")


def test_eight_simultaneous_approvals_pay_once(shared):
    run = shared.run(REFUND)
    outcomes = race(*[lambda n=n: shared.client(f"approver-{n}").approve(approval_id(run)) for n in range(8)])
    assert (len(winners(outcomes)), run.wait().status, len(shared.calls("refund"))) == (1, "completed", 1)
