"""Telling a caller what has happened: to an approval that they ask about, or in place of what they asked for."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from botocore.exceptions import ClientError

from stepward.api.callers import Caller
from stepward.errors import Conflict, FormatError, NotFound
from stepward.storage.aws import Aws
from stepward.storage.journal import Journal
from stepward.views import responses
from stepward.views.outcomes import LINK, Course, approval_outcome, run_outcome
from stepward.views.responses import Event

#: Whoever holds a callback link.
HOLDER = Caller(LINK, frozenset({"approver"}))

_APPROVAL_ID = re.compile(r"(r[0-9a-f]{26})-([0-9]{1,9})--?[0-9]{1,9}")
#: How far back to look for whoever got there first.
_LATEST = 40
#: The refusals that mean that a request came too late, and what someone else may have done to cause each.
_CAUSES: dict[str, tuple[Event, ...]] = {
    "run_ended": ("cancelled",),
    "not_waiting_for_reply": ("replied", "cancelled", "moved"),
    "question_changed": ("replied", "moved"),
    "confirmation_closed": ("replied", "moved"),
    "not_unknown": ("resolved",),
    "not_resumable": ("resumed", "cancelled"),
    "not_paused": ("resumed", "cancelled", "moved"),
    "moved_on": ("moved",),
    "not_awaited": ("signalled", "cancelled", "moved"),
    "signal_too_late": ("signalled", "cancelled", "moved"),
}


class Outcomes:
    def __init__(self, aws: Aws, journal: Journal) -> None:
        self._journal, self._now = journal, aws.now

    def of_approval(self, caller: Caller, approval_id: str) -> responses.Outcome:
        if found := _APPROVAL_ID.fullmatch(approval_id):
            caller.require_sight(run := self._journal.load(found[1]))
            if course := Course.of(approval_id, self._journal.onwards(run, int(found[2]))):
                return approval_outcome(run, course, self._now(), None if caller is HOLDER else caller.principal)
        raise NotFound("not_found", f"there is no approval {approval_id[:80]}")

    @contextmanager
    def explaining(self, caller: Caller, run_id: str, approval_id: str = "") -> Iterator[None]:
        """Gives a refusal that comes of being too late its `outcome`. It stays a refusal if that cannot be read."""
        try:
            yield
        except Conflict as refusal:
            with suppress(NotFound, FormatError, ClientError):
                if approval_id:
                    refusal.more["outcome"] = self.of_approval(caller, approval_id)
                elif causes := _CAUSES.get(refusal.code):
                    caller.require_sight(run := self._journal.load(run_id))
                    latest = islice(self._journal.backwards(run), _LATEST)
                    refusal.more["outcome"] = run_outcome(run, latest, causes, self._now(), caller.principal)
            raise
