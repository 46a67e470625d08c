"""Rows of runs that have no journal, as this release writes them and as the first one did."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

from stepward import ledger
from stepward.storage.aws import Table
from stepward.storage.lists import Lists
from stepward_infra.local.boundary import Boundary
from stepward_infra.local.resources import PREFIX


def listing(n, **fields):
    """The higher `n` is, the older the run. Each two were created at the same time."""
    run_id = f"r{10**6 - n:026x}"
    row = {"run_id": run_id, "root": run_id, "workflow": "agent", "principal": "user", "parent_run_id": None}
    row |= {"stage": "agent", "status": "running", "paused_for": None, "attention": "open", "archives": 0}
    return row | {"created_at": ledger.timestamp(1e9 - n // 2), **fields}


def put_as_first_release(aws, row, seq=0):
    keys = {"pk": f"run#{row['run_id']}", "listed": "runs", "ordered": f"{row['created_at']}#{row['run_id']}"}
    Table(aws, aws.settings.index_table, "index").put({**row, **keys, "seq": seq, "updated": round(aws.now(), 3)})


def make_old(aws, run_id):
    """Rewrite a real run's row as the first release would have left it."""
    row = Lists(aws).get(run_id)
    Lists(aws).delete(run_id, stale_before=1e12)
    if row.pop("due", None) and row["attention"] == "waiting":
        row["attention"] = "open"
    put_as_first_release(aws, row, row["seq"])


@contextmanager
def requests(before=lambda name: None):
    """Counts each request, as "Query journal" or "DescribeExecution". `before` may act, or answer in moto's place."""
    seen, deliver = Counter(), Boundary.__call__

    def noted(boundary, service, operation, request, send):
        tables = (
            name for name in ("journal", "index") if service == "dynamodb" and (PREFIX + name).encode() in request.body
        )
        seen[name := " ".join((operation, *tables))] += 1
        return before(name) or deliver(boundary, service, operation, request, send)

    with patch.object(Boundary, "__call__", noted):
        yield seen
