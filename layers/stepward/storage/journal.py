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
from stepward.journal.fold import Draft, fold, shown_in
from stepward.journal.state import SHAPE, Run
from stepward.storage import deletions
from stepward.storage.aws import Aws, Table
from stepward.storage.briefs import Briefs, shown
from stepward.storage.cache import Recent
from stepward.storage.lists import Listing, Lists, summary, waits_until
from stepward.views.sizes import sent_bytes

T = TypeVar("T")

SNAPSHOT_EVERY = 20
#: Once the bodies since the last snapshot come to this, another is taken early, if it is smaller than they are.
_SNAPSHOT_BYTES = 256 * 1024
#: How much of their journals the warm folds may stand for, besides the latest.
_WARM_BYTES = 64 * 1024 * 1024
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


@dataclass
class _Fold:
    run: Run
    #: The size of the snapshot that it rests on, and of the bodies that have been folded in since.
    snapshot: int = 0
    bodies: int = 0


class _LostRace(Exception):
    """Another writer has appended first."""


class Journal:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._table = Table(aws, aws.settings.journal_table, None)  # a record is upcast once its hash is checked
        self._lists = Lists(aws)
        self.briefs = Briefs(aws)
        #: How much it has folded so far, for a reader of many runs that must know when to stop.
        self.bytes_loaded = 0
        self._warm: Recent[str, _Fold] = Recent(16, lambda each: each.snapshot + each.bodies, _WARM_BYTES)
        self._shown: Recent[tuple[str, int], list[Fact]] = Recent(512)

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
            folded = self._load(run_id, self._warm.pop(run_id, None))
            run = folded.run
            if listed and (truth := summary(run)) and truth != listed[-1]:
                self._lists.put(truth, run.seq + 1)  # the row told of a record that lost its race
            with suppress(_LostRace):
                for entry in first(run):
                    self._write(folded, entry, listed)
                answer = self._write(folded, Entry(decide, kind, actor, branch), listed)
                self._warm[run_id] = folded
                return answer
        raise StepInterrupted("too many writers at once")

    def _write(self, folded: _Fold, entry: Entry[T], listed: list[Listing]) -> T:
        """An entry that adds no fact writes nothing. A row that it puts in the list of runs is added to `listed`.

        Only a record that sends the machine to a wait parks the run. Any other makes it due, whatever it says.
        """
        run = folded.run
        before, lane = summary(run), run.lanes.get(entry.branch)
        where = {"stage": lane.stage if lane else None, "step": lane.step if lane else 0, "branch": entry.branch}
        draft = Draft(run, self._aws.now() if entry.at is None else entry.at)
        was_waiting = waits_until(run) > draft.now
        answer = entry.decide(draft)
        parked_at = draft.now if any(fact["type"] == "routed" for fact in draft.facts) else None
        if draft.facts and (row := summary(run, parked_at=parked_at)) and (row != before or was_waiting):
            listed.append(row)
            self._lists.put(row, run.seq)  # first, so that no open run is ever unlisted
        envelope = {"type": entry.kind, "actor": entry.actor or entry.kind, **where}
        if draft.facts and not self._append(folded, draft, envelope):
            raise _LostRace
        return answer

    def load(self, run_id: str) -> Run:
        """The run as it stands. It is valid until this journal's next call, and is not the caller's to change."""
        self._warm[run_id] = folded = self._load(run_id, self._warm.pop(run_id, None))
        return folded.run

    def as_of(self, run_id: str, seq: int) -> Run:
        return self._load(run_id, None, through=seq).run

    def records(self, run_id: str, after: int = -1, page: int = 0) -> Iterator[ledger.Record]:
        """Records as they were hashed, oldest first. They are not verified."""
        return map(self._record, self._items(run_id, after, page))

    def page(self, run_id: str, after: int, limit: int, room: int) -> Iterator[Json]:
        """As many `records` as take `room` in an answer. If even the first is too large, it has no body."""
        for count, item in enumerate(islice(self._items(run_id, after, limit), limit)):
            is_read = "body" in item or self._aws.get_range(item["body_key"], 0, 1)[1] <= room
            if not is_read or (room := room - sent_bytes(record := self._record(item)) - 1) < 0:
                yield from [] if count else [{**_envelope(item), "body": None}]
                return
            yield dict(record)

    def body_part(self, run_id: str, seq: int, start: int, size: int) -> tuple[bytes, int]:
        """Some bytes of a record's body, and how many it has. Only the reader of them all can check its hash."""
        (item,) = self._table.get_many([{"run_id": run_id, "seq": seq}])
        if "body_key" in item:
            return self._aws.get_range(item["body_key"], start, size)
        body = item["body"].encode()
        return body[start : start + size], len(body)

    def backwards(self, run: Run) -> Iterator[ledger.Record]:
        """A run's records, newest first, each checked against the one after it."""
        head, keys = run.head, "run_id = :run AND seq <= :last"
        for item in self._table.query(keys, {"run": run.run_id, "last": run.seq}, newest_first=True, page=4):
            if item["hash"] != head:
                raise FormatError(f"record {item['seq'] + 1} does not follow the record before it")
            yield self._checked(item)
            head = item["prev"]

    def onwards(self, run: Run, first: int) -> Iterator[ledger.Record]:
        """A run's records from this one, as they are asked for, each checked against its own hash."""
        items = self._items(run.run_id, first - 1, SNAPSHOT_EVERY)
        return map(self._checked, islice(items, max(0, run.seq - first + 1)))

    def history(self, run_id: str, through: int | None = None) -> list[Fact]:
        """All that led to a record, by default the last, with what a fork inherited. The chain is verified."""
        records = islice(ledger.verified(self.records(run_id)), None if through is None else through + 1)
        return [fact for record in records for fact in ledger.flattened(ledger.facts_of(record))]

    def pick(self, run_id: str, seqs: list[int]) -> Iterator[ledger.Record]:
        """Some records, in any order, each checked against its own hash."""
        return map(self._checked, self._table.get_many([{"run_id": run_id, "seq": seq} for seq in seqs]))

    def shown(self, run: Run) -> list[Fact]:
        """The facts that a run's JSON shows, oldest first. A long value of a large record is left `Unread`."""
        run_id, seqs = run.run_id, sorted({seq for each in run.shown.values() for seq in each})
        found = {seq: self._shown[run_id, seq] for seq in seqs if (run_id, seq) in self._shown}
        for item in self._table.get_many([{"run_id": run_id, "seq": seq} for seq in seqs if seq not in found]):
            if not (key := item.get("body_key")):
                facts = shown(ledger.facts_of(self._checked(item)))
            else:
                facts = self.briefs.facts(key) or self.briefs.facts_from(key, self._checked(item))
            found[item["seq"]] = self._shown[run_id, item["seq"]] = facts
        return [fact for seq in seqs for fact in found[seq]]

    def _items(self, run_id: str, after: int, page: int) -> Iterator[Json]:
        items = self._table.query("run_id = :run AND seq > :after", {"run": run_id, "after": after}, page=page)
        return (item for item in items if item["seq"] != deletions.SEQ)

    def _record(self, item: Json) -> ledger.Record:
        body = self._aws.unspill("body", item)
        return cast(ledger.Record, {**_envelope(item), "body": body if isinstance(body, str) else body.decode()})

    def _checked(self, item: Json) -> ledger.Record:
        return ledger.check_link(self._record(item), item["run_id"], item["seq"], item["prev"])

    def _load(self, run_id: str, folded: _Fold | None, through: int | None = None) -> _Fold:
        """One Query: the newest records either join the warm fold, or include a snapshot."""
        folded = folded or _Fold(Run(run_id))
        bound, seq = (">", folded.run.seq) if through is None else ("<=", through)
        keys, values = f"run_id = :run AND seq {bound} :seq", {"run": run_id, "seq": seq}
        tail: list[Json] = []
        for item in self._table.query(keys, values, newest_first=True, page=SNAPSHOT_EVERY):
            if item["seq"] == deletions.SEQ:
                return _Fold(Run(run_id, deleted=True))
            if item["seq"] > folded.run.seq + 1 and (restored := self._restore(item)):
                folded = restored
                break
            tail.append(item)
            if item["seq"] == folded.run.seq + 1:
                break
        for item in reversed(tail):
            fold(folded.run, record := self._record(item))
            self.bytes_loaded += len(record["body"])
            folded.bodies += len(record["body"])
            if "snapshot" in item:  # another writer's, whose size is not known
                folded.snapshot, folded.bodies = max(folded.snapshot, folded.bodies), 0
        return folded

    def _restore(self, item: Json) -> _Fold | None:
        if "snapshot" not in item:
            return None
        self._checked(item)
        data = self._aws.unspill("fold", item)
        if ledger.sha256(data) != item["snapshot"]:
            raise FormatError(f"the snapshot at record {item['seq']} does not match its hash")
        snapshot = json.loads(text := zlib.decompress(data))
        if (snapshot["v"], snapshot["shape"]) != (FORMAT, SHAPE):
            return None
        self.bytes_loaded += len(text)
        return _Fold(Run.from_json({**snapshot["run"], "head": item["hash"]}), len(text))

    def _append(self, folded: _Fold, draft: Draft, envelope: Json) -> bool:
        run, prefix = draft.run, f"runs/{draft.run.run_id}"
        body = f"[{','.join(draft.texts)}]"
        record = {"v": FORMAT, "run_id": run.run_id, "seq": run.seq, "at": ledger.timestamp(draft.now), **envelope}
        record |= {"stage": record["stage"] or run.main.stage, "epoch": run.epoch, "prev": run.head}
        stored = self._aws.spill("body", body, prefix)
        if "body_key" in stored and any(map(shown_in, ledger.flattened(draft.facts))):
            self.briefs.put(stored["body_key"], body, draft.facts)
        if snapshot := _snapshot(folded, len(body)):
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


def _envelope(item: Json) -> Json:
    return {name: value for name, value in item.items() if name not in _STORAGE_ONLY}


def _snapshot(folded: _Fold, body: int) -> bytes | None:
    """The one for the record that is being written, if one is due. A load reads that record, so a small one is best."""
    run = folded.run
    is_regular = run.seq and run.seq % SNAPSHOT_EVERY == 0
    if is_regular or folded.bodies > max(_SNAPSHOT_BYTES, body):
        text = dumps({"v": FORMAT, "shape": SHAPE, "run": run.to_json()})
        if is_regular or len(text) <= folded.bodies:
            folded.snapshot, folded.bodies = len(text), 0
            return zlib.compress(text.encode())
    folded.bodies += body
    return None
