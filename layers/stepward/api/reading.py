"""Reading runs, their records and the lists of them."""

import codecs
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import cast

from botocore.exceptions import ClientError

from stepward import trace
from stepward.api.business_keys import runs_with
from stepward.api.callers import Caller
from stepward.api.grounds import Grounds
from stepward.api.outcomes import Outcomes
from stepward.engine.approvals import find_open
from stepward.engine.intake import routed_worker
from stepward.errors import BadInput, FormatError, NotFound
from stepward.formats import only
from stepward.journal.fold import Draft
from stepward.journal.state import Run
from stepward.kinds import KINDS
from stepward.limits import ANSWER_BYTES
from stepward.storage.aws import MISSING, Aws, error_code
from stepward.storage.family import Family
from stepward.storage.lists import Lists, Name, Row, row_of
from stepward.storage.runs import Runs
from stepward.views import responses
from stepward.views.activity import activity_view
from stepward.views.run import run_view
from stepward.views.sizes import SWELLING, fit_approval, fit_run, sent_bytes

RUN_ID = re.compile(r"r[0-9a-f]{26}")
#: A page of approvals ends once it has loaded this much of their runs.
_LOADED_BYTES = 32 * 1024 * 1024
#: The most that one approval takes of a page.
_LISTED_BYTES = 32_000
_ROWS_READ = 1000
_WAIT_SECONDS = 25


