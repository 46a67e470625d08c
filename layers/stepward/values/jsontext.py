"""The one reader of JSON that comes from outside. It is strict, and each caller names what it lets through."""

import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, NoReturn

from stepward import limits
from stepward.errors import InvalidValue

_INTEGER_CHARS = 1000


class TooDeep(InvalidValue):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {limits.NESTING} levels deep")


class Inexact(InvalidValue):
    def __init__(self) -> None:
        super().__init__("a number has more digits than a float keeps; send it as a string")


class Written(float):
    """A JSON number that remembers its digits, in case its type turns out to be `Decimal` or `int`."""

    text: str


def read_json(
    text: str | bytes,
    *,
    numbers: Literal["exact", "written", "decimal", "rounded"] = "exact",
    allow_repeats: bool = False,
    allow_nan: bool = False,
    allow_deep: bool = False,
) -> Any:
    """JSON text as data.

    Args:
        numbers: What becomes of a number that a float cannot hold. It is refused, kept as a `Written` or a
            `Decimal`, or rounded.
        allow_repeats: Keep the last value of a repeated key, though a person who reads the text may see the first.
        allow_nan: Read `NaN` and `Infinity`, which Python writes and JSON lacks.
        allow_deep: Let values nest past `limits.NESTING`, as far as Python can read them.

    Raises:
        ValueError: It is not JSON.
        InvalidValue: It is JSON, but `TooDeep` or `Inexact`.
    """
    parse_int, parse_float = _NUMBERS[numbers]
    try:
        data = json.loads(
            text,
            parse_int=parse_int,
            parse_float=parse_float,
            parse_constant=None if allow_nan else _refuse_constant,
            object_pairs_hook=None if allow_repeats else _unique,
        )
    except RecursionError:
        raise TooDeep from None
    return data if allow_deep else bounded_copy(data)


def json_in(reply: str) -> str:
    """The part of a model's reply that should be JSON: the content of its only code fence, or else all of it.

    A fence with another object beside it, or inside a tag that more text follows, may be a draft, and is not picked.
    """
    start, end = reply.find("```"), reply.rfind("```")
    is_draft = re.search(r'\{\s*"', reply[:start] + reply[end:]) or re.search(r"</\w+>\s*[^\s<]", reply[end:])
    if start == end or reply.lstrip()[:1] in ("{", "[", '"') or is_draft:
        return reply.strip()
    content = reply[start + 3 : end]
    return (content[4:] if content[:4].lower() == "json" else content).strip()


def bounded_copy(data: Any, depth: int = 0) -> Any:
    """A copy of JSON data. Raises `TooDeep` past `limits.NESTING`."""
    if not isinstance(data, dict | list | tuple):
        return data
    if depth >= limits.NESTING:
        raise TooDeep
    if isinstance(data, dict):
        return {key: bounded_copy(item, depth + 1) for key, item in data.items()}
    return [bounded_copy(item, depth + 1) for item in data]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for name, value in pairs:
        if name in data:
            raise ValueError(f"the field {name[:80]!r} is given twice")
        data[name] = value
    return data


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


def _exact_int(text: str) -> int:
    if len(text) > _INTEGER_CHARS:
        raise ValueError(f"a number has more than {_INTEGER_CHARS:,} digits")
    return int(text)


def _decimal(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        raise ValueError("a number's exponent is out of range") from None


def _exact_float(text: str) -> float:
    """A float's own 17 digits are let through. More than that is an amount that would be changed in silence."""
    written, number = _decimal(text), float(text)
    digits = "".join(map(str, written.as_tuple().digits)).rstrip("0")
    if written != Decimal(repr(number)) and (len(digits) > 17 or not 1e-300 < abs(number) < 1e300):
        raise Inexact
    return number


def _written_int(text: str) -> float:
    return int(text) if len(text) < _INTEGER_CHARS else _written_float(text)


def _written_float(text: str) -> float:
    number = float(text)
    if repr(number) != text:
        number = Written(number)
        number.text = text
    return number


_NUMBERS = {
    "exact": (_exact_int, _exact_float),
    "written": (_written_int, _written_float),
    "decimal": (_exact_int, _decimal),
    "rounded": (None, None),
}
