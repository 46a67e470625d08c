"""Deleting runs that ended longer ago than the retention setting. A family goes whole, or not at all."""

import secrets
import time
from contextlib import suppress
from typing import get_args

from stepward import ledger
from stepward.definition.graph import DAY
from stepward.engine.kind import Worker
from stepward.errors import Conflict
from stepward.storage.aws import Aws, Table
from stepward.storage.family import Family
from stepward.storage.files import FileStore
from stepward.storage.journal import Journal
from stepward.storage.lists import Lists
from stepward.storage.proposals import Proposals, folder
from stepward.storage.reservations import Reservations
from stepward.storage.vault import Vault


def purge_expired(aws: Aws, journal: Journal, stop_at: float) -> None:
    lists, cutoff = Lists(aws), aws.now() - aws.settings.retention_days * DAY
    for row in lists.newest("runs", before=ledger.timestamp(cutoff)):
        if time.monotonic() > stop_at:
            return
        if "attention" in row or row["updated"] > cutoff:
            continue
        family = Family(aws, row["root"])
        with suppress(Conflict), family.held(secrets.token_hex(8)) as members:
            rows = [found for member in members if (found := lists.get(member))]
            if any("attention" in each or each["updated"] > cutoff for each in rows):
                continue
            if "key" in row:
                family.retire()
            Vault(aws).erase(row["root"])  # first: without its key, no member can be resumed or forked
            FileStore(aws).erase(row["root"])
            for member in members:
                _purge(aws, journal, member)
                lists.delete(member, stale_before=aws.now())
            Table(aws, aws.settings.index_table, "index").delete(family.key)


def _purge(aws: Aws, journal: Journal, run_id: str) -> None:
    """Newest record first, so that an interrupted purge leaves a chain that the next one can read."""
    records = list(journal.records(run_id))
    facts = (fact for record in records for fact in ledger.facts_of(record) if fact["type"] == "routed")
    calls = {(tool, call_id) for fact in facts for tool, call_id in fact.get("calls", [])}
    decisions = (fact for record in records for fact in ledger.facts_of(record) if fact["type"] == "decision")
    reserves = (each for fact in decisions for each in fact.get("reserves", ()) if each["scope"] == "run")
    for reservation in {(each["invariant"], each["key"]): each for each in reserves}.values():
        Reservations(aws).delete(reservation)
    for tool, call_id in calls:
        Table(aws, aws.settings.grants_table, "grant").delete({"pk": f"{tool}#{run_id}", "call_id": call_id})
    for tool in {tool for tool, _ in calls}:
        _delete_objects(aws, f"tools/{tool}/{run_id}/")
    for worker in get_args(Worker):
        Proposals(aws).delete(worker, run_id)
        _delete_objects(aws, f"{folder(worker, run_id)}/")
    for record in reversed(records):
        Table(aws, aws.settings.journal_table, None).delete({"run_id": run_id, "seq": record["seq"]})
    _delete_objects(aws, f"runs/{run_id}/")


def _delete_objects(aws: Aws, prefix: str) -> None:
    s3 = aws.client("s3")
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket=aws.settings.bucket, Prefix=prefix):
        for each in page.get("Contents", []):
            s3.delete_object(Bucket=aws.settings.bucket, Key=each["Key"])
