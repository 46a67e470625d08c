"""Writes a schema as a shape, which `stepward.shapes.codec` reads. It refuses what policy could not rebuild exactly."""

import dataclasses
import ipaddress
import json
import math
import operator
import re
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType
from typing import Any
from uuid import UUID

from stepward.errors import DefinitionError, InvalidValue
from stepward.shapes.codec import VERSION, resolve
from stepward.shapes.tree import WRAPPERS, Node, Tree, children
from stepward.shapes.values import canonical, fields_of, is_root

SHARED = "functions.shared"

_MOVE = "Policy validates without importing this file, so move it to functions/shared, at the top level of a module"
_NOT_JSON = {
    "callable": "a function",
    "call": "a NamedTuple",
    "is-instance": "a class that pydantic does not know",
    "is-subclass": "a class",
    "generator": "an iterator",
    "json": "Json[...]",
    "complex": "a complex number",
}
#: A default factory that mentions one of these can change, even if two calls in a row agree.
_CHANGING = {"now", "utcnow", "today", "time", "time_ns", "gmtime", "localtime", "strftime", "monotonic"} | {
    *("random", "secrets", "choice", "randint", "randrange", "environ", "getenv", "getpid", "getcwd")
}
_PRINTED = (UUID, ipaddress.IPv4Address, ipaddress.IPv6Address)


def encode(tree: Tree, where: str, *, twice: bool) -> dict[str, Any]:
    """`twice` says that two Lambdas validate the value, and must agree on every default."""
    _check(tree, tree.root, where, "", set(), twice)
    encoder = _Encoder(tree, where)
    shape = {"root": encoder.node(tree.root, ""), "definitions": encoder.definitions, "shared": encoder.shared}
    return {"v": VERSION, **{key: value for key, value in shape.items() if value}}


def _below(node: Node, path: str) -> Iterator[tuple[Node, str]]:
    """Each child, with the dotted path that errors name."""
    fields = node.get("fields")
    names = {id(field): name for name, field in fields.items()} if isinstance(fields, dict) else {}
    for child in children(node):
        name = names.get(id(child)) or child.get("name")
        yield child, f"{path}.{name}".lstrip(".") if name else path


def _error(where: str, path: str, problem: str) -> DefinitionError:
    return DefinitionError(f"{where}{f', at {path!r}' if path else ''}: {problem}")


def _check(tree: Tree, node: Node, where: str, path: str, seen: set[str], twice: bool) -> None:
    """What no type may hold, wherever it is defined."""
    if node["type"] in _NOT_JSON:
        raise _error(where, path, f"a model cannot send {_NOT_JSON[node['type']]}; use a JSON type or a pydantic model")
    if twice and "default_factory" in node and _changes(node):
        raise _error(
            where,
            path,
            "its default_factory can give another value each time, so the tool would not get what policy allowed, "
            "even from functions/shared. Default to None, and make the value inside the tool",
        )
    if node["type"] == "definition-ref" and node["schema_ref"] not in seen:
        seen.add(node["schema_ref"])
        _check(tree, tree.definitions[node["schema_ref"]], where, path, seen, twice)
    for child, child_path in _below(node, path):
        _check(tree, child, where, child_path, seen, twice)


def _changes(node: Node) -> bool:
    factory = node["default_factory"]
    if _CHANGING & _names(factory, set()):
        return True
    try:
        return not node.get("default_factory_takes_data") and canonical(factory()) != canonical(factory())
    except InvalidValue:
        return False  # reported when the value is written


def _names(function: Any, seen: set[CodeType]) -> set[str]:
    """The names that a function mentions, with those of the functions that it calls by name."""
    function = function.func if isinstance(function, partial) else function
    code = getattr(function, "__code__", None)
    if code is None or code in seen:
        return set() if isinstance(function, type) else {getattr(function, "__name__", "")}
    seen.add(code)
    called = [function.__globals__.get(name) for name in code.co_names]
    return set(code.co_names).union(*(_names(each, seen) for each in called if callable(each)))


def _import_name(value: Any, packages: tuple[str, ...] = (SHARED,)) -> str | None:
    """The name by which the policy Lambda can import `value`, if there is one."""
    if isinstance(getattr(value, "__self__", None), type):
        owner = _import_name(value.__self__, packages)
        name = owner and f"{owner}.{value.__name__}"
    else:
        module = getattr(value, "__module__", None) or ""
        inside = any(f"{module}.".startswith(f"{package}.") for package in packages)
        name = f"{module}:{getattr(value, '__qualname__', '')}" if inside else None
    try:
        return name if name and resolve(name) == value else None
    except (AttributeError, ImportError):
        return None


def _tagged(kind: str, *of: Any) -> dict[str, Any]:
    return {"$": kind, "of": list(of)}


