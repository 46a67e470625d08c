"""One policy step: given the journal, what does the machine do next?

The answer depends on the run's state alone, not on why the Task was reached. So a wake-up, a timeout, a caught
error and a resumed execution all take the same path, and one that comes for no reason does no harm.
"""

from stepward import limits
from stepward.definition.graph import Edge
from stepward.engine import approvals, cancelling, confirmations, dispatch, patience, proposals, replies, signals, undo
from stepward.engine.dispatch import OPERATOR_TIMEOUT, Outcomes
from stepward.engine.gates import failed_guard, unpassed
from stepward.engine.judge import Judge
from stepward.engine.step import Place, Route, Step
from stepward.engine.work import close, exhausted, fail, worker_for
from stepward.journal.facts import Fault, Pause, Routed
from stepward.journal.proposals import Ask, Sleep

# History events: a Lambda Task is 5, a callback or a child's Task 6, a Choice 2, and each item of a Map 11.
_EVENTS = {"model": 5, "stage": 5, "wait": 6, "tool": 10, "tools": 9, "branches": 4}
_ANNOUNCED = {"approval_requested", "approval_reminder", "approval_escalated", "said", "answered", "ended"}


def begin(step: Step, versions: dict[str, str], resuming: bool) -> None:
    """An execution's first step. It pins what that execution really runs, which a deploy may just have changed."""
    graph, run = step.graph, step.run
    if resuming and graph.definition != run.definition:
        fail(step.draft, "definition_changed", "resume again, with migrate")
        return _record(step, close(step, {}) or "stop")
    stage = step.lane.stage if resuming else graph.initial
    step.add(
        {
            "type": "began",
            "definition": graph.definition,
            "manifest": step.manifest.digest,
            "versions": versions,
            "keep": step.longest_window,
            "stage": stage,
            "takes_files": True,
        }
    )
    return _record(step, "at:" + "/".join([*(frame["stage"] for frame in run.stack), stage]))


def decide(step: Step, judge: Judge, outcomes: Outcomes, error: str = "") -> None:
    """`error` is the name of what a Model or Code Task last failed with, once its retries were spent."""
    cancelling.take_up(step)
    if step.run.closing:
        ending = "stop" if step.branch else close(step, outcomes) or cancelling.clean_up(step)
        return _record(step, ending or step.wait("claim", step.now + 2))
    if step.lane.outcome:  # a branch that finished before the run was resumed
        return _record(step, "joined")
    dispatch.take_in(step, outcomes)
    if error and (worker := worker_for(step)):
        fault = Fault(type="fault", code="error", message=f"the {worker} Lambda kept failing, last with {error}")
        step.add({**fault, "unavailable": True, "retry_after": 0} if error == limits.THROTTLED else fault)
    route = None
    while route is None:  # each pass that does not route adds a fact that moves the lane on
        route = dispatch.in_flight(step, outcomes) or dispatch.await_resolution(step)
        route = route or _operators(step) or _work(step, judge)
    return _record(step, route)


def _record(step: Step, route: Route) -> None:
    facts = step.draft.facts
    sent = [call_id for fact in facts if fact["type"] == "dispatched" for call_id in fact["call_ids"]]
    paused = step.run.paused_for and any(fact["type"] == "waiting" for fact in facts)
    notify = bool(paused) or any(fact["type"] in _ANNOUNCED for fact in facts)
    routed = Routed(type="routed", route=route, events=_events(step.place, route, notify, len(sent)))
    if step.place.child:
        routed["child"] = step.place.child
    if notify:
        routed["notify"] = True
    if sent:
        routed["calls"] = [[step.lane.call(call_id)["name"], call_id] for call_id in sent]
    if route == "wait" and step.lane.wait:
        routed["until"] = step.lane.wait["until"]
    step.add(routed)


def _events(place: Place, route: Route, notify: bool, calls: int) -> int:
    """What this step and its route add to the Standard execution's history. A child's own states add nothing."""
    if place.child:
        return place.uncounted + 8 * place.is_first + (_EVENTS[route] if route in ("wait", "branches") else 0)
    return place.uncounted + 7 + _EVENTS.get(route.split(":")[0], 0) + 7 * notify + 11 * calls * (route == "tools")


