"""`self.undo()`: reversing a run's effects, newest first. Each reversal is an ordinary call, in a batch of its own."""

from collections.abc import Iterable
from contextlib import suppress

from stepward.engine.evidence import History
from stepward.engine.repeats import effects
from stepward.engine.step import Route, Step
from stepward.formats import Json
from stepward.journal.facts import Fact, ToolResult, UndoPlanned
from stepward.journal.memory import Happened, Reversal


def advance(step: Step, history: History) -> Route | None:
    """For a lane that awaits an undo, and has no call under way."""
    lane = step.lane
    if lane.undoing is None:
        step.add(_plan(step, (*history(step.run.run_id, step.draft.seq - 1), *step.draft.facts)))
    elif lane.calls:
        (call,) = lane.calls
        reason = call["result"]["data"]["error"]
        return step.fall_back("on_error", f"{call['name']} did not undo {call['undoes']}: {reason}")
    elif lane.undoing["left"]:
        step.add({"type": "undo_called", "call_id": step.new_id(len(lane.undoing["undone"]))})
    else:
        result = {"undone": lane.undoing["undone"], "in_place": lane.undoing["in_place"]}
        step.add({"type": "fulfilled", "result": result})
    return None


def _plan(step: Step, history: Iterable[Fact]) -> UndoPlanned:
    """Another run's effect is not this one's to reverse. But that run may have undone, or may stand in the way."""
    happened = effects(history)
    undone = {effect.get("undoes") for effect in happened.values()}
    plan = UndoPlanned(type="undo_planned", reversals=[], in_place=[])
    for call_id, effect in reversed(happened.items()):
        if call_id in undone or "undoes" in effect:
            continue
        call, undo = Happened(call_id=call_id, name=effect["name"]), step.graph.undo_of(effect["name"])
        if plan["in_place"] or not (undo := undo or effect.get("undo")):
            plan["in_place"].append(call)
        elif effect["type"] == "tool_result":
            plan["reversals"].append(Reversal(**call, undo=undo, args=_arguments(step, undo, effect)))
    return plan


def _arguments(step: Step, undo: str, effect: ToolResult) -> Json:
    """By name: the call's own arguments, or else `result`, or else a field of the result."""
    result = effect["data"]
    offered = {} if effect.get("unstored") else {**(result if isinstance(result, dict) else {}), "result": result}
    with suppress(KeyError):  # a tool that a deploy has taken away is refused when it is judged
        wanted = step.manifest.tools[undo]["parameters"]["properties"]
        return {name: value for name, value in (offered | effect["args"]).items() if name in wanted}
    return {}
