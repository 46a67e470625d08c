"""The values of one form as they are filled in. Nothing gets in without passing its validators.

Vaulted values are opened only here. What is kept of one is its token, and what is said about one is scrubbed.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from stepward import limits
from stepward.errors import Breach, InvalidValue
from stepward.formats import Json, dumps
from stepward.slots import reading
from stepward.slots.extraction import converted
from stepward.slots.form import Form, Slot
from stepward.slots.turn import Turn
from stepward.slots.values import decoded
from stepward.slots.wording import either
from stepward.values.plain import plain
from stepward.vault.detectors import TOKEN, category_of
from stepward.vault.sealer import Sealer


@dataclass(frozen=True)
class Problem:
    """Why a value was turned down: the key of a template, and its fields."""

    slot: Slot
    template: str
    fields: Json


@dataclass
class Sheet:
    form: Form
    #: By dotted name, as JSON data.
    values: Json
    sealer: Sealer
    #: The other forms that a slot must satisfy, because its value will replace theirs.
    owners: Mapping[str, list["Sheet"]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    breach: str | None = None

    def take(self, found: Mapping[str, Any], turn: Turn) -> None:
        """In the form's order, so that a validator sees the siblings that came with its value."""
        found = self.form.flat(found)
        for name, group in self.form.groups.items():
            if name in found and group.nullable:
                self.values = {key: value for key, value in self.values.items() if not key.startswith(f"{name}.")}
                self.values[name] = None
        for name, slot in self.form.slots.items():
            if name in found and (accepted := self._attempt(slot, found[name], turn)):
                (self.values[name],) = accepted
                for group in slot.groups:
                    self.values.pop(group.name, None)

    def recheck(self, slots: Iterator[Slot], turn: Turn) -> None:
        """Validate stored values again. They keep their form, since a validator may not take its own output."""
        for slot in slots:
            if slot.name in self.values:
                stored = self.values.pop(slot.name)
                if accepted := self._attempt(slot, stored, turn, stored=True):
                    self.values[slot.name] = accepted[0] if slot.vaulted and not _is_token(stored) else stored

    def _attempt(self, slot: Slot, value: Any, turn: Turn, *, stored: bool = False) -> tuple[Any, ...]:
        """The value to keep, or nothing."""
        try:
            for owner in self.owners.get(slot.name, ()):
                owner._validated(owner.form.slots[slot.name], value, turn, stored)
            return (self._validated(slot, value, turn, stored),)
        except reading.Ambiguous as error:
            choices = "two things" if slot.vaulted else either([reading.spoken(each) for each in error.readings])
            self.problems.append(Problem(slot, "ambiguous", {"choices": choices}))
        except (ValidationError, InvalidValue) as error:
            self.problems.append(Problem(slot, "invalid", {"reason": self._reason(error)}))
        except Breach as error:
            self.breach = self.breach or self.sealer.seal(str(error) or f"the {slot.label} is a breach")
        except KeyError as error:  # from `info.data`: the slot is asked for after the one that it depends on
            earlier = list(slot.groups[-1].members)[: list(slot.groups[-1].members).index(_own(slot))]
            if not error.args or error.args[0] not in earlier:
                raise
        return ()

    def _validated(self, slot: Slot, given: Any, turn: Turn, stored: bool) -> Any:
        if re.search("[\ud800-\udfff]", json.dumps(given, ensure_ascii=False, default=str, skipkeys=True)):
            raise InvalidValue("it has a broken character")
        text = given if isinstance(given, str) else dumps(plain(given))
        if len(text) > limits.SLOT_CHARS:
            raise InvalidValue(f"it may be {limits.SLOT_CHARS} characters at most")
        clear = TOKEN.sub(lambda token: self.sealer.open(token[0]), text)  # refuses a token of no value of this run
        if not slot.vaulted and slot.kind in ("number", "date"):
            _refuse_token(given)
        # Where none of the author's code can see it, a value is checked in the clear without being Vaulted.
        hidden = _is_token(given) and slot.kind in ("text", "pattern") and not slot.functions
        value = clear if isinstance(given, str) and (slot.vaulted or hidden) else given
        if slot.vaulted and given is not None:
            self._token(given, clear)
        if value is not None and not stored:
            value = converted(slot, value, turn if value is given else replace(turn, message=clear))
        if slot.vaulted and value is not None:
            self._token(given, value)
        siblings = self._siblings(slot) if "with-info" in slot.functions else {}
        valid = plain(slot.validate(plain(value) if slot.kind == "other" else value, siblings))
        if not slot.vaulted and slot.kind == "number" and not stored:
            _refuse_token(self.sealer.mask({_own(slot): valid}).popitem()[1])  # it would be stored as a token
        return given if hidden else self._token(given, valid) if slot.vaulted and valid is not None else valid

    def _token(self, given: Any, value: Any) -> str:
        category = category_of(given) if _is_token(given) else "SECRET"
        data = plain(value)
        return self.sealer.hide(category, data if isinstance(data, str) else dumps(data))

    def _typed(self, name: str) -> Any:
        slot, value = self.form.slots.get(name), self.values[name]
        if slot is None:
            return None
        return decoded(slot, self.sealer.open(value) if slot.vaulted and _is_token(value) else value)

    def _siblings(self, slot: Slot) -> Json:
        members = [(key, each) for key, each in slot.groups[-1].members.items() if isinstance(each, Slot)]
        optional = (pair for pair in members if not pair[1].info.is_required() and not pair[1].info.default_factory)
        defaults = {key: each.info.default for key, each in optional}
        return defaults | {key: self._typed(each.name) for key, each in members if each.name in self.values}

    def finish(self, asked: str | None, turn: Turn) -> None:
        """Once nothing is missing, run the validators that compare slots. If they fail, one slot is asked again."""
        self.recheck((slot for slot in self.form.slots.values() if "with-info" in slot.functions), turn)
        if self.problems or self.breach or self.form.missing(self.values):
            return
        typed = {name: self._typed(name) for name in self.values}
        try:
            self._adopt(self.form.validate(typed), typed)
        except Breach as error:
            self.breach = self.sealer.seal(str(error) or "these details are a breach")
        except ValidationError as error:
            where = "".join(f"{part}." for part in error.errors()[0]["loc"])
            inside = [name for name in self.form.slots if f"{name}.".startswith(where)] or list(self.form.slots)
            blamed = asked if asked in inside else ([name for name in inside if name in self.values] or inside)[-1]
            self.values.pop(blamed, None)
            self.problems.append(Problem(self.form.slots[blamed], "conflict", {"reason": self._reason(error)}))

    def _adopt(self, instance: Any, before: Json) -> None:
        """Keep what the models' validators have set."""
        for name, slot in self.form.slots.items():
            holder = instance
            for group in slot.groups[1:]:
                holder = getattr(holder, group.name.rpartition(".")[2], None)
            if _own(slot) not in getattr(holder, "model_fields_set", ()):
                continue
            value = getattr(holder, _own(slot))
            if name not in before or value != before[name]:
                secret = slot.vaulted and value is not None
                # A declared choice is the author's word, whatever secret is spelt like it.
                seal = self.sealer.mask if slot.kind == "choice" else self.sealer.seal
                self.values[name] = self._token(self.values.get(name), value) if secret else seal(plain(value))

    def _reason(self, error: ValidationError | InvalidValue) -> str:
        reasons = [each["msg"] for each in error.errors()[:3]] if isinstance(error, ValidationError) else [str(error)]
        text = "; ".join(dict.fromkeys(reasons)).replace("Value error, ", "").replace("Assertion failed, ", "")
        for pydantic, plainer in (("Input should", "it should"), ("String should", "it should")):
            text = text.replace(pydantic, plainer)
        return str(self.sealer.seal(text)).rstrip(".")[: limits.SLOT_CHARS]


def _own(slot: Slot) -> str:
    return slot.name.rpartition(".")[2]


def _refuse_token(value: Any) -> None:
    """Code that expects a number must not be handed a token, nor the value behind it."""
    if isinstance(value, str) and (token := TOKEN.search(value)):
        raise InvalidValue(f"it looks like personal data ({category_of(token[0])}), which this field may not hold")


def _is_token(value: Any) -> bool:
    return isinstance(value, str) and TOKEN.fullmatch(value) is not None
