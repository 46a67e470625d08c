"""Builds a validator from a schema, stricter than pydantic's default where money is at stake.

Each rule is a function put in front of the type that it guards, so it also holds inside unions and at any depth.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from decimal import Decimal, InvalidOperation
from enum import Enum
from functools import partial
from typing import Any, get_args

from pydantic_core import PydanticCustomError, PydanticKnownError, SchemaValidator
from pydantic_core.core_schema import ErrorType

from stepward.errors import InvalidValue
from stepward.shapes.parsing import unquote
from stepward.shapes.tree import CONTAINERS, OBJECTS, Node, Tree, rebuild
from stepward.shapes.values import Sealed
from stepward.values.jsontext import Written
from stepward.vault.detectors import TOKEN

#: On either side of the point.
MAX_DIGITS = 100

#: Objects and arrays tried in one validation. A recursive union doubles the count at each level.
MAX_VISITS = 200_000
VISITS: ContextVar[Iterator[int]] = ContextVar("visits")

#: The value of each token, during a tool's second validation. Otherwise tokens stay in place.
CLEAR: ContextVar[Mapping[str, str] | None] = ContextVar("clear", default=None)

#: Errors whose message is pydantic's or ours, and so quotes no input.
OWN_ERRORS = {*get_args(ErrorType), "digits", "iso_8601", "number_type"} - {"value_error", "assertion_error"}

_JSON_TYPES = ("str", "int", "float", "bool")
_FIELDS = ("model-fields", "dataclass-args", "typed-dict")


def build(tree: Tree) -> SchemaValidator:
    builder = _Builder(tree)
    root = builder.node(tree.root, {}, secret=False)
    schema: Any = {"type": "definitions", "schema": root, "definitions": list(builder.definitions.values())}
    # A model's own validator, which would otherwise be reused, has none of the guards.
    return SchemaValidator(schema, _use_prebuilt=False)


class _Builder:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.definitions: dict[str, Node] = {}

    def node(self, node: Node, config: Node, secret: bool) -> Node:
        """`secret` says that the node is inside a `Detokenise`."""
        kind = node["type"]
        secret = secret or "detokenise" in node
        if kind != "default" and not kind.endswith(("-field", "-fields", "-args")) and self._seals(node, secret):
            inner = self._guarded(node, config, secret=False)
            return {"type": "function-wrap", "function": {"type": "no-info", "function": _seal}, "schema": inner}
        return self._guarded(node, config, secret)

    def _seals(self, node: Node, secret: bool) -> bool:
        """Whether a token may stand for this whole value. If so, the value's validators wait for the real thing."""
        marked = secret or any("detokenise" in layer for layer in self.tree.layers(node))
        return marked and self.tree.core(node) not in _FIELDS and self.tree.is_scalar(node)

    def _guarded(self, node: Node, config: Node, secret: bool) -> Node:
        kind = node["type"]
        if kind == "definition-ref":
            return self._reference(node["schema_ref"], secret)
        config = node.get("config", {}) if kind in OBJECTS else config
        copy = rebuild(node, lambda child: self.node(child, config, secret))
        copy.pop("detokenise", None)
        # As in pydantic's JSON mode, a strict date is still written as text, and a strict model as an object.
        if copy.pop("strict", config.get("strict")) and kind in _JSON_TYPES:
            copy["strict"] = True
        if kind in OBJECTS:
            # By name too, so that the data which an approver sees and edits is valid input.
            copy["config"] = {**config, "strict": False, "validate_by_name": True}
        if kind in _FIELDS:
            is_open = node.get("extra_behavior") == "allow"
            copy["extra_behavior"] = "allow" if is_open else config.get("extra_fields_behavior", "forbid")
        if kind == "default" and type(node.get("default")) in (int, float, str):
            copy["default"] = _as_declared(self.tree.core(node), node["default"])
        if kind == "union" and node.get("mode") != "left_to_right":
            # Text that holds JSON stays text, where text is one of the choices.
            is_text = [self.tree.core(choice) == "str" for choice in node["choices"]]
            copy["choices"] = [
                copy["choices"][at] for at in sorted(range(len(is_text)), key=lambda at: not is_text[at])
            ]
        if kind == "tagged-union":
            tags = {tag.value: choice for tag, choice in copy["choices"].items() if isinstance(tag, Enum)}
            copy["choices"] = {**tags, **copy["choices"]}
        guard = _guard(node, secret)
        if guard is None:
            return copy
        return {"type": "function-before", "function": {"type": "no-info", "function": guard}, "schema": copy}

    def _reference(self, name: str, secret: bool) -> Node:
        ref = f"{name}:secret" if secret else name
        if ref not in self.definitions:
            self.definitions[ref] = {}  # a recursive type finds itself here
            self.definitions[ref] = {**self.node(self.tree.definitions[name], {}, secret), "ref": ref}
        return {"type": "definition-ref", "schema_ref": ref}


