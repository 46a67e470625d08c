"""Format versions of all that is stored, and the JSON text that it is stored as."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from stepward.errors import FormatError

FORMAT = 1

#: An object whose shape is not ours: a user's state or arguments, a JSON Schema, or what AWS sends.
Json = dict[str, Any]
#: An object that is only read. A `TypedDict`, such as one of the API's answers, is one too.
View = Mapping[str, Any]

T = TypeVar("T")

#: (kind, version) -> a function that returns the next version's form. A kind that did not change needs no entry.
UPCASTERS: dict[tuple[str, int], Callable[[Json], Json]] = {}


def upcast(kind: str, item: Mapping[str, Any]) -> Json:
    """Return a stored item in the current format. The stored bytes, and so their hashes, are never rewritten."""
    version = item.get("v")
    if type(version) is not int or version < 1:
        raise FormatError(f"this {kind} has no valid format version")
    if version > FORMAT:
        raise FormatError(
            f"this {kind} is in format {version}, and this release reads up to {FORMAT}: upgrade Stepward"
        )
    for old in range(version, FORMAT):
        item = {**UPCASTERS.get((kind, old), dict)(dict(item)), "v": old + 1}
    return dict(item)


def only(shape: type[T], data: Mapping[str, Any]) -> T:
    """The part of `data` that a `TypedDict` names."""
    return shape(**{key: data[key] for key in shape.__annotations__ if key in data})


_UNICODE = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)
_ASCII = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def dumps(value: Any) -> str:
    """Compact JSON that is always valid UTF-8: lone surrogates, which models do produce, are escaped."""
    text = _UNICODE.encode(value)
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return _ASCII.encode(value)
    return text
