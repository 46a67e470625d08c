"""Reads a stage's body, and the helpers that it uses, for the exits that it can return and the tools that it calls.

The analysis ignores the order of statements. Each variable stands for everything that is ever assigned to it, and
those sets grow until nothing changes. A body passes only if all that it can return is a known transition.
"""

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Literal

from stepward.workflow import Transition, Workflow
from stepward_infra.compiler.checks import NAME
from stepward_infra.compiler.problems import Code, Place, Problem
from stepward_infra.compiler.python.annotations import ITEM
from stepward_infra.compiler.python.expressions import DYNAMIC, Evaluator, attribute
from stepward_infra.compiler.python.scopes import Scope, items_of, scope_of
from stepward_infra.compiler.python.source import Sources
from stepward_infra.compiler.python.values import (
    EXITS,
    TRANSITION,
    UNKNOWN,
    Class,
    Declared,
    Exit,
    External,
    Function,
    Member,
    Module,
    is_stage,
    target_of,
)

Values = set[Any]

#: Decorators that leave what a function returns as it is.
TRANSPARENT = {
    External(f"{module}.{name}") for module in ("typing", "typing_extensions") for name in ("override", "final")
}
_STATIC, _CLASS, _PROPERTY = (External(f"builtins.{name}") for name in ("staticmethod", "classmethod", "property"))
_FOLLOWED = {*TRANSPARENT, _STATIC, _CLASS, _PROPERTY, External("abc.abstractmethod")}
_HARMLESS = {
    External(f"builtins.{name}") for name in ("print", "repr", "str", "id", "isinstance", "hasattr", "type", "super")
}
_BY_NAME = {f"builtins.{name}" for name in ("getattr", "setattr", "delattr", "vars")}
_SIGNATURES = {kind: inspect.signature(getattr(Transition, method)) for method, kind in EXITS.items()}
_ASYNC_METHODS = {name for name, method in vars(Workflow).items() if inspect.iscoroutinefunction(method)}
#: The only outside names whose attributes matter. Following all others, `node = node.parent` would never settle.
_NAMESPACES = ("stepward", "stepward.workflow", TRANSITION.name, "builtins", "importlib", "asyncio")
_DOTTED = re.compile(r"\w+(\.\w+)*")
_INTERNALS = ("_visit", "__dict__", "__getattribute__", "__getattr__", "__setattr__")
#: What sets a timer: the position and the name of the argument that says for how long.
_TIMERS = {
    External("asyncio.wait_for"): (1, "timeout"),
    External("asyncio.wait"): (1, "timeout"),
    External("asyncio.as_completed"): (1, "timeout"),
    External("asyncio.timeout"): (0, "delay"),
    External("asyncio.timeout_at"): (0, "when"),
}
_STARTERS = [External(f"asyncio.{name}") for name in ("gather", "create_task", "ensure_future")]
_FOLDS = {External(f"builtins.{name}") for name in ("all", "any", "sum", "min", "max")}
#: Paths into data are followed this far, so that `node = node.parent` settles.
_DEEPEST_PATH = 3


class _Is(Enum):
    SELF = auto()
    TOOLS = auto()
    SUPER = auto()
    #: `self.ask`, `self.generate` or `self.sleep`.
    ASYNC_METHOD = auto()
    WAIT_FOR = auto()
    UNDO = auto()
    #: What calling one of those gives until it is awaited.
    AWAITABLE = auto()
    #: A list, or the like, of nothing but awaitables.
    AWAITABLES = auto()
    #: What `asyncio.gather` gives, or a task. Its work is done even if it is dropped.
    GATHERED = auto()


@dataclass(frozen=True)
class Data:
    """A part of the state, of the slots or of a tool's result."""

    source: Literal["state", "slots", "result"]
    path: tuple[str, ...] = ()
    tool: str = ""

    def at(self, step: object) -> Any:
        if len(self.path) >= _DEEPEST_PATH:
            return UNKNOWN
        return replace(self, path=(*self.path, step if isinstance(step, str) else ITEM))


