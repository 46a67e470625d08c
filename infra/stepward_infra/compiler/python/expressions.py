"""Evaluates an expression at the top level of a module or class, without running any of the user's code."""

import ast
import inspect
import operator
import textwrap
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from stepward_infra.compiler.problems import Code, Problem
from stepward_infra.compiler.python.values import (
    STAGE,
    STAGE_KINDS,
    UNKNOWN,
    Chained,
    Class,
    Declared,
    Exit,
    External,
    Function,
    Member,
    Module,
    TextMember,
    Unknown,
    is_definition,
    is_stage,
    target_of,
)

#: What can be declared, and the option that each takes by position.
_DECLARATIONS = {
    "stepward.Agent": "instructions",
    "stepward.Parallel": "branches",
    "stepward.ForEach": None,
    "stepward.stage": None,
    "stepward.Budget": None,
    "stepward.tool": None,
}
_STAGE_MAKERS = (*(External(f"stepward.{kind}") for kind in STAGE_KINDS), STAGE)
_PURE: dict[str, Callable[..., Any]] = {
    "datetime.timedelta": timedelta,
    "textwrap.dedent": textwrap.dedent,
    "inspect.cleandoc": inspect.cleandoc,
    **{f"builtins.{each.__name__}": each for each in (int, list, tuple, sorted, len, min, max)},
}
_PURE_METHODS = ("strip", "lstrip", "rstrip", "lower", "upper", "split", "total_seconds")
_MUTATORS = ("append", "extend", "insert", "remove", "pop", "clear", "sort", "reverse", "update", "setdefault")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_SCALARS = (str, int, float, timedelta, type(None))
#: Builtins that run or rebind code by name.
DYNAMIC = {f"builtins.{name}" for name in ("eval", "exec", "globals", "locals", "__import__")}
_SETTERS = ("builtins.setattr", "builtins.delattr", "builtins.object.__setattr__", "builtins.type.__setattr__")


def is_constant(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_constant, value))
    return isinstance(value, _SCALARS)


def forget_contents(value: Any) -> None:
    """Mark a list or dict as changed in some unknown way, under all of its names."""
    if isinstance(value, list):
        value[:] = [UNKNOWN]
    elif isinstance(value, dict):
        value.clear()
        value[UNKNOWN] = UNKNOWN


def attribute(value: Any, name: str) -> Any:
    if isinstance(value, External):
        return value.child(name)
    if isinstance(value, Module):
        return value.names.get(name, UNKNOWN)
    if isinstance(value, Class) and (owner := value.owner_of(name)):
        found = owner.names[name]
        if not any(isinstance(base, External) and base.name.startswith("enum.") for base in value.mro):
            return found
        return TextMember(found) if External("enum.StrEnum") in value.mro and type(found) is str else Member(found)
    if name == "value" and isinstance(value, Member | TextMember):
        return value.value if isinstance(value, Member) else str(value)
    return UNKNOWN


