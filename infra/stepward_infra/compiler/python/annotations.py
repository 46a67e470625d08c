"""Reads annotations from the source, as far as warnings need: what kind of value stands at a path in a type."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from stepward_infra.compiler.python.expressions import Evaluator
from stepward_infra.compiler.python.values import Class, External, Function, Module

Kind = Literal["decimal", "number", "text", "choice", "token", "other", "absent", "unknown"]
#: The step of a path that stands for any position in a list.
ITEM = "[]"

_KINDS: dict[str, Kind] = {"Decimal": "decimal", "condecimal": "decimal", "str": "text"}
_KINDS |= dict.fromkeys(("int", "float", "conint", "confloat", "StrictInt", "StrictFloat", "FiniteFloat"), "number")
_KINDS |= dict.fromkeys(("bool", "date", "datetime", "UUID", "ToolContext"), "other")
_SEQUENCES = ("list", "List", "set", "Set", "frozenset", "tuple", "Tuple", "Sequence")
_MAPPINGS = ("dict", "Dict", "Mapping")
_UNIONS = ("Optional", "Union", "Required", "NotRequired")
_PLAIN_BASES = ("BaseModel", "TypedDict", "NamedTuple", "object")
_DEEPEST = 30


@dataclass(frozen=True)
class Leaf:
    """One of the things that a value may be. Where a bound or a validator cannot be read, it is trusted."""

    kind: Kind
    may_be_negative: bool = True
    may_be_zero: bool = True

    def at_least(self, lowest: float, *, strictly: bool = False) -> "Leaf":
        zero = lowest < 0 or (lowest == 0 and not strictly)
        return Leaf(self.kind, self.may_be_negative and lowest < 0, self.may_be_zero and zero)


@dataclass(frozen=True)
class Search:
    """A path in a type. Where it is `summed`, as by `run.total`, lists and mappings take no step."""

    path: tuple[str, ...]
    summed: bool = False
    depth: int = 0

    def parameter(self, function: Function) -> list[Leaf]:
        args = function.node.args
        positional = [*args.posonlyargs, *args.args]
        defaults = dict(zip(reversed(positional), reversed(args.defaults), strict=False))
        defaults |= {each: node for each, node in zip(args.kwonlyargs, args.kw_defaults, strict=True) if node}
        for each in (*positional, *args.kwonlyargs):
            if each.arg == self.path[0]:
                return self._onward()._field(function.module, each.annotation, defaults.get(each))
        return [Leaf("absent")]

    def result(self, function: Function) -> list[Leaf]:
        """By its annotation or, where that does not say, by what its `return` statements spell out."""
        leaves = self.annotation(function.module, function.node.returns)
        if Leaf("unknown") in leaves:
            returned = (each.value for each in ast.walk(function.node) if isinstance(each, ast.Return))
            leaves += [leaf for each in returned for leaf in self._spelt_out(function.module, each)]
        return leaves

    def member(self, owner: Class) -> list[Leaf]:
        bases = [each.name if isinstance(each, External) else "" for each in owner.mro if not isinstance(each, Class)]
        if any(name.startswith("enum.") for name in bases):
            return [Leaf("choice")]
        if not all(name.rpartition(".")[2] in _PLAIN_BASES for name in bases):
            return [Leaf("unknown")]
        if not self.path:
            return [Leaf("other")]
        if (found := fields_of(owner).get(self.path[0])) is None:
            return [Leaf("absent")]
        leaves = self._onward()._field(found[0], found[1].annotation, found[1].value)
        return [leaf.at_least(0) for leaf in leaves] if _has_validators(owner) else leaves

    def annotation(self, module: Module, node: ast.expr | None) -> list[Leaf]:
        if node is None or self.depth > _DEEPEST:
            return [Leaf("unknown")]
        deeper = replace(self, depth=self.depth + 1)
        match node:
            case ast.Constant(value=None):
                return []
            case ast.Constant(value=str(text)):
                return deeper.annotation(module, _parsed(text))
            case ast.BinOp():
                return deeper.annotation(module, node.left) + deeper.annotation(module, node.right)
            case ast.Subscript():
                arguments = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                return deeper._generic(module, _outside_name(module, node.value), arguments)
            case ast.Call():
                return [_bounded(leaf, module, node) for leaf in deeper.annotation(module, node.func)]
        if alias := _alias(module, node):
            return deeper.annotation(*alias)
        if isinstance(found := Evaluator(module).reference(node), Class):
            return deeper.member(found)
        kind = _KINDS.get(_outside_name(module, node), "unknown")
        return [Leaf("absent" if self.path and kind != "unknown" else kind)]

    def _onward(self) -> "Search":
        return replace(self, path=self.path[1:])

    def _field(self, module: Module, annotation: ast.expr | None, default: ast.expr | None) -> list[Leaf]:
        leaves = self.annotation(module, annotation)
        if isinstance(default, ast.Call) and _outside_name(module, default.func) == "Field":
            return [_bounded(leaf, module, default) for leaf in leaves]
        return leaves

    def _generic(self, module: Module, name: str, arguments: list[ast.expr]) -> list[Leaf]:
        if name == "Annotated":
            leaves = self.annotation(module, arguments[0])
            for each in arguments[1:]:
                leaves = [_bounded(leaf, module, each) for leaf in leaves]
            return leaves
        if name in ("Literal", "Detokenise"):
            return [Leaf("choice" if name == "Literal" else "token")]
        if name not in (*_UNIONS, *_SEQUENCES, *_MAPPINGS):
            return [Leaf("unknown")]
        takes_a_step = name not in _UNIONS and not self.summed
        if takes_a_step and not self.path:
            return [Leaf("other")]
        inner = arguments[-1:] if name in _MAPPINGS else arguments
        inner = [each for each in inner if not (isinstance(each, ast.Constant) and each.value is ...)]
        if takes_a_step and name in ("tuple", "Tuple") and len(inner) > 1:
            return [Leaf("unknown")]
        search = self._onward() if takes_a_step else self
        return [leaf for each in inner for leaf in search.annotation(module, each)]

    def _spelt_out(self, module: Module, node: ast.expr | None) -> Iterator[Leaf]:
        if self.path and isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                if isinstance(key, ast.Constant) and key.value == self.path[0]:
                    yield from self._onward()._spelt_out(module, value)
        elif not self.path and isinstance(node, ast.Call) and _outside_name(module, node.func) == "Decimal":
            yield Leaf("decimal")


def fields_of(owner: Class) -> dict[str, tuple[Module, ast.AnnAssign]]:
    return {
        line.target.id: (each.module, line)
        for each in reversed(owner.ancestry)
        for line in each.node.body
        if isinstance(line, ast.AnnAssign) and isinstance(line.target, ast.Name)
    }


def _has_validators(owner: Class) -> bool:
    methods = (line for each in owner.ancestry for line in each.node.body if isinstance(line, ast.FunctionDef))
    return any(
        "post_init" in each.name or "validator" in str(list(map(ast.dump, each.decorator_list))) for each in methods
    )


def _outside_name(module: Module, node: ast.expr) -> str:
    """The last part of the name of something from outside the project."""
    found = Evaluator(module).reference(node)
    return found.name.rpartition(".")[2] if isinstance(found, External) and not _alias(module, node) else ""


def _alias(module: Module, node: ast.expr) -> tuple[Module, ast.expr] | None:
    if isinstance(node, ast.Attribute) and isinstance(holder := Evaluator(module).reference(node.value), Module):
        return holder.assigned.get(node.attr)
    return module.assigned.get(node.id) if isinstance(node, ast.Name) else None


def _parsed(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return None


def _bounded(leaf: Leaf, module: Module, node: ast.expr) -> Leaf:
    """With what `Field(gt=0)`, `conint(ge=1)` or any other metadata adds to it."""
    if isinstance(node, ast.Constant):
        return leaf
    name = _outside_name(module, node.func) if isinstance(node, ast.Call) else ""
    if not isinstance(node, ast.Call) or not (name == "Field" or name in _KINDS):
        return leaf.at_least(1)
    for keyword in node.keywords:
        if keyword.arg in ("gt", "ge", None):
            leaf = leaf.at_least(_number(keyword.value), strictly=keyword.arg == "gt")
    return leaf


def _number(node: ast.expr) -> float:
    try:
        return float(ast.literal_eval(node.args[0] if isinstance(node, ast.Call) and node.args else node))
    except (ValueError, TypeError, OverflowError):
        return 1
