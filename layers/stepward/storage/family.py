"""A run and its forks. One item lists them, and says which of them may be open."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from stepward.errors import Conflict
from stepward.formats import dumps
from stepward.limits import LAMBDA_TIMEOUTS
from stepward.storage.aws import Aws, Table

_LEASE = 2 * LAMBDA_TIMEOUTS["api"]  # by then its holder has finished, or is dead


class Family:
    def __init__(self, aws: Aws, root: str) -> None:
        self._aws, self._root = aws, root
        self._table = Table(aws, aws.settings.index_table, "index")
        self.key = {"pk": f"family#{root}"}

    def members(self) -> list[str]:
        """Every run that exists, and perhaps some that a crash kept from existing."""
        item = self._table.get(**self.key)
        return list(json.loads(item["members"])) if item else [self._root]

    @contextmanager
    def held(self, holder: str, joining: str = "") -> Iterator[list[str]]:
        """While this is held no other member can be reopened or added, so what is read of ended ones stays true."""
        now, item = round(self._aws.now(), 3), self._table.get(**self.key)
        members = list(json.loads(item["members"])) if item else [self._root]
        members += [joining] if joining and joining not in members else []
        lease = {**self.key, "members": dumps(members), "holder": holder, "held_until": now + _LEASE}
        # Nobody has held it since we read it, and that hold is over; or our own put, retried, has landed already.
        condition = "attribute_not_exists(pk) OR (holder = :seen AND held_until < :now) OR holder = :mine"
        if not self._table.put(lease, condition, {"seen": item["holder"] if item else "", "now": now, "mine": holder}):
            raise Conflict("family_busy", "another fork or resume of this run is under way: try again")
        try:
            yield members
        finally:
            self._table.put({**lease, "held_until": 0}, "holder = :mine", {"mine": holder})
