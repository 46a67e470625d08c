"""The parts of a tool's result that its author fixed: field names, declared choices, and the literals in its code.

They say nothing of a secret that happens to be spelt like one of them, so they are never scrubbed.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any, get_args, get_origin

from stepward.values.plain import simpler, walk
from stepward.vault.annotations import choices_of, fields_of, return_type

#: The label of a choice that may stand under any key.
_ANYWHERE = None


class Vocabulary:
    """An echo of an argument is never part of it. That is told by identity, as a literal is: equality is the doubt."""

    def __init__(self, function: Callable[..., Any], arguments: Mapping[str, Any], result: object) -> None:
        function = inspect.unwrap(function)
        self._keys: set[object] = set()
        self._choices: set[tuple[str | None, object]] = set()
        self._classes: set[type] = set()
        self._literals = {id(each): each for each in _literals(function, set())}
        self._given = {id(each): each for each in _leaves(walk(arguments, simpler))}
        self._declare(return_type(function), "")
        walk(result, self._meet)

    def has_key(self, key: str) -> bool:
        return key in self._keys or id(key) in self._literals

    def has_value(self, value: object, label: str) -> bool:
        """`label` is the key that the value stands under, or "" at the top."""
        declared = (label, value) in self._choices or (_ANYWHERE, value) in self._choices
        return declared or self.is_literal(value)

    def is_literal(self, value: object) -> bool:
        return id(value) in self._literals

    def was_given(self, value: object) -> bool:
        return id(value) in self._given

    def _meet(self, value: Any) -> Any:
        """An enum's member or a model's instance declares itself, whatever the tool is annotated with."""
        self._declare(type(value), _ANYWHERE)
        return simpler(value)

    def _declare(self, kind: Any, label: str | None) -> None:
        origin, arguments = get_origin(kind), get_args(kind)
        if choices := choices_of(kind):
            self._choices.update((label, each) for each in choices)
        elif isinstance(origin, type) and issubclass(origin, Mapping) and len(arguments) == 2:
            self._keys.update(map(str, choices_of(arguments[0])))
            self._declare(arguments[1], _ANYWHERE)
        elif isinstance(kind, type) and kind not in self._classes:
            self._classes.add(kind)
            for name, each in fields_of(kind):
                self._keys.add(name)
                self._declare(each, label if issubclass(kind, tuple) or name == "root" else name)
        elif type(kind).__name__ == "TypeAliasType" and kind not in self._classes:
            self._classes.add(kind)
            self._declare(kind.__value__, label)
        elif origin:
            for each in (origin, *arguments):
                self._declare(each, label)


def _literals(function: Any, seen: set[object]) -> Iterator[str]:
    """The text in a function's code, in the constants that it names, and in the project's functions that it names."""
    seen.add(function)
    pending: list[Any] = [getattr(function, "__code__", None)]
    for each in pending:  # grows as it is walked
        if type(each) is str:
            yield each
        elif isinstance(each, tuple):
            pending += each
        elif isinstance(each, CodeType):
            named = (function.__globals__.get(name) for name in each.co_names)
            pending += [*each.co_consts, *(found for found in named if isinstance(found, str | FunctionType))]
        elif isinstance(each, FunctionType) and each not in seen and _package(each) == _package(function):
            yield from _literals(each, seen)


def _package(function: FunctionType) -> str:
    return str(function.__module__).partition(".")[0]


def _leaves(data: Any) -> Iterator[object]:
    if isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _leaves(each)
    else:
        yield data
