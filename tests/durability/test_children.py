"""A stage's loop in an Express child, which may die, time out or run twice."""

import json
import threading
from collections import Counter

import pytest

from stepward import limits
from stepward.handlers import routing
from stepward.storage import machine
from stepward_infra.compiler.build import compile_project
from stepward_infra.local.faults import Point
from support.projects import TOOLS, call, script, statuses, turn, until, write_project

PROJECT = {
    "tools": TOOLS
    + '''
@tool(effect="read", timeout=181)
def slow() -> str:
    """Take longer than a child has."""
    return "done"
''',
    "flow": """
        agent = Agent("Help.", tools=["look", "pay", "refund"], max_turns=300)
        chat = Agent("Talk.", chat=True, max_turns=300)
        plain = Agent("Help.", tools=["look"], express=False, max_turns=300)

        class Mixed(Workflow):
            first = Agent("Look.", initial=True, tools=["look"], then="second")
            second = Agent("Wait.", tools=["slow"], then="third")
            third = Agent("Pay.", tools=["pay"])

        class Split(Workflow):
            both = Parallel([Agent("One.", tools=["look"]), Agent("Two.", tools=["look"])], initial=True)
    """,
    "hooks": """
        @on("message")
        def heard(event):
            if event.message == "Break the hook.":
                raise RuntimeError
    """,
}
LOOK, PAY = call("look"), call("pay", amount=1)
#: The Tasks of a run of `agent`, in order.
BEGIN, FIRST_POLICY, FIRST_MODEL, SECOND_POLICY, FIRST_TOOL, SECOND_MODEL = (
    Point("express", "Task", n) for n in range(1, 7)
)


def counts(run):
    return run.usage["transitions"], run.usage["express_executions"]


def during_model_call(cloud, source, action):
    """Start a run whose model calls `action(request)` before each answer."""
    scenario = cloud.scenario(source)
    complete = scenario.scripted_model.complete
    scenario.scripted_model.complete = lambda request: action(request) or complete(request)
    return cloud.start(scenario)


def test_standard_is_billed_for_waits_and_not_for_turns(shared):
    assert counts(shared.run(script("Hello."))) == (4, 1)
    assert counts(shared.run(script(*[LOOK] * 6, "Done."))) == (4, 1)
    assert counts(shared.run(script(LOOK, call("refund", amount=1), "Done.", approvals=["approve"]))) == (7, 2)


def test_a_stage_with_a_slow_tool_runs_in_the_standard_machine_between_two_children(shared):
    run = shared.run(script(LOOK, "On.", call("slow"), "On.", PAY, "Paid.", workflow="mixed"))
    assert (run.status, statuses(run), run.usage["express_executions"]) == ("completed", ["ok"] * 3, 2)
    compiled = shared.deployment.compiled
    assert ["second.Tool.slow" in texts["mixed"] for texts in (compiled.machines, compiled.express)] == [True, False]


@pytest.mark.parametrize(
    "files",
    [
        {"flow.py": 'a = Agent("A", express=False, handoffs=["b"])\nb = Agent("B")'},
        {"flow.py": 'class A(Workflow):\n    express = False\n    a = Parallel([Agent("A")], initial=True)'},
        {"a.yaml": "express: false\ninitial: a\nnodes: {a: Do it.}"},
    ],
    ids=["agent", "class", "runbook"],
)
def test_a_workflow_can_opt_out_and_keeps_its_definition(tmp_path, files):
    def compiled(folder, change):
        texts = {f"state_machines/{name}": change(text) for name, text in files.items()}
        texts = {name: "from stepward import *\n" * name.endswith(".py") + text for name, text in texts.items()}
        return compile_project(write_project(tmp_path / folder, files=texts))

    out, within = (
        compiled("out", str),
        compiled("in", lambda text: text.replace("False", "True").replace("false", "true")),
    )
    assert (out.express, list(within.express), "startExecution" in out.machines["a"]) == ({}, ["a"], False)
    assert out.manifests["a"].digest == within.manifests["a"].digest


def test_a_stage_may_still_be_called_express(tmp_path):
    flow = (
        'class A(Workflow):\n    a = Agent("A", initial=True, then="express", express=False)\n    express = Agent("B")'
    )
    states = json.loads(compile_project(write_project(tmp_path, flow=flow)).machines["a"])["States"]
    assert {"a.Policy", "express.Loop"} <= states.keys()


def test_a_child_hands_over_before_its_time_is_up_and_nothing_is_done_twice(shared):
    def slowly(request):
        shared.time.skip(request.run_id, 80)

    run = during_model_call(shared, script(*[PAY] * 7, "Done."), slowly).wait()
    assert (run.status, len(shared.calls("pay")), len(run.model_requests), counts(run)) == ("completed", 7, 8, (8, 3))
    assert [line for line in shared.logs if line.get("event") == "child_lost"] == []


