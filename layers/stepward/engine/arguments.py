"""Reading a call's arguments for an invariant."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from stepward.errors import InvalidValue
from stepward.formats import Json
from stepward.journal.calls import Call
from stepward.shapes import Validated
from stepward.shapes.exact import exact
from stepward.values.paths import items_of, values_at
from stepward.values.plain import total


@dataclass
class Candidate:
    """A valid call. Its methods raise `InvalidValue` for an argument that no invariant could hold for."""

    call: Call
    checked: Validated

    def whole(self, names: Iterable[str]) -> Json:
        """Each of these arguments, as exact data."""
        found = {name: self._given(name, values_at(self._exact, name)) for name in names}
        return {name: values[0] if len(values) == 1 else values for name, values in found.items()}

    def each(self, name: str) -> list[Any]:
        """An argument, or its items if it is a list."""
        return self._given(name, items_of(values_at(self._exact, name)))

    def amount(self, name: str) -> Decimal:
        values = self.each(name)
        if not all(isinstance(value, Decimal) and value >= 0 for value in values):
            raise InvalidValue(f"{name} must be a number, 0 or more")
        return total(*values)

    @cached_property
    def _exact(self) -> Any:
        return exact(self.checked.values)

    @staticmethod
    def _given(name: str, values: list[Any]) -> list[Any]:
        if not values or None in values or [] in values:
            raise InvalidValue(f"{name} must be given, and not be null or an empty list")
        return values