@dataclass(frozen=True)
class _Tool:
    name: str


@dataclass(frozen=True)
class _ToolCall:
    name: str


@dataclass(frozen=True)
class _Bound:
    function: Function
    receiver: Any


@dataclass(frozen=True)
class _Coroutine:
    function: Function


@dataclass(eq=False)
class _Frame:
    function: Function
    scope: Scope
    parent: "_Frame | None"
    variables: dict[str, Values]
    results: Values = field(default_factory=set)


@dataclass(frozen=True)
class Wait:
    """A call of `self.wait_for`. `shape` is its type, as a dotted name in `module`."""

    name: str
    place: Place
    module: str
    shape: str | None


@dataclass
class Body:
    """What a body can do, and where each is first written."""

    exits: dict[tuple[str, str | None], Place] = field(default_factory=dict)
    tools: dict[str, Place] = field(default_factory=dict)
    waits: list[Wait] = field(default_factory=list)
    undo: Place | None = None
    followed: list[Function] = field(default_factory=list)
    #: The expressions that can be nothing but data, or None.
    data: dict[ast.expr, set[Data]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def read_body(sources: Sources, workflow: Class, stage: str, method: Function) -> Body:
    return _Reader(sources, workflow, stage).read(method)


class _Reader:
    def __init__(self, sources: Sources, workflow: Class, stage: str) -> None:
        self.sources = sources
        self.workflow = workflow
        self.stage = stage
        self.frames: dict[Function, _Frame] = {}
        self.enclosing: dict[Function, _Frame] = {}
        self.stored: set[str] = set()
        self.built: set[Exit] = set()
        #: What each expression was found to be. The last pass changes nothing, so its answers are final.
        self.this_pass: dict[ast.expr, Values] = {}
        self.changed = False
        self.body = Body()

    def read(self, method: Function) -> Body:
        top = self._enter(method, [{_Is.SELF}], {})
        while self.changed:
            self.changed = False
            self.this_pass.clear()
            for frame in list(self.frames.values()):
                self._propagate(frame)
        for frame in list(self.frames.values()):
            self._inspect(frame)
        self._collect(top)
        self.body.followed = list(self.frames)
        for node, values in self.this_pass.items():
            if (data := {each for each in values if isinstance(each, Data)}) and values - data <= {None}:
                self.body.data[node] = data
        return self.body

    # What each expression can be.

    def _grow(self, known: Values, more: Values) -> None:
        if not more <= known:
            known |= more
            self.changed = True

    def _enter(self, function: Function, args: list[Values], keywords: dict[str, Values]) -> _Frame:
        frame = self.frames.get(function) or self._open(function)
        given = dict(zip(frame.scope.positional, args, strict=False)) | keywords
        for name in frame.scope.parameters:
            # A text argument counts as unknown, so a target must be written where its transition is built.
            values = {UNKNOWN if isinstance(each, str | Member) else each for each in given.get(name, [UNKNOWN])}
            self._grow(frame.variables[name], values)
        return frame

    def _open(self, function: Function) -> _Frame:
        scope, module = scope_of(function.node), function.module
        variables: dict[str, Values] = {name: set() for name in (*scope.parameters, *scope.assigned)}
        frame = self.frames[function] = _Frame(function, scope, self.enclosing.get(function), variables)
        bound: list[tuple[str, Any]] = [(name, UNKNOWN) for name in scope.opaque]
        for statement in scope.imports:
            bound += self.sources.imported(module, statement).items()
        for node in scope.functions:
            decorators = [Evaluator(module).reference(each) for each in node.decorator_list]
            inner = Function(node, module, decorators, function.owner)
            self.enclosing[inner] = frame
            bound.append((node.name, inner))
        for name, value in bound:
            variables.setdefault(name, set()).add(_hashable(value))
        self.changed = True
        return frame

    def _propagate(self, frame: _Frame) -> None:
        scope = frame.scope
        for name, nodes in scope.assigned.items():
            self._grow(frame.variables[name], self._any(frame, nodes))
        for stored in scope.stores:
            if _Is.SELF in self._values(frame, stored.value):
                self._grow(self.stored, {stored.attr})
        for call in scope.calls:
            self._values(frame, call)
        for node, parent in scope.references:
            if not isinstance(parent, ast.Call) or parent.func is not node:
                for value in self._values(frame, node):
                    if isinstance(value, Function | _Bound):  # handed on, so it may be called with anything
                        self._invoke(value, [], {})
        self._grow(frame.results, self._any(frame, (each.value for each in scope.returns)))

    def _any(self, frame: _Frame, nodes: Iterable[ast.expr | None]) -> Values:
        return {value for node in nodes for value in (self._values(frame, node) if node else [None])}

    def _values(self, frame: _Frame, node: ast.expr) -> Values:
        values = self.this_pass.get(node)
        if values is None:
            values = self.this_pass[node] = self._evaluate(frame, node)
        return values

    def _evaluate(self, frame: _Frame, node: ast.expr) -> Values:
        if isinstance(node, ast.Name):
            holder: _Frame | None = frame
            while holder and node.id not in holder.variables:
                holder = holder.parent
            if holder:
                return set(holder.variables[node.id])
            return {_hashable(Evaluator(frame.function.module).lookup(node.id))}
        if isinstance(node, ast.Attribute):
            return {each for base in self._values(frame, node.value) for each in self._member(frame, base, node.attr)}
        if isinstance(node, ast.Constant):
            return {node.value}
        if isinstance(node, ast.Call):
            return self._call(frame, node)
        if isinstance(node, ast.Await):
            return {value for each in self._values(frame, node.value) for value in self._awaited(each)}
        if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
            step = node.slice.value if isinstance(node.slice, ast.Constant) else None
            return {_item(each, step) for each in self._values(frame, node.value)}
        if items := items_of(node):
            found = self._any(frame, items) or {UNKNOWN}
            return {_Is.AWAITABLES if _is_awaitable(each) or each is _Is.GATHERED else UNKNOWN for each in found}
        if isinstance(node, ast.IfExp):
            return self._any(frame, (node.body, node.orelse))
        if isinstance(node, ast.BoolOp):
            return self._any(frame, node.values)
        return self._values(frame, node.value) if isinstance(node, ast.NamedExpr) else {UNKNOWN}

    def _awaited(self, value: Any) -> Values:
        if isinstance(value, _Coroutine):
            return self.frames[value.function].results
        return {Data("result", tool=value.name) if isinstance(value, _ToolCall) else UNKNOWN}

    def _member(self, frame: _Frame, base: Any, name: str) -> Values:
        if isinstance(base, Data):
            return {base.at(name)}
        if base is _Is.TOOLS:
            return {_Tool(name)}
        if isinstance(base, External) and base.name not in _NAMESPACES:
            return {UNKNOWN}
        if base is not _Is.SELF and base is not _Is.SUPER:
            found = _hashable(attribute(base, name))
            return {_Bound(found, base) if isinstance(found, Function) and _CLASS in found.decorators else found}
        if name == "tools":
            return {_Is.TOOLS}
        if name in ("state", "slots"):
            return {Data("state" if name == "state" else "slots")}
        owner = self.workflow.owner_of(name, after=frame.function.owner if base is _Is.SUPER else None)
        if name in _ASYNC_METHODS and not owner and name not in self.stored:
            return {{"wait_for": _Is.WAIT_FOR, "undo": _Is.UNDO}.get(name, _Is.ASYNC_METHOD)}
        found = _hashable(owner.names[name]) if owner else UNKNOWN
        values = {found}
        if isinstance(found, Function) and _STATIC not in found.decorators:
            method = _Bound(found, self.workflow if _CLASS in found.decorators else _Is.SELF)
            values = self._invoke(method, [], {}) if _PROPERTY in found.decorators else {method}
        return values | {UNKNOWN} if name in self.stored else values

    def _call(self, frame: _Frame, call: ast.Call) -> Values:
        results: Values = set()
        for callee in self._values(frame, call.func):
            if isinstance(callee, Function | _Bound):
                starred = next((i for i, each in enumerate(call.args) if isinstance(each, ast.Starred)), None)
                args = [self._values(frame, each) for each in call.args[:starred]]
                keywords = {each.arg: self._values(frame, each.value) for each in call.keywords if each.arg}
                results |= self._invoke(callee, args, keywords)
            elif isinstance(callee, _Tool) or callee in (_Is.ASYNC_METHOD, _Is.WAIT_FOR, _Is.UNDO):
                results.add(_ToolCall(callee.name) if isinstance(callee, _Tool) else _Is.AWAITABLE)
            elif callee in _STARTERS:
                results.add(_Is.GATHERED)
            elif isinstance(callee, Data) and callee.path[-1:] == ("get",) and call.args:
                key = call.args[0].value if isinstance(call.args[0], ast.Constant) else None
                results.add(replace(callee, path=callee.path[:-1]).at(key))
            elif isinstance(callee, External) and callee.exit:
                results |= self._exits(frame, call, callee.exit)
            else:
                results.add(_Is.SUPER if callee == External("builtins.super") and not call.args else UNKNOWN)
        return results

    def _invoke(self, callee: Function | _Bound, args: list[Values], keywords: dict[str, Values]) -> Values:
        function = callee.function if isinstance(callee, _Bound) else callee
        frame = self._enter(function, [{callee.receiver}, *args] if isinstance(callee, _Bound) else args, keywords)
        if frame.scope.yields or not all(_hashable(each) in _FOLLOWED for each in function.decorators):
            return {UNKNOWN}
        return {_Coroutine(function)} if isinstance(function.node, ast.AsyncFunctionDef) else set(frame.results)

    def _exits(self, frame: _Frame, call: ast.Call, kind: str) -> Values:
        argument = target_of(call) if kind == "to" else None
        targets = self._values(frame, argument) if argument else {None}
        module = frame.function.module
        exits = {Exit(kind, str(each) if isinstance(each, str) else None, call, module) for each in targets}
        self.built |= exits
        return exits

    # What is wrong with it.

    def _refuse(self, code: Code, place: Place, message: str, fix: str) -> None:
        self.body.problems.append(Problem(code, *place, f"stage {self.stage!r} {message}", fix))

    def _inspect(self, frame: _Frame) -> None:
        module = frame.function.module
        for node, parent in frame.scope.references:
            for value in self._values(frame, node):
                if isinstance(value, _Tool):
                    self.body.tools.setdefault(value.name, module.at(node))
                elif value is _Is.TOOLS and (name := _quoted_key(parent)):
                    self.body.tools.setdefault(name, module.at(node))
                elif fault := self._misuse(frame, value, node, parent):
                    shown = parent if isinstance(parent, ast.expr) else node
                    message = f"uses {module.brief(shown)}, which the checker cannot follow"
                    self._refuse(Code.DYNAMIC_CODE, module.at(node), message, fault)
        for node in dict.fromkeys(self._unawaited(frame)):
            self._refuse(Code.NOT_AWAITED, module.at(node), f"never awaits {module.brief(node)}", "add `await`")
        for call in frame.scope.calls:
            callees = self._values(frame, call.func)
            if _Is.UNDO in callees:
                self.body.undo = self.body.undo or module.at(call)
            if _Is.WAIT_FOR in callees:
                self._note_wait(frame, call)
            if self._sets_timer(frame, call):
                message = f"sets a timer with {module.brief(call.func)}, which cannot be replayed"
                fix = "limit a reply with `@stage(timeout=, on_timeout=)`, and a tool with `@tool(timeout=)`"
                self._refuse(Code.TIMER, module.at(call), message, fix)
        for stored in frame.scope.stores:
            if any(
                isinstance(each, Class | Module) or each == TRANSITION for each in self._values(frame, stored.value)
            ):
                fix = "a body is replayed, so keep what changes in the run's state, with `update=`"
                self._refuse(Code.DYNAMIC_CODE, module.at(stored), f"assigns to {module.brief(stored)}", fix)

    def _note_wait(self, frame: _Frame, call: ast.Call) -> None:
        """The API checks a signal before any body asks for it, so its name and its type must be known here."""
        module = frame.function.module
        given = dict(zip(("name", "shape"), call.args, strict=False)) | {each.arg: each.value for each in call.keywords}
        names = self._any(frame, [given.get("name")])
        shape = ast.unparse(given["shape"]) if "shape" in given else None
        is_global = shape is None or (_DOTTED.fullmatch(shape) and shape.partition(".")[0] not in frame.variables)
        if not all(isinstance(name, str) and NAME.fullmatch(name) for name in names) or None in given or not is_global:
            fix = (
                'write `self.wait_for("goods_received", Receipt)`: a literal name, and a type from the top of the file'
            )
            self._refuse(Code.BAD_SIGNAL, module.at(call), f"cannot be read in {module.brief(call)}", fix)
        else:
            self.body.waits += [Wait(str(name), module.at(call), module.name, shape) for name in sorted(names)]

    def _unawaited(self, frame: _Frame) -> Iterator[ast.expr]:
        """An awaitable is always true, so testing one would open a gate to all."""
        scope = frame.scope

        def only(node: ast.expr, fits: Callable[[Any], bool]) -> bool:
            return bool(values := self._values(frame, node)) and all(map(fits, values))

        yield from (each for each in scope.consumed if only(each, _is_awaitable))
        yield from (each for each in scope.tested if only(each, lambda it: _is_awaitable(it) or it is _Is.GATHERED))
        folded = [call.args[0] for call in scope.calls if call.args and self._values(frame, call.func) & _FOLDS]
        for node in (each for each in folded if only(each, lambda it: it in (_Is.AWAITABLES, _Is.GATHERED))):
            yield from items_of(node) or [node]

    def _sets_timer(self, frame: _Frame, call: ast.Call) -> bool:
        for position, name in (_TIMERS[each] for each in self._values(frame, call.func) if each in _TIMERS):
            given = [*call.args[position : position + 1], *(each.value for each in call.keywords if each.arg == name)]
            if given and None not in self._any(frame, given):
                return True
        return False

    def _misuse(self, frame: _Frame, value: Any, node: ast.expr, parent: ast.AST) -> str | None:
        """The fix, if this use of a name hides a transition or a tool call."""
        call = parent if isinstance(parent, ast.Call) else None
        by_name = "choose with `if` or `match`, and write out each transition and tool call"
        if isinstance(value, External):
            if value.name in DYNAMIC or value.name == "importlib.import_module":
                return by_name
            if call and call.func is node and value == TRANSITION:
                return "build it with Transition.to, .complete, .reject, .fail or .pop"
            if call and call.func is node and value.name in _BY_NAME:
                subjects = self._any(frame, call.args[:1])
                if any(isinstance(each, Module) or each in (TRANSITION, self.workflow) for each in subjects):
                    return by_name
        elif isinstance(value, Declared) and is_stage(value) and call and call.func is node:
            return f"a stage cannot be called: return Transition.to({value.name!r}), or share a plain method"
        elif value is _Is.SELF or value is _Is.TOOLS:
            if isinstance(parent, ast.Attribute):
                return by_name if parent.attr in _INTERNALS else None
            if not self._stays_in_sight(frame, node, parent):
                return f"{by_name}; `self` and `self.tools` may be passed only to the project's own functions"
        return None

    def _stays_in_sight(self, frame: _Frame, node: ast.expr, parent: ast.AST) -> bool:
        if isinstance(parent, ast.Call):
            if any(isinstance(each, ast.Starred) for each in parent.args):
                return False
            return all(self._receives(callee, parent, node) for callee in self._values(frame, parent.func))
        return isinstance(parent, ast.FormattedValue) or any(node in each for each in frame.scope.assigned.values())

    def _receives(self, callee: Any, call: ast.Call, argument: ast.expr) -> bool:
        """Whether the argument lands in a named parameter of a function that is followed."""
        if not isinstance(callee, Function | _Bound):
            return callee in _HARMLESS
        scope = self.frames[callee.function if isinstance(callee, _Bound) else callee].scope
        if argument in call.args:
            return call.args.index(argument) + isinstance(callee, _Bound) < len(scope.positional)
        return any(each.value is argument and each.arg in scope.parameters for each in call.keywords)

    def _collect(self, top: _Frame) -> None:
        module = top.function.module
        for statement in top.scope.returns:
            values = self._any(top, [statement.value])
            others = {each for each in values if not isinstance(each, Exit)}
            # A helper may give None for "carry on", which the body tests for.
            if others - {None} or values == {None}:
                shown = module.brief(statement.value) if statement.value else "nothing"
                fix = "return Transition.to, .complete, .reject, .fail or .pop, here or from a plain function or method"
                if any(isinstance(each, _Coroutine) for each in others):
                    fix = "await it"
                message = f"returns {shown}, which is not a transition that the checker can read"
                self._refuse(Code.OPAQUE_RETURN, module.at(statement), message, fix)
        returned = {each for each in top.results if isinstance(each, Exit)}
        hidden = bool(self.body.problems)
        for each in sorted(returned | self.built, key=lambda each: (*each.module.at(each.node), each.target or "")):
            place, brief = each.module.at(each.node), each.module.brief
            if fault := _wrong_arguments(each):
                self._refuse(Code.OPAQUE_RETURN, place, f"cannot build {brief(each.node)}", fault)
            if each.kind == "to" and each.target is None:
                fix = 'name the stage with a literal or a constant, as in `Transition.to("a" if ok else "b")`'
                self._refuse(Code.COMPUTED_TARGET, place, f"computes its target in {brief(each.node)}", fix)
            elif each in returned or hidden:
                self.body.exits.setdefault((each.kind, each.target), place)
            else:
                message = f"builds {brief(each.node)} and never returns it"
                self._refuse(Code.DROPPED_TRANSITION, place, message, "a transition does nothing until it is returned")


def _is_awaitable(value: Any) -> bool:
    return value is _Is.AWAITABLE or isinstance(value, _ToolCall | _Coroutine)


def _wrong_arguments(built: Exit) -> str | None:
    call = built.node
    keywords = dict.fromkeys(each.arg or "" for each in call.keywords)
    if "" not in keywords and not any(isinstance(each, ast.Starred) for each in call.args):
        try:
            _SIGNATURES[built.kind].bind(*call.args, **keywords)
        except TypeError as error:
            return str(error)
    return None


def _hashable(value: Any) -> Any:
    """Containers can change while the workflow runs, so nothing is read from them."""
    held = value.value if isinstance(value, Member) else value
    return UNKNOWN if isinstance(held, list | tuple | dict) else value


def _item(base: Any, key: Any) -> Any:
    if base is _Is.TOOLS and isinstance(key, str):
        return _Tool(key)
    return base.at(key) if isinstance(base, Data) else UNKNOWN


def _quoted_key(node: ast.AST) -> str | None:
    """The name in `self.tools["get-order"]`."""
    match node:
        case ast.Subscript(slice=ast.Constant(str(name)), ctx=ast.Load()):
            return name
    return None