class Evaluator:
    """Names are looked up in `scope`, then in the module, then among the builtins."""

    def __init__(self, module: Module, scope: dict[str, Any] | None = None) -> None:
        self.module = module
        self.scope = module.names if scope is None else scope

    def lookup(self, name: str) -> Any:
        for names in (self.scope, self.module.names):
            if name in names:
                return names[name]
        return External(f"builtins.{name}")

    def reference(self, node: ast.AST) -> Any:
        """What a plain or dotted name stands for."""
        if isinstance(node, ast.Name):
            return self.lookup(node.id)
        return attribute(self.reference(node.value), node.attr) if isinstance(node, ast.Attribute) else UNKNOWN

    def references(self, *nodes: ast.AST) -> Iterator[tuple[ast.AST, Any]]:
        """Each name under the nodes and what it stands for, but for variables of their own."""
        walked = [each for node in nodes for each in ast.walk(node)]
        local = {each.arg for each in walked if isinstance(each, ast.arg)}
        local |= {each.id for each in walked if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        for each in walked:
            if isinstance(each, ast.Attribute) or (isinstance(each, ast.Name) and each.id not in local):
                yield each, self.reference(each)

    def value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        # A kind of node with no method of its own is a name, or is unknown.
        found = getattr(self, f"_{type(node).__name__.lower()}", self.reference)(node)
        return self.give_up(node) if found is UNKNOWN else found

    def give_up(self, node: ast.expr) -> Unknown:
        """Note what an expression that cannot be evaluated might do to what is known."""
        for each in ast.walk(node):
            if isinstance(each, ast.Call):
                self._note_call(each)
            elif isinstance(each, ast.NamedExpr):
                self.scope[each.target.id] = Unknown(self._yields_stages([each.value], set()))
            elif isinstance(each, ast.Lambda):
                self.module.problems_if_used += stray_transitions(self, each, "a lambda")
        for _, found in self.references(node):
            if isinstance(found, Function):
                found.escaped = True
        return Unknown(self._yields_stages([node], set()))

    def _yields_stages(self, nodes: list[ast.AST], seen: set[Function]) -> bool:
        """Whether the code, or a function that it uses, makes a stage or passes one on."""
        references = list(self.references(*nodes))
        only_read = {each.value for each, _ in references if isinstance(each, ast.Attribute)}
        for each, found in references:
            if isinstance(found, Function) and found not in seen:
                seen.add(found)
                parameters = [arg for arg in ast.walk(found.node.args) if isinstance(arg, ast.arg)]
                body = [*(ast.arg(each.arg) for each in parameters), *found.node.body]
                if Evaluator(found.module)._yields_stages(list(body), seen):
                    return True
            passed_on = each not in only_read and is_definition(found) and not isinstance(found, Class | Function)
            if passed_on or found in _STAGE_MAKERS:
                return True
        return False

    def _note_call(self, call: ast.Call) -> None:
        if isinstance(call.func, ast.Attribute) and call.func.attr in _MUTATORS:
            forget_contents(self._container(call.func.value))
        callee = self.reference(call.func)
        if not isinstance(callee, External):
            return
        subject = self.reference(call.args[0]) if call.args else UNKNOWN
        if callee.name in DYNAMIC or (callee.name in _SETTERS and isinstance(subject, Class | Module | Declared)):
            message = f"{self.module.brief(call)} can change definitions in a way that cannot be read"
            fix = "write the definitions out"
            self.module.problems_if_used.append(Problem(Code.DYNAMIC_CODE, *self.module.at(call), message, fix))

    def _container(self, node: ast.expr) -> Any:
        return self._subscript(node) if isinstance(node, ast.Subscript) else self.reference(node)

    def _list(self, node: ast.List | ast.Tuple) -> list[Any]:
        items: list[Any] = []
        for item in node.elts:
            if isinstance(item, ast.Starred):
                many = self.value(item.value)
                items += many if isinstance(many, list | tuple) else [UNKNOWN]
            else:
                items.append(self.value(item))
        return items

    def _tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._list(node))

    def _dict(self, node: ast.Dict) -> Any:
        found: dict[Any, Any] = {}
        for key_node, value_node in zip(node.keys, node.values, strict=True):
            key, value = key_node and self.value(key_node), self.value(value_node)
            if key_node is None and isinstance(value, dict):
                found |= value
            elif isinstance(key, str):
                found[key] = value
            else:
                return UNKNOWN
        return found

    def _subscript(self, node: ast.Subscript) -> Any:
        container = self.value(node.value)
        if isinstance(container, External):  # Generic[T]
            self.give_up(node.slice)
            return container
        key = self.value(node.slice)
        if not isinstance(container, dict | list | tuple) or not isinstance(key, str | int) or UNKNOWN in container:
            return UNKNOWN
        return _attempt(operator.getitem, container, key)

    def _joinedstr(self, node: ast.JoinedStr) -> Any:
        parts = [self.value(part) for part in node.values]
        return "".join(parts) if all(isinstance(part, str) for part in parts) else UNKNOWN

    def _formattedvalue(self, node: ast.FormattedValue) -> Any:
        value = self.value(node.value)
        return (
            format(value) if isinstance(value, _SCALARS) and node.conversion < 0 and not node.format_spec else UNKNOWN
        )

    def _ifexp(self, node: ast.IfExp) -> Any:
        test = self.value(node.test)
        return self.value(node.body if test else node.orelse) if is_constant(test) else UNKNOWN

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        return operate(node.op, self.value(node.operand))

    def _compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            return UNKNOWN
        return operate(node.ops[0], self.value(node.left), self.value(node.comparators[0]))

    def _binop(self, node: ast.BinOp) -> Any:
        if not isinstance(node.op, ast.RShift):
            return operate(node.op, self.value(node.left), self.value(node.right))
        operands: list[ast.expr] = []
        left: ast.expr = node
        while isinstance(left, ast.BinOp) and isinstance(left.op, ast.RShift):  # a loop, as chains can be long
            operands.append(left.right)
            left = left.left
        parts = [self.value(each) for each in (left, *reversed(operands))]
        if all(isinstance(part, Chained) or (is_stage(part) and not part.body) for part in parts):
            return Chained(parts, node, self.module)
        return UNKNOWN

    def _call(self, node: ast.Call) -> Any:
        callee = self.reference(node.func)
        if isinstance(callee, External):
            if callee.name in _DECLARATIONS:
                return self._declare(callee.name, node)
            if callee.exit:
                argument = target_of(node) if callee.exit == "to" else None
                target = argument and self.value(argument)
                return Exit(callee.exit, str(target) if isinstance(target, str) else None, node, self.module)
            if callee.name == "builtins.dict" and not node.args and all(each.arg for each in node.keywords):
                return {each.arg: self.value(each.value) for each in node.keywords}
            return self._apply(_PURE[callee.name], node) if callee.name in _PURE else UNKNOWN
        if isinstance(node.func, ast.Attribute) and node.func.attr in _PURE_METHODS:
            receiver = self.value(node.func.value)
            if isinstance(receiver, str | timedelta) and hasattr(receiver, node.func.attr):
                return self._apply(getattr(receiver, node.func.attr), node)
        return UNKNOWN

    def _apply(self, function: Callable[..., Any], call: ast.Call) -> Any:
        args = [self.value(each) for each in call.args]
        keywords = {each.arg or "**": self.value(each.value) for each in call.keywords}
        return _attempt(function, *args, **keywords) if is_constant([*args, *keywords.values()]) else UNKNOWN

    def _declare(self, name: str, call: ast.Call) -> Declared:
        declared = Declared(name.removeprefix("stepward."), call, self.module)
        positional = _DECLARATIONS[name]
        given = [(None if index else positional, each) for index, each in enumerate(call.args)]
        for option, node in (*given, *((each.arg or "**", each.value) for each in call.keywords)):
            value = self.value(node)
            if isinstance(value, Function):
                value.escaped = True
            options: Any = value if option == "**" else {option: value}
            named = isinstance(options, dict) and all(isinstance(key, str) for key in options)
            if named and not isinstance(node, ast.Starred) and not options.keys() & declared.options.keys():
                declared.options |= options
                declared.nodes |= dict.fromkeys(options, node)
            else:
                declared.loose.append(node)
        return declared


