"""The journal: one conditional put of the next record is checkpoint, compare-and-swap, fence and audit entry."""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar, cast

from stepward import ledger, trace
from stepward.errors import FormatError, StepInterrupted
from stepward.formats import FORMAT, Json, dumps
from stepward.journal.facts import Fact
from stepward.journal.fold import Draft, fold
from stepward.journal.state import SHAPE, Run
from stepward.storage.aws import Aws, Table
from stepward.storage.cache import Recent
from stepward.storage.lists import Listing, Lists, summary, waits_until

T = TypeVar("T")

SNAPSHOT_EVERY = 20
_MAX_CONFLICTS = 50
_STORAGE_ONLY = ("body_key", "fold", "fold_key")


@dataclass(frozen=True)
class Entry(Generic[T]):
    """A record to be written: `decide` adds its facts."""

    decide: Callable[[Draft], T]
    kind: str
    actor: str = ""
    branch: str = ""
    #: Its time, if that is not now.
    at: float | None = None


class _LostRace(Exception):
    """Another writer has appended first."""


class Journal:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._table = Table(aws, aws.settings.journal_table, None)  # a record is upcast once its hash is checked
        self._lists = Lists(aws)
        self._warm: Recent[str, Run] = Recent(16)

    def transact(
        self,
        run_id: str,
        decide: Callable[[Draft], T],
        *,
        kind: str,
        actor: str = "",
        branch: str = "",
        first: Callable[[Run], Iterable[Entry[None]]] = lambda run: (),
    ) -> T:
        """Load the run, let `decide` add facts, and append them as one record. On a conflict, do it all again.

        `first` gives the records that are owed to others. They go before this one, on the same load.
        """
        listed: list[Listing] = []
        for _ in range(_MAX_CONFLICTS):
            # The fold leaves the cache while it is changed, and goes back only if the change was committed.
            run = self._load(run_id, self._warm.pop(run_id, None))
            if listed and (truth := summary(run)) and truth != listed[-1]:
                self._lists.put(truth, run.seq + 1)  # the row told of a record that lost its race
            with suppress(_LostRace):
                for entry in first(run):
                    self._write(run, entry, listed)
                answer = self._write(run, Entry(decide, kind, actor, branch), listed)
                self._warm[run_id] = run
                return answer
        raise StepInterrupted("too many writers at once")

    def _write(self, run: Run, entry: Entry[T], listed: list[Listing]) -> T:
        """An entry that adds no fact writes nothing. A row that it puts in the list of runs is added to `listed`.

        Only a record that sends the machine to a wait parks the run. Any other makes it due, whatever it says.
        """
        before, lane = summary(run), run.lanes.get(entry.branch)
        where = {"stage": lane.stage if lane else None, "step": lane.step if lane else 0, "branch": entry.branch}
        draft = Draft(run, self._aws.now() if entry.at is None else entry.at)
        was_waiting = waits_until(run) > draft.now
        answer = entry.decide(draft)
        parked_at = draft.now if any(fact["type"] == "routed" for fact in draft.facts) else None
        if draft.facts and (row := summary(run, parked_at=parked_at)) and (row != before or was_waiting):
            listed.append(row)
            self._lists.put(row, run.seq)  # first, so that no open run is ever unlisted
        if draft.facts and not self._append(draft, {"type": entry.kind, "actor": entry.actor or entry.kind, **where}):
            raise _LostRace
        return answer

    def load(self, run_id: str) -> Run:
        """The run as it stands. It is valid until this journal's next call, and is not the caller's to change."""
        self._warm[run_id] = run = self._load(run_id, self._warm.pop(run_id, None))
        return run

    def as_of(self, run_id: str, seq: int) -> Run:
        run = Run(run_id)
        for record in islice(self.records(run_id), seq + 1):
            fold(run, record)
        return run

    def records(self, run_id: str, after: int = -1, page: int = 0) -> Iterator[ledger.Record]:
        """Records as they were hashed, oldest first. They are not verified."""
        items = self._table.query("run_id = :run AND seq > :after", {"run": run_id, "after": after}, page=page)
        return map(self._record, items)

    def history(self, run_id: str, through: int | None = None) -> list[Fact]:
        """All that led to a record, by default the last, with what a fork inherited. The chain is verified."""
        records = islice(ledger.verified(self.records(run_id)), None if through is None else through + 1)
        return [fact for record in records for fact in ledger.flattened(ledger.facts_of(record))]

    def pick(self, run_id: str, seqs: list[int]) -> Iterator[ledger.Record]:
        """Some records, in any order, each checked against its own hash."""
        for item in self._table.get_many([{"run_id": run_id, "seq": seq} for seq in seqs]):
            record = self._record(item)
            yield ledger.check_link(record, run_id, record["seq"], record["prev"])

    def _record(self, item: Json) -> ledger.Record:
        body = self._aws.unspill("body", item)
        record = {name: value for name, value in item.items() if name not in _STORAGE_ONLY}
        return cast(ledger.Record, {**record, "body": body if isinstance(body, str) else body.decode()})

    def _load(self, run_id: str, run: Run | None) -> Run:
        """One Query: the newest records either join the warm fold, or include a snapshot."""
        run = run or Run(run_id)
        values = {"run": run_id, "after": run.seq}
        newest = self._table.query("run_id = :run AND seq > :after", values, newest_first=True, page=SNAPSHOT_EVERY)
        tail: list[Json] = []
        for item in newest:
            if item["seq"] > run.seq + 1 and (snapshot := self._restore(item)):
                run = snapshot
                break
            tail.append(item)
            if item["seq"] == run.seq + 1:
                break
        for item in reversed(tail):
            fold(run, self._record(item))
        return run

    def _restore(self, item: Json) -> Run | None:
        if "snapshot" not in item:
            return None
        ledger.check_link(self._record(item), item["run_id"], item["seq"], item["prev"])
        data = self._aws.unspill("fold", item)
        if ledger.sha256(data) != item["snapshot"]:
            raise FormatError(f"the snapshot at record {item['seq']} does not match its hash")
        snapshot = json.loads(zlib.decompress(data))
        if (snapshot["v"], snapshot["shape"]) != (FORMAT, SHAPE):
            return None
        return Run.from_json({**snapshot["run"], "head": item["hash"]})

    def _append(self, draft: Draft, envelope: Json) -> bool:
        run, prefix = draft.run, f"runs/{draft.run.run_id}"
        body = f"[{','.join(draft.texts)}]"
        record = {"v": FORMAT, "run_id": run.run_id, "seq": run.seq, "at": ledger.timestamp(draft.now), **envelope}
        record |= {"stage": record["stage"] or run.main.stage, "epoch": run.epoch, "prev": run.head}
        stored = self._aws.spill("body", body, prefix)
        if run.seq and run.seq % SNAPSHOT_EVERY == 0:
            snapshot = zlib.compress(dumps({"v": FORMAT, "shape": SHAPE, "run": run.to_json()}).encode())
            record["snapshot"] = ledger.sha256(snapshot)
            stored |= self._aws.spill("fold", snapshot, prefix)
        record["hash"] = run.head = ledger.record_hash({**record, "body": body})
        if not self._table.put(record | stored, "attribute_not_exists(seq)"):
            # If the reply to our put was lost, boto3's retry has just failed on our own record.
            found = self._table.get(run_id=run.run_id, seq=run.seq)
            if not found or found["hash"] != record["hash"]:
                return False
        trace.record(self._aws.settings.service, run, record["stage"], draft.facts)
        return True
