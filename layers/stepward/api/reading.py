"""Reading runs, their records and the lists of them."""

import re
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

from stepward import ledger
from stepward.api.callers import Caller
from stepward.errors import BadInput, NotFound
from stepward.formats import dumps, only
from stepward.journal.calls import Subject
from stepward.journal.facts import Fact
from stepward.journal.fold import SHOWN
from stepward.journal.history import excerpt
from stepward.journal.state import Run
from stepward.kinds import KINDS
from stepward.limits import EXCERPT_CHARS
from stepward.storage.aws import INLINE_BYTES, Aws
from stepward.storage.cache import Recent
from stepward.storage.lists import Lists, Name, Row
from stepward.storage.runs import Runs
from stepward.views import responses
from stepward.views.run import approval_view, edits_view, run_view

RUN_ID = re.compile(r"r[0-9a-f]{26}")
#: A Lambda answers with 6 MB at most, and JSON inside JSON can double in size.
_ANSWER_BYTES = 2_500_000
_ROWS_READ = 1000


class Reader:
    def __init__(self, aws: Aws, runs: Runs) -> None:
        self._runs, self._journal, self._lists, self._now = runs, runs.journal, Lists(aws), aws.now
        self._facts: Recent[tuple[str, int], list[Fact]] = Recent(512)
        self._edits: Recent[str, list[responses.Edit]] = Recent(128)

    def load(self, caller: Caller, run_id: str) -> Run:
        run = self._journal.load(run_id) if RUN_ID.fullmatch(run_id) else Run(run_id[:80])
        caller.require_sight(run)
        return run

    def show(self, caller: Caller, run_id: str, wait: float = 0, at: int | None = None) -> responses.Run:
        run, give_up, pause = self.load(caller, run_id), time.monotonic() + wait, 0.05
        if at is not None:
            if at > run.seq:
                raise BadInput("invalid_request", f"at: the run's last record is {run.seq}")
            return self.view(self._journal.as_of(run_id, at))
        while run.status == "running" and (left := give_up - time.monotonic()) > 0:
            time.sleep(min(pause := min(pause * 1.3, 1), left))
            run = self._journal.load(run_id)
        return self.view(run)

    def view(self, run: Run) -> responses.Run:
        seqs = sorted({seq for each in run.shown.values() for seq in each})
        found = {seq: self._facts[run.run_id, seq] for seq in seqs if (run.run_id, seq) in self._facts}
        for record in self._journal.pick(run.run_id, [seq for seq in seqs if seq not in found]):
            found[record["seq"]] = [fact for fact in ledger.flattened(ledger.facts_of(record)) if fact["type"] in SHOWN]
            if len(record["body"]) <= INLINE_BYTES:
                self._facts[run.run_id, record["seq"]] = found[record["seq"]]
        view = run_view(run, (fact for seq in seqs for fact in found[seq]))
        view["pending_approvals"] = [self._approval(run, call) for _, call in run.open_approvals()]
        stage = self._runs.manifest(run).graph.stage(run.main.stage)
        KINDS[stage.kind].show(run, stage, view)
        return _fitted(view)

    def _approval(self, run: Run, call: Subject) -> responses.Approval:
        """Only the journal has what an edit replaced. An approval's edits never change: another edit closes it."""
        view, key = approval_view(run, call), call["approval"]["approval_id"]
        if "before_edit" in call and key not in self._edits:
            self._edits[key] = edits_view(call, self._journal.history(run.run_id, run.seq))
        return {**view, "edits": self._edits.get(key, [])}

    def events(self, caller: Caller, run_id: str, after: int, limit: int) -> responses.Events:
        last, events, room = self.load(caller, run_id).seq, list[responses.Record](), _ANSWER_BYTES
        for record in islice(self._journal.records(run_id, after, page=limit), limit):
            size = len(dumps(record).encode())
            if size > room and events:
                break
            events.append({**record, "body": record["body"] if size <= room else None})
            room -= size
        return {"events": events, "next": events[-1]["seq"] if events and events[-1]["seq"] < last else None}

    def body(self, caller: Caller, run_id: str, seq: int, offset: int) -> responses.BodyPart:
        if not 0 <= seq <= self.load(caller, run_id).seq:
            raise NotFound("not_found", f"the run has no record {seq}")
        (record,) = self._journal.pick(run_id, [seq])
        end = offset + _ANSWER_BYTES // 4
        return {"text": record["body"][offset:end], "next": end if end < len(record["body"]) else None}

    def runs(self, caller: Caller, filters: dict[str, str | None], cursor: str, limit: int) -> responses.Runs:
        """A page may be short, or empty, and still have a next."""
        found, last = list[responses.RunSummary](), None
        likely = max(limit, _ROWS_READ // 4) if any(filters.values()) else limit
        for count, row in enumerate(self._rows(caller, "runs", cursor, likely), 1):
            if all(wanted in (None, row.get(name)) for name, wanted in filters.items()):
                found.append(only(responses.RunSummary, row))
            if len(found) == limit or count == _ROWS_READ:
                last = row["ordered"]
                break
        return {"runs": found, "next": last}

    def approvals(self, caller: Caller, cursor: str, limit: int) -> responses.Approvals:
        """The rows only say where to look: each approval comes from its run's journal."""
        found, last = list[responses.Approval](), None
        for count, row in enumerate(self._rows(caller, "approval", cursor, limit), 1):
            if row.get("attention") == "approval":
                run = self._journal.load(row["run_id"])
                calls = (call for _, call in run.open_approvals() if call["approval"]["until"] > self._now())
                found += [self._approval(run, call) for call in calls]
            if len(found) >= limit or count == _ROWS_READ:
                last = row["ordered"]
                break
        return {"approvals": found, "next": last}

    def _rows(self, caller: Caller, name: Name, cursor: str, wanted: int) -> Iterator[Row]:
        if caller.sees_all:
            return self._lists.newest(name, before=cursor, wanted=wanted)
        return self._lists.of(caller.principal, before=cursor)


def _fitted(view: responses.Run) -> responses.Run:
    """Past the size of an answer, the oldest long values become excerpts. The events have them whole."""
    excess = len(dumps(view).encode()) - _ANSWER_BYTES
    places: list[tuple[Any, str]] = [(each, name) for each in view["tool_results"] for name in ("data", "args")]
    places += [*((each, "content") for each in view["messages"]), (view, "result")]
    for each, name in places:
        if excess <= 0:
            break
        if (size := len(dumps(each[name]).encode())) > EXCERPT_CHARS // 8:
            each[name] = excerpt(each[name], EXCERPT_CHARS // 32)
            excess -= size - len(dumps(each[name]).encode())
    return view
