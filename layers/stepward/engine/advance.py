"""One policy step: given the journal, what does the machine do next?

The answer depends on the run's state alone, not on why the Task was reached. So a wake-up, a timeout, a caught
error and a resumed execution all take the same path, and one that comes for no reason does no harm.
"""

from stepward import limits
from stepward.definition.graph import Edge
from stepward.engine import dispatch as calls
from stepward.engine import proposals
from stepward.engine.dispatch import OPERATOR_TIMEOUT, Outcomes
from stepward.engine.judge import Judge
from stepward.engine.step import Step, failed_guard, longest_window, unpassed
from stepward.engine.work import close, exhausted, worker_for
from stepward.formats import Json
from stepward.kinds.runbook import moves

# History events: a Lambda Task is 5, a callback Task 6, a Choice 2, and each item of a Map 11.
_EVENTS = {"model": 5, "stage": 5, "wait": 6, "tool": 10, "tools": 9, "branches": 4}
_ANNOUNCED = {"approval_requested", "said", "answered", "ended"}


def begin(step: Step, versions: dict[str, str], resuming: bool) -> None:
    """An execution's first step. It pins what that execution really runs, which a deploy may just have changed."""
    graph, run = step.graph, step.run
    if resuming and graph.definition != run.definition:
        step.draft.add("closing", status="failed", code="definition_changed", message="resume again, with migrate")
        return record_route(step, close(step.draft, step.manifest, {}) or "stop")
    stage = step.lane.stage if resuming else graph.initial
    pins = {"definition": graph.definition, "manifest": step.manifest.digest, "versions": versions}
    step.add("began", **pins, keep=longest_window(graph), stage=stage)
    return record_route(step, "at:" + "/".join([*(frame["stage"] for frame in run.stack), stage]))


def decide(step: Step, judge: Judge, outcomes: Outcomes, error: str = "") -> None:
    """`error` is the name of what a Model or Code Task last failed with, once its retries were spent."""
    if step.run.closing:
        route = None if step.branch else close(step.draft, step.manifest, outcomes)
        return record_route(step, route or ("stop" if step.branch else step.wait("claim", step.now + 2)))
    if step.lane.outcome:  # a branch that finished before the run was resumed
        return record_route(step, "joined")
    calls.take_in(step, outcomes)
    if error and (worker := worker_for(step)):
        step.add("fault", code="error", message=f"the {worker} Lambda kept failing, last with {error}")
    route = None
    while route is None:  # each pass that does not route adds a fact that moves the lane on
        route = (
            calls.in_flight(step, outcomes) or calls.await_resolution(step) or _operators(step) or _work(step, judge)
        )
    return record_route(step, route)


def record_route(step: Step, route: str) -> None:
    facts = step.draft.facts
    sent = [call_id for fact in facts if fact["type"] == "dispatched" for call_id in fact["call_ids"]]
    paused = step.run.paused_for and any(fact["type"] == "waiting" for fact in facts)
    notify = bool(paused) or any(fact["type"] in _ANNOUNCED for fact in facts)
    events = 7 + _EVENTS.get(route.split(":")[0], 0) + 7 * notify + (11 * len(sent) if route == "tools" else 0)
    details: Json = {"notify": True} if notify else {}
    details |= {"calls": [[step.lane.call(call_id)["name"], call_id] for call_id in sent]} if sent else {}
    details |= {"until": step.lane.wait["until"]} if route == "wait" and step.lane.wait else {}
    step.add("routed", route=route, events=events, **details)


