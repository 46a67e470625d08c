"""Reservations: what all runs have taken of each `OncePer` key and each `Limit`.

A key is one item beside the grants. A call's grant is put in the same transaction as its reservations, so it has all of
them or cannot run, and the grant's `changes` lets each later giving back happen once.

An item is named by a keyed hash, so it can outlive its runs and say nothing of them. Each tenant has its own items.
What a run with no tenant takes may have been any tenant's, so it counts against all of them, and theirs against it.
"""

import json
import math
import random
import secrets
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from stepward import ledger
from stepward.errors import StepInterrupted
from stepward.formats import Json, dumps
from stepward.journal.facts import Fact
from stepward.journal.invariants import Reservation, Reserved
from stepward.storage.aws import Aws, Table, Write
from stepward.storage.grants import grant_key
from stepward.storage.hashing import Hashing
from stepward.values.plain import EXACT, total

#: How each key's partition key begins, which is what IAM tests. No tool's name has an "@".
OWNER = "@invariant"

#: A `Limit` keeps one sum for each such part of its window, so its item's size is flat.
_BUCKETS = 60
_MAX_CONFLICTS = 40
#: How the entries begin that sum up, in the item of no tenant, what the tenants have taken.
_TENANTS = "*"


@dataclass
class Key:
    """One item, as it was read."""

    item: Json
    #: By "run id/call id" for a `OncePer`, and by bucket for a `Limit`: when it counts from, and its amount.
    entries: dict[str, tuple[float, str]]

    @property
    def own(self) -> dict[str, tuple[float, str]]:
        return {holder: entry for holder, entry in self.entries.items() if not holder.startswith(_TENANTS)}

    @property
    def used(self) -> Decimal:
        return total(*(amount for _, amount in self.own.values()))

    def add(self, holder: str, at: float, amount: Decimal) -> None:
        if self.item["scope"] == "once":
            self._enter(holder, at, amount)
        else:
            self.pool("", at, amount)

    def pool(self, prefix: str, at: float, amount: Decimal) -> None:
        if lasts := self.item["lasts"]:
            width = lasts / _BUCKETS
            at = math.ceil(at / width) * width
            self._enter(f"{prefix}{at}", at, amount)
        else:  # should it gain a window, its one sum dates from its latest call
            self._enter(prefix, max(at, self.entries.get(prefix, (0,))[0]), amount)

    def _enter(self, holder: str, at: float, amount: Decimal) -> None:
        amount = EXACT.add(amount, Decimal(self.entries.pop(holder, (0, "0"))[1]))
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


@dataclass
class _Count:
    """The items that one reservation is counted in."""

    reservation: Reservation
    key: Key
    #: For a tenant's key: the same key, of no tenant.
    shared: Key | None

    @property
    def used(self) -> Decimal:
        counted = [*self.key.entries.values(), *(self.shared.own.values() if self.shared else ())]
        return total(*(amount for _, amount in counted))

    @property
    def fits(self) -> bool:
        return self.reservation["most"] is None or self.used <= Decimal(self.reservation["most"])

    def add(self, holder: str, at: float, sign: int) -> list[Write]:
        amount = EXACT.multiply(Decimal(self.reservation["amount"]), sign)
        before = self.key.used
        self.key.add(holder, at, amount)
        if self.shared:  # a key that was freed has nothing left to give back, and the rest is other tenants'
            self.shared.pool(_TENANTS, at, EXACT.subtract(self.key.used, before))
        return [key.write() for key in (self.key, self.shared) if key]