@pytest.mark.parametrize("point", [FIRST_MODEL, SECOND_MODEL])
@pytest.mark.parametrize("fault", ["timeout", "orphan"])
def test_a_model_call_that_outlives_its_child_is_awaited(shared, point, fault):
    shared.faults.inject(fault, point)
    answer = threading.Event()

    def is_held():
        children = shared.children.of_run[run.run_id]
        return len(children) == 3 and any("Hold" in str(event) for event in run.history)

    def wait_for_the_next_child(request):
        if request.turn == (point == SECOND_MODEL):
            assert answer.wait(60)

    run = during_model_call(shared, script(PAY, "Done."), wait_for_the_next_child)
    until(is_held)
    answer.set()
    assert (run.wait().status, len(run.model_requests), len(shared.calls("pay"))) == ("completed", 2, 1)


def test_a_model_that_was_never_invoked_is_asked_once_it_cannot_be_running(shared, monkeypatch):
    # Real time would count towards the wait, and leave less of it to be skipped.
    now = shared.time.now()
    monkeypatch.setattr(shared.time, "now_for", lambda run_id: now + shared.time.offsets[run_id])
    shared.faults.inject("before", FIRST_MODEL)
    run = shared.run(script("Done."))
    assert (run.status, len(run.model_requests)) == ("completed", 1)
    assert 310 <= shared.time.offsets[run.run_id] <= 330
    assert [line["losses"] for line in shared.logs if line.get("event") == "child_lost"] == [1]


@pytest.mark.parametrize("point", [BEGIN, FIRST_POLICY, SECOND_POLICY, FIRST_TOOL])
def test_no_time_is_lost_where_no_model_can_be_running(shared, point):
    shared.faults.inject("before", point)
    run = shared.run(script(PAY, "Done."))
    assert (run.status, len(run.model_requests), shared.time.offsets[run.run_id]) == ("completed", 2, 0)


def test_a_run_that_waits_for_a_lost_childs_model_can_be_cancelled(shared):
    shared.faults.inject("timeout", FIRST_MODEL)
    answer = threading.Event()
    run = during_model_call(shared, script(PAY, "Done."), lambda request: not answer.wait(60))
    until(lambda: len(shared.children.of_run[run.run_id]) == 3)
    assert shared.client().cancel(run.run_id)["status"] == "cancelled"
    answer.set()
    assert (run.wait().status, shared.calls("pay")) == ("cancelled", [])


def test_a_pause_awaits_a_lost_childs_model_too(shared):
    shared.faults.inject("timeout", FIRST_MODEL)
    answer = threading.Event()
    run = during_model_call(shared, script("Done."), lambda request: not answer.wait(60))
    until(lambda: len(shared.children.of_run[run.run_id]) == 3)
    shared.client().pause(run.run_id)
    steps = len(shared.faults.points)
    until(
        lambda: sum(point.function == "policy" for point in shared.faults.points[steps:] if point.operation == "Invoke")
    )
    assert shared.client().get(run.run_id)["status"] == "running"
    answer.set()
    assert (run.wait().paused_for, run.resume().status, len(run.model_requests)) == ("request", "completed", 1)


@pytest.mark.parametrize(("cancelled", "paid"), [(False, 2), (True, 0)])
def test_a_child_outlives_its_stopped_parent_but_not_a_cancellation(shared, cancelled, paid):
    asked, answer = threading.Event(), threading.Event()
    run = during_model_call(shared, script(PAY, PAY, "Done."), lambda request: asked.set() or not answer.wait(60))
    assert asked.wait(60)
    shared.aws.client("stepfunctions").stop_execution(executionArn=machine.execution_arn(shared.time.load(run.run_id)))
    until(lambda: shared.children.of_run[run.run_id][0].lost_as)
    if cancelled:
        shared.client().cancel(run.run_id)
    answer.set()
    until(lambda: not shared.children.busy(run.run_id))
    assert len(shared.calls("pay")) == paid


def test_a_child_may_be_doubled_more_than_once(shared):
    for nth in (2, 5, 8, 11):
        shared.faults.inject("twice", Point("express", "Task", nth))
    run = shared.run(script(*[PAY] * 3, "Done."))
    assert (run.status, len(shared.calls("pay")), len(shared.faults.fired)) == ("completed", 3, 4)


def test_a_child_that_never_reports_is_not_blamed_on_policy():
    assert "never reported back" in routing.crash_message({"caught": {"Error": "States.Timeout"}})


@pytest.mark.parametrize("point", [BEGIN, FIRST_POLICY, FIRST_TOOL])
def test_two_copies_of_a_child_do_not_both_call_the_model(shared, point):
    shared.faults.inject("twice", point)
    run = shared.run(script(*[PAY] * 5, "Done."))
    assert (run.status, len(run.model_requests), len(shared.calls("pay"))) == ("completed", 6, 5)


