"""A batch's way from approval to results: sending its calls to their tools, and taking in what the grants say."""

from collections.abc import Mapping

from stepward.definition.graph import DAY
from stepward.engine.step import Route, Step, result_of
from stepward.formats import only
from stepward.journal.calls import Call, Finished, Outcome
from stepward.journal.facts import Dispatched, OutcomeUnknown

#: How long a run waits for an operator: to resolve an outcome, or to lift a pause.
OPERATOR_TIMEOUT = 14 * DAY
#: Times that a call is sent to its Task, each with the Task's own retries.
MAX_DISPATCHES = 4
#: Seconds before a third or a fourth, if no Lambda has claimed the call. With those retries, five minutes in all.
UNREACHED_PAUSE = 100

#: By call id.
Outcomes = Mapping[str, Outcome]
OPEN = Outcome(state="open")


def take_in(step: Step, outcomes: Outcomes) -> None:
    """Record each dispatched call whose grant has closed."""
    for call in step.lane.calls_in("dispatched"):
        outcome = outcomes.get(call["id"], OPEN)
        if outcome["state"] == "void":
            step.add({"type": "voided", "call_id": call["id"]})
            if not step.run.closing:
                message = f"the Lambda of {call['name']} could not be reached"
                message += ", or the Express executions that call it were lost" if step.place.child else ""
                step.add({"type": "fault", "code": "error", "message": message})
        elif outcome["state"] == "crowded_out":  # a new id, since its grant is closed for good
            step.add({"type": "voided", "call_id": call["id"], "again_as": f"{call['id']}-again"})
        elif outcome["state"] == "done":
            _finished(step, call, outcome["finished"], outcome.get("tries"))


def _finished(step: Step, call: Call, outcome: Finished, tries: int | None) -> None:
    status, data = outcome["status"], outcome["data"]
    if status == "unknown":
        unknown = only(OutcomeUnknown, result_of(call, "error", data))
        if tries:
            unknown["tries"] = tries
        return step.add({**unknown, "type": "outcome_unknown", "amounts": call["amounts"]})
    fact = result_of(call, status, data)
    fact["ms"] = outcome.get("ms", 0)
    if outcome.get("unstored"):
        fact["unstored"] = True
    if "vaulted" in outcome:
        fact["vaulted"] = outcome["vaulted"]
    if (effect := step.graph.tool(call["name"]).effect) != "read":
        step.mark_effect(call, fact, effect)
    return step.add(fact)


def in_flight(step: Step, outcomes: Outcomes) -> Route | None:
    """Send open calls to their tools again, or wait for a claim. Nothing else happens until all have closed."""
    calls = step.lane.calls_in("dispatched")
    if again := [call for call in calls if outcomes.get(call["id"], OPEN)["state"] == "open"]:
        unreached = any(call["dispatches"] > 1 and not outcomes.get(call["id"], OPEN).get("tried") for call in again)
        until = step.deadline("outage", UNREACHED_PAUSE)
        return step.wait("outage", until) if unreached and step.now < until else send(step, again)
    if not calls:
        return None
    deadline = max(outcomes[call["id"]]["deadline"] for call in calls)
    poll = max(2, max(step.graph.tool(call["name"]).timeout for call in calls) // 10)
    return step.wait("claim", min(deadline + 1, step.now + poll))


def await_resolution(step: Step) -> Route | None:
    unknown = step.lane.calls_in("unknown")
    if not unknown:
        return None
    until = step.deadline("outcome_unknown", OPERATOR_TIMEOUT)
    if step.now < until:
        return step.wait("outcome_unknown", until)
    return step.end(
        "failed", "outcome_unknown", f"nobody said whether {unknown[0]['name']} ({unknown[0]['id']}) happened"
    )


def over_call_budget(step: Step) -> Route | None:
    """A batch that does not fit the budget runs none of its calls, and troubles no approver."""
    limit = step.stage.budget_tool_calls
    if limit is not None and step.spent["tool_calls"] + len(step.lane.calls_in("allowed")) > limit:
        return step.fall_back("on_budget", f"stage {step.lane.key!r} may make {limit} tool calls")
    return None


def next_calls(step: Step) -> list[Call]:
    """A body's batch goes at once, as its author asked. A model's calls with effects go one by one, in its order.

    A call waits for any before it in the batch whose result will be its evidence.
    """
    allowed = step.lane.calls_in("allowed")
    effects = [call for call in allowed if step.graph.tool(call["name"]).effect != "read"]
    due = allowed if step.lane.pending else [call for call in allowed if call not in effects[1:]]
    return [call for call in due if not any(_attests_to(each, call) for each in allowed[: allowed.index(call)])]


def _attests_to(earlier: Call, call: Call) -> bool:
    return any(
        given["key"] == needed["key"] for given in earlier.get("attests", ()) for needed in call.get("evidence", ())
    )


def send(step: Step, calls: list[Call]) -> Route:
    fact = Dispatched(type="dispatched", call_ids=[call["id"] for call in calls])
    step.add({**fact, "at": step.now} if any("attests" in call for call in calls) else fact)
    return f"tool:{calls[0]['name']}" if len(calls) == 1 else "tools"
