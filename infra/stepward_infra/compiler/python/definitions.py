"""Finds the workflows that a project's Python files define, and builds the graph of each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from stepward.definition.graph import Edge, Graph, Proof
from stepward_infra.compiler.definition import Definition
from stepward_infra.compiler.problems import Code, Place, Problem
from stepward_infra.compiler.prove.claims import ClaimError, parse_claim
from stepward_infra.compiler.python.bodies import Body
from stepward_infra.compiler.python.classes import (
    WRITE_IT_OUT,
    class_problems,
    member_problem,
    members_of,
    missed_workflow,
)
from stepward_infra.compiler.python.defaults import apply_defaults, named_defaults
from stepward_infra.compiler.python.expressions import Evaluator, stray_transitions
from stepward_infra.compiler.python.options import Unfit, texts
from stepward_infra.compiler.python.source import Sources
from stepward_infra.compiler.python.stages import Part, StageReader, apply_incoming_edges, branches_of, named_targets
from stepward_infra.compiler.python.values import (
    Chained,
    Class,
    Declared,
    Function,
    Module,
    Unknown,
    is_definition,
    is_stage,
)


@dataclass
class PythonDefinition(Definition):
    """With what is needed to compare it with the imported objects."""

    #: "module:name" of the Python object.
    source: str
    parts: dict[str, Part]
    #: How many of `parts`, from the first, are links of a chain. The rest are there because an edge names them.
    links: int = 0
    bodies: dict[str, Body] = field(default_factory=dict)
    #: What its `State` is, as far as that can be read.
    state: Any = None
    #: The stage that each of its class's own edges names.
    defaults: dict[str, str] = field(default_factory=dict)

    @property
    def followed(self) -> list[Function]:
        """The functions that its stages' bodies use."""
        return [function for body in self.bodies.values() for function in body.followed]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def find_definitions(sources: Sources, modules: list[Module]) -> dict[Module, list[PythonDefinition]]:
    """The workflows of each module. All are read together, as one file may use another's agents or classes."""
    classes = [each for module in modules for each in module.classes if each.is_workflow]
    values = [value for module in modules for value in module.names.values()]
    members = [value for each in classes for owner in each.ancestry for value in owner.names.values()]
    used: set[Any] = {value for value in members if isinstance(value, Declared)}
    for value in (*values, *members):
        if isinstance(value, Declared):
            used.update(branches_of(value))
        elif isinstance(value, Chained):
            used.update(value.parts, value.links())
    led_to = {each for module in modules for each in _led_to(module)}
    found: dict[Module, list[PythonDefinition]] = {}
    for module in modules:
        found[module] = [
            definition
            for each in classes
            if module.names.get(each.node.name) is each and each.module is module
            if (definition := _deployed_class(sources, each, classes))
        ]
        for name, value in _own_variables(module):
            starts = isinstance(value, Chained) or value.options.get("initial") is True
            if value not in used and (starts or value not in led_to):
                found[module].append(_from_agents(sources, module, name, value))
    placed = used | {part.declared for each in found.values() for one in each for part in one.parts.values()}
    for module in modules:
        module.problems_if_used += _unplaced(module, placed)
    return found


def stray_problems(modules: list[Module], followed: set[Function]) -> Iterator[Problem]:
    """Transitions that are built by code which something other than a stage's body may call."""
    owners = {owner for module in modules for each in module.classes if each.is_workflow for owner in each.ancestry}
    for module in modules:
        bodies = {value.body for value in module.names.values() if isinstance(value, Declared)}
        for function in module.functions:
            owner = function.owner
            is_ours = function in followed or function in bodies or owner in owners or is_definition(owner)
            registered = function.decorators or (owner and owner.bases)  # as a validator is
            if function.escaped or (registered and not is_ours):
                yield from stray_transitions(Evaluator(module), function.node, repr(function.node.name))


def _own_variables(module: Module) -> list[tuple[str, Declared | Chained]]:
    """The agents, blocks and chains that a module makes, each under one name."""
    found: dict[Declared | Chained, str] = {}
    for name, value in module.names.items():
        is_workflow = isinstance(value, Chained) or (is_stage(value) and not value.body)
        if is_workflow and value.module is module and (value not in found or name == value.name):
            found[value] = name
    return [(name, value) for value, name in found.items()]


