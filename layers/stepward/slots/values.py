"""`self.slots`: what has been collected, typed and read-only."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from stepward.formats import Json
from stepward.slots.form import Group, Slot
from stepward.values.frozen import freeze


def decoded(slot: Slot, stored: Any) -> Any:
    """Stored JSON data as the slot's type. Its validators ran when it was collected, and do not run again."""
    if slot.kind == "choice":  # the vault holds text
        stored = next((value for value in slot.choices.values() if str(value) == str(stored)), stored)
    try:
        return slot.adapter.validate_python(stored)
    except ValueError:  # a token, or what a validator turned into another type
        return stored


class Slots(Mapping[str, Any]):
    """As a mapping it holds the slots that are set. As an attribute, one that is unset reads as its default."""

    _values: Json
    _members: dict[str, Any]

    def __init__(self, stored: Json, groups: Sequence[Group]) -> None:
        """Where several forms have a slot of one name, the first gives its type."""
        members = {name: member for group in reversed(groups) for name, member in group.members.items()}
        values = {}
        for name, value in stored.items():
            member = members.get(name)
            if isinstance(member, Group) and isinstance(value, dict):
                alike = (group.members.get(name) for group in groups)
                values[name] = Slots(value, [each for each in alike if isinstance(each, Group)])
            else:
                values[name] = freeze(decoded(member, value) if isinstance(member, Slot) else value)
        vars(self).update(_values=values, _members=members)

    def __getattribute__(self, name: str) -> Any:
        """A slot called `items` or `values` comes before the method of that name."""
        if name.startswith("_"):
            return super().__getattribute__(name)
        if name in self._values:
            return self._values[name]
        member = self._members.get(name)
        if member is None:
            return super().__getattribute__(name)
        if not member.info.is_required():
            return freeze(member.info.get_default(call_default_factory=True, validated_data=self._values))
        if isinstance(member, Group):
            return Slots({}, [member])
        raise AttributeError(f"the slot {member.name!r} has not been collected")

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return bool(self._values == other)

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise TypeError("slots are read-only: to ask for one again, name it in Transition.to(..., clear=)")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        return repr(self._values)