def _guard(node: Node, secret: bool) -> Callable[[Any], Any] | None:
    kind = node["type"]
    if kind in CONTAINERS:
        return None if node.get("root_model") else _container
    if kind in ("literal", "enum"):
        return partial(_choice, node.get("expected") or node["members"], kind == "literal")
    if kind == "any":
        return partial(_anything, secret)
    return _GUARDS.get(kind)


def _as_declared(kind: str, default: int | float | str) -> Any:
    """`amount: Decimal = 0` gives a Decimal, and `ratio: float = 1` a float."""
    with suppress(ValueError, ArithmeticError):
        return Decimal(str(default)) if kind == "decimal" else float(default) if kind == "float" else default
    return default


def _container(value: Any) -> Any:
    if next(VISITS.get()) > MAX_VISITS:
        raise InvalidValue("it takes too many steps to validate; nest it less deeply")
    return unquote(value)


def _seal(value: Any, validate: Callable[[Any], Any]) -> Any:
    opened = _tokens(value)
    return opened if isinstance(opened, Sealed) else validate(opened)


def _tokens(value: Any) -> Any:
    if not isinstance(value, str) or not TOKEN.search(value):
        return value
    clear = CLEAR.get()
    return Sealed(value) if clear is None else TOKEN.sub(lambda token: clear.get(token[0], token[0]), value)


def _anything(secret: bool, value: Any) -> Any:
    if isinstance(value, dict):
        return {_anything(secret, key): _anything(secret, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_anything(secret, item) for item in value]
    if isinstance(value, float):
        return float(_float(value))
    return _tokens(value) if secret else value


def _exact(value: Any) -> Decimal | None:
    """The number that was written, if it is one. Refuses those that no amount can be."""
    if isinstance(value, bool):
        raise _not_a_flag()
    if isinstance(value, float):
        value = value.text if isinstance(value, Written) else repr(value)
    if not isinstance(value, str | int | Decimal):
        return None
    try:
        number = Decimal(value)
    except InvalidOperation:
        return None
    if not number.is_finite():
        raise PydanticKnownError("finite_number")
    if number.adjusted() >= MAX_DIGITS or int(number.as_tuple().exponent) < -MAX_DIGITS:
        raise PydanticCustomError("digits", f"Input should have at most {MAX_DIGITS} digits on each side of the point")
    return number


def _number(value: Any) -> Any:
    if isinstance(value, list):  # Decimal would read it as (sign, digits, exponent)
        raise PydanticCustomError("number_type", "Input should be a number")
    number = _exact(value)
    return number if isinstance(value, float) else value


def _float(value: Any) -> Any:
    if isinstance(value, bool):
        raise _not_a_flag()
    try:
        finite = math.isfinite(float(value))
    except OverflowError:
        finite = False
    except (TypeError, ValueError):
        return value
    if not finite:
        raise PydanticKnownError("finite_number")
    return float(value) if isinstance(value, Written) else value


def _bool(value: Any) -> Any:
    if isinstance(value, bool) or (isinstance(value, str) and value.lower() in ("true", "false")):
        return value
    raise PydanticCustomError("bool_type", "Input should be true or false")


def _moment(value: Any) -> Any:
    """pydantic would read 20260403 as seconds since 1970."""
    if isinstance(value, int | float) or (isinstance(value, str) and value.lstrip("+-").replace(".", "").isdigit()):
        raise PydanticCustomError("iso_8601", "Input should be ISO 8601 text, such as 2026-04-03 or 2026-04-03T09:30Z")
    return value


def _duration(value: Any) -> Any:
    if isinstance(value, bool):
        raise _not_a_flag()
    return value


def _choice(options: list[Any], literal: bool, value: Any) -> Any:
    for option in options:
        written = option.value if isinstance(option, Enum) else option
        if written == value and isinstance(written, bool) == isinstance(value, bool):
            return option if literal else value
    if isinstance(value, bool) or (value in (0, 1) and any(option is True or option is False for option in options)):
        raise PydanticKnownError("literal_error", {"expected": " or ".join(map(_spell, options))})
    return value


def _spell(option: Any) -> str:
    return repr(option.value if isinstance(option, Enum) else option)


def _not_a_flag() -> PydanticCustomError:
    return PydanticCustomError("number_type", "Input should be a number, not a boolean")


_GUARDS: dict[str, Callable[[Any], Any]] = {
    "decimal": _number,
    "int": _number,
    "float": _float,
    "bool": _bool,
    "date": _moment,
    "datetime": _moment,
    "time": _moment,
    "timedelta": _duration,
}
