"""The record that a run was deleted, which is all that the journal then holds of it.

It sorts after every other record, so it is the first thing that a load finds. One put thus ends the run's existence for
every Lambda, however warm, before anything of it is removed. And it keeps the run's id from being used again, which
would repeat an execution's name and the idempotency keys that tools were given.
"""

import json

from stepward.formats import dumps, only
from stepward.ledger import timestamp
from stepward.storage.aws import Aws, Table
from stepward.views.responses import Deletion

#: Its place in the journal, which no run reaches.
SEQ = 10**15


class Deletions:
    def __init__(self, aws: Aws) -> None:
        self._table, self._now = Table(aws, aws.settings.journal_table, None), aws.now

    def begin(self, root: str, runs: list[str], tenant: str, *, by: str, reason: str) -> Deletion:
        """Put a new record in the place of a family's first run, after which none of it can go on."""
        record = Deletion(runs=runs, at=timestamp(self._now()), by=by, reason=reason)
        if tenant:
            record["tenant"] = tenant
        self.put(root, record)
        return record

    def put(self, run_id: str, record: Deletion) -> None:
        """The first stands."""
        item = {**record, "run_id": run_id, "seq": SEQ, "type": "deleted", "runs": dumps(record["runs"])}
        self._table.put(item, "attribute_not_exists(seq)")

    def get(self, run_id: str) -> Deletion | None:
        item = self._table.get(run_id=run_id, seq=SEQ)
        return only(Deletion, {**item, "runs": json.loads(item["runs"])}) if item else None