def operate(op: ast.AST, *operands: Any) -> Any:
    """Arithmetic on constants, short of anything that could exhaust the machine."""
    if isinstance(op, ast.Add) and all(isinstance(each, list | tuple) for each in operands):
        return _attempt(operator.add, *operands)
    if type(op) not in _OPERATORS or not is_constant(operands):
        return UNKNOWN
    if isinstance(op, ast.Mult | ast.Pow):
        if not all(isinstance(each, int | float | timedelta) for each in operands):
            return UNKNOWN
        if any(isinstance(each, int) and abs(each) > (64 if isinstance(op, ast.Pow) else 2**64) for each in operands):
            return UNKNOWN
    return _attempt(_OPERATORS[type(op)], *operands)


def stray_transitions(evaluator: Evaluator, node: ast.AST, where: str) -> list[Problem]:
    """A problem for each line under `node` that builds a transition, which nothing there can take."""
    message = f"a transition is built in {where}, where the checker cannot follow it"
    fix = "return it from a stage's body, or from a function or method that the body calls; a validator raises Breach"
    places = (
        evaluator.module.at(each)
        for each, found in evaluator.references(node)
        if isinstance(found, External) and found.exit
    )
    return [Problem(Code.STRAY_TRANSITION, *place, message, fix) for place in places]


def _attempt(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    try:
        return function(*args, **keywords)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return UNKNOWN  # the same error is reported when the module is imported
