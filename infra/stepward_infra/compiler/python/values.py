"""What a name stands for, as far as reading the source can tell. Constants stand for themselves."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from stepward_infra.compiler.problems import Place, Problem

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
#: The methods of `Transition`, and the kind that each builds.
EXITS = {"to": "to", "complete": "completed", "reject": "rejected", "fail": "failed", "pop": "pop"}
#: The classes whose instances are stages, and the kind of each.
STAGE_KINDS = {"Agent": "agent", "Parallel": "parallel", "ForEach": "each"}
#: What is imported from these goes by the name that `stepward` itself gives it.
_PUBLIC_MODULES = ("stepward.workflow", "stepward.tools", "stepward.rules", "stepward.hooks")


@dataclass(frozen=True)
class Unknown:
    """Only running the code would tell. It `hides` a definition if a stage, workflow or tool may be behind it."""

    hides: bool = False


UNKNOWN = Unknown()


@dataclass(frozen=True)
class External:
    """Something from outside the project, by its dotted name."""

    name: str

    def child(self, attribute: str) -> "External":
        if self.name in _PUBLIC_MODULES:
            return External(f"stepward.{attribute}")
        return External(f"{self.name}.{attribute}")

    @property
    def exit(self) -> str | None:
        """The kind of transition that calling it builds, if any."""
        owner, _, method = self.name.rpartition(".")
        return EXITS.get(method) if owner == TRANSITION.name else None


_OBJECT = External("builtins.object")
WORKFLOW = External("stepward.Workflow")
TRANSITION = External("stepward.Transition")
STAGE = External("stepward.stage")
TOOL = External("stepward.tool")


@dataclass(eq=False, repr=False)
class Module:
    name: str
    path: Path
    #: The path as it is shown to the user.
    file: str
    source: str = ""
    names: dict[str, Any] = field(default_factory=dict)
    #: The line that last bound each name.
    lines: dict[str, int] = field(default_factory=dict)
    #: The expression that each plain variable was last given, and where that is written. A type's alias is one.
    assigned: dict[str, tuple["Module", ast.expr]] = field(default_factory=dict)
    imports: list["Module"] = field(default_factory=list)
    #: Every function and method, and every class, that its top level defines.
    functions: list["Function"] = field(default_factory=list)
    classes: list["Class"] = field(default_factory=list)
    #: Why it cannot be read.
    problems: list[Problem] = field(default_factory=list)
    #: What is wrong with it if a workflow depends on it.
    problems_if_used: list[Problem] = field(default_factory=list)

    def at(self, node: ast.AST) -> Place:
        return self.file, getattr(node, "lineno", 0)

    def text(self, node: ast.expr) -> str:
        """An expression as it is written. `ast.unparse` would differ between versions of Python."""
        lines = self._lines[node.lineno - 1 : node.end_lineno]
        lines[-1] = lines[-1][: node.end_col_offset]
        return b"\n".join(lines)[node.col_offset :].decode()

    def brief(self, node: ast.expr) -> str:
        text = " ".join(self.text(node).split())
        return f"`{text if len(text) <= 60 else text[:57] + '...'}`"

    @cached_property
    def _lines(self) -> list[bytes]:
        return self.source.encode().split(b"\n")


@dataclass(eq=False, repr=False)
class Function:
    node: FunctionNode
    module: Module
    decorators: list[Any]
    owner: "Class | None" = None
    #: Whether it was handed to code that the checker cannot see, such as a validator's wrapper.
    escaped: bool = False

    @property
    def is_tool(self) -> bool:
        return any(each == TOOL or (isinstance(each, Declared) and each.kind == "tool") for each in self.decorators)

    @property
    def declared_tool(self) -> "Declared | None":
        """Its `@tool(...)`, if that has brackets."""
        return next((each for each in self.decorators if isinstance(each, Declared) and each.kind == "tool"), None)

    @property
    def tool_name(self) -> str:
        given = self.declared_tool.options.get("name") if self.declared_tool else None
        return str(given) if isinstance(given, str) else self.node.name


@dataclass(eq=False, repr=False)
class Class:
    node: ast.ClassDef
    module: Module
    bases: list[Any]
    names: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    #: The stages, and `proofs`, that its body binds more than once.
    rebound: list[str] = field(default_factory=list)

    @cached_property
    def mro(self) -> list[Any]:
        """C3 linearisation. Empty where Python would refuse the bases."""
        bases = [base if isinstance(base, Class | External) else UNKNOWN for base in self.bases if base != _OBJECT]
        rows = [list(base.mro) if isinstance(base, Class) else [base] for base in bases] + [bases]
        order: list[Any] = [self]
        while rows := [row for row in rows if row]:
            head = next((row[0] for row in rows if not any(row[0] in other[1:] for other in rows)), None)
            if head is None:
                return []
            order.append(head)
            rows = [row[1:] if row[0] == head else row for row in rows]
        return order

    @cached_property
    def is_workflow(self) -> bool:
        return any(base == WORKFLOW or (isinstance(base, Class) and base.is_workflow) for base in self.bases)

    @cached_property
    def ancestry(self) -> list["Class"]:
        """Itself and the project's classes that it inherits from, nearest first."""
        return [each for each in self.mro if isinstance(each, Class)] or [self]

    def owner_of(self, name: str, after: "Class | None" = None) -> "Class | None":
        ancestry = self.ancestry
        start = ancestry.index(after) + 1 if after and after in ancestry else 0
        return next((each for each in ancestry[start:] if name in each.names), None)