def _operators(step: Step) -> Route | None:
    """What comes before the stage's own work, once no call is in flight."""
    run, lane = step.run, step.lane
    if run.goto and not step.branch:
        return step.move(Edge(run.goto["edge"], run.goto["to"]), goto=True)
    if run.events > limits.HISTORY_EVENTS:
        message = "the execution neared the Step Functions history limit: resume the run"
        return step.end("failed", "history_limit", message)
    at_breakpoint = not lane.entered and not lane.past_breakpoint and lane.stage in run.breakpoints
    if at_breakpoint or (run.paused_by and not lane.waits_for("approval", "reply", "signal")):
        reason: Pause = "breakpoint" if at_breakpoint else "request"
        until = step.deadline(reason, OPERATOR_TIMEOUT)
        return step.wait(reason, until) if step.now < until else step.end("failed", "timeout", "nobody resumed the run")
    return None


def _work(step: Step, judge: Judge) -> Route | None:
    lane = step.lane
    if not lane.entered:
        return _enter(step)
    if patience.should_wait(step):
        return patience.wait(step)
    if step.kind.takes_over(step):
        return step.kind.advance(step)
    if proposal := lane.proposal:
        if proposal["kind"] == "fault":
            return step.fall_back("on_error", proposal["message"], proposal["code"])
        if proposal["kind"] == "response":
            return replies.judge_reply(step, judge, proposal)
        return proposals.accept(step, proposal)
    if lane.calls_in("proposed", "allowed"):
        return _batch(step, judge)
    if lane.awaits("undo"):
        return undo.advance(step, judge.policy.history)
    if due := lane.then:
        if "target" in due:
            return step.move(Edge(due["edge"], due["target"]))
        return step.fall_back(due["edge"], due["message"])
    if (request := lane.pending) and (request["kind"] == "ask" or request["kind"] == "sleep"):
        return _await(step, request)
    if request and request["kind"] == "signal":
        return signals.receive(step, request)
    if spent := exhausted(step):
        return step.fall_back(*spent)
    return worker_for(step) or step.end("failed", "error", f"stage {lane.key!r} has nothing to do")


def _batch(step: Step, judge: Judge) -> Route | None:
    lane = step.lane
    confirmations.take_refusals(step)
    if lane.calls_in("proposed") or any(call.get("stale") for call in lane.calls_in("allowed")):
        judge.batch(step)
    if route := dispatch.over_call_budget(step) or confirmations.await_replies(step) or approvals.await_votes(step):
        return route
    if not (due := dispatch.next_calls(step)):
        return None
    if judge.still_allows(step, due):
        return dispatch.send(step, due)
    judge.batch(step)
    return None


def _enter(step: Step) -> Route | None:
    stage, run = step.stage, step.run
    for proof in unpassed(step.graph, run):
        if stage.name in step.graph.guarded_by(proof):
            return step.end("failed", "proof_violated", f"entering {stage.name!r} would break the proof {proof}")
    visits = run.visits.get(stage.name, 0)
    if visits >= stage.max_visits:
        message = f"stage {stage.name!r} may be entered {stage.max_visits} times"
        if visits >= 2 * stage.max_visits:  # or two exhausted stages could hand the run back and forth
            return step.end("failed", "max_turns", message)
        return step.fall_back("on_max_turns", message)
    if missing := failed_guard(stage, run.state):
        message = f"stage {stage.name!r} requires {missing!r}, which is missing or false"
        return step.fall_back("on_guard_failed", message)
    step.add({"type": "entered", "stage": stage.name})
    return None


def _await(step: Step, request: Ask | Sleep) -> Route | None:
    if request["kind"] == "sleep":
        if step.now < request["until"]:
            return step.wait("sleep", request["until"])
        step.add({"type": "fulfilled", "result": None})
        return None
    until = step.deadline("reply", step.stage.timeout)
    if step.now < until:
        return step.wait("reply", until)
    if "value" in request and not step.stage.edge("on_timeout"):
        return step.go_on(request["value"])
    return step.fall_back("on_timeout", f"nobody replied to stage {step.lane.key!r} in time")
