"""Proves claims again on the emitted state machines, from nothing but their ASL.

It shares no graph and no algorithm with `on_graph`: it deletes the Choice rules that pass the gate, and searches what
is left. It takes on trust only that the policy Lambda routes as the journal says.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from stepward.definition.graph import Proof
from stepward_infra.compiler.prove.asl import Arc, Machine, MachineError
from stepward_infra.compiler.prove.on_express import loops_of
from stepward_infra.compiler.prove.on_graph import Verdict


def prove_machine(
    asl: Mapping[str, Any],
    claims: Sequence[Proof],
    express: Mapping[str, Any] | None = None,
    listed: Mapping[str, Collection[str]] | None = None,
) -> list[Verdict]:
    """One verdict for each target of each claim. A counterexample is a list of the Standard machine's states.

    With `listed`, each loop may call only the tools that it has there.

    Raises:
        MachineError: A machine is malformed, or a claim names something that is not in it.
    """
    try:
        child, loops = loops_of(express) if express else (None, {})
        machine = Machine(asl, loops)
        for each in filter(None, (machine, child)) if listed is not None else ():
            each.check_tools(listed or {})
        resumes = _resume_rules(machine)
        live = machine.search(lambda arc: arc not in resumes)
        return [verdict for claim in claims for verdict in _prove(machine, claim, resumes, live)]
    except (AttributeError, LookupError, TypeError) as error:
        raise MachineError(f"the state machine is malformed: {error!r}") from error


def _prove(machine: Machine, claim: Proof, resumes: set[Arc], live: Mapping[str, Any]) -> Iterator[Verdict]:
    passes = _passing_rules(machine, claim)
    if f"{claim.gate}.Route" not in live or claim.gate in claim.targets:
        raise MachineError(f"claim '{claim}' has a gate that is unreachable, or is its own target")
    came_by = machine.search(lambda arc: arc not in resumes and arc not in passes)
    for target in claim.targets:
        goals = machine.meanings.get(target, set())
        if not any(goal in live for goal in goals):
            raise MachineError(f"claim '{claim}' names {target!r}, which the state machine never reaches")
        nearest = next((name for name in came_by if name in goals), None)
        if nearest is None:
            yield Verdict(claim, target, True)
            continue
        states, kinds = [nearest], []
        while arc := came_by[states[-1]]:
            states.append(arc.source)
            kinds.append(arc.route or arc.field)
        yield Verdict(claim, target, False, tuple(reversed(states)), tuple(reversed(kinds)))


def _resume_rules(machine: Machine) -> set[Arc]:
    """The rules by which a later execution re-enters a stage. Only an execution's first step may lead to them."""
    if "Resume.Route" not in machine.top:
        return set()
    entry = {"Variable": "$.resume", "BooleanEquals": True, "Next": "Resume"}
    entered = [(arc.source, arc.rule) for arc in machine.into.get("Resume", ())]
    if machine.start != "Start" or "Start" in machine.into or entered != [("Start", entry)]:
        raise MachineError("only the first Choice, `Start`, may lead to `Resume`, and nothing may lead back to it")
    machine.check_route("Resume.Route", {"Resume": {"op": "resume"}})
    return {arc for arc in machine.out["Resume.Route"] if _enters(arc, "at")}


def _passing_rules(machine: Machine, claim: Proof) -> set[Arc]:
    route, loop = f"{claim.gate}.Route", f"{claim.gate}.Loop"
    if route not in machine.top:
        raise MachineError(f"claim '{claim}' has a gate that is not in the state machine")
    first = loop if loop in machine.top else f"{claim.gate}.Policy"
    machine.check_route(route, {first: {"op": "step", "stage": claim.gate}}, f"{claim.gate}.Notify")
    rules = {arc for arc in machine.out[route] if _enters(arc, "to")}
    if claim.next is not None and not (rules := {arc for arc in rules if arc.route == f"to:{claim.next}"}):
        raise MachineError(f"claim '{claim}' names an edge that is not in the state machine")
    return rules


def _enters(arc: Arc, kind: str) -> bool:
    """Whether it is the rule "<kind>:<stage>", and leads to the entry of that same stage."""
    group, _, part = arc.target.rpartition(".")
    return part in ("Loop", "Policy") and arc.route == f"{kind}:{group}"
