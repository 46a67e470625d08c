"""The lists of runs: a row for each, and the keys that it is found under. No decision is made from a list.

| List | Holds |
|---|---|
| runs | Every run |
| approval | Those that wait for a vote |
| waiting | Those that are parked on any other wait |
| open | The rest, until they are archived |
| timer | For each waiting run, an item that is ordered by the end of its wait. It outlasts the wait |

One key takes 1,000 writes a second, so each list is spread over several, by the run's id. The first release wrote
under the list's bare name, and its Lambdas still do for their open runs, so that key is read too.

A tenant's run has a second row, under keys that begin with the tenant, so that its callers read nobody else's rows.
"""

import math
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NotRequired, TypedDict, cast

from stepward.errors import StepInterrupted
from stepward.formats import Json, only
from stepward.journal.state import Run
from stepward.ledger import timestamp
from stepward.storage.aws import Aws, Table, Write
from stepward.views.responses import RunSummary

#: It may rise, but never fall: rows would be left under keys that nobody reads.
SPREAD = 8
#: Seconds after which a row's writer is surely finished, or dead.
GRACE = 120

Attention = Literal["open", "approval", "waiting"]
Name = Literal["runs", "timer", Attention]
_ONCE_BARE = ("runs", "open", "approval")
#: No tenant and no principal holds it.
_APART = "\x1f"


class Listing(RunSummary):
    root: str
    #: The list that the run is in until it is archived.
    attention: NotRequired[Attention]
    #: The `seq` of an ended run's last record: one after the ending needs a new archive.
    archives: int
    #: Only while the run is parked: the time until which the sweeper has nothing to do for it.
    due: NotRequired[int]


class Row(Listing):
    ordered: str
    seq: int
    updated: float


class Brief(TypedDict):
    """The part of a row that says whether to look further."""

    run_id: str
    workflow: str
    ordered: str
    updated: float
    due: NotRequired[int]


def summary(run: Run, *, parked_at: float | None = None) -> Listing | None:
    """With `parked_at`, the row is parked if the run is then in a wait that is long enough to be worth it."""
    if not run.exists:
        return None
    row = only(Listing, {**vars(run), "stage": run.main.stage, "status": run.status, "paused_for": run.paused_for})
    if run.requested:
        row["requested"] = run.requested
    if not run.key:
        del row["key"]
    if not run.tenant:
        del row["tenant"]
    row |= {"attention": "open", "archives": run.seq if run.ending else 0}
    if parked_at is not None and (until := waits_until(run)) > parked_at + GRACE:
        row |= {"attention": "waiting", "due": math.ceil(until)}
    if run.open_approvals():
        row["attention"] = "approval"
    return row


def row_of(run: Run) -> Row:
    """As the lists will have it, for a reader that cannot wait for them."""
    return cast(
        Row, {**(summary(run) or {}), "ordered": f"{run.created_at}#{run.run_id}", "seq": run.seq, "updated": 0}
    )


def waits_until(run: Run) -> float:
    """When its first wait runs out. 0 if any lane is at work, or has yet to see a decision."""
    if not run.exists:
        return 0
    lanes = [run.main] if run.main.wait else [lane for lane in run.live_lanes() if lane.branch and not lane.outcome]
    return min((lane.wait["until"] if lane.wait and lane.step >= run.last_input else 0 for lane in lanes), default=0)


