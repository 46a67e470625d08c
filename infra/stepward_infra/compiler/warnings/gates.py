"""A proof says that a gate was passed. These find where one pass buys more than it was meant to."""

from collections.abc import Iterator

from stepward.definition.graph import Edge, Graph, Proof, Stage
from stepward_infra.compiler.definition import Definition
from stepward_infra.compiler.problems import Code, Problem
from stepward_infra.compiler.python.annotations import fields_of
from stepward_infra.compiler.python.definitions import PythonDefinition
from stepward_infra.compiler.python.values import Class
from stepward_infra.compiler.walks import reachable

#: A stage that leaves by one of these has not begun its work.
_BEFORE_WORK = ("on_guard_failed", "on_refusal", "on_breach")
#: And by one of these, was stopped from making a call.
_STOPPED = ("on_policy_rejected", "on_approval_denied")


def check(definition: Definition) -> Iterator[Problem]:
    for proof in definition.graph.proofs:
        yield from _cycles(definition, proof)
        if isinstance(definition, PythonDefinition):
            yield from _recollected(definition, proof)


def _onward(graph: Graph, proof: Proof, name: str) -> list[Edge]:
    return [edge for edge in graph.by_name[name].edges if not proof.passed_by(name, edge)]


def _cycles(definition: Definition, proof: Proof) -> Iterator[Problem]:
    graph = definition.graph
    with_effects = {tool.name for tool in graph.tools if tool.effect != "read"}
    for stage in map(graph.by_name.__getitem__, graph.guarded_by(proof)):
        tools = [tool for tool in stage.tools if tool in with_effects and {tool, stage.name} & {*proof.targets}]
        if tools and stage.max_visits > 1 and (cycle := _shortest_cycle(graph, proof, stage)):
            shown = "".join(f" {'' if edge.kind == 'to' else f'-[{edge.kind}]'}-> {edge.target}" for edge in cycle)
            message = f"one pass of {proof.gate!r} can call {', '.join(tools)} again and again: {stage.name}{shown}"
            fix = f"lead the cycle through {proof.gate!r}, or give {stage.name!r} `max_visits=1`"
            yield Problem(Code.CYCLE_BEHIND_GATE, *definition.at(stage.name), message, fix)


def _shortest_cycle(graph: Graph, proof: Proof, stage: Stage) -> list[Edge]:
    """A way from the stage's work back to its start that does not pass the gate."""
    harmless = _BEFORE_WORK + (_STOPPED if stage.kind != "agent" and len(stage.tools) == 1 else ())
    first = [edge for edge in _onward(graph, proof, stage.name) if edge.kind not in harmless]
    if "pop" in stage.endings:
        first += [Edge("pop", each.name) for each in graph.stages if stage.name in each.targets("digress")]
    came_by: dict[str, tuple[str, Edge]] = {}
    walk = [(stage.name, edge) for edge in first]
    for source, edge in walk:  # breadth first: it grows as it is walked
        if edge.target == stage.name:
            cycle = [edge]
            while source != stage.name:
                source, edge = came_by[source]
                cycle.append(edge)
            return cycle[::-1]
        if edge.target not in came_by:
            came_by[edge.target] = source, edge
            walk += [(edge.target, each) for each in _onward(graph, proof, edge.target)]
    return []


def _recollected(definition: PythonDefinition, proof: Proof) -> Iterator[Problem]:
    """A collecting stage takes a new value for any of its slots, even one that is already filled."""
    graph, body = definition.graph, definition.bodies.get(proof.gate)
    found = (each for values in (body.data.values() if body else ()) for each in values)
    read = {each.path[0] for each in found if each.source == "slots" and each.path}
    if not read:
        return

    def ahead(*starts: str) -> list[str]:
        return reachable(starts, lambda name: (edge.target for edge in _onward(graph, proof, name)))

    forms = {name: part.declared.options.get("collect") for name, part in definition.parts.items()}
    slots = {name: read & fields_of(form).keys() for name, form in forms.items() if isinstance(form, Class)}
    digressions = {target for stage in graph.stages for target in stage.targets("digress")}
    # A digression changes another stage's slot only while that stage waits, and that stage is reported itself.
    owned = {slot for name in slots.keys() - digressions for slot in slots[name]}
    passes = [edge.target for edge in graph.by_name[proof.gate].edges if proof.passed_by(proof.gate, edge)]
    guarded = set(graph.guarded_by(proof))
    for name in ahead(*passes):
        changed = slots.get(name, set()) - (owned if name in digressions else set())
        resumed = [each.name for each in graph.stages if name in each.targets("digress")]
        if changed and not guarded.isdisjoint(ahead(name, *resumed)):
            names = ", ".join(sorted(changed))
            message = f"stage {name!r} lets the user change {names} after the gate {proof.gate!r} has checked it"
            fix = "leave it out of this stage's model, or collect everything before the gate"
            yield Problem(Code.SLOT_AFTER_GATE, *definition.parts[name].declared.at("collect"), message, fix)
