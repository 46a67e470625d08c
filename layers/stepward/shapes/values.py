"""What stands in for the user's classes in the policy Lambda, and the canonical data that both kinds share."""

import dataclasses
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from stepward.values.plain import simpler, walk
from stepward.vault.detectors import TOKEN


class Sealed(str):
    """Text in a `Detokenise` position that holds a vault token."""


class Record(Mapping[str, Any]):
    """A rebuilt model or dataclass. Fields read as attributes or keys; one named `items` hides the method."""

    __slots__ = ("__dict__", "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__")

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name] if name in vars(self) else _extras(self)[name]

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("__") and name in _extras(self):
            return _extras(self)[name]
        raise AttributeError(f"{type(self).__name__} has no field {name!r}; methods need a type in functions/shared")

    def __iter__(self) -> Iterator[str]:
        return iter(fields_of(self) or ())

    def __len__(self) -> int:
        return len(vars(self)) + len(_extras(self))

    def __eq__(self, other: object) -> bool:
        return fields_of(self) == (fields_of(other) if isinstance(other, Record) else other)

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={self[name]!r}' for name in self)})"


class Choice(Enum):
    """A rebuilt enum. A rule cannot import the real one, so each member equals its value."""

    def __eq__(self, other: object) -> bool:
        return bool(self._value_ == (other.value if isinstance(other, Enum) else other))

    def __hash__(self) -> int:
        return hash(self._value_)

    def __str__(self) -> str:
        return str(self._value_)


def fields_of(value: Any) -> dict[str, Any] | None:
    """Every field of a model, dataclass or `Record`. No serialiser runs: none may hide an argument from an approver."""
    kind = type(value)
    if issubclass(kind, Record):
        return {**vars(value), **_extras(value)}
    if dataclasses.is_dataclass(kind):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(kind) if hasattr(value, each.name)}
    if hasattr(kind, "__pydantic_fields__"):
        declared = {name: item for name, item in vars(value).items() if name in kind.__pydantic_fields__}
        return {**declared, **_extras(value)}
    return None


def is_root(kind: type) -> bool:
    return bool(getattr(kind, "__pydantic_root_model__", False))


def canonical(value: Any) -> tuple[Any, list[str]]:
    """Validated values as JSON data that is valid input again, and the tokens in their `Detokenise` positions."""
    tokens: set[str] = set()

    def convert(item: Any) -> Any:
        if isinstance(item, Sealed):
            tokens.update(token[0] for token in TOKEN.finditer(item))
        elif isinstance(item, bytes):
            return item.decode(errors="surrogateescape")
        elif (fields := fields_of(item)) is not None:
            return fields["root"] if is_root(type(item)) else fields
        elif hasattr(item, "get_secret_value"):
            return item.get_secret_value()
        return simpler(item)

    return walk(value, convert), sorted(tokens)


def _extras(value: Any) -> dict[str, Any]:
    return getattr(value, "__pydantic_extra__", None) or {}
