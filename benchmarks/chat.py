"""Holds one chat of 1,500 exchanges on the local cloud, and counts what its Standard execution did.

Run: python benchmarks/chat.py
"""

import copy
import gc
import os
import sys
import time
from itertools import islice
from pathlib import Path
from unittest.mock import patch

from moto.dynamodb.models.table import Table

from stepward import limits
from stepward.storage.machine import execution_arn
from stepward_infra.local import meter
from stepward_infra.local.cloud import LocalCloud

PEERS = Path(__file__).resolve().parent / "peers"


def newest_records_only(journal: str):
    """moto sorts and weighs a run's whole journal to give its last page, so a chat's time would grow as its square."""
    query = Table.query

    def narrowed(table, run_id, comparison, bounds, limit, after, oldest_first, *rest, **options):
        if table.name == journal and limit and not (after or oldest_first):
            table, records = copy.copy(table), table.items.get(run_id, {})  # in the order that they were appended
            table.items = {run_id: dict(islice(reversed(records.items()), limit + 1))}
        return query(table, run_id, comparison, bounds, limit, after, oldest_first, *rest, **options)

    return patch.object(Table, "query", narrowed)


def main(exchanges: int) -> None:
    sys.path.append(str(PEERS / "systems"))
    gc.set_threshold(100_000)  # as the command line does
    answers, began = [{"text": f"Answer {number}."} for number in range(exchanges)], time.perf_counter()
    with LocalCloud(PEERS / "project") as cloud, newest_records_only(cloud.aws.settings.journal_table):
        run = cloud.run({"workflow": "chatting", "message": "Question 0?", "model": answers})
        for number in range(1, exchanges):
            assert run.send(f"Question {number}?").paused_for == "reply", run
        assert (run.expire().status, run.result) == ("completed", answers[-1]["text"]), run
        execution = execution_arn(cloud.time.load(run.run_id))
        history = cloud.aws.client("stepfunctions").get_execution_history(executionArn=execution)["events"]
        counts = {
            "Standard history events": len(history),
            "Standard transitions": meter.transitions(history),
            "Express children": len(cloud.children.of_run[run.run_id]),
        }
    print(f"A chat of {exchanges:,} exchanges has {run.status}.\n")
    print("| Count | In all | For each exchange |\n| --- | --: | --: |")
    for name, count in counts.items():
        print(f"| {name} | {count:,} | {count / exchanges:.2f} |")
    most = exchanges + (limits.HISTORY_EVENTS - len(history)) // (len(history) // exchanges)
    print(f"\nBy calculation, {most:,} exchanges fit in the limit of {limits.HISTORY_EVENTS:,} events.")
    seconds = f"{time.perf_counter() - began:.0f} s, and {time.process_time():.0f} s of CPU"
    print(f"It took {seconds}, at a load average of {os.getloadavg()[1]:.1f}.")


if __name__ == "__main__":
    main(1500)
