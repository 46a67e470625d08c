"""Items beside the journal: task tokens, callback tokens, what hooks have heard, and who has a business key."""

import secrets
from collections.abc import Iterator

from stepward.definition.graph import DAY
from stepward.formats import Json
from stepward.journal.calls import Approval
from stepward.ledger import sha256
from stepward.storage.aws import Aws, Table
from stepward.storage.cursor import Cursor


class Index:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self.table = Table(aws, aws.settings.index_table, "index")

    def put_task_token(self, cursor: Cursor, token: str) -> None:
        """A late copy of an earlier Wait must not replace the token of the current one."""
        item = {"pk": _wait_key(cursor["run_id"], cursor["epoch"], cursor["branch"]), "step": cursor["step"]}
        item |= {"task_token": token, "expires": int(self._aws.now() + cursor["timeout"] + 7 * DAY)}
        self.table.put(item, "attribute_not_exists(pk) OR step <= :step", {"step": cursor["step"]})

    def task_token(self, run_id: str, epoch: int, branch: str, step: int) -> str | None:
        item = self.table.get(pk=_wait_key(run_id, epoch, branch))
        return item["task_token"] if item and item["step"] == step else None

    def delete_task_token(self, run_id: str, epoch: int, branch: str) -> None:
        self.table.delete({"pk": _wait_key(run_id, epoch, branch)})

    def new_callback(self, run_id: str, approval: Approval) -> str:
        """Only the token's hash is kept. It is worth nothing once its approval has closed."""
        token = secrets.token_urlsafe(32)
        item = {"run_id": run_id, "approval_id": approval["approval_id"], "expires": int(approval["until"] + 30 * DAY)}
        self._put_notice(run_id, f"callback#{sha256(token)}", item)
        return token

    def put_delivered(self, event_id: str, hooks: set[str]) -> None:
        """The hooks that have taken an event which must be delivered again to another."""
        item = {"hooks": ",".join(sorted(hooks)), "expires": int(self._aws.now() + 30 * DAY)}
        self._put_notice(event_id.partition("-")[0], f"heard#{event_id}", item)

    def delivered_to(self, event_id: str) -> set[str]:
        item = self.table.get(pk=f"heard#{event_id}")
        return set(item["hooks"].split(",")) if item else set()

    def callback(self, token: str) -> Json | None:
        return self.table.get(pk=f"callback#{sha256(token)}")

    def take_business_key(self, shared_id: str, *, tenanted: bool) -> bool:
        """A key is for tenants or for callers with none, whichever came first, for ever. False if it is the others'.

        `shared_id` is the id that the key gives a run with no tenant.
        """
        side = {"side": "tenants" if tenanted else "none"}
        return self.table.put({"pk": f"business#{shared_id}", **side}, "attribute_not_exists(pk) OR side = :side", side)

    def delete_notices(self, run_id: str) -> Iterator[None]:
        """Its callback tokens, and what hooks have heard of it. Yields after each."""
        for item in self.table.query("listed = :key", {"key": f"notices#{run_id}"}, index="listed", only=("pk",)):
            self.table.delete({"pk": item["pk"]})
            yield

    def _put_notice(self, run_id: str, key: str, item: Json) -> None:
        """The journal does not give its key, so it is listed under its run."""
        self.table.put({"pk": key, "listed": f"notices#{run_id}", "ordered": key, **item})


def _wait_key(run_id: str, epoch: int, branch: str) -> str:
    return f"wait#{run_id}#{epoch}#{branch}"
