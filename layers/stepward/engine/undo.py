"""`self.undo()`: reversing a run's effects, newest first. Each reversal is an ordinary call, in a batch of its own."""

from collections.abc import Iterable, Sequence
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


def _plan(step: Step, history: Sequence[Fact]) -> UndoPlanned:
    """Another run's effect is not this one's to reverse. But that run may have undone, or may stand in the way."""
    happened, batch = effects(history), _gathered(history)
    undone = {effect.get("undoes") for effect in happened.values()}
    standing = {call_id: each for call_id, each in happened.items() if call_id not in undone and "undoes" not in each}
    undos = {call_id: step.graph.undo_of(each["name"]) or each.get("undo") for call_id, each in standing.items()}
    lasting = {batch[call_id] for call_id, undo in undos.items() if not undo and call_id in batch}
    plan = UndoPlanned(type="undo_planned", reversals=[], in_place=[])
    for call_id, effect in reversed(standing.items()):
        call, undo = Happened(call_id=call_id, name=effect["name"]), undos[call_id]
        if plan["in_place"] or not undo or batch.get(call_id) in lasting:
            plan["in_place"].append(call)
        elif effect["type"] == "tool_result":
            plan["reversals"].append(Reversal(**call, undo=undo, args=_arguments(step, undo, effect)))
    return plan


def _gathered(history: Iterable[Fact]) -> dict[str, int]:
    """The batch of each call that a body made. One batch runs side by side, so none of its calls is the newer."""
    found: dict[str, int] = {}
    batch = None
    for place, fact in enumerate(history):
        if fact["type"] in ("requested", "model_response"):
            batch = place if fact["type"] == "requested" else None
        elif fact["type"] == "tool_result" and batch is not None:
            found.setdefault(fact["call_id"], batch)
    return found


def needed_of_result(step: Step, name: str) -> list[str]:
    """The parameters of this tool's undo that only its result can fill."""
    tools, undo = step.manifest.tools, step.graph.undo_of(name)
    if undo not in tools:
        return []
    returns = tools[name].get("returns", {})
    is_open = "properties" not in returns and returns.get("type", "object") == "object"
    offered = [] if returns.get("type") == "null" else ["result", *returns.get("properties", ())]
    wanted = (each for each in tools[undo]["parameters"]["properties"] if is_open or each in offered)
    return [each for each in wanted if each not in tools[name]["parameters"]["properties"]]


def _arguments(step: Step, undo: str, effect: ToolResult) -> Json:
    """By name: the call's own arguments, or else `result`, or else a field of the result."""
    result = effect["data"]
    offered = {} if effect.get("unstored") else {**(result if isinstance(result, dict) else {}), "result": result}
    with suppress(KeyError):  # a tool that a deploy has taken away is refused when it is judged
        wanted = step.manifest.tools[undo]["parameters"]["properties"]
        return {name: value for name, value in (offered | effect["args"]).items() if name in wanted}
    return {}
