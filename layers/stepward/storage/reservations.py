"""Reservations: what all runs have taken of each `OncePer` key and each `Limit`.

A key is one item beside the grants. A call's grant is put in the same transaction as its reservations, so it has all of
them or cannot run, and the grant's `changes` lets each later giving back happen once.
"""

import json
import math
import random
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from stepward import ledger
from stepward.errors import StepInterrupted
from stepward.formats import Json, dumps
from stepward.journal.invariants import Reservation, Reserved
from stepward.storage.aws import Aws, Table, Write
from stepward.storage.grants import grant_key
from stepward.values.plain import EXACT, total

#: How each key's partition key begins, which is what IAM tests. No tool's name has an "@".
OWNER = "@invariant"

#: A `Limit` keeps one sum for each such part of its window, so its item's size is flat.
_BUCKETS = 60
_MAX_CONFLICTS = 40


@dataclass
class Key:
    """One item, as it was read."""

    item: Json
    #: By "run id/call id" for a `OncePer`, and by bucket for a `Limit`: when it counts from, and its amount.
    entries: dict[str, tuple[float, str]]

    @property
    def used(self) -> Decimal:
        return total(*(amount for _, amount in self.entries.values()))

    def add(self, reservation: Reservation, holder: str, at: float, sign: int) -> None:
        if reservation["scope"] != "once" and reservation["within"]:
            width = reservation["within"] / _BUCKETS
            at = math.ceil(at / width) * width
            holder = str(at)
        elif reservation["scope"] != "once":  # should it gain a window, its one sum dates from its latest call
            at, holder = max(at, self.entries.get("", (0,))[0]), ""
        amount = EXACT.fma(Decimal(reservation["amount"]), sign, Decimal(self.entries.pop(holder, (0, "0"))[1]))
        if amount > 0:  # what is given back may have left the window, or been freed
            self.entries[holder] = at, str(amount)

    def write(self) -> Write:
        """Only if nobody has written it since it was read."""
        item = {**self.item, "entries": dumps(self.entries), "revision": secrets.token_hex(8)}
        if not item["lasts"]:
            item.pop("expires", None)
        elif self.entries:
            item["expires"] = math.ceil(max(at for at, _ in self.entries.values()) + item["lasts"])
        if "revision" not in self.item:
            return Write(item, "attribute_not_exists(pk)")
        return Write(item, "revision = :seen", {"seen": self.item["revision"]})


class Reservations:
    def __init__(self, aws: Aws) -> None:
        self._now = aws.now
        self._table = Table(aws, aws.settings.grants_table, "grant")

    def used(self, reservation: Reservation) -> Decimal:
        return self._key(reservation).used

    def reserve(self, reserved: Reserved, grant: Json) -> bool:
        """Put the grant and make the reservations, unless the grant exists. False if one of them does not fit."""
        for _ in _attempts():
            now, keys = round(self._now(), 3), self._keys(reserved)
            for reservation, key in keys:
                key.add(reservation, _holder(reserved), now, 1)
            if any(each["most"] is not None and key.used > Decimal(each["most"]) for each, key in keys):
                return False
            opening = Write({**grant, "reserved_at": now, "changes": 0}, "attribute_not_exists(pk)")
            if self._table.transact([opening, *(key.write() for _, key in keys)]) or self._grant(reserved):
                break
        return True

    def settle(self, reserved: Reserved) -> None:
        """Give a call's reservations back; or take them again, whether or not they fit, if it happened after all."""
        for _ in _attempts():
            grant = self._grant(reserved) or {}
            if grant.get("changes", math.inf) >= reserved["changes"]:  # it never reserved, or this is done already
                return
            keys = self._keys(reserved)
            for reservation, key in keys:
                sign = grant["changes"] % 2 - reserved["changes"] % 2
                key.add(reservation, _holder(reserved), grant["reserved_at"], sign)
            where = grant_key(reserved["name"], reserved["run_id"], reserved["call_id"])
            values = {"seen": grant["changes"], "changes": reserved["changes"]}
            marking = Write(where, "changes = :seen", values, change="SET changes = :changes")
            if self._table.transact([marking, *(key.write() for _, key in keys)]):
                return

    def listed(self, invariant: str, after: str, page: int) -> Iterator[Key]:
        values = {"pk": _partition(invariant), "after": after or "-"}
        return map(self._current, self._table.query("pk = :pk AND call_id > :after", values, page=page))

    def find(self, invariant: str, key: str) -> Key | None:
        item = self._table.get(pk=_partition(invariant), call_id=key)
        return self._current(item) if item else None

    def free(self, key: Key, by: str, reason: str) -> Key | None:
        """None if the key has changed since it was read."""
        note = {"by": by, "reason": reason, "at": ledger.timestamp(self._now())}
        freed = Key({**key.item, "freed": dumps(note)}, {})
        return freed if self._table.transact([freed.write()]) else None

    def forget(self, reservation: Reservation) -> None:
        self._table.delete({"pk": _partition(reservation["invariant"]), "call_id": reservation["key"]})

    def _grant(self, reserved: Reserved) -> Json | None:
        return self._table.get(**grant_key(reserved["name"], reserved["run_id"], reserved["call_id"]))

    def _keys(self, reserved: Reserved) -> list[tuple[Reservation, Key]]:
        return [(reservation, self._key(reservation)) for reservation in reserved["reserves"]]

    def _key(self, reservation: Reservation) -> Key:
        where = {"pk": _partition(reservation["invariant"]), "call_id": reservation["key"]}
        terms = {"per": dumps(reservation["per"]), "scope": reservation["scope"], "lasts": reservation["within"]}
        return self._current({"entries": "{}", **(self._table.get(**where) or where), **terms})

    def _current(self, item: Json) -> Key:
        since = self._now() - (item["lasts"] or math.inf)
        entries = json.loads(item["entries"]).items()
        return Key(item, {holder: (at, amount) for holder, (at, amount) in entries if at > since})


def _partition(invariant: str) -> str:
    return f"{OWNER}#{invariant}"


def _holder(reserved: Reserved) -> str:
    return f"{reserved['run_id']}/{reserved['call_id']}"


def _attempts() -> Iterator[int]:
    """A lost race means that another writer got through. Past so many, the state machine tries the step again."""
    for attempt in range(_MAX_CONFLICTS):
        yield attempt
        time.sleep(random.uniform(0, 0.005 * attempt))
    raise StepInterrupted("too many runs are reserving at once")
