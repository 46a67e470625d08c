"""The sweeper: on a schedule, mends what a crash outside the state machine's reach has left undone."""

import time
from collections import Counter

from stepward import trace
from stepward.formats import Json
from stepward.handlers.base import Handler, entry_point
from stepward.journal.state import Run
from stepward.limits import LAMBDA_TIMEOUTS
from stepward.storage.aws import Aws
from stepward.storage.index import Index, Row, summary
from stepward.storage.machine import Machine
from stepward.storage.retention import purge_expired
from stepward.storage.runs import Runs

#: Seconds after which a row's writer is surely finished, or dead.
GRACE = 120
#: An execution that could not be started for this long is given up.
START_DEADLINE = 3600


class SweeperHandler(Handler):
    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        self._runs, self._index, self._machine = Runs(aws), Index(aws), Machine(aws)

    def handle(self, event: Json) -> None:
        stop_at = time.monotonic() + LAMBDA_TIMEOUTS["sweeper"] * 0.8
        waiting = Counter(dict.fromkeys(self.aws.settings.machines, 0))
        waiting.update(row["workflow"] for row in self._index.runs("attention", "approval", page=0))
        for workflow, count in waiting.items():
            trace.measure(self.service, workflow, [("ApprovalsWaiting", count)])
        for attention in ("approval", "open"):
            self._sweep(attention, time.monotonic() + (stop_at - time.monotonic()) / 2)
        if self.aws.settings.retention_days:
            purge_expired(self.aws, self._runs.journal, stop_at)

    def _sweep(self, attention: str, stop_at: float) -> None:
        """Where one sweep runs out of time, the next goes on."""
        bookmark = {"pk": f"sweep#{attention}"}
        before = (self._index.table.get(**bookmark) or {}).get("before", "")
        for row in self._index.runs("attention", attention, before=before):
            try:
                if row["updated"] < self.aws.now() - GRACE:
                    self._mend(row)
            except Exception as error:  # one damaged run must not shield the rest
                trace.log_exception(self.service, "sweep_failed", row["run_id"], error)
            if time.monotonic() > stop_at:
                self._index.table.put({**bookmark, "before": row["ordered"]})
                return
        if before:
            self._index.table.delete(bookmark)

    def _mend(self, row: Row) -> None:
        run, stale = self._runs.journal.load(row["run_id"]), self.aws.now() - GRACE
        if not run.exists:  # the row was written, and the first record never was
            self._index.table.delete({"pk": row["pk"]}, "updated < :stale", {"stale": stale})
            return
        if not run.ending:
            self._revive(run)
            run = self._runs.journal.load(run.run_id)
        elif run.owed:  # an operator's resolution, whose request got no further
            self._runs.finish_closing(run.run_id, "sweeper")
            run = self._runs.journal.load(run.run_id)
        if (truth := summary(run)) and (
            row["seq"] > run.seq or any(row.get(name) != value for name, value in truth.items())
        ):
            self._index.put_run(truth, run.seq, stale_before=stale)
        if run.ending:
            self._machine.wake_if_due(run)
            self.aws.invoke(
                self.aws.settings.hooks_function,
                {"cursor": {"run_id": run.run_id, "notify": {"seq": run.ended_at}}},
            )

    def _revive(self, run: Run) -> None:
        status, epoch = self._machine.status(run), run.epoch
        if status == "RUNNING":
            self._machine.wake_if_due(run)
            return
        if status is None and not run.versions and self.aws.now() < run.epoch_at + START_DEADLINE:
            self._machine.start(run)
            return
        message = f"the execution {'ended as ' + status if status else 'never started'} without closing the run"
        self._runs.abandon(run.run_id, epoch, "execution_lost", message, "sweeper")


handler = entry_point(SweeperHandler)