def _led_to(module: Module) -> list[Declared]:
    agents = [value for value in module.names.values() if is_stage(value)]
    pairs = ((agent, module.names.get(name)) for agent in agents for name in named_targets(agent))
    return [target for agent, target in pairs if target and is_stage(target) and target is not agent]


def _unplaced(module: Module, placed: set[Any]) -> Iterator[Problem]:
    """Whatever looks like a definition and has ended up in no workflow."""
    for name, value in module.names.items():
        place = module.file, module.lines.get(name, 0)
        if value == Unknown(hides=True):
            message = f"{name!r} may be a workflow or a stage, but only running the code would tell"
            yield Problem(Code.OPAQUE_DEFINITION, *place, message, WRITE_IT_OUT)
        elif is_stage(value) and value.module is module and value not in placed:
            if value.body:
                yield Problem(Code.BAD_METHOD, *place, f"stage {name!r} is in no class", "move it into a Workflow")
            else:
                message = f"agent {name!r} is reached only from other agents, and no workflow starts among them"
                yield Problem(Code.INITIAL, *place, message, "give the first one `initial=True`")
    yield from (problem for each in module.classes if (problem := missed_workflow(each)))
    proofs = module.names.get("proofs")
    if isinstance(proofs, list | tuple) and not any(each.names.get("proofs") is proofs for each in module.classes):
        fix = "move it into the Workflow class that it is about"
        yield Problem(Code.BAD_OPTION, module.file, module.lines["proofs"], "`proofs` is in no class", fix)


def _deployed_class(sources: Sources, workflow: Class, classes: list[Class]) -> PythonDefinition | None:
    """None for a base that its subclasses complete, with an initial stage or with a stage that it leads to."""
    definition = _from_class(sources, workflow)
    subclasses = [each for each in classes if workflow in each.ancestry[1:]]
    parts = definition.parts
    missing = {edge.target for part in parts.values() for edge in part.stage.edges} - parts.keys()
    starts = any(part.options["initial"] for part in parts.values())
    if subclasses and (not starts or any(each.owner_of(name) for each in subclasses for name in missing)):
        return None
    return definition


def _from_class(sources: Sources, workflow: Class) -> PythonDefinition:
    reader, members = StageReader(sources, workflow), members_of(workflow)
    problems, place = reader.problems, workflow.module.at(workflow.node)
    for owner in workflow.ancestry:
        problems += class_problems(owner)
    branches = {each for value, _ in members.values() if isinstance(value, Declared) for each in branches_of(value)}
    parts = {}
    for name, (value, where) in members.items():
        if problem := member_problem(name, value, where, members):
            problems.append(problem)
        elif is_stage(value) and value not in branches:
            parts[name] = reader.read(name, value)
    for part in (each for one in parts.values() for each in (one, *one.branches)):
        if part.options.get("detectors") is not None:
            fix = "set `detectors` on the Workflow class: one set covers the whole run"
            problems.append(Problem(Code.BAD_OPTION, *part.declared.at("detectors"), "a stage sets `detectors`", fix))
    graph = _graph(snake_case(workflow.node.name), place, parts, None, problems)
    state = members.get("State", (None,))[0]
    defaults = named_defaults({name: value for name, (value, _) in members.items()})
    problems += apply_defaults(
        defaults, {each: members[each][1] for each in defaults}, graph.initial, parts, reader.sites
    )
    graph = replace(
        graph,
        stages=tuple(part.stage for part in parts.values()),
        locations={name: members[name][1] for name in parts},
        proofs=_claims(*members.get("proofs", ((), place)), reader),
        has_state=state is not None,
        standard=frozenset(parts) if members.get("express", (True,))[0] is False else graph.standard,
    )
    source = f"{workflow.module.name}:{workflow.node.name}"
    return PythonDefinition(graph, place, reader.sites, problems, source, parts, 0, reader.bodies, state, defaults)