def _operators(step: Step) -> str | None:
    """What comes before the stage's own work, once no call is in flight."""
    run, lane = step.run, step.lane
    if run.goto and not step.branch:
        return step.move(Edge(run.goto["edge"], run.goto["to"]), goto=True)
    if run.events > limits.HISTORY_EVENTS:
        return step.end(
            "failed", "history_limit", "the execution neared the Step Functions history limit: resume the run"
        )
    at_breakpoint = not lane.entered and not lane.released and lane.stage in run.breakpoints
    held = run.hold and not (lane.wait and lane.wait["for"] in ("approval", "reply"))
    if at_breakpoint or held:
        reason = "breakpoint" if at_breakpoint else "request"
        until = step.deadline(reason, OPERATOR_TIMEOUT)
        return step.wait(reason, until) if step.now < until else step.end("failed", "timeout", "nobody resumed the run")
    return None


def _work(step: Step, judge: Judge) -> str | None:
    lane = step.lane
    if not lane.entered:
        return _enter(step)
    if step.stage.kind == "node" and moves.is_due(step):
        return moves.advance(step)
    if lane.proposal and lane.proposal["kind"] == "fault":
        return step.fall_back("on_error", lane.proposal["message"], lane.proposal["code"])
    if lane.proposal:
        return proposals.judge_proposal(step, judge, dict(lane.proposal))
    if lane.calls:
        if lane.calls_in("proposed") or any(call.get("stale") for call in lane.calls_in("allowed")):
            judge.batch(step)
        return calls.over_call_budget(step) or calls.release(step)
    if lane.then:
        kind = lane.then["edge"]
        return (
            step.move(Edge(kind, lane.then["target"]))
            if "target" in lane.then
            else step.fall_back(kind, lane.then["message"])
        )
    if lane.pending and lane.pending["kind"] in ("ask", "sleep"):
        return _await(step, lane.pending)
    if step.stage.kind == "parallel" and not lane.pending:
        return _parallel(step)
    if spent := exhausted(step):
        return step.fall_back(*spent)
    return worker_for(step) or step.end("failed", "error", f"stage {lane.key!r} has nothing to do")


def _enter(step: Step) -> str | None:
    stage, run = step.stage, step.run
    for claim in unpassed(step.graph, run):
        if stage.name in step.graph.guarded_by(claim):
            return step.end("failed", "proof_violated", f"entering {stage.name!r} would break the proof {claim}")
    visits = run.visits.get(stage.name, 0)
    if visits >= stage.max_visits:
        message = f"stage {stage.name!r} may be entered {stage.max_visits} times"
        # The fallback is bounded too, or two exhausted stages could hand the run back and forth.
        return (
            step.fall_back("on_max_turns", message)
            if visits < 2 * stage.max_visits
            else step.end("failed", "max_turns", message)
        )
    if missing := failed_guard(stage, run.state):
        return step.fall_back(
            "on_guard_failed", f"stage {stage.name!r} requires {missing!r}, which is missing or false"
        )
    step.add("entered", stage=stage.name)
    return None


def _await(step: Step, request: Json) -> str | None:
    if request["kind"] == "sleep":
        if step.now < request["until"]:
            return step.wait("sleep", request["until"])
        step.add("fulfilled", result=None)
        return None
    until = step.deadline("reply", step.stage.timeout)
    if step.now < until:
        return step.wait("reply", until)
    if request.get("idle") and not step.stage.edge("on_timeout"):
        return proposals.go_on(step, request["value"])
    return step.fall_back("on_timeout", f"nobody replied to stage {step.lane.key!r} in time")


def _parallel(step: Step) -> str | None:
    if not step.run.branches:
        step.add("branched", branches=[branch.name for branch in step.stage.branches])
        return "branches"
    outcomes = {lane.branch: lane.outcome for lane in step.run.branches}
    for name, outcome in outcomes.items():
        if outcome and "fallback" in outcome:
            return step.fall_back(outcome["fallback"], f"branch {name!r}: {outcome['message']}")
    if all(outcomes.values()):
        return proposals.settle(step, [outcome["value"] for outcome in outcomes.values() if outcome])
    if step.lane.route and step.lane.route["route"] == "branches":
        return step.fall_back("on_error", f"a branch of {step.lane.stage!r} stopped without an answer")
    return "branches"  # a resumed execution: finished branches join at once
