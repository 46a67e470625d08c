import threading

from stepward.storage.machine import Machine
from support.projects import TOOLS, call, script, until

PROJECT = {
    "flow": """
        slow = Agent(instructions="Slow, for {state.topic}.", tools=["hold", "look"])
        quick = Agent(instructions="Quick.", tools=["look"], max_turns=2)

        class Both(Workflow):
            fan = Parallel(initial=True, branches=[slow, quick], save_as="views", then="after", on_max_turns="sorry")
            after = Agent(instructions="Sum up {state.views}.")
            sorry = Agent(instructions="Apologise.")
    """,
    "tools": TOOLS
    + '''
@tool(effect="read")
def hold(file: str) -> str:
    """Return once the file exists."""
    import os
    while not os.path.exists(file):
        time.sleep(0.01)
    return "released"
''',
    "policy": """
        @rule(tools=["look"])
        def sensitive(call, run):
            return Decision.interrupt("sensitive") if call.args["key"] == "salary" else None
    """,
}


def scenario(**stages):
    model = {
        name: script(*turns)["model"] for name, turns in {"after": ["Summary."], "sorry": ["Sorry."], **stages}.items()
    }
    return {"workflow": "both", "message": "Go", "context": {"topic": "cats"}, "model": model}


def test_branches_are_isolated_and_join_in_declared_order(shared, tmp_path):
    run = shared.start(scenario(slow=[call("hold", file=str(tmp_path / "go")), "S"], quick=[call("look"), "Q"]))
    until(lambda: run.facts("branch_ended"))
    (tmp_path / "go").touch()
    assert (run.wait().state["views"], run.result) == (["S", "Q"], "Summary.")
    seen = {
        request.stage: [call.name for message in request.messages for call in message.calls]
        for request in run.model_requests
    }
    assert seen == {"fan.slow": ["hold"], "fan.quick": ["look"], "after": []}
    assert [message["content"] for message in run.messages] == ["Go", "Summary."]
    assert any(event["type"] == "ParallelStateEntered" for event in run.history)


def test_branches_that_propose_at_the_same_moment_get_their_own_calls(shared):
    played = shared.scenario(scenario(slow=[call("look", key="a"), "S"], quick=[call("look", key="b"), "Q"]))
    together, complete = threading.Barrier(2), played.scripted_model.complete

    def in_step(request):
        if request.stage != "after" and request.stage_turn == 0:
            together.wait(60)
        return complete(request)

    played.scripted_model.complete = in_step
    results = shared.run(played).tool_results
    assert {result["args"]["key"]: result["data"] for result in results} == {"a": "value of a", "b": "value of b"}


def test_a_failed_branch_takes_the_fallback_and_its_sibling_writes_nothing_late(shared, tmp_path):
    quick = [call("look", key="salary"), call("look")]
    run = shared.start(scenario(slow=[call("hold", file=str(tmp_path / "go")), "late"], quick=quick))
    until(lambda: shared.calls("hold"))
    shared.client().approve(until(lambda: shared.client().get(run.run_id)["pending_approvals"])[0]["approval_id"])
    ended = until(lambda: (view := shared.client().get(run.run_id))["status"] == "completed" and view)
    (tmp_path / "go").touch()
    assert (run.wait().ledger_head, run.path, run.state) == (ended["ledger_head"], ["fan", "sorry"], {"topic": "cats"})
    assert "late" not in str(run.facts())


def test_each_branch_can_wait_for_its_own_approval(shared):
    run = shared.run(scenario(slow=[call("look", key="salary"), "S"], quick=[call("look", key="salary"), "Q"]))
    assert len(run.pending_approvals) == 2
    assert (run.approve().paused_for, run.approve().state["views"]) == ("approval", ["S", "Q"])


def test_a_denial_in_one_branch_closes_the_approval_of_the_other(shared):
    run = shared.run(scenario(slow=[call("look", key="salary")], quick=[call("look", key="salary")])).deny()
    assert (run.status, run.error["code"], run.pending_approvals, shared.calls("look")) == (
        "rejected",
        "approval_denied",
        [],
        [],
    )


def test_cancelling_stops_every_branch(shared):
    run = shared.run(scenario(slow=[call("look", key="salary")], quick=[call("look", key="salary")])).cancel()
    # The history's last event may be the slower branch's, whose child outlives the execution.
    assert (run.status, Machine(shared.aws).status(shared.time.load(run.run_id))) == ("cancelled", "FAILED")


def test_a_resume_repeats_only_the_branch_that_did_not_finish(shared):
    run = shared.run(scenario(slow=["S"], quick=[call("look", key="salary"), "Q"])).expire()
    assert run.error["code"] == "timeout"
    assert run.resume().approve().state["views"] == ["S", "Q"]
    assert [request.stage for request in run.model_requests].count("fan.slow") == 1
