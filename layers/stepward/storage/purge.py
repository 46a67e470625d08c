"""Removing all that the tables and the bucket hold of a family, for a deletion and for retention alike.

A purge may stop anywhere. Whatever names other things goes after them, so the next one finds what is left, and does
not do again what is done.
"""

import time
from collections.abc import Iterator
from typing import TypeVar, get_args

from stepward import ledger
from stepward.engine.kind import Worker
from stepward.storage import responses
from stepward.storage.aws import Aws, Table
from stepward.storage.deletions import Deletions
from stepward.storage.family import Family
from stepward.storage.files import FileStore
from stepward.storage.grants import grant_key
from stepward.storage.index import Index
from stepward.storage.journal import Journal
from stepward.storage.lists import Lists
from stepward.storage.proposals import folder, owner
from stepward.storage.reservations import Reservations, reservations_in
from stepward.storage.vault import Vault
from stepward.views.responses import Deletion

T = TypeVar("T")
#: One for each thing that has gone.
Steps = Iterator[None]


class Purge:
    """Of a family whose first run has its `record` already."""

    def __init__(self, aws: Aws, journal: Journal, record: Deletion) -> None:
        self._aws, self._journal, self._record, self._members = aws, journal, record, record["runs"]
        self._grants = Table(aws, aws.settings.grants_table, None)
        self._records = Table(aws, aws.settings.journal_table, None)
        self._index, self._lists, self._reservations = Index(aws), Lists(aws), Reservations(aws)

    def until(self, stop_at: float) -> bool:
        """Whether it has finished by that time of `time.monotonic`. It always gets some way."""
        return all(time.monotonic() <= stop_at for _ in self._steps())

    def _steps(self) -> Steps:
        root = self._members[0]
        for member in self._members:
            Deletions(self._aws).put(member, self._record)
        Vault(self._aws).erase(root)
        FileStore(self._aws).erase(root)
        for member in self._members:
            yield from self._proposals(member)
            yield from self._index.delete_notices(member)
            yield from self._ledger(member)
            yield from self._objects(f"runs/{member}/")
        self._index.table.delete(Family(self._aws, root).key)
        for member in reversed(self._members):  # last, as a row is how the family is found again
            self._lists.delete_now(member)

    def _proposals(self, run_id: str) -> Steps:
        for worker in get_args(Worker):
            for item in self._grants.query("pk = :pk", {"pk": f"{owner(worker)}#{run_id}"}, only=("pk", "call_id")):
                if cached := responses.entry_noted_by(item):
                    self._grants.delete(cached)
                self._grants.delete({"pk": item["pk"], "call_id": item["call_id"]})
                yield
            yield from self._objects(f"{folder(worker, run_id)}/")

    def _ledger(self, run_id: str) -> Steps:
        """Each record goes after all that it names."""
        tools, keys, lanes = set[str](), set[tuple[str, str]](), set[tuple[int, str]]()
        for record in self._journal.records(run_id):
            facts = ledger.facts_of(record)
            for reservation in reservations_in(facts):
                if not _is_new((reservation["invariant"], reservation["key"]), keys):
                    continue
                if reservation["scope"] == "run":
                    self._reservations.delete(reservation)
                else:
                    self._reservations.hide(reservation, deleted=self._members)
            for route in (fact for fact in facts if fact["type"] == "routed"):
                if route["route"] == "wait" and _is_new(lane := (record["epoch"], route.get("branch", "")), lanes):
                    self._index.delete_task_token(run_id, *lane)
                for tool, call_id in route.get("calls", ()):
                    if _is_new(tool, tools):
                        yield from self._objects(f"tools/{tool}/{run_id}/")
                    self._grants.delete(grant_key(tool, run_id, call_id))
            self._records.delete({"run_id": run_id, "seq": record["seq"]})
            yield

    def _objects(self, prefix: str) -> Steps:
        s3, bucket = self._aws.client("s3"), self._aws.settings.bucket
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
            for each in page.get("Contents", []):
                s3.delete_object(Bucket=bucket, Key=each["Key"])
                yield


def _is_new(item: T, seen: set[T]) -> bool:
    is_new = item not in seen
    seen.add(item)
    return is_new