class Reservations:
    def __init__(self, aws: Aws) -> None:
        self._now, self._hashing = aws.now, Hashing(aws)
        self._table = Table(aws, aws.settings.grants_table, "grant")

    def used(self, reservation: Reservation) -> Decimal:
        return self._count(reservation).used

    def reserve(self, reserved: Reserved, grant: Json) -> bool:
        """Put the grant and make the reservations, unless the grant exists. False if one of them does not fit."""
        for _ in _attempts():
            now, counts = round(self._now(), 3), list(map(self._count, reserved["reserves"]))
            writes = [Write({**grant, "reserved_at": now, "changes": 0}, "attribute_not_exists(pk)")]
            for count in counts:
                count.key.item["per"] = dumps(count.reservation["per"])
                writes += count.add(_holder(reserved), now, 1)
            if not all(count.fits for count in counts):
                return False
            if self._table.transact(writes) or self._grant(reserved):
                break
        return True

    def settle(self, reserved: Reserved) -> None:
        """Give a call's reservations back; or take them again, whether or not they fit, if it happened after all."""
        for _ in _attempts():
            grant = self._grant(reserved) or {}
            if grant.get("changes", math.inf) >= reserved["changes"]:  # it never reserved, or this is done already
                return
            where = grant_key(reserved["name"], reserved["run_id"], reserved["call_id"])
            values = {"seen": grant["changes"], "changes": reserved["changes"]}
            writes = [Write(where, "changes = :seen", values, change="SET changes = :changes")]
            sign = grant["changes"] % 2 - reserved["changes"] % 2
            for count in map(self._count, reserved["reserves"]):
                writes += count.add(_holder(reserved), grant["reserved_at"], sign)
            if self._table.transact(writes):
                return

    def listed(self, invariant: str, tenant: str, after: str, page: int) -> Iterator[Key]:
        values = {"pk": self._partition(invariant, tenant), "after": after or "-"}
        return map(self._current, self._table.query("pk = :pk AND call_id > :after", values, page=page))

    def find(self, invariant: str, tenant: str, key: str) -> Key | None:
        """By its id, or by the `key` that a ledger has for it."""
        pk = self._partition(invariant, tenant)
        item = self._table.get(pk=pk, call_id=key) or self._table.get(pk=pk, call_id=self._hashing.of(key))
        return self._current(item) if item else None

    def free(self, invariant: str, key: Key, by: str, reason: str) -> Key | None:
        """None if the key has changed since it was read."""
        note = {"by": by, "reason": reason, "at": ledger.timestamp(self._now())}
        kept = {holder: entry for holder, entry in key.entries.items() if holder not in key.own}
        freed = Key({**key.item, "freed": dumps(note)}, kept)
        writes = [freed.write()]
        if key.item["pk"] != self._partition(invariant, "") and (
            shared := self.find(invariant, "", key.item["call_id"])
        ):
            for at, amount in key.entries.values():
                shared.pool(_TENANTS, at, -Decimal(amount))
            writes.append(shared.write())
        return freed if self._table.transact(writes) else None

    def hide(self, reservation: Reservation, deleted: Collection[str] = ()) -> None:
        """Leave only hashes of what a key is made of, and of those among its holders that are `deleted` runs."""

        def name(holder: str) -> str:
            return self._hashing.of(holder) if holder.partition("/")[0] in deleted else holder

        for _ in _attempts():
            key = self._count(reservation, as_stored=True).key
            telling = ("per", "freed") if reservation["per"] else ()
            item = {field: value for field, value in key.item.items() if field not in telling}
            item["call_id"] = self._hashing.of(reservation["key"])
            hidden = Key(item, {name(holder): entry for holder, entry in key.entries.items()})
            if "revision" not in item or (item, dumps(hidden.entries)) == (key.item, item["entries"]):
                return
            writes = []
            if item["call_id"] != key.item["call_id"]:
                where = {"pk": item["pk"], "call_id": key.item["call_id"]}
                writes.append(Write(where, "revision = :seen", {"seen": item.pop("revision")}, deletes=True))
            if self._table.transact([*writes, hidden.write()]):
                return

    def delete(self, reservation: Reservation) -> None:
        key = self._count(reservation).key
        self._table.delete({"pk": key.item["pk"], "call_id": key.item["call_id"]})

    def _grant(self, reserved: Reserved) -> Json | None:
        return self._table.get(**grant_key(reserved["name"], reserved["run_id"], reserved["call_id"]))

    def _count(self, reservation: Reservation, *, as_stored: bool = False) -> _Count:
        """One request. An older item, which the ledger's plain hash names, serves until it is hidden."""
        invariant, tenant, hashed = (
            reservation["invariant"],
            reservation.get("tenant", ""),
            self._hashing.of(reservation["key"]),
        )
        is_shared = not tenant or reservation["scope"] not in ("run", "tenant")
        own, shared = self._partition(invariant, tenant), self._partition(invariant, "")
        places = {(own, hashed), *([(shared, hashed), (shared, reservation["key"])] if is_shared else ())}
        found = {
            item["pk"]: item for item in self._table.get_many([{"pk": pk, "call_id": each} for pk, each in places])
        }
        terms = {"scope": reservation["scope"], "lasts": reservation["within"]}

        def key(pk: str) -> Key:
            item = {"pk": pk, "call_id": hashed, "entries": "{}", **terms, **found.get(pk, {})}
            return self._current(item if as_stored else item | terms)

        return _Count(reservation, key(own), key(shared) if tenant and is_shared else None)

    def _current(self, item: Json) -> Key:
        since = self._now() - (item["lasts"] or math.inf)
        entries = json.loads(item["entries"]).items()
        return Key(item, {holder: (at, amount) for holder, (at, amount) in entries if at > since})

    def _partition(self, invariant: str, tenant: str) -> str:
        return f"{OWNER}#{invariant}#{self._hashing.of(tenant)}" if tenant else f"{OWNER}#{invariant}"


def reservations_in(facts: Iterable[Fact]) -> Iterator[Reservation]:
    return (each for fact in facts if fact["type"] == "decision" for each in fact.get("reserves", ()))


def _holder(reserved: Reserved) -> str:
    return f"{reserved['run_id']}/{reserved['call_id']}"


def _attempts() -> Iterator[int]:
    """A lost race means that another writer got through. Past so many, the state machine tries the step again."""
    for attempt in range(_MAX_CONFLICTS):
        yield attempt
        time.sleep(random.uniform(0, 0.005 * attempt))
    raise StepInterrupted("too many runs are reserving at once")
