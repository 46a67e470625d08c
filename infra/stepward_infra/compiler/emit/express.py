"""The Express machine. One execution runs one stage's loop, and returns whatever route that loop does not take itself.

Identify -> Start -+-> <loop>.Policy -> <loop>.Route -+-> its workers, tools and hooks
                   +-> Begin, for a new run           +-> <loop>.Hold, while an earlier child's model may answer
                                                      +-> <loop>.Return
"""

from stepward import limits
from stepward.definition.graph import Graph
from stepward_infra.compiler.emit.loop import Loop, loops, opening
from stepward_infra.compiler.emit.states import (
    EXPRESS,
    State,
    States,
    catch,
    choice,
    if_notifying,
    notify,
    policy,
    when,
    without,
)

#: Left for the model in a child's last turn. One that takes longer is awaited by the next child.
_MODEL_SECONDS = 60


def emit_express(graph: Graph) -> State | None:
    """None if every stage runs in the Standard machine."""
    chosen = [loop for loop in loops(graph) if loop.is_express]
    if not chosen:
        return None
    entries = [when(loop.name, f"{loop.name}.Policy", "$.loop") for loop in chosen]
    states: States = {
        # Two copies of one execution may share its name, but not this.
        "Identify": {
            "Type": "Pass",
            "Parameters": {"id.$": "States.UUID()"},
            "ResultPath": "$.cursor.child",
            "Next": "Start",
        },
        "Start": {**choice(entries, "Unknown"), "OutputPath": "$.cursor"},
        "Unknown": {"Type": "Fail", "Error": "Stepward.UnknownStage"},
    }
    for loop in chosen:
        states |= _loop(loop)
        if loop.name == graph.initial:
            is_new = [without(when(loop.name, "", "$.loop"), "Next"), {"Variable": "$.cursor.step", "NumericEquals": 0}]
            entries.insert(0, {"And": is_new, "Next": "Begin"})
            begin = opening(graph, "begin", {f"{EXPRESS}.$": "$$.StateMachine.Id"})
            states["Begin"] = policy({**begin, "lasts": lasts(loop)}, f"{loop.name}.Route", None)
    comment = f"Stepward workflow {graph.name}, definition {graph.definition}: its stages' loops"
    return {"Comment": comment, "StartAt": "Identify", "States": states}


def _loop(loop: Loop) -> States:
    first, route, hooks, hold, back = (
        f"{loop.name}.{part}" for part in ("Policy", "Route", "Notify", "Hold", "Return")
    )
    rules, work = loop.work(loop.name)
    rules += [when(f"at:{loop.name}", first)] if loop.name == loop.graph.initial else []
    return {
        first: policy({"op": "step", **loop.where, "lasts": lasts(loop)}, route, None),
        route: choice([if_notifying(hooks), *rules, when("hold", hold)], back),
        **work,
        # Tried once. If it fails, `$.notify` goes back to the parent, which has the time to try again.
        hooks: {**without(notify(route), "Retry"), "Catch": catch(back, None)},
        hold: {"Type": "Wait", "SecondsPath": "$.timeout", "Next": first},
        back: {"Type": "Succeed"},
    }


def lasts(loop: Loop) -> int:
    """Seconds after which a child begins no further turn."""
    return limits.EXPRESS_SECONDS - _MODEL_SECONDS - loop.slowest_tool
