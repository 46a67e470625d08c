"""An operator's word on a call whose outcome is unknown."""

from collections.abc import Callable
from typing import Any

from stepward.engine.step import Step, result_of
from stepward.engine.undo import needed_of_result
from stepward.errors import BadInput, Conflict
from stepward.journal.calls import Call
from stepward.journal.memory import had_effect
from stepward.journal.state import Lane, Run


def resolve(step: Step, call_id: str, happened: bool, data: Any, by: str, seal: Callable[[Any, str], Any]) -> None:
    """A run that has ended can be resolved too: it must be, before a resume or a fork."""
    lane, call = _find(step.run, call_id)
    if happened and data is None and (needed := needed_of_result(step, call["name"])):  # an undo is too late to ask
        detail = f"{step.graph.undo_of(call['name'])} would need {', '.join(needed)} from what {call['name']} returned"
        raise BadInput("invalid_result", f"to undo this call, {detail}: give that result as `data`")
    if happened and data is not None and (_is_read_by_code(lane, call) or step.graph.undo_of(call["name"])):
        data = _as_returned(step, call["name"], data)
    data = seal(data, call["name"])
    if not happened:
        data = {"error": "an operator found that this did not happen", **({"data": data} if data else {})}
    fact = result_of(call, "ok" if happened else "error", data)
    step.mark_effect(call, fact, "once")
    fact["resolved"] = True
    if happened and data is not None:
        fact["by"] = by
    if call["phase"] == "done":
        fact["corrects"] = True
    step.on(lane.branch).add(fact)


def _find(run: Run, call_id: str) -> tuple[Lane, Call]:
    for lane in run.lanes.values():
        for call in (*lane.calls, *(lane.resolved["calls"] if lane.resolved else ())):
            if call["id"] != call_id:
                continue
            if call["phase"] == "dispatched":
                raise Conflict("call_in_flight", "this call may still be running: wait until its claim has run out")
            if call["phase"] == "unknown":
                return lane, call
            if call.get("resolved"):
                _require_correctable(run, lane, call)
                return lane, call
    unknown = [call["id"] for lane in run.lanes.values() for call in lane.calls_in("unknown")]
    hint = f"the unresolved calls are {', '.join(unknown)}" if unknown else "nothing is waiting to be resolved"
    raise Conflict("not_unknown", f"the outcome of {call_id[:80]!r} is not unknown; {hint}")


def _require_correctable(run: Run, lane: Lane, call: Call) -> None:
    """A correction makes the body forget what it did next, which is safe only if none of that had an effect."""
    if run.status != "failed":
        detail = f"{call['id']} has been resolved, and {run.standing}"
        raise Conflict("not_unknown", f"{detail}: only a failed run's resolution can be corrected; or end it, and fork")
    if call in lane.calls or not lane.resolved or lane.resolved["round"] is None:
        return
    later = lane.rounds[lane.resolved["round"] + 1 :]
    has_undone = lane.undoing and lane.undoing["undone"]
    if lane.batch_had_effect or has_undone or lane.calls_in("unknown") or any(map(had_effect, later)):
        detail = f"a later call with effects rests on what {call['name']} was said to have returned"
        raise Conflict("acted_on", f"{detail}, so that cannot be corrected: fork the run from an earlier record")


def _is_read_by_code(lane: Lane, call: Call) -> bool:
    """A model can read anything."""
    closed_round = lane.resolved and lane.resolved["round"] is not None
    return bool(call.get("final") or lane.awaits("calls") or closed_round)


def _as_returned(step: Step, tool: str, data: Any) -> Any:
    """`data` with its defaults filled in, if the tool could have returned it."""
    import fastjsonschema

    try:
        return fastjsonschema.validate(step.manifest.tools[tool].get("returns", {}), data, use_formats=False)
    except fastjsonschema.JsonSchemaValueException as error:
        raise BadInput("invalid_result", f"the stage reads this as what {tool} returns, and {error.message}") from None