class Reader:
    def __init__(self, aws: Aws, runs: Runs) -> None:
        self._aws, self._runs, self._journal, self._now = aws, runs, runs.journal, aws.now
        self._grounds, self.outcomes = Grounds(runs), Outcomes(aws, runs.journal)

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
        return {**self.view(run, caller), "activity": self._activity(run)}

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
                finished.update(self._runs.proposals.returned(run, lane))
                asking |= worker == "model" and sent <= finished
        return activity_view(run, finished, asking)

    def view(self, run: Run, caller: Caller | None = None) -> responses.Run:
        view = run_view(run, self._journal.shown(run))
        view["pending_approvals"] = self._grounds.approvals(run, run.open_approvals(), caller)
        stage = self._runs.manifest(run).graph.stage(run.main.stage)
        KINDS[stage.kind].show(run, stage, view)
        return fit_run(view, self._journal.briefs.read)

    def approval(self, caller: Caller, approval_id: str) -> responses.Approval:
        run = self.load(caller, approval_id.partition("-")[0])
        with self.outcomes.explaining(caller, run.run_id, approval_id):
            found = find_open(run, approval_id, self._now())
        return fit_approval(self._grounds.approvals(run, [found], caller)[0])

    def events(self, caller: Caller, run_id: str, after: int, limit: int, wait: float = 0) -> responses.Events:
        run = self._awaited(self.load(caller, run_id), lambda run: run.seq > after or bool(run.ending), wait)
        events = cast(list[responses.Record], list(self._journal.page(run_id, after, limit, ANSWER_BYTES)))
        more = events and events[-1]["seq"] < run.seq
        return {"events": events, "next": events[-1]["seq"] if more else None, "status": run.status}

    def body(self, caller: Caller, run_id: str, seq: int, offset: int) -> responses.BodyPart:
        if not 0 <= seq <= self.load(caller, run_id).seq:
            raise NotFound("not_found", f"the run has no record {seq}")
        data, size = self._journal.body_part(run_id, seq, offset, ANSWER_BYTES // SWELLING)
        try:  # a character that is cut short is left for the next part
            text, used = codecs.utf_8_decode(data)
        except UnicodeDecodeError:
            raise BadInput("invalid_request", "offset: it is inside a character; use the last part's `next`") from None
        return {"text": text, "next": offset + used if offset + len(data) < size else None}

    def runs(
        self,
        caller: Caller,
        filters: dict[str, str | None],
        cursor: str,
        limit: int,
        key: str | None = None,
        family: str | None = None,
    ) -> responses.Runs:
        """A page may be short, or empty, and still have a next."""
        found, last = list[responses.RunSummary](), None
        likely = max(limit, _ROWS_READ // 4) if any(filters.values()) else limit
        if family:
            members = Family(self._aws, self.load(caller, family).root).members()
            rows = _listed(caller, map(self._journal.load, members), cursor)
            filters = {**filters, "key": key}
        elif key:
            rows = _listed(caller, self._keyed(caller, filters["workflow"], key), cursor)
        else:
            rows = self._rows(caller, "runs", cursor, likely, filters["principal"])
        for count, row in enumerate(rows, 1):
            if all(wanted in (None, row.get(name)) for name, wanted in filters.items()):
                found.append(only(responses.RunSummary, row))
            if len(found) == limit or count == _ROWS_READ:
                last = row["ordered"]
                break
        return {"runs": found, "next": last}

    def approvals(self, caller: Caller, cursor: str, limit: int) -> responses.Approvals:
        """The rows only say where to look: each approval comes from its run's journal.

        A cursor that ends in the number of a call goes on inside that run. It sorts just after the run's row, which is
        so read again.
        """
        page, room = responses.Approvals(approvals=[], next=None), ANSWER_BYTES
        found, stop_at = page["approvals"], self._journal.bytes_loaded + _LOADED_BYTES
        within, _, after = cursor.partition("-n")
        for count, row in enumerate(self._rows(caller, "approval", cursor, limit), 1):
            last = int(after) if after and row["ordered"] == within else -1
            try:
                for n, view in self._waiting(caller, row, last):
                    room -= sent_bytes(view) + 1
                    if len(found) == limit or room < 0:
                        return {**page, "next": f"{row['ordered']}-n{last}"}
                    found.append(view)
                    last = n
            except (FormatError, ClientError) as error:
                if isinstance(error, ClientError) and error_code(error) not in MISSING:
                    raise
                trace.log_exception(self._aws.settings.service, "run_unreadable", row["run_id"], error)
                page.setdefault("unreadable", []).append(row["run_id"])
            if len(found) == limit or count == _ROWS_READ or self._journal.bytes_loaded > stop_at:
                return {**page, "next": row["ordered"]}
        return page

    def _waiting(self, caller: Caller, row: Row, after: int) -> Iterator[tuple[int, responses.Approval]]:
        if row.get("attention") == "approval":
            run = self._journal.load(row["run_id"])
            in_time = ((lane, call) for lane, call in run.open_approvals() if lane.approvals_close > self._now())
            waiting = sorted((each for each in in_time if each[1]["n"] > after), key=lambda each: each[1]["n"])
            for (_, call), view in zip(waiting, self._grounds.approvals(run, waiting, caller), strict=True):
                yield call["n"], fit_approval(view, _LISTED_BYTES)

    def _rows(
        self, caller: Caller, name: Name, cursor: str, wanted: int, principal: str | None = None
    ) -> Iterator[Row]:
        lists = Lists(self._aws, caller.tenant)
        if not caller.sees_all:  # with no tenant, the list also has the runs of tenants' principals of the same name
            return (row for row in lists.of(caller.principal, before=cursor) if row.get("tenant", "") == caller.tenant)
        return lists.of(principal, before=cursor) if principal else lists.newest(name, before=cursor, wanted=wanted)

    def _keyed(self, caller: Caller, workflow: str | None, key: str) -> list[Run]:
        if not workflow:
            raise BadInput("invalid_request", "workflow: a key is looked for in one workflow, so name it")
        return runs_with(self._aws, self._journal, workflow, key, caller.tenant)


def _listed(caller: Caller, family: Iterable[Run], cursor: str) -> Iterator[Row]:
    rows = sorted(map(row_of, filter(caller.sees, family)), key=lambda row: row["ordered"], reverse=True)
    return (row for row in rows if row["ordered"] < (cursor or "~"))
