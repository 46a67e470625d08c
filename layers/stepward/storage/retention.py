"""Deleting runs that ended longer ago than the retention setting. A family goes whole, or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import suppress

from stepward import ledger
from stepward.definition.graph import DAY
from stepward.errors import Conflict
from stepward.storage.aws import Aws
from stepward.storage.deletions import Deletions
from stepward.storage.family import Family
from stepward.storage.journal import Journal
from stepward.storage.lists import Lists, Row
from stepward.storage.purge import Purge
from stepward.views.responses import Deletion


class Retention:
    def __init__(self, aws: Aws, journal: Journal) -> None:
        self._aws, self._journal, self._lists, self._deletions = aws, journal, Lists(aws), Deletions(aws)
        self._cutoff = aws.now() - aws.settings.retention_days * DAY

    def expired(self) -> Iterator[Row]:
        return filter(self._is_expired, self._lists.newest("runs", before=ledger.timestamp(self._cutoff)))

    def delete(self, row: Row, stop_at: float) -> None:
        if record := self._deletions.get(row["root"]) or self._begin(row):
            Purge(self._aws, self._journal, record).until(stop_at)

    def _is_expired(self, row: Row) -> bool:
        return "attention" not in row and row["updated"] <= self._cutoff

    def _begin(self, row: Row) -> Deletion | None:
        root, days = row["root"], self._aws.settings.retention_days
        with suppress(Conflict), Family(self._aws, root).held(secrets.token_hex(8)) as members:
            # The id of a fork that came to nothing may have gone to another run since.
            rows = {member: found for member in members if (found := self._lists.get(member) or row)["root"] == root}
            if all(map(self._is_expired, rows.values())):
                reason = f"retention_days is {days}"
                return self._deletions.begin(root, list(rows), row.get("tenant", ""), by="sweeper", reason=reason)
        return None
