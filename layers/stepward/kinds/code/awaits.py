"""Notices a missing `await`. A coroutine is always true, so a gate that tested one would be open to all."""

import warnings
from collections.abc import Callable, Coroutine, Generator
from functools import cache, partial, wraps
from types import CoroutineType
from typing import Any, NoReturn, TypeVar

from stepward.errors import DefinitionError
from stepward.workflow import Workflow

T = TypeVar("T")


class Awaits:
    """What one replay of a body has yet to await, and any mistake, which no `except` in the body can undo."""

    def __init__(self) -> None:
        self.mistake: DefinitionError | None = None
        #: Whether it did no worse than to drop a coroutine, as opposed to testing one.
        self.only_left_over = True
        self.owed: dict[object, str] = {}

    def refuse(self, message: str) -> DefinitionError:
        self.mistake, self.only_left_over = DefinitionError(message), False
        return self.mistake

    def missed(self, what: str) -> None:
        self.mistake = self.mistake or DefinitionError(f"the body never awaits {what}: add `await`")

    def watching(self, what: str, function: Callable[..., Coroutine[Any, Any, T]]) -> Callable[..., "Pending[T]"]:
        return wraps(function)(lambda *args, **keywords: Pending(self, what, partial(function, *args, **keywords)))

    def settle(self) -> None:
        """The body has returned."""
        for what in self.owed.values():
            self.missed(what)


class Pending(Coroutine[Any, Any, T]):
    """A coroutine that must be run or closed. Testing it, comparing it or dropping it is a mistake."""

    def __init__(self, awaits: Awaits, what: str, make: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._awaits, self._what, self._coroutine, self._key = awaits, what, cache(make), object()
        awaits.owed[self._key] = what

    def _taken(self) -> Coroutine[Any, Any, T]:
        self._awaits.owed.pop(self._key, None)
        return self._coroutine()

    def __await__(self) -> Generator[Any, None, T]:
        return self._taken().__await__()

    def send(self, value: Any) -> Any:
        return self._taken().send(value)

    def throw(self, *error: Any) -> Any:
        return self._taken().throw(*error)

    def close(self) -> None:
        self._taken().close()

    def __bool__(self) -> NoReturn:
        raise self._awaits.refuse(f"the body tests {self._what} and never awaits it: add `await`")

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Pending) else bool(self)

    __hash__ = object.__hash__

    def __del__(self) -> None:
        if self._key in self._awaits.owed:
            self._awaits.missed(self._what)


def _never_awaited(coroutine: "CoroutineType[Any, Any, Any]") -> None:
    """Any other `async def` that was given `self` answers to that replay."""
    for value in coroutine.cr_frame.f_locals.values() if coroutine.cr_frame else ():
        if isinstance(value, Workflow) and isinstance(awaits := getattr(value._visit, "awaits", None), Awaits):
            awaits.missed(coroutine.__name__)
            return
    _warn(coroutine)


# The interpreter calls this as it drops a coroutine that never ran. Catching the warning itself would depend on the
# process's filters, and on its other threads.
_warn = vars(warnings)["_warn_unawaited_coroutine"]
vars(warnings)["_warn_unawaited_coroutine"] = _never_awaited
