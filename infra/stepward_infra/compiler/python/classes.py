"""What a `Workflow` class is made of, and the ways of writing one that could hide a stage or a proof."""

import ast
from collections.abc import Collection, Iterator
from typing import Any

import stepward.workflow
from stepward.values.hints import closest
from stepward_infra.compiler.checks import NAME
from stepward_infra.compiler.problems import Code, Place, Problem
from stepward_infra.compiler.python.defaults import DEFAULTS
from stepward_infra.compiler.python.expressions import Evaluator
from stepward_infra.compiler.python.values import (
    WORKFLOW,
    Chained,
    Class,
    External,
    Unknown,
    is_definition,
    is_stage,
)

_SETTINGS = ("proofs", "State", "detectors", "locale")
_RESERVED = {name for name in vars(stepward.workflow.Workflow) if not name.startswith("__")} | {"_visit"}
#: Workflows were free to use these names before `Workflow` had them.
_RESERVED -= {"files", "wait_for", "undo"}
_HOOKS = ("__init__", "__new__", "__init_subclass__", "__getattr__", "__getattribute__")
_PLAIN_BASES = (WORKFLOW, External("builtins.object"), External("abc.ABC"), External("typing.Generic"))
_PLAIN_DECORATORS = (External("typing.final"), External("typing_extensions.final"))
WRITE_IT_OUT = (
    "write `name = Agent(...)`, `@stage(...)` or `class Name(Workflow)` directly, outside any block or factory"
)


def members_of(workflow: Class) -> dict[str, tuple[Any, Place]]:
    """The class's attributes as Python resolves them, those of its bases first."""
    return {
        name: (value, (owner.module.file, owner.lines.get(name, owner.node.lineno)))
        for owner in reversed(workflow.ancestry)
        for name, value in owner.names.items()
    }


def class_problems(owner: Class) -> Iterator[Problem]:
    """For a workflow's class, or one of its bases."""
    module, node, evaluator = owner.module, owner.node, Evaluator(owner.module)
    opaque = [
        *(written for written, base in zip(node.bases, owner.bases, strict=True) if not _is_readable(base)),
        *(each for each in node.decorator_list if evaluator.reference(each) not in _PLAIN_DECORATORS),
        *(keyword.value for keyword in node.keywords),
    ]
    for each in opaque:
        message = f"class {node.name!r} depends on {module.brief(each)}, which could add or change stages unseen"
        fix = "remove it; a base class must be imported from `state_machines` or `functions`"
        yield Problem(Code.OPAQUE_DEFINITION, *module.at(each), message, fix)
    if not owner.mro:
        message = f"the bases of class {node.name!r} have no consistent order"
        yield Problem(Code.OPAQUE_DEFINITION, *module.at(node), message, "list each subclass before its base")
    behind = owner.mro[owner.mro.index(WORKFLOW) :] if WORKFLOW in owner.mro else []
    for name in _SETTINGS:
        if owner.owner_of(name) in behind:
            message = f"class {node.name!r} lists Workflow before the base that sets `{name}`, which hides it"
            yield Problem(Code.OPAQUE_DEFINITION, *module.at(node), message, "list Workflow last")
    for line in node.body:
        if isinstance(line, ast.AnnAssign) and line.value is None and _is_mistyped(line):
            message = f"{module.brief(line.target)} is annotated, and never set"
            yield Problem(Code.UNKNOWN_OPTION, *module.at(line), message, "write `=` in place of `:`")
    for name in owner.rebound:
        message = f"class {node.name!r} defines {name!r} twice"
        yield Problem(Code.DUPLICATE, module.file, owner.lines.get(name, node.lineno), message, "rename or remove one")


def member_problem(name: str, value: Any, place: Place, stages: Collection[str]) -> Problem | None:
    if value == Unknown(hides=True):
        message = f"{name!r} may be a stage, but only running the code would tell"
        return Problem(Code.OPAQUE_DEFINITION, *place, message, WRITE_IT_OUT)
    if isinstance(value, Chained):
        return Problem(Code.BAD_CHAIN, *place, f"{name!r} is a chain inside a class", "join its stages with `then=`")
    if name in _HOOKS:
        return Problem(Code.DYNAMIC_CODE, *place, f"a workflow defines {name}", "remove it, and use plain methods")
    if name in _RESERVED and (is_stage(value) or name not in _SETTINGS):
        return Problem(Code.BAD_NAME, *place, f"{name!r} hides Workflow.{name}", "rename it")
    if is_stage(value) and name.startswith("__"):
        return Problem(Code.BAD_NAME, *place, f"Python renames {name!r} inside a class", "drop the underscores")
    is_edge = isinstance(value, str) and name.startswith("on_") and NAME.fullmatch(value)
    if is_edge and name not in DEFAULTS and (meant := closest(name, DEFAULTS)) and value in stages:
        return Problem(Code.UNKNOWN_OPTION, *place, f"a workflow has no `{name}`", f"did you mean {meant!r}?")
    if name != "proofs" and _holds_claims(value) and (closest(name.lower(), ["proofs"]) or name.lower() == "claims"):
        message = f"nothing proves the claims in {name!r}"
        return Problem(Code.UNKNOWN_OPTION, *place, message, "did you mean 'proofs'?")
    return None


def missed_workflow(written: Class) -> Problem | None:
    """The problem with a class that looks like a workflow, and would not be found as one."""
    module, name = written.module, written.node.name
    if written.is_workflow:
        if module.names.get(name) is written or any(written in each.ancestry[1:] for each in module.classes):
            return None
        message = f"workflow {name!r} is not a name at the top level of its file, or is replaced later"
        return Problem(Code.OPAQUE_DEFINITION, *module.at(written.node), message, WRITE_IT_OUT)
    has_claims = _holds_claims(written.names.get("proofs"))
    if (is_definition(written) or has_claims) and not all(map(_is_readable, written.bases)):
        message = f"class {name!r} looks like a workflow, but its base is not one that the checker can read"
        fix = "inherit from Workflow, or from a class imported from `state_machines` or `functions`"
        return Problem(Code.OPAQUE_DEFINITION, *module.at(written.node), message, fix)
    return None


def _is_mistyped(annotated: ast.AnnAssign) -> bool:
    """`proofs: [...]` and `pay: Agent(...)` are valid Python that declares nothing."""
    is_setting = isinstance(annotated.target, ast.Name) and annotated.target.id in _SETTINGS
    return is_setting or isinstance(annotated.annotation, ast.Call)


def _is_readable(base: Any) -> bool:
    return isinstance(base, Class) or base in _PLAIN_BASES


def _holds_claims(value: Any) -> bool:
    return isinstance(value, list | tuple | str) and "->" in str(value)
