import threading

import pytest

from stepward_infra.local.faults import Point
from support.projects import TOOLS, call, refused, script, statuses, until

PROJECT = {
    "flow": """
        agent = Agent(instructions="Help {state.tier}.", tools=["look", "pay", "refund", "top_up", "slow"], max_turns=3)

        class Steps(Workflow):
            @stage(tools=["pay", "look", "refund"], requires=["amount"], on_timeout="work")
            async def work(self):
                await self.tools.pay(amount=1)
                await self.tools.look()
                await self.tools.refund(amount=self.state.amount)
                return Transition.complete(self.state.amount)

        class Gated(Workflow):
            proofs = ["gate:spend -> [pay]"]

            class State(BaseModel):
                amount: int = 1
                cleared: bool = False

            @stage(initial=True)
            async def gate(self):
                match await self.ask("Code?"):
                    case "right":
                        return Transition.to("spend")
                    case "help":
                        return Transition.to("assist")
                    case "leave":
                        return Transition.to("exit")
                return Transition.fail("wrong code")

            @stage(tools=["pay"])
            async def spend(self):
                return Transition.complete(await self.tools.pay(amount=self.state.amount))

            @stage(requires=["cleared"])
            async def assist(self):
                return Transition.to("gate")

            @stage()
            async def exit(self):
                return Transition.complete("left")
    """,
    "tools": TOOLS
    + '''
USED = set()

@tool(effect="idempotent")
def top_up(ctx: ToolContext) -> None:
    """Pay, at a service that refuses a key which it has seen."""
    if ctx.idempotency_key in USED:
        raise ToolError("that key has been used")
    USED.add(ctx.idempotency_key)

@tool
def slow(file: str) -> str:
    """Have an effect, and return once the file exists."""
    import os
    while not os.path.exists(file):
        time.sleep(0.01)
    return "finished"
''',
    "policy": """
        @rule(tools=["refund"])
        def frozen(call, run):
            return Decision.reject("frozen") if run.state.get("frozen") else None

        @rule(tools=["pay"])
        def limit(call, run):
            return Decision.reject("limit") if run.total("pay", "amount") + call.args["amount"] > 100 else None
    """,
}
GATED = script(call("refund", amount=1), "Done.")


def unchanged(run, status, code, action, match=None):
    head = run.wait().ledger_head
    with refused(status, code, match):
        action()
    assert run.wait().ledger_head == head


def test_cancelling_a_paused_run_closes_its_approval(shared):
    run = shared.run(GATED)
    approval = run.pending_approvals[0]["approval_id"]
    assert shared.client("boss").cancel(run.run_id, "withdrawn")["error"] == {
        "code": "cancelled",
        "message": "withdrawn",
    }
    unchanged(run, 409, "approval_closed", lambda: shared.client().approve(approval))
    unchanged(run, 409, "run_ended", run.cancel)
    assert [record["actor"] for record in run.ledger if record["type"] == "cancel"] == ["boss"]
    assert shared.events[-1].status == "cancelled"


def test_a_run_cancelled_between_policys_record_and_its_grant_never_runs_the_tool(shared, monkeypatch):
    from stepward.storage.grants import Grants

    put = Grants.open

    def cancel_first(grants, grant):
        thread = threading.Thread(target=shared.client().cancel, args=(grant["pk"].partition("#")[2],))
        thread.start()
        thread.join()
        put(grants, grant)

    monkeypatch.setattr(Grants, "open", cancel_first)
    run = shared.run(script(call("pay", amount=1), "Done."))
    assert (run.status, statuses(run), shared.calls("pay")) == ("cancelled", ["denied"], [])
    assert Point("tool:pay") in shared.faults.points  # its Lambda was invoked, and found the grant void


def test_a_run_cancelled_while_its_tool_runs_records_the_result_and_stops(shared, tmp_path):
    run = shared.start(script(call("slow", file=str(tmp_path / "go")), call("pay", amount=1)))
    until(lambda: shared.calls("slow"))
    view, (row,) = shared.client().cancel(run.run_id), shared.client().request("GET", "/runs?limit=1")["runs"]
    assert [(each["status"], each["requested"]) for each in (view, row)] == [("running", "cancel")] * 2
    with refused(409, "call_in_flight"):
        shared.client().resolve(run.run_id, "c3_0", happened=False)
    (tmp_path / "go").touch()
    assert (run.wait().status, run.tool_results[0]["data"], len(run.model_requests)) == ("cancelled", "finished", 1)


def test_a_pause_waits_for_the_running_tool(shared, tmp_path):
    run = shared.start(script(call("slow", file=str(tmp_path / "go")), "Done."))
    until(lambda: shared.calls("slow"))
    shared.client("boss").pause(run.run_id)
    (tmp_path / "go").touch()
    assert (run.wait().paused_for, statuses(run), len(run.model_requests)) == ("request", ["ok"], 1)
    unchanged(run, 403, "forbidden", lambda: shared.client("user", rights=[]).resume(run.run_id))
    assert run.edit_state({"tier": "gold"}).resume().model_requests[-1].system == "Help gold."