def _claims(value: Any, place: Place, reader: StageReader) -> tuple[Proof, ...]:
    try:
        written = texts(value)
    except Unfit:
        fix = 'write it out, as in `proofs = ["verify:pay -> [issue_refund]"]`'
        reader.problems.append(Problem(Code.MALFORMED_CLAIM, *place, "`proofs` is not a list of literal claims", fix))
        return ()
    for each in written:
        try:
            reader.sites.claims[parse_claim(each)] = place
        except ClaimError as error:
            reader.problems.append(error.at(place))
    return tuple(reader.sites.claims)


def _from_agents(sources: Sources, module: Module, name: str, value: Declared | Chained) -> PythonDefinition:
    reader = StageReader(sources, None)
    problems, place = reader.problems, (module.file, module.lines[name])
    # The stage Lambda finds each stage by its name in this module, which may be an alias.
    variables: dict[Declared, str] = {each: key for key, each in module.names.items() if is_stage(each)}
    variables |= {each: each.name for each in variables if module.names.get(each.name) is each}
    parts: dict[str, Part] = {}
    for link in value.links() if isinstance(value, Chained) else [value]:
        stage = variables.get(link)
        if stage is None:
            fix = "assign each one to a variable in this file, or import it by name"
            problems.append(Problem(Code.BAD_CHAIN, *place, f"chain {name!r} has a link with no name here", fix))
        elif stage in parts:
            problems.append(
                Problem(Code.BAD_CHAIN, *place, f"chain {name!r} has {stage!r} twice", "declare a second agent")
            )
        else:
            parts[stage] = reader.read(stage, link)
    order, links = list(parts), len(parts)
    for before, after in pairwise(order):
        part = parts[before]
        if part.options["then"] not in (None, after):
            message = f"stage {before!r} sets `then`, but chain {name!r} leads it to {after!r}"
            problems.append(Problem(Code.BAD_CHAIN, *part.declared.at("then"), message, "remove one of the two"))
        part.stage = replace(part.stage, edges=tuple(sorted({*part.stage.edges, Edge("to", after)})), endings=())
    for stage in order:  # grows as it is walked
        for edge in parts[stage].stage.edges:
            target = module.names.get(edge.target)
            if edge.target not in parts and isinstance(target, Declared) and is_stage(target) and not target.body:
                parts[edge.target] = reader.read(edge.target, target)
                order.append(edge.target)
    reader.sites.nearby = list(variables.values())
    graph = _graph(name, place, parts, next(iter(parts), ""), problems)
    graph = replace(graph, locations={stage: part.declared.at() for stage, part in parts.items()})
    return PythonDefinition(graph, place, reader.sites, problems, f"{module.name}:{name}", parts, links)


def _graph(name: str, place: Place, parts: dict[str, Part], first: str | None, problems: list[Problem]) -> Graph:
    """`first` is the initial stage of a workflow that is not a class."""
    apply_incoming_edges(parts)
    marked = [stage for stage, part in parts.items() if part.options["initial"]]
    starts = list(dict.fromkeys([first, *marked] if first else marked)) or (list(parts) if len(parts) == 1 else [])
    if len(starts) > 1:
        message = f"workflow {name!r} starts at both {starts[0]!r} and {starts[1]!r}"
        problems.append(
            Problem(Code.INITIAL, *parts[starts[1]].declared.at("initial"), message, "keep one initial stage")
        )
    elif not starts and (parts or not problems):
        message = f"workflow {name!r} has no {'initial stage' if parts else 'stages'}"
        fix = "give the first stage `initial=True`" if parts else "add a @stage() method or an Agent"
        problems.append(Problem(Code.INITIAL, *place, message, fix))
    loops = {**parts, **{f"{stage}:{each.stage.name}": each for stage in parts for each in parts[stage].branches}}
    standard = {loop for loop, part in loops.items() if not part.options["express"]}
    stages = tuple(part.stage for part in parts.values())
    return Graph(
        name, starts[0] if starts else "", stages, standard=frozenset(parts if first in standard else standard)
    )
