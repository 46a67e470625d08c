"""Rows beside the journal: the lists of runs, task tokens and callback tokens. No decision is made from a list."""

import secrets
from collections.abc import Iterator
from typing import Literal, NotRequired, cast

from stepward.definition.graph import DAY
from stepward.formats import Json, only
from stepward.journal.calls import Approval
from stepward.journal.state import Run
from stepward.ledger import sha256
from stepward.storage.aws import Aws, Table
from stepward.storage.cursor import Cursor
from stepward.views.responses import RunSummary


class Listing(RunSummary):
    root: str
    #: Lists the run for the sweeper until it is archived, and for approvers while they are due.
    attention: NotRequired[Literal["approval", "open"]]
    #: The `seq` of an ended run's last record: one after the ending needs a new archive.
    archives: int


class Row(Listing):
    pk: str
    ordered: str
    seq: int
    updated: float


def summary(run: Run) -> Listing | None:
    if not run.exists:
        return None
    return {
        **only(RunSummary, {**vars(run), "stage": run.main.stage, "status": run.status, "paused_for": run.paused_for}),
        "root": run.root,
        "attention": "approval" if run.open_approvals() else "open",
        "archives": run.seq if run.ending else 0,
    }


class Index:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self.table = Table(aws, aws.settings.index_table, "index")

    def put_run(self, row: Listing, seq: int, *, stale_before: float = 0) -> None:
        """An older record's row never replaces a newer one's, unless that is stale: its record was never written."""
        keys = {"pk": f"run#{row['run_id']}", "listed": "runs", "ordered": f"{row['created_at']}#{row['run_id']}"}
        item = {**row, **keys, "seq": seq, "updated": round(self._aws.now(), 3)}
        condition = "attribute_not_exists(pk) OR seq <= :seq OR updated < :stale"
        self.table.put(item, condition, {"seq": seq, "stale": stale_before})

    def put_archived(self, run: Run, *, stale_before: float = 0) -> None:
        if row := summary(run):
            del row["attention"]
            self.put_run(row, run.seq, stale_before=stale_before)

    def runs(self, index: str, key: str, *, before: str = "", page: int = 100) -> Iterator[Row]:
        """Rows of one of the table's indexes, newest first."""
        values = {"key": key, "before": before or "~"}
        rows = self.table.query(
            f"{index} = :key AND ordered < :before", values, index=index, newest_first=True, page=page
        )
        return cast(Iterator[Row], rows)

    def put_task_token(self, cursor: Cursor, token: str) -> None:
        """A late copy of an earlier Wait must not replace the token of the current one."""
        item = {"pk": _wait_key(cursor["run_id"], cursor["epoch"], cursor["branch"]), "step": cursor["step"]}
        item |= {"task_token": token, "expires": int(self._aws.now() + cursor["timeout"] + 7 * DAY)}
        self.table.put(item, "attribute_not_exists(pk) OR step <= :step", {"step": cursor["step"]})

    def task_token(self, run_id: str, epoch: int, branch: str, step: int) -> str | None:
        item = self.table.get(pk=_wait_key(run_id, epoch, branch))
        return item["task_token"] if item and item["step"] == step else None

    def new_callback(self, run_id: str, approval: Approval) -> str:
        """Only the token's hash is kept. It is worth nothing once its approval has closed."""
        token = secrets.token_urlsafe(32)
        item = {"run_id": run_id, "approval_id": approval["approval_id"], "expires": int(approval["until"] + 30 * DAY)}
        self.table.put({"pk": f"callback#{sha256(token)}", **item})
        return token

    def put_delivered(self, event_id: str, hooks: set[str]) -> None:
        """The hooks that have taken an event which must be delivered again to another."""
        item = {"hooks": ",".join(sorted(hooks)), "expires": int(self._aws.now() + 30 * DAY)}
        self.table.put({"pk": f"heard#{event_id}", **item})

    def delivered_to(self, event_id: str) -> set[str]:
        item = self.table.get(pk=f"heard#{event_id}")
        return set(item["hooks"].split(",")) if item else set()

    def callback(self, token: str) -> Json | None:
        return self.table.get(pk=f"callback#{sha256(token)}")


def _wait_key(run_id: str, epoch: int, branch: str) -> str:
    return f"wait#{run_id}#{epoch}#{branch}"
