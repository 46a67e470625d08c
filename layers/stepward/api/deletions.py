"""Deleting an ended run and its forks. First a record takes their place; then all else is purged."""

import secrets
import time

from stepward import limits, trace
from stepward.api.callers import Caller
from stepward.api.reading import RUN_ID
from stepward.api.steering import Steering
from stepward.errors import Conflict, Forbidden, NotFound
from stepward.journal.state import Run
from stepward.storage.archive import delete_archive
from stepward.storage.deletions import Deletions
from stepward.storage.family import Family
from stepward.storage.lists import Lists
from stepward.storage.purge import Purge
from stepward.vault.detectors import DEFAULTS, Scanner
from stepward.views.responses import Deleting, Deletion, Unreached

#: A request stops purging after so long, and leaves the rest to its repeat.
PURGE_SECONDS = limits.LAMBDA_TIMEOUTS["api"] - 9
#: How long it waits for the hooks of a run that has only just ended.
ENDING_SECONDS = 5

_NEVER_REACHED = [
    Unreached(where="backups", detail="the tables' point-in-time recovery keeps what they held for up to 35 days"),
    Unreached(where="logs", detail="CloudWatch keeps the runs' ids, and what your own code printed, for log_retention"),
    Unreached(where="executions", detail="Step Functions keeps the runs' ids and routes, and no text, for 90 days"),
    Unreached(where="elsewhere", detail="what tools, hooks and models were sent, and the objects in file_sources"),
]


class Deleter:
    def __init__(self, steering: Steering) -> None:
        self._aws, self._runs, self._reader = steering.aws, steering.runs, steering.reader
        self._journal, self._records, self._lists = steering.runs.journal, Deletions(steering.aws), Lists(steering.aws)

    def record(self, caller: Caller, run_id: str) -> Deletion:
        caller.require("operator")
        if record := self._find(caller, run_id):
            return record
        raise NotFound("not_found", f"there is no deletion of {run_id[:80]}")

    def delete(self, caller: Caller, run_id: str, reason: str) -> Deleting:
        """The archive goes before the purge, which ends with the rows by which a principal's runs are found again."""
        caller.require("operator")
        if not self._aws.settings.deletion:
            raise Forbidden("deletion_off", "this deployment deletes no run: give the construct deletion=True")
        stop_at = time.monotonic() + PURGE_SECONDS
        record = self._find(caller, run_id) or self._begin(caller, self._reader.load(caller, run_id), reason)
        kept = [
            Unreached(where="archive", detail=why) for each in record["runs"] for why in delete_archive(self._aws, each)
        ]
        is_purged = Purge(self._aws, self._journal, record).until(stop_at)
        return {
            **record,
            "status": "deleting" if not is_purged else "partial" if kept else "deleted",
            "unreached": [*kept, *_NEVER_REACHED],
        }

    def _find(self, caller: Caller, run_id: str) -> Deletion | None:
        record = self._records.get(run_id) if RUN_ID.fullmatch(run_id) else None
        return record if record and caller.reaches(record.get("tenant", "")) else None

    def _begin(self, caller: Caller, run: Run, reason: str) -> Deletion:
        reason = Scanner([*DEFAULTS, *self._runs.manifest(run).detectors]).redacted(reason)
        root, tenant, give_up = run.root, run.tenant, time.monotonic() + ENDING_SECONDS
        with Family(self._aws, root).held(secrets.token_hex(8)) as members:
            if record := self._records.get(root):
                return record
            # The id of a fork that came to nothing may have gone to another run since.
            family = [each for each in map(self._journal.load, members) if each.root in ("", root)]
            for each in (each for each in family if each.exists):
                self._require_at_rest(each, give_up)
                _require_resolved(each)
            for run_id in [each.run_id for each in family if each.owed]:  # or a call that happened might never count
                self._runs.finish_closing(run_id, caller.actor)
            runs = [each.run_id for each in family]
            record = self._records.begin(root, runs, tenant, by=caller.actor, reason=reason)
        trace.log(self._aws.settings.service, "run_deleted", root, runs=runs)
        return record

    def _require_at_rest(self, run: Run, give_up: float) -> None:
        """The hooks Lambda archives a run as it ends, and then writes its row. It must not do so after the deletion."""
        if not run.ending:
            raise Conflict("family_open", f"{run.run_id} is still open; cancel it, then delete")
        while run.seq == run.ended_at and "attention" in (self._lists.get(run.run_id) or {}):
            if time.monotonic() > give_up:
                raise Conflict(
                    "still_ending", f"the hooks have yet to take the ending of {run.run_id}: try again later"
                )
            time.sleep(0.1)


def _require_resolved(run: Run) -> None:
    """Only the run knows what to ask the bank, and only it keeps that call's keys from being freed."""
    for call in (call for lane in run.lanes.values() for call in lane.calls_in("unknown")):
        detail = f"nobody has said whether {call['name']} ({call['id']}) of {run.run_id} happened"
        raise Conflict("outcome_unknown", f"{detail}; resolve it, then delete")
