"""A batch's way from judgement to results: approvals, dispatch, and taking in what the grants say."""

from collections.abc import Mapping

from stepward.definition.graph import DAY
from stepward.engine.step import Step, described
from stepward.formats import Json

#: How long a run waits for an operator: to resolve an outcome, or to release a pause.
OPERATOR_TIMEOUT = 14 * DAY
#: Times that a call is sent to its Task, each with the Task's own retries.
MAX_DISPATCHES = 4

#: By call id, what each dispatched call's grant says: `state` is "open", "claimed", "void" or "done".
Outcomes = Mapping[str, Json]


def take_in(step: Step, outcomes: Outcomes) -> None:
    """Record each dispatched call whose grant has closed."""
    for call in step.lane.calls_in("dispatched"):
        outcome = outcomes.get(call["id"], {"state": "open"})
        if outcome["state"] == "void":
            step.add("voided", call_id=call["id"])
            if not step.run.closing:
                step.add("fault", code="error", message=f"the Lambda of {call['name']} could not be reached")
        elif outcome["state"] == "done" and outcome["status"] == "unknown":
            step.add("outcome_unknown", **described(call), data=outcome["data"], amounts=call["amounts"])
        elif outcome["state"] == "done":
            effect = step.graph.tool(call["name"]).effect
            details = {} if effect == "read" else {"effect": effect, "amounts": call["amounts"]}
            step.result(call, outcome["status"], outcome["data"], ms=outcome.get("ms", 0), **details)


def in_flight(step: Step, outcomes: Outcomes) -> str | None:
    """Send open calls to their tools again, or wait for a claim. Nothing else happens until all have closed."""
    calls = step.lane.calls_in("dispatched")
    states = [outcomes.get(call["id"], {"state": "open"}) for call in calls]
    if again := [call for call, outcome in zip(calls, states, strict=True) if outcome["state"] == "open"]:
        return dispatch(step, again)
    if not calls:
        return None
    deadline = max(outcome["deadline"] for outcome in states)
    poll = max(2, max(step.graph.tool(call["name"]).timeout for call in calls) // 10)
    return step.wait("claim", min(deadline + 1, step.now + poll))


def await_resolution(step: Step) -> str | None:
    unknown = step.lane.calls_in("unknown")
    if not unknown:
        return None
    until = step.deadline("outcome_unknown", OPERATOR_TIMEOUT)
    if step.now < until:
        return step.wait("outcome_unknown", until)
    return step.end(
        "failed", "outcome_unknown", f"nobody said whether {unknown[0]['name']} ({unknown[0]['id']}) happened"
    )


def release(step: Step) -> str | None:
    """Hold a judged batch until its approvals are decided, then run what was allowed."""
    if waiting := step.lane.open_approvals():
        first = min(waiting, key=lambda call: call["approval"]["until"])
        if step.now < first["approval"]["until"]:
            return step.wait("approval", first["approval"]["until"])
        step.add("approval_expired", call_id=first["id"], approval_id=first["approval"]["approval_id"])
        return step.fall_back("on_timeout", f"the approval of {first['name']} expired")
    for call in step.lane.calls_in("proposed", "allowed"):
        if call.get("approval", {}).get("status") == "denied":
            comment = call["approval"]["comment"]
            message = f"an approver denied {call['name']}{f': {comment}' if comment else ''}"
            step.result(call, "denied", {"error": message})
            if "on_approval_denied" not in step.stage.continues:
                step.add("edge_due", edge="on_approval_denied", message=message)
    allowed = step.lane.calls_in("allowed")
    return dispatch(step, allowed) if allowed else None


def over_call_budget(step: Step) -> str | None:
    """A batch that does not fit the budget runs none of its calls, and troubles no approver."""
    limit = step.stage.budget_tool_calls
    if limit is not None and step.spent("tool_calls") + len(step.lane.calls_in("allowed")) > limit:
        return step.fall_back("on_budget", f"stage {step.lane.key!r} may make {limit} tool calls")
    return None


def dispatch(step: Step, calls: list[Json]) -> str:
    step.add("dispatched", call_ids=[call["id"] for call in calls])
    return f"tool:{calls[0]['name']}" if len(calls) == 1 else "tools"
