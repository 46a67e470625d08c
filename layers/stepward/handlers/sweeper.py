"""The sweeper: on a schedule, mends what a crash outside the state machine's reach has left undone.

It loads only the runs that are due: those that have stood still and are not parked, and those whose wait has run out.
Nothing tells it when a parked run's execution is stopped, so it also goes slowly round all of those.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

from botocore.exceptions import ClientError

from stepward import ledger, trace
from stepward.formats import Json
from stepward.handlers.base import Handler, entry_point
from stepward.journal.state import Run
from stepward.limits import LAMBDA_TIMEOUTS
from stepward.storage.aws import Aws, Table, error_code
from stepward.storage.lists import GRACE, Brief, Lists, Row, summary
from stepward.storage.machine import Machine
from stepward.storage.retention import Retention
from stepward.storage.runs import Runs

#: An execution that could not be started for this long is given up.
START_DEADLINE = 3600
#: A round of the parked runs takes so many at each sweep, and begins no sooner than so long after the last one did.
ROUND_RUNS, ROUND_SECONDS = 350, 3600
#: DescribeExecution allows at least 250 requests at once, then 10 a second. Some are left for the account's people.
DESCRIBES_AT_ONCE, DESCRIBES_A_SECOND = 200, 8

Item = TypeVar("Item", Brief, Row)


class _Throttled(Exception):
    """No further execution can be described in this sweep."""


class SweeperHandler(Handler):
    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        self._runs, self._lists, self._machine = Runs(aws), Lists(aws), Machine(aws)
        self._bookmarks = Table(aws, aws.settings.index_table, "index")
        self._next_describe, self._throttled = float("-inf"), False

    def handle(self, event: Json) -> None:
        stop_at, self._throttled = time.monotonic() + LAMBDA_TIMEOUTS["sweeper"] * 0.8, False
        # Each may take half of the time that is left.
        for part in (self._sweep_due, self._sweep_timers, self._go_round):
            part((time.monotonic() + stop_at) / 2)
        if self.aws.settings.retention_days:
            retention = Retention(self.aws, self._runs.journal)
            self._each(retention.expired(), lambda row: retention.delete(row, stop_at), stop_at)

    def _sweep_due(self, stop_at: float) -> None:
        """Approvals need no timers: counting them shows which are due."""
        approvals = {row["run_id"]: row for row in self._lists.whole("approval")}
        waiting = Counter(dict.fromkeys(self.aws.settings.machines, 0))
        waiting.update(row["workflow"] for row in approvals.values())
        for workflow, count in waiting.items():
            trace.measure(self.service, workflow, [("ApprovalsWaiting", count)])

        mark = self._bookmarks.get(pk="sweep#due") or {"pk": "sweep#due", "before": ""}
        due = filter(self._is_due, (*approvals.values(), *self._lists.whole("open")))
        # Newest first, from where the last sweep left off, and then from the top.
        rows = sorted(due, key=lambda row: (row["ordered"] < mark["before"], row["ordered"]), reverse=True)
        if (before := self._each(rows, self._mend_if_due, stop_at)) != mark["before"]:
            self._bookmarks.put(mark | {"before": before})

    def _sweep_timers(self, stop_at: float) -> None:
        def ring(timer: Row) -> None:
            self._mend_if_due(timer)
            self._lists.delete_timer(timer)

        self._each(self._lists.newest("timer", before=ledger.timestamp(self._stale)), ring, stop_at)

    def _go_round(self, stop_at: float) -> None:
        def look(listed: Row) -> None:
            if (row := self._lists.get(listed["run_id"])) and "due" in row and row["updated"] < self._stale:
                self._mend(row)

        mark = self._bookmarks.get(pk="sweep#round") or {"pk": "sweep#round", "before": "", "began": 0}
        if not mark["before"]:
            if self.aws.now() < mark["began"] + ROUND_SECONDS:
                return
            mark["began"] = int(self.aws.now())
        parked = self._lists.newest("approval", "waiting", before=mark["before"], wanted=ROUND_RUNS)
        rows = list(islice(parked, ROUND_RUNS))
        rest = rows[-1]["ordered"] if len(rows) == ROUND_RUNS else ""
        self._bookmarks.put(mark | {"before": self._each(rows, look, stop_at) or rest})

    def _each(self, rows: Iterable[Item], act: Callable[[Item], None], stop_at: float) -> str:
        """Returns where to go on: just above the first row that was put off, if any was."""
        before = ""
        for row in rows:
            if time.monotonic() > stop_at:
                return before or f"{row['ordered']}~"
            try:
                act(row)
            except _Throttled:
                before = before or f"{row['ordered']}~"
            except Exception as error:  # one damaged run must not shield the rest
                trace.log_exception(self.service, "sweep_failed", row["run_id"], error)
                trace.measure(self.service, "", [("SweepFailures", 1)], row["run_id"])
        return before

    @property
    def _stale(self) -> float:
        return self.aws.now() - GRACE

    def _is_due(self, row: Brief | Row) -> bool:
        return max(row["updated"], row.get("due", 0)) < self._stale

    def _mend_if_due(self, listed: Brief | Row) -> None:
        if (row := self._lists.get(listed["run_id"])) and "attention" in row and self._is_due(row):
            self._mend(row)

    def _mend(self, row: Row) -> None:
        stale = self._stale  # before the load: a row that is written after this must not be replaced
        run = self._runs.journal.load(row["run_id"])
        if run.deleted:  # its row is how a deletion that was cut short is found again
            self._lists.put_ended(row)
            return
        if not run.exists:  # the row was written, and the first record never was
            self._lists.delete(row["run_id"], stale_before=stale)
            return
        self._machine.wake_if_due(run)
        if not run.ending:
            self._revive(run)
            run = self._runs.journal.load(run.run_id)
        elif run.owed:  # an operator's resolution, whose request got no further
            self._runs.finish_closing(run.run_id, "sweeper")
            run = self._runs.journal.load(run.run_id)
        if (truth := summary(run, parked_at=self.aws.now())) and (
            row["seq"] > run.seq or any(row.get(name) != truth.get(name) for name in (*truth, "due"))
        ):
            self._lists.put(truth, run.seq, stale_before=stale)
        if run.ending:
            self.aws.invoke(
                self.aws.settings.hooks_function,
                {"cursor": {"run_id": run.run_id, "notify": {"seq": run.ended_at}}},
            )

    def _revive(self, run: Run) -> None:
        status, epoch = self._status(run), run.epoch
        if status == "RUNNING":
            return
        if status is None and not run.versions and self.aws.now() < run.epoch_at + START_DEADLINE:
            self._machine.start(run)
            return
        message = f"the execution {'ended as ' + status if status else 'never started'} without closing the run"
        self._runs.abandon(run.run_id, epoch, "execution_lost", message, "sweeper")

    def _status(self, run: Run) -> str | None:
        """Paced, by a token bucket. Others share the quota, so being throttled only puts the run off."""
        if self._throttled:
            raise _Throttled
        now = time.monotonic()
        full = now - DESCRIBES_AT_ONCE / DESCRIBES_A_SECOND
        self._next_describe = max(self._next_describe, full) + 1 / DESCRIBES_A_SECOND
        time.sleep(max(0, self._next_describe - now))
        try:
            return self._machine.status(run)
        except ClientError as error:
            if error_code(error) != "ThrottlingException":
                raise
            trace.log_exception(self.service, "sweep_throttled", run.run_id, error)
            self._throttled = True
            raise _Throttled from None


handler = entry_point(SweeperHandler)