@pytest.mark.parametrize("fault", ["before", "timeout", "twice", "orphan"])
def test_a_branchs_child_may_be_lost_too(shared, fault):
    for nth in range(3, 13, 2):
        shared.faults.reset()
        shared.faults.inject(fault, Point("express", "Task", nth))
        run = shared.run(
            {"workflow": "split", "message": "Go", "model": {name: [turn(LOOK), {"text": name}] for name in "01"}}
        )
        assert (run.status, run.result, len(shared.faults.fired)) == ("completed", ["0", "1"], 1), nth


def test_children_that_never_get_a_step_done_end_the_run_with_the_last_ones_error(shared):
    shared.faults.inject("before", Point("policy"), times=70)
    run = shared.run(script("Never said."))
    assert (run.status, run.usage["express_executions"], sum(shared.backoffs) > 300) == ("failed", 10, True)
    last = shared.children.of_run[run.run_id][-1].execution.name
    assert f"the last, {last}, failed with Runtime.ExitError" in run.error["message"]
    assert (last.startswith(run.run_id), run.resume().status) == (True, "completed")


def test_children_that_always_die_at_the_model_take_on_error(shared, monkeypatch):
    befall = shared.children._befall

    def at_the_model(child, fault):
        states = [
            each
            for each in child.execution.exec_worker.env.event_manager.get_event_history()
            if "stateEnteredEventDetails" in each
        ]
        befall(child, "before" if states[-1]["stateEnteredEventDetails"]["name"] == "agent.Model" else None)

    monkeypatch.setattr(shared.children, "_befall", at_the_model)
    run = shared.run(script("Never said."))
    assert run.error == {
        "code": "error",
        "message": "the model Lambda kept failing, last with the loss of its Express execution",
    }
    assert max(line["losses"] for line in shared.logs if line.get("event") == "child_lost") == routing.MAX_LOSSES + 1


@pytest.mark.parametrize("function", ["model", "tool:pay"])
def test_a_throttled_lambda_is_waited_for_outside_the_child(shared, function):
    shared.faults.inject("throttle", Point(function), times=16)
    run = shared.run(script(PAY, "Done."))
    assert (run.status, len(shared.calls("pay")), run.usage["express_executions"] > 2) == ("completed", 1, True)
    shared.faults.reset()
    shared.backoffs.clear()
    shared.faults.inject("throttle", Point(function), times=100)
    run = shared.run(script(PAY, "Done."))
    assert (run.status, max(shared.backoffs)) == ("failed", 16)
    assert sum(shared.backoffs) + shared.time.offsets[run.run_id] >= 300


@pytest.mark.parametrize("error", ["ResourceNotReadyException", "ENINotReadyException"])
def test_a_tool_that_was_idle_in_a_vpc_has_five_minutes_to_wake(shared, monkeypatch, error):
    shared.backoffs.clear()
    function, start, run_ids = shared.lambdas.functions[shared.deployment.arn("tool:pay")], shared.lambdas._start, []

    def waking(called, invocation, **options):
        if called is function and sum(shared.backoffs) + shared.time.offsets[invocation.run_id] < 300:
            run_ids.append(invocation.run_id)
            invocation.started.set()
            return invocation.answer({"errorType": f"Lambda.{error}"}, failed=True)
        return start(called, invocation, **options)

    monkeypatch.setattr(shared.lambdas, "_start", waking)
    run = shared.run(script(PAY, "Done."))
    assert (run.status, len(shared.calls("pay")), set(run_ids)) == ("completed", 1, {run.run_id})


def test_a_hook_that_fails_in_the_child_is_tried_by_the_parent_and_holds_nothing_up(shared):
    run = shared.run(script("Break the hook.", workflow="chat"))
    assert (run.paused_for, Counter(point.function for point in shared.faults.points)["hooks"] > 7) == ("reply", True)


def test_an_open_run_keeps_its_child_across_a_deploy(shared):
    before = shared.run(script("Hello.", "Again.", workflow="chat"))
    shared.deploy()
    after = shared.run(script("Hello.", workflow="chat"))
    used = {child.machine for child in shared.children.of_run[before.send("More").run_id]}
    assert used == {before.versions["express"]} != {after.versions["express"]}


def test_the_estimate_of_a_chats_history_is_its_real_length(shared):
    def ahead(run):
        (arn,) = run._executions
        return len(list(run._events([arn]))) - shared.time.load(run.run_id).events

    run = shared.run(script(*["Hello."] * 4, workflow="chat"))
    lengths = [(ahead(run), shared.time.load(run.send("More").run_id).events) for _ in range(3)]
    assert (len({each for each, _ in lengths}), lengths[2][1] - lengths[1][1]) == (1, 14)


def test_retries_count_towards_the_history_limit(shared, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_EVENTS", 300)
    monkeypatch.setattr(machine, "_COUNTED_FROM", 0)
    monkeypatch.setattr(machine, "_COUNTED_EVERY", 20)
    for nth in range(1, 200, 5):
        shared.faults.inject("before", Point("model", "Invoke", nth), times=4)
    run = shared.run(script(*[LOOK] * 40, "Done.", workflow="plain"))
    assert (run.error["code"], 300 < len(run.history) < 400) == ("history_limit", True)