class _Encoder:
    def __init__(self, tree: Tree, where: str) -> None:
        self.tree = tree
        self.where = where
        self.definitions: dict[str, Any] = {}
        self.shared: dict[str, str] = {}
        # pydantic's own names hold memory addresses.
        self._refs: dict[str, str] = {}
        self._classes: dict[type, int] = {}

    def node(self, node: Node, path: str) -> Any:
        if node["type"] == "definition-ref":
            return {**node, "schema_ref": self._reference(node["schema_ref"], path)}
        node = self._without_code(node, path)
        encoded = {id(child): self.node(child, child_path) for child, child_path in _below(node, path)}
        return self._value(node, path, encoded)

    def _reference(self, ref: str, path: str) -> str:
        if ref not in self._refs:
            short = self._refs[ref] = str(len(self._refs))
            node = inner = self.tree.definitions[ref]
            while inner["type"] in WRAPPERS:
                inner = inner["schema"]
            kind = inner.get("cls")
            whole = ref.endswith(f":{id(kind)}") and "__pydantic_core_schema__" in vars(kind)
            if whole and (name := _import_name(kind)):
                self.shared[short] = name
            else:
                self.definitions[short] = self.node(node, path)
        return self._refs[ref]

    def _without_code(self, node: Node, path: str) -> Node:
        """The same node, with what would run code of the tool's file taken out, where that changes no value."""
        node, kind = dict(node), node.get("cls")
        if _is_cosmetic(node):
            marks = {"detokenise": True} if "detokenise" in node else {}
            return {"type": "chain", "steps": [node["schema"]], **marks}
        if _pydantic_function(node) == "path_validator":
            node["function"] = {"type": "no-info", "function": PurePath}
        if node["type"] == "typed-dict":
            node.pop("cls", None)
        elif kind is not None and not _import_name(kind):
            private = getattr(getattr(kind, "model_post_init", None), "__name__", "") == "init_private_attributes"
            if node.pop("custom_init", False) or (node.pop("post_init", False) and not private):
                raise _error(self.where, path, f"{kind.__name__} runs code of its own when it is made. {_MOVE}")
            node.pop("slots", None)
        if "default_factory" in node and not _import_name(node["default_factory"]):
            if node.get("default_factory_takes_data") or _changes(node):
                raise _error(self.where, path, f"the model that holds this default_factory runs code. {_MOVE}")
            node["default"] = node.pop("default_factory")()
            node.pop("default_factory_takes_data", None)
        return node

    def _value(self, value: Any, path: str, encoded: dict[int, Any]) -> Any:
        """`encoded` holds the schemas below this one, which are already written."""

        def each(item: Any) -> Any:
            return self._value(item, path, encoded)

        kind = type(value)
        if id(value) in encoded:
            return encoded[id(value)]
        if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [each(item) for item in value]
        if kind is dict:
            if "$" not in value and all(type(key) is str for key in value):
                return {key: each(item) for key, item in value.items()}
            return _tagged("dict", [[each(key), each(item)] for key, item in value.items()])
        if kind in (tuple, set, frozenset):
            items = [each(item) for item in value]
            return _tagged(kind.__name__, items if kind is tuple else sorted(items, key=json.dumps))
        if isinstance(value, partial):
            return _tagged("partial", each(value.func), each(list(value.args)), each(value.keywords))
        if isinstance(value, Enum | tuple):
            return _tagged("call", each(kind), *map(each, [value.value] if isinstance(value, Enum) else value))
        if (fields := fields_of(value)) is not None:
            return _tagged("instance", each(kind), each(fields))
        return _scalar(value) or self._code(value, path)

    def _code(self, value: Any, path: str) -> Any:
        if value is PurePath:
            return _tagged("import", "pathlib:PurePath")
        if name := _import_name(value, (SHARED,) if isinstance(value, type) else (SHARED, "pydantic")):
            return _tagged("import", name)
        if isinstance(value, type) and (stand_in := self._stand_in(value, path)):
            return {**stand_in, "id": self._classes.setdefault(value, len(self._classes))}
        if not callable(value):
            problem = f"a {type(value).__name__} cannot be a default or a bound; use None, or a value of a JSON type"
        elif (getattr(value, "__module__", "") or "").startswith("pydantic."):
            problem = "policy cannot rebuild this type. Use a simpler one, or put it in a model in functions/shared"
        else:
            problem = f"it has a validator, {getattr(value, '__qualname__', type(value).__name__)}. {_MOVE}"
        raise _error(self.where, path, problem)

    def _stand_in(self, kind: type, path: str) -> dict[str, Any] | None:
        if issubclass(kind, Enum):
            if any("_missing_" in vars(each) for each in kind.__mro__ if each is not Enum):
                raise _error(self.where, path, f"{kind.__name__} makes up members in _missing_. {_MOVE}")
            base = next((each.__name__ for each in (str, int, float) if issubclass(kind, each)), None)
            members = [[name, member.value] for name, member in kind.__members__.items()]
            return _tagged("enum", kind.__name__, base, self._value(members, path, {}))
        if dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__"):
            return _tagged("record", kind.__name__, is_root(kind))
        return None


def _pydantic_function(node: Node) -> str:
    function = node.get("function", {}).get("function")
    return function.__name__ if (getattr(function, "__module__", "") or "").startswith("pydantic.") else ""


def _is_cosmetic(node: Node) -> bool:
    """Whether a closure of pydantic's just wraps a URL in a class, rewords an error, or takes an enum's value."""
    name, function = _pydantic_function(node), node.get("function", {}).get("function")
    if isinstance(function, operator.attrgetter):
        return repr(function) == repr(operator.attrgetter("value"))
    if name == "<lambda>":
        return (node["type"], node.get("schema", {}).get("type")) == ("function-after", "literal")
    return name in ("wrap_val", "_apply_constraint_with_incompatibility_info")


def _scalar(value: Any) -> dict[str, Any] | None:
    if type(value) in (float, Decimal):
        return _tagged(type(value).__name__.lower(), str(value))
    if isinstance(value, date | time) and type(value).__module__ == "datetime":
        return _tagged(type(value).__name__, value.isoformat())
    if isinstance(value, timedelta):
        return _tagged("timedelta", value.days, value.seconds, value.microseconds)
    if isinstance(value, bytes):
        return _tagged("bytes", value.hex())
    if isinstance(value, re.Pattern):
        return _tagged("pattern", value.pattern, value.flags)
    if isinstance(value, PurePath):
        return _tagged("call", _tagged("import", "pathlib:PurePath"), str(value))
    if type(value) in _PRINTED:
        return _tagged("call", _tagged("import", f"{type(value).__module__}:{type(value).__name__}"), str(value))
    return None
