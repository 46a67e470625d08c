"""Turns what the user's code returns into JSON data. It knows pydantic models by their methods, without an import."""

import base64
import json
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from enum import Enum
from functools import reduce
from typing import Any

from stepward import limits
from stepward.errors import InvalidValue

#: Python refuses to print an integer of more than 4,300 digits.
_LARGEST = 10**4000
#: Modules whose values are written as their `str`.
_PRINTED = {"uuid", "pathlib", "ipaddress", "fractions", "pydantic", "pydantic_core"}

#: Arithmetic that never rounds.
EXACT = Context(prec=MAX_PREC)

Convert = Callable[[Any], Any]


def plain(value: Any) -> Any:
    """A copy of `value` as JSON data. `docs/tools.md` lists the form of each type.

    Raises:
        InvalidValue: It holds an unknown type, holds itself, or is nested too deeply.
    """
    return walk(value, simpler)


def walk(value: Any, convert: Convert, depth: int = 0) -> Any:
    """`plain`, with `convert` taking each value that is not JSON data one step nearer to it."""
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        if not -_LARGEST < value < _LARGEST:
            raise InvalidValue("an integer of more than 4,000 digits cannot be stored")
        return value
    if kind is float:
        return value if math.isfinite(value) else json.dumps(value)
    if kind not in (dict, list, set, frozenset):
        return walk(convert(value), convert, depth)
    if depth >= limits.NESTING:
        raise InvalidValue(f"the value holds itself, or is nested more than {limits.NESTING} levels deep")
    depth += 1
    if kind is not dict:
        items = [item if type(item) is str else walk(item, convert, depth) for item in value]
        return items if kind is list else sorted(items, key=_order)
    data = {
        key if type(key) is str else _key(walk(key, convert, depth)): (
            item if type(item) is str else walk(item, convert, depth)
        )
        for key, item in value.items()
    }
    if len(data) != len(value):
        raise InvalidValue("two keys of one mapping are the same once they are written as text")
    return data


def simpler(value: Any) -> Any:
    """One step from a Python value towards JSON data."""
    for kinds, convert in _CONVERSIONS:
        if isinstance(value, kinds):
            return convert(value)
    if not isinstance(value, type | Iterator):
        if hasattr(type(value), "model_dump"):
            return _dump(value)
        if is_dataclass(value):
            return {each.name: getattr(value, each.name, None) for each in fields(value)}
        if type(value).__module__.partition(".")[0] in _PRINTED:
            return str(value)
        if hasattr(type(value), "__bytes__"):  # such as DynamoDB's Binary
            return bytes(value)
    raise InvalidValue(
        f"a value of type {type(value).__name__} cannot be stored: use JSON data, a pydantic model or a dataclass"
    )


def decimal_text(value: Decimal) -> str:
    """Exact, and without an exponent unless that would take hundreds of zeros."""
    return format(value, "f") if abs(value.adjusted()) <= 400 else str(value)


def total(*amounts: Decimal | str) -> Decimal:
    return reduce(EXACT.add, map(Decimal, amounts), Decimal(0))


def _dump(model: Any) -> Any:
    with suppress(Exception):
        return model.model_dump(warnings=False)
    try:
        return model.model_dump(mode="json", warnings=False)  # a set of models has no Python form
    except Exception as error:
        raise InvalidValue(
            f"a {type(model).__name__} cannot be stored: model_dump raised {type(error).__name__}"
        ) from None


def _bytes(value: bytes) -> dict[str, str]:
    # Text stays readable, so that the detectors see it.
    try:
        return {"bytes": bytes(value).decode(), "encoding": "utf-8"}
    except UnicodeDecodeError:
        return {"bytes": base64.b64encode(value).decode(), "encoding": "base64"}


def _duration(value: timedelta) -> str:
    size = abs(value)
    seconds = f"{size.seconds}.{size.microseconds:06}".rstrip("0").rstrip(".")
    return f"{'-' if value.days < 0 else ''}P{f'{size.days}D' if size.days else ''}T{seconds}S"


def _key(data: Any) -> str:
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _order(data: Any) -> tuple[int, Any]:
    if isinstance(data, str):
        return 1, data
    return (0, data) if isinstance(data, int | float) else (2, json.dumps(data, sort_keys=True))


_CONVERSIONS: tuple[tuple[Any, Convert], ...] = (
    (Decimal, decimal_text),
    (Enum, lambda value: value.value),
    (Mapping, lambda value: {key: value[key] for key in value}),
    ((list, tuple, deque, range, MappingView), list),
    (Set, frozenset),
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    ((date, time), lambda value: value.isoformat()),
    (timedelta, _duration),
    ((bytes, bytearray, memoryview), _bytes),
)