def test_a_pause_asked_for_during_an_approval_holds_the_approved_call(shared):
    run = shared.run(GATED)
    shared.client().pause(run.run_id)
    assert (run.wait().paused_for, run.approve().paused_for, shared.calls("refund")) == ("approval", "request", [])
    assert run.resume().status == "completed"


def test_an_idempotent_tool_that_crashed_cannot_then_say_that_nothing_happened(shared):
    shared.faults.inject("before", Point("tool:top_up", "UpdateItem grants", 2))
    run = shared.run(script(call("top_up")))
    assert (run.paused_for, run.tool_results[0]["data"]) == ("outcome_unknown", {"error": "that key has been used"})


def test_an_unknown_outcome_that_nobody_resolves_must_be_resolved_before_going_on(shared):
    run = shared.run(script(call("pay", amount=1), "Done.", tools={"pay": {"crash": "after"}})).expire()
    assert (run.status, run.error["code"]) == ("failed", "outcome_unknown")
    unchanged(run, 409, "outcome_unknown", run.resume)
    unchanged(run, 409, "outcome_unknown", lambda: run.fork(0))
    assert (run.resolve(True).resume().status, len(shared.calls("pay"))) == ("completed", 1)


def test_a_resume_repeats_no_finished_step(shared):
    run = shared.run(script(call("pay", amount=1), {"text": "Done.", "errors": ["denied"]}))
    assert (run.status, run.resume().status) == ("failed", "completed")
    assert (len(shared.calls("pay")), len(run.facts("model_response")), run.ledger[-1]["epoch"]) == (1, 2, 2)
    assert [record["actor"] for record in run.ledger if record["type"] == "resume"] == ["operator"]
    unchanged(run, 409, "not_resumable", run.resume, "completed")


def test_a_resume_keeps_an_approval_that_was_given(shared):
    run = shared.run(GATED)
    shared.faults.inject("throttle", Point("tool:refund"), times=20)
    assert (run.approve().status, shared.calls("refund")) == ("failed", [])
    assert "could not be reached" in run.error["message"]
    assert (run.resume().status, len(shared.calls("refund")), len(run.facts("vote"))) == ("completed", 1, 1)


def test_a_policy_lambda_that_keeps_failing_fails_the_run_and_nothing_is_lost(shared):
    shared.faults.inject("before", Point("policy", nth=3), times=70)
    run = shared.run(script(call("pay", amount=1), "Done."))
    assert (run.status, shared.calls("pay")) == ("failed", [])
    assert (run.resume().status, len(run.model_requests)) == ("completed", 2)


def test_a_run_ends_before_the_history_limit_and_can_be_resumed(shared, monkeypatch):
    monkeypatch.setattr("stepward.limits.HISTORY_EVENTS", 20)
    run = shared.run(script(call("look"), call("refund", amount=1), "Done.", approvals=["approve"]))
    assert run.error["code"] == "history_limit"
    assert (run.resume().status, len(shared.calls("refund")), len(run.model_requests)) == ("completed", 1, 3)


def test_a_breakpoint_pauses_before_the_stage_and_edits_are_validated(shared):
    run = shared.run({"workflow": "gated", "breakpoints": ["spend"], "replies": ["right"]})
    assert (run.paused_for, run.stage, shared.calls("pay")) == ("breakpoint", "spend", [])
    unchanged(run, 422, "invalid_state", lambda: run.edit_state({"amount": "lots"}), "amount")
    assert run.edit_state({"amount": 7, "stage": "exit"}).resume().result == {"paid": "7"}
    unchanged(run, 409, "not_paused", lambda: run.edit_state({"amount": 8}))
    then = shared.client().get(run.run_id, at=run.facts("message")[0]["seq"])
    assert (then["stage"], then["state"]["amount"], then["tool_results"], len(then["messages"])) == ("gate", 1, [], 2)


def test_goto_takes_only_a_declared_edge_and_never_steps_over_a_gate(shared):
    run = shared.run({"workflow": "gated"})
    unchanged(run, 409, "proof_would_break", lambda: run.goto("spend"), r"gate:spend -> \[pay\]")
    unchanged(run, 409, "no_such_edge", lambda: run.goto("gate"))
    unchanged(run, 409, "guard_failed", lambda: run.goto("assist"))
    unchanged(run, 422, "unknown_stage", lambda: run.goto("exti"), "did you mean 'exit'")
    assert run.edit_state({"cleared": True}).goto("assist").path == ["gate", "assist", "gate"]
    assert shared.time.load(run.run_id).passed == ["assist:gate"]
    assert run.goto("exit").result == "left"


def test_a_fork_changes_the_state_and_leaves_its_parent_alone(shared):
    run = shared.run(script(call("look"), "Done.", context={"tier": "basic"}))
    fork = run.fork(run.facts("tool_result")[0]["seq"] - 1, state={"tier": "gold"})
    assert (fork.status, fork.parent_run_id, fork.principal) == ("completed", run.run_id, "user")
    assert ([request.system for request in fork.model_requests], fork.messages) == (["Help gold."], run.messages)
    assert run.ledger_head == run.wait().ledger_head