@dataclass(eq=False, repr=False)
class Declared:
    """A call of one of `STAGE_KINDS`, or of `stage`, `Budget` or `tool`, which `kind` names."""

    kind: str
    node: ast.expr
    module: Module
    options: dict[str, Any] = field(default_factory=dict)
    nodes: dict[str, ast.expr] = field(default_factory=dict)
    #: Arguments that could not be matched to an option's name.
    loose: list[ast.expr] = field(default_factory=list)
    #: The variable that it was first assigned to.
    name: str = ""
    #: The method that a `stage` decorates.
    body: Function | None = None

    def at(self, option: str = "") -> Place:
        return self.module.at(self.nodes.get(option, self.node))


@dataclass(eq=False, repr=False)
class Chained:
    """`a >> b`. `parts` are the operands, which may be chains themselves."""

    parts: list["Declared | Chained"]
    node: ast.expr
    module: Module
    name: str = ""

    def links(self) -> Iterator[Declared]:
        pending: list[Declared | Chained] = [self]
        while pending:
            part = pending.pop()
            if isinstance(part, Chained):
                pending.extend(reversed(part.parts))
            else:
                yield part


@dataclass(frozen=True)
class Exit:
    """A `Transition`. `target` is None unless it is a `to` whose stage is known."""

    kind: str
    target: str | None
    node: ast.Call
    module: Module


@dataclass(frozen=True)
class Member:
    """A member of an enum that is not itself text."""

    value: Any


class TextMember(str):
    """A member of a `StrEnum`."""


def is_stage(value: Any) -> bool:
    return isinstance(value, Declared) and (value.kind in STAGE_KINDS or value.body is not None)


def is_definition(value: Any) -> bool:
    """Whether losing sight of it could leave a workflow, a stage or a tool out of the graph."""
    if isinstance(value, Class):
        return value.is_workflow or any(map(is_stage, value.names.values()))
    if isinstance(value, Function):
        return value.is_tool
    return is_stage(value) or isinstance(value, Chained) or (isinstance(value, Unknown) and value.hides)


def target_of(call: ast.Call) -> ast.expr | None:
    """The argument of `Transition.to` that names the stage."""
    return call.args[0] if call.args else next((each.value for each in call.keywords if each.arg == "stage"), None)