class Lists:
    def __init__(self, aws: Aws, tenant: str = "") -> None:
        """With a `tenant`, `of` and `newest` read its lists, which are "runs" and "approval"."""
        self._now, self._tenant = aws.now, tenant
        self._table = Table(aws, aws.settings.index_table, "index")

    def put(self, row: Listing, seq: int, *, stale_before: float = 0) -> None:
        """An older record's row never replaces a newer one's, unless that is stale: its record was never written."""
        run_id, attention = row["run_id"], row.get("attention")
        part = zlib.crc32(run_id.encode()) % SPREAD

        def write(item: Json, time: str) -> None:
            item |= {"run_id": run_id, "ordered": f"{time}#{run_id}", "seq": seq, "updated": round(self._now(), 3)}
            condition = "attribute_not_exists(pk) OR seq <= :seq OR updated < :stale"
            self._table.put(item, condition, {"seq": seq, "stale": stale_before})

        if attention == "waiting":  # first, so that no run is in that list without one
            write({**_timer_key(run_id), "attention": f"timer#{part}"}, timestamp(row["due"]))
        keys = {"listed": f"runs#{part}"} | ({"attention": f"{attention}#{part}"} if attention else {})
        write({**row, **_row_key(run_id), **keys}, row["created_at"])
        if tenant := row.get("tenant"):
            keys = {"listed": keys["listed"], "principal": row["principal"]} | (keys if attention == "approval" else {})
            shown = {name: value for name, value in row.items() if name != "attention"}
            keys = {index: _within(tenant, key) for index, key in keys.items()}
            write({**shown, **_tenants_key(run_id), **keys}, row["created_at"])

    def put_archived(self, run: Run) -> None:
        if row := summary(run):
            del row["attention"]
            self.put(row, run.seq)

    def put_ended(self, row: Row) -> None:
        """Take it out of every list that the sweeper reads."""
        self.put(only(Listing, {name: value for name, value in row.items() if name != "attention"}), row["seq"])

    def get(self, run_id: str) -> Row | None:
        item = self._table.get(**_row_key(run_id))
        return _row(item) if item else None

    def delete(self, run_id: str, *, stale_before: float) -> None:
        for key in _keys(run_id):
            self._table.delete(key, "updated < :stale", {"stale": stale_before})

    def delete_now(self, run_id: str) -> None:
        """All at once, so that whoever could list the run still can if this is cut short."""
        if not self._table.transact([Write(key, deletes=True) for key in _keys(run_id)]):
            raise StepInterrupted("the run's row is being written")

    def delete_timer(self, timer: Row) -> None:
        """Unless a later wait has set it again."""
        self._table.delete(_timer_key(timer["run_id"]), "ordered = :seen", {"seen": timer["ordered"]})

    def of(self, principal: str, *, before: str = "") -> Iterator[Row]:
        """One principal's runs, newest first."""
        return self._under("principal", principal, before, page=100)

    def newest(self, *names: Name, before: str = "", wanted: int = 100) -> Iterator[Row]:
        """Lists, merged newest first. About `wanted` rows take one round, which is a request for each key.

        A row may move to or from a bare key meanwhile. So that is read both first and last, and no page is kept
        from one round to the next.
        """
        bare = [(name, name, wanted) for name in names if name in _ONCE_BARE and not self._tenant]
        spread = [(name, key, 8 + 3 * wanted // (2 * SPREAD)) for name in names for key in _spread(name)]
        while True:
            rows, floor = dict[str, Row](), ""
            for name, key, size in (*bare, *spread, *bare):
                page = list(islice(self._under(_index(name), key, before, page=size), size))
                rows |= {row["ordered"]: row for row in page}
                if len(page) == size:  # below its last row, this key may have more
                    floor = max(floor, page[-1]["ordered"])
            yield from (rows[ordered] for ordered in sorted(rows, reverse=True) if ordered >= floor)
            if not (before := floor):
                return

    def whole(self, name: Attention) -> Iterator[Brief]:
        """A list in no order, at a request for each megabyte. A row that moves meanwhile may come twice, or not."""
        for key in ([name] if name in _ONCE_BARE else []) + _spread(name):
            items = self._table.query("attention = :key", {"key": key}, index="attention", only=Brief.__annotations__)
            yield from cast(Iterator[Brief], items)

    def _under(self, index: str, key: str, before: str, page: int) -> Iterator[Row]:
        keys = f"{index} = :key AND ordered < :before"
        values = {"key": _within(self._tenant, key), "before": before or "~"}
        return map(_row, self._table.query(keys, values, index=index, newest_first=True, page=page))


def _index(name: Name) -> str:
    return "listed" if name == "runs" else "attention"


def _spread(name: Name) -> list[str]:
    return [f"{name}#{part}" for part in range(SPREAD)]


def _within(tenant: str, key: str) -> str:
    return f"{tenant}{_APART}{key}" if tenant else key


def _row(item: Json) -> Row:
    item |= {index: item[index].rpartition(_APART)[2] for index in ("principal", "attention") if index in item}
    return cast(Row, item | {"attention": item["attention"].partition("#")[0]} if "attention" in item else item)


def _keys(run_id: str) -> list[Json]:
    return [_timer_key(run_id), _tenants_key(run_id), _row_key(run_id)]


def _row_key(run_id: str) -> Json:
    return {"pk": f"run#{run_id}"}


def _tenants_key(run_id: str) -> Json:
    return {"pk": f"run#{run_id}#tenant"}


def _timer_key(run_id: str) -> Json:
    return {"pk": f"run#{run_id}#timer"}
