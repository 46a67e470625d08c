"""Reading runs, their records and the lists of them."""

import re
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from stepward import ledger
from stepward.api.business_keys import runs_with
from stepward.api.callers import Caller
from stepward.engine.intake import routed_worker
from stepward.errors import BadInput, NotFound
from stepward.formats import dumps, only
from stepward.journal.calls import Subject
from stepward.journal.facts import Fact
from stepward.journal.fold import Draft, shown_in
from stepward.journal.history import excerpt
from stepward.journal.state import Run
from stepward.kinds import KINDS
from stepward.limits import EXCERPT_CHARS
from stepward.storage.aws import INLINE_BYTES, Aws
from stepward.storage.cache import Recent
from stepward.storage.lists import Lists, Name, Row, row_of
from stepward.storage.runs import Runs
from stepward.views import responses
from stepward.views.activity import activity_view
from stepward.views.run import approval_view, edits_view, run_view

RUN_ID = re.compile(r"r[0-9a-f]{26}")
#: A Lambda answers with 6 MB at most, and JSON inside JSON can double in size.
_ANSWER_BYTES = 2_500_000
_ROWS_READ = 1000
_WAIT_SECONDS = 25


class Reader:
    def __init__(self, aws: Aws, runs: Runs) -> None:
        self._runs, self._journal, self._lists, self._now = runs, runs.journal, Lists(aws), aws.now
        self._aws = aws
        self._facts: Recent[tuple[str, int], list[Fact]] = Recent(512)
        self._edits: Recent[str, list[responses.Edit]] = Recent(128)

    def load(self, caller: Caller, run_id: str) -> Run:
        run = self._journal.load(run_id) if RUN_ID.fullmatch(run_id) else Run(run_id[:80])
        caller.require_sight(run)
        return run

    def show(self, caller: Caller, run_id: str, wait: float = 0, at: int | None = None) -> responses.Run:
        run = self.load(caller, run_id)
        if at is not None:
            if at > run.seq:
                raise BadInput("invalid_request", f"at: the run's last record is {run.seq}")
            return self.view(self._journal.as_of(run_id, at))
        run = self._awaited(run, lambda run: run.status != "running", wait)
        return {**self.view(run), "activity": self._activity(run)}

    def _awaited(self, run: Run, is_ready: Callable[[Run], bool], seconds: float) -> Run:
        give_up, pause = time.monotonic() + min(seconds, _WAIT_SECONDS), 0.05
        while not is_ready(run) and (left := give_up - time.monotonic()) > 0:
            time.sleep(min(pause := min(pause * 1.3, 1), left))
            run = self._journal.load(run.run_id)
        return run

    def _activity(self, run: Run) -> responses.Activity | None:
        """Only the grants say that a tool has returned, and so that the model is at work."""
        finished, asking = set[str](), False
        for lane in run.live_lanes():
            sent = {call["id"] for call in lane.calls_in("dispatched")}
            if sent and (worker := routed_worker(self._runs.step(Draft(run, self._now()), lane.branch))):
                finished.update(self._runs.proposals.look(worker, run, lane).outcomes)
                asking |= worker == "model" and sent <= finished
        return activity_view(run, finished, asking)

    def view(self, run: Run) -> responses.Run:
        seqs = sorted({seq for each in run.shown.values() for seq in each})
        found = {seq: self._facts[run.run_id, seq] for seq in seqs if (run.run_id, seq) in self._facts}
        for record in self._journal.pick(run.run_id, [seq for seq in seqs if seq not in found]):
            found[record["seq"]] = [fact for fact in ledger.flattened(ledger.facts_of(record)) if shown_in(fact)]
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

    def events(self, caller: Caller, run_id: str, after: int, limit: int, wait: float = 0) -> responses.Events:
        run = self._awaited(self.load(caller, run_id), lambda run: run.seq > after or bool(run.ending), wait)
        events, room = list[responses.Record](), _ANSWER_BYTES
        for record in islice(self._journal.records(run_id, after, page=limit), limit):
            size = len(dumps(record).encode())
            if size > room and events:
                break
            events.append({**record, "body": record["body"] if size <= room else None})
            room -= size
        more = events and events[-1]["seq"] < run.seq
        return {"events": events, "next": events[-1]["seq"] if more else None, "status": run.status}

    def body(self, caller: Caller, run_id: str, seq: int, offset: int) -> responses.BodyPart:
        if not 0 <= seq <= self.load(caller, run_id).seq:
            raise NotFound("not_found", f"the run has no record {seq}")
        (record,) = self._journal.pick(run_id, [seq])
        end = offset + _ANSWER_BYTES // 4
        return {"text": record["body"][offset:end], "next": end if end < len(record["body"]) else None}

    def runs(
        self, caller: Caller, filters: dict[str, str | None], cursor: str, limit: int, key: str | None = None
    ) -> responses.Runs:
        """A page may be short, or empty, and still have a next."""
        found, last = list[responses.RunSummary](), None
        likely = max(limit, _ROWS_READ // 4) if any(filters.values()) else limit
        rows = (
            self._keyed(caller, filters["workflow"], key, cursor) if key else self._rows(caller, "runs", cursor, likely)
        )
        for count, row in enumerate(rows, 1):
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

    def _keyed(self, caller: Caller, workflow: str | None, key: str, cursor: str) -> Iterator[Row]:
        if not workflow:
            raise BadInput("invalid_request", "workflow: a key is looked for in one workflow, so name it")
        family = filter(caller.sees, runs_with(self._aws, self._journal, workflow, key))
        rows = sorted(map(row_of, family), key=lambda row: row["ordered"], reverse=True)
        return (row for row in rows if row["ordered"] < (cursor or "~"))


def _fitted(view: responses.Run) -> responses.Run:
    """Past the size of an answer, the oldest long values become excerpts. The events have them whole."""
    excess = len(dumps(view).encode()) - _ANSWER_BYTES
    places: list[tuple[Any, str]] = [(each, name) for each in view["tool_results"] for name in ("data", "args")]
    places += [*((each, "content") for each in (*view["remarks"], *view["messages"])), (view, "result")]
    for each, name in places:
        if excess <= 0:
            break
        if (size := len(dumps(each[name]).encode())) > EXCERPT_CHARS // 8:
            each[name] = excerpt(each[name], EXCERPT_CHARS // 32)
            excess -= size - len(dumps(each[name]).encode())
    return view
