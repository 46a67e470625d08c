"""Accounts for the Express machine: each of its loops is shut off from the others, and returns only policy's answer.

The parent's Task for a stage then stands for all that its loop can do.
"""

from collections.abc import Mapping
from typing import Any

from stepward_infra.compiler.prove.asl import POLICY, Arc, Machine, MachineError

_IDENTIFY = {"Type": "Pass", "Parameters": {"id.$": "States.UUID()"}, "ResultPath": "$.cursor.child", "Next": "Start"}


def loops_of(asl: Mapping[str, Any]) -> tuple[Machine, dict[str, set[str]]]:
    """The machine, and for each loop the stages and tools that it can act for."""
    machine = Machine(asl, None)
    start = machine.top["Start"]
    is_plain = start.keys() == {"Type", "Choices", "Default", "OutputPath"} and start["OutputPath"] == "$.cursor"
    if not (is_plain and machine.start == "Identify" and machine.top["Identify"] == _IDENTIFY):
        raise MachineError("the Express machine must only name itself, and choose a loop by what its parent says")
    if machine.top[start["Default"]]["Type"] != "Fail":
        raise MachineError("the Express machine runs something for a loop that it does not know")
    entries: dict[str, list[str]] = {}
    for arc in (arc for arc in machine.out["Start"] if arc.rule):
        entries.setdefault(_chosen(arc), []).append(arc.target)
    return machine, {loop: _meanings(machine, loop, firsts) for loop, firsts in entries.items()}


def _chosen(arc: Arc) -> str:
    """The one value of `$.loop` that takes this arc."""
    assert arc.rule is not None
    is_begin = arc.rule.keys() == {"And", "Next"} and arc.target == "Begin"
    test = arc.rule["And"][0] if is_begin else {name: value for name, value in arc.rule.items() if name != "Next"}
    loop: str = test.get("StringEquals", "")
    if test != {"Variable": "$.loop", "StringEquals": loop} or not (is_begin or arc.target == f"{loop}.Policy"):
        raise MachineError(f"{arc.target!r} can be entered for another stage than its own")
    return loop


def _meanings(machine: Machine, loop: str, firsts: list[str]) -> set[str]:
    states = machine.search(lambda arc: True, firsts)
    route, notify = f"{loop}.Route", f"{loop}.Notify"
    if stray := next((name for name in states if not name.startswith(f"{loop}.") and name not in firsts), None):
        raise MachineError(f"the loop of {loop!r} leads to {stray!r}, which is not its own")
    stage, _, branch = loop.partition(":")
    policies = {f"{loop}.Policy": {"op": "step", "stage": stage, "branch": branch or None}}
    policies |= {"Begin": {"op": "begin"}} if "Begin" in firsts else {}
    machine.check_route(route, policies, notify)
    for name in states:
        state = machine.states[name]
        if state.get("Parameters", {}).get("FunctionName") == POLICY and name not in policies:
            raise MachineError(f"{name!r} asks policy, and is not the loop's own step")
        if name in machine.top and (state["Type"] == "Succeed" or "End" in state):
            is_routed = all(arc.source in (route, notify) for arc in machine.into[name])
            if state != {"Type": "Succeed"} or not is_routed:
                raise MachineError(f"{name!r} can return a route that policy did not decide")
    return {meaning for meaning, names in machine.meanings.items() if not names.isdisjoint(states)} - {"Begin"}