def test_a_fork_can_begin_at_any_record(shared):
    run = shared.run({"workflow": "gated", "replies": ["leave"]})
    for seq in range(run.seq + 1):
        fork = run.fork(seq)
        assert (fork.send("leave") if fork.paused_for else fork).result == "left"
    unchanged(run, 422, "invalid_request", lambda: run.fork(run.seq + 1))
    unchanged(run, 422, "invalid_state", lambda: run.fork(0, state={"amount": "x"}))


def test_a_fork_past_a_payment_needs_the_call_named_and_then_counts_it(shared):
    run = shared.run(script(call("pay", amount=60), "Done."))
    payment = run.tool_results[0]["call_id"]
    unchanged(run, 409, "effect_would_repeat", lambda: run.fork(2), payment)
    assert run.fork(run.facts("tool_result")[0]["seq"]).status == "completed"
    assert run.fork(2, acknowledge=[payment]).error["message"] == "limit"
    assert len(shared.calls("pay")) == 1


def test_two_forks_from_before_an_approval_pay_once(shared):
    run = shared.run(GATED)
    unchanged(run, 409, "family_open", lambda: run.fork(2))
    before = run.seq
    first = run.expire().fork(before)
    unchanged(run, 409, "family_open", lambda: run.fork(before))
    unchanged(run, 409, "family_open", run.resume)
    assert first.approve().status == "completed"
    unchanged(run, 409, "effect_would_repeat", lambda: run.fork(before))
    unchanged(run, 409, "effect_would_repeat", run.resume)
    assert len(shared.calls("refund")) == 1


def test_a_fork_inherits_no_approval(shared):
    run = shared.run(GATED)
    shared.client().pause(run.run_id)
    approved = run.approve().seq
    assert (run.cancel().fork(approved).pending_approvals[0]["votes"], shared.calls("refund")) == (0, [])


@pytest.mark.parametrize("fault", ["before", "after"])
def test_a_fork_sent_again_with_its_key_is_one_fork(shared, fault):
    run = shared.run(script("Done."))
    shared.faults.reset()
    shared.faults.inject(fault, Point("api", "StartExecution"))
    fork = run.fork(0)
    assert [each["run_id"] for each in shared.client().runs() if each["parent_run_id"] == run.run_id] == [fork.run_id]
    assert fork.status == "completed"


STEPS = {"workflow": "steps", "context": {"amount": 600}}


def test_a_resume_tries_again_the_failed_call_that_a_body_raised_over(shared):
    run = shared.run({**STEPS, "tools": {"look": {"raises": "down", "times": 3}}})
    assert (run.status, run.resume().approve().status, len(shared.calls("pay"))) == ("failed", "completed", 1)


def test_a_goto_that_could_repeat_this_visits_payment_needs_it_named(shared):
    run = shared.run(STEPS)
    unchanged(run, 409, "effect_would_repeat", lambda: run.goto("work"), "pay")
    run.goto("work", acknowledge=[run.tool_results[0]["call_id"]])
    assert len(shared.calls("pay")) == 2


def test_a_body_sees_an_edit_from_its_next_await_on_and_does_not_diverge(shared):
    run = shared.run(STEPS)
    unchanged(run, 422, "invalid_state", lambda: run.edit_state({"amount": 0}), "requires")
    assert (run.edit_state({"amount": 6}).approve().result, shared.calls("refund")[0]["amount"]) == (6, 600)


def test_rules_judge_a_waiting_call_again_after_an_edit(shared):
    run = shared.run(GATED).edit_state({"frozen": True}).approve()
    assert (run.error["message"], shared.calls("refund")) == ("frozen", [])


def test_a_fork_that_dies_holds_its_family_until_it_cannot_be_running(shared):
    run = shared.run(GATED).expire()
    shared.faults.reset()
    shared.faults.inject("before", Point("api", "PutItem journal"))
    assert shared.http("POST", f"/runs/{run.run_id}/fork", {}, b'{"seq": 0}')[0] == 500
    unchanged(run, 409, "family_busy", run.resume)
    shared.time.offsets[run.run_id] += 60
    assert run.resume().approve().status == "completed"


def test_an_operator_who_forks_edits_or_replies_for_the_user_has_no_vote(shared):
    def has_no_vote(run, operator):
        unchanged(run, 403, "self_approval", lambda: run.approve(by=operator))

    run = shared.run(GATED)
    seq = run.seq
    fork = shared.attach(shared.client("mal").fork(run.cancel().run_id, seq)["run_id"])
    has_no_vote(fork, "mal")
    shared.client("eve").edit_state(fork.run_id, {"note": "x"})
    has_no_vote(fork.wait(), "eve")
    assert fork.approve().status == "completed"

    asked = shared.run({"workflow": "gated"})
    shared.client("mal").send(asked.run_id, "leave")
    assert shared.time.load(asked.wait().run_id).is_party("mal")
