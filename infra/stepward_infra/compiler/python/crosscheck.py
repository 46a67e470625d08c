"""Compares the imported objects with what was read from the source, so that no trick at import can part the two."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from stepward.workflow import Agent, Chain, CodeStage, ForEach, Parallel, Workflow
from stepward_infra.compiler.problems import Code, Place, Problem
from stepward_infra.compiler.prove.claims import ClaimError, parse_claim
from stepward_infra.compiler.python.defaults import named_defaults
from stepward_infra.compiler.python.definitions import PythonDefinition
from stepward_infra.compiler.python.options import CONVERTERS, Unfit, texts
from stepward_infra.compiler.python.stages import Part
from stepward_infra.compiler.python.values import Function

_KINDS = {"Agent": Agent, "Parallel": Parallel, "ForEach": ForEach, "stage": CodeStage}


def differs(place: Place, what: str) -> Problem:
    fix = "remove the code that changes it at import, and write the definition out"
    return Problem(Code.IMPORT_DIFFERS, *place, f"once imported, {what}", fix)


def compare(definition: PythonDefinition, module: ModuleType) -> Iterator[Problem]:
    graph, place = definition.graph, definition.place
    workflow = getattr(module, definition.source.partition(":")[2], None)
    if isinstance(workflow, type) and issubclass(workflow, Workflow):
        yield from _compare_class(definition, workflow)
    else:
        links = workflow.links if isinstance(workflow, Chain) else (workflow,)
        if list(links) != [getattr(module, name, None) for name in definition.parts][: definition.links]:
            yield differs(place, f"workflow {graph.name!r} is not made of the stages that its source shows")
    holder = workflow if isinstance(workflow, type) else module
    for name, part in definition.parts.items():
        for what in _differences(part, getattr(holder, name, None)):
            yield differs(graph.locations[name], f"stage {name!r} differs from its source in {what}")


def unread_definitions(module: ModuleType, file: str, read: dict[str, Any]) -> Iterator[Problem]:
    """`read` holds the names that reading the module found to be definitions."""
    for name, value in vars(module).items():
        is_class = isinstance(value, type) and issubclass(value, Workflow) and value is not Workflow
        if (is_class or isinstance(value, Agent | Parallel | ForEach | Chain)) and name not in read:
            yield differs((file, 0), f"{name!r} is a workflow or a stage that the source does not show")


def _compare_class(definition: PythonDefinition, workflow: type[Workflow]) -> Iterator[Problem]:
    graph, place = definition.graph, definition.place
    members = {name: inspect.getattr_static(workflow, name) for name in dir(workflow)}
    branches = [each for value in members.values() if isinstance(value, Parallel | ForEach) for each in value.branches]
    for name, value in members.items():
        is_stage = isinstance(value, CodeStage | Agent | Parallel | ForEach | Chain)
        if is_stage and name not in graph.by_name and value not in branches:
            yield differs(place, f"workflow {graph.name!r} has a stage {name!r} that its source does not show")
    try:
        same = tuple(dict.fromkeys(map(parse_claim, texts(workflow.proofs)))) == graph.proofs
    except (ClaimError, Unfit):
        same = False
    if not same:
        yield differs(place, f"workflow {graph.name!r} has other `proofs` than its source shows")
    if members.get("express") is False and not graph.standard >= graph.by_name.keys():
        yield differs(place, f"workflow {graph.name!r} has `express = False`, which its source does not show")
    if named_defaults(members) != definition.defaults:
        yield differs(place, f"workflow {graph.name!r} has other default edges than its source shows")
    if (workflow.State is not None) != graph.has_state:
        yield differs(place, f"workflow {graph.name!r} has another `State` than its source shows")


def _differences(part: Part, found: Any) -> Iterator[str]:
    kind, stage = part.declared.kind, part.stage
    if not isinstance(found, _KINDS[kind]):
        yield "its kind"
        return
    options = found.options if isinstance(found, CodeStage) else found
    for name, convert in CONVERTERS[kind].items():
        try:
            if name in part.options and convert(getattr(options, name)) != part.options[name]:
                yield f"`{name}`"
        except Unfit:
            yield f"`{name}`"
    for name in ("collect", "reduce"):
        if (getattr(options, name, None) is None) != (part.options.get(name) is None):
            yield f"whether it has `{name}`"
    budget = getattr(options, "budget", None)
    if any(getattr(budget, name, None) != getattr(stage, f"budget_{name}") for name in CONVERTERS["Budget"]):
        yield "`budget`"
    if isinstance(found, CodeStage) and part.declared.body and not _is_written_at(found.body, part.declared.body):
        yield "its body"
    elif isinstance(found, Agent) and isinstance(part.options["instructions"], str):
        if found.instructions != stage.instructions:
            yield "`instructions`"
    elif isinstance(found, Parallel | ForEach):
        if len(found.branches) != len(part.branches):
            yield "`branches`"
        for branch, agent in zip(part.branches, found.branches, strict=False):
            yield from (f"{what}, in branch {branch.stage.name!r}" for what in _differences(branch, agent))


def _is_written_at(function: Any, written: Function) -> bool:
    code, node = getattr(function, "__code__", None), written.node
    first_line = min(each.lineno for each in (node, *node.decorator_list))
    return code is not None and Path(code.co_filename) == written.module.path and code.co_firstlineno == first_line
