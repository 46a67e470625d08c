"""Comparing arguments with each other and with results. Numbers are equal by value, and `True` is not one."""

import json
import re
from collections import deque
from collections.abc import Mapping, Set
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Any

from stepward.ledger import sha256
from stepward.shapes.values import canonical, fields_of, is_root
from stepward.values.plain import EXACT, decimal_text

_DECIMAL_TEXT = re.compile(r"-?[0-9]{1,1000}(\.[0-9]{1,1000})?")


def exact(value: Any) -> Any:
    """A validated value as JSON data, except that each number is a `Decimal`."""
    if isinstance(value, Enum):
        return exact(value.value)
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        number = Decimal(repr(value) if isinstance(value, float) else value)
        return number if number.is_finite() else None
    if (fields := fields_of(value)) is not None:
        return exact(fields["root"] if is_root(type(value)) else fields)
    if isinstance(value, Mapping):
        return dict(zip(canonical(dict.fromkeys(value))[0], map(exact, value.values()), strict=True))
    if isinstance(value, Set):
        return sorted(map(exact, value), key=digest)
    if isinstance(value, list | tuple | deque):
        return [exact(item) for item in value]
    is_instant = isinstance(value, datetime) and value.tzinfo and MINYEAR < value.year < MAXYEAR
    return canonical(value.astimezone(UTC) if is_instant else value)[0]


def digest(data: Any) -> str:
    """Of exact data: 10 and 10.00 have the same one, and "10" another."""
    return sha256(json.dumps(data, sort_keys=True, default=lambda n: {"\0": str(EXACT.normalize(n) or 0)}))[:32]


def as_number(result: Any) -> Decimal | None:
    """The number in a stored result, where a `Decimal` is text."""
    if isinstance(result, str):
        return Decimal(result) if _DECIMAL_TEXT.fullmatch(result) else None
    return exact(result) if type(result) in (int, float) else None


def matches(wanted: Any, result: Any) -> bool:
    """Whether exact data equals part of a stored result."""
    if isinstance(wanted, Decimal):
        return wanted == as_number(result)
    if isinstance(wanted, dict):
        alike = isinstance(result, dict) and wanted.keys() == result.keys()
        return alike and all(matches(each, result[name]) for name, each in wanted.items())
    if isinstance(wanted, list):
        return isinstance(result, list) and len(wanted) == len(result) and all(map(matches, wanted, result))
    return type(wanted) is type(result) and bool(wanted == result)


def written(data: Any) -> str:
    """Exact data, for a message."""
    text = decimal_text(data) if isinstance(data, Decimal) else json.dumps(canonical(data)[0], ensure_ascii=False)
    return text if len(text) <= 200 else f"{text[:200]}..."


def written_pairs(data: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={written(value)}" for name, value in data.items())
