"""An approval with all that the API can add to it: what only the journal has, and what is left of its limits."""

from decimal import Decimal

from stepward import ledger
from stepward.api.callers import Caller
from stepward.journal.calls import Subject
from stepward.journal.facts import Fact
from stepward.journal.invariants import Reservation
from stepward.journal.state import Lane, Run
from stepward.storage.cache import Recent
from stepward.storage.runs import Runs
from stepward.views import responses
from stepward.views.approval import approval_view, batch_view, comments_view, edits_view, limit_view


class Grounds:
    def __init__(self, runs: Runs) -> None:
        self._journal, self._reservations = runs.journal, runs.reservations
        self._past: Recent[tuple[str, int], tuple[list[responses.Edit], list[responses.Comment]]] = Recent(128)

    def approvals(
        self, run: Run, waiting: list[tuple[Lane, Subject]], caller: Caller | None
    ) -> list[responses.Approval]:
        """Without a `caller` they have no limits, which cost a request each."""
        views, used = list[responses.Approval](), dict[tuple[str, str], Decimal]()
        for lane, call in waiting:
            views.append(view := approval_view(run, call))
            view["edits"], comments = self._edits_and_comments(run, call)
            if comments:
                view["comments"] = comments
            if run.files:
                view["files"] = run.files
            if len(lane.calls) > 1:
                view["batch"] = batch_view(lane, call)
            for limit in (each for each in call.get("reserves", ()) if caller and _may_see(caller, each)):
                if (key := (limit["invariant"], limit["key"])) not in used:
                    used[key] = self._reservations.used(limit)
                view.setdefault("limits", []).append(limit_view(lane, call, limit, used[key]))
        return views

    def _edits_and_comments(self, run: Run, call: Subject) -> tuple[list[responses.Edit], list[responses.Comment]]:
        """They change only with a vote: another edit closes the approval."""
        approval = call["approval"]
        if not approval["votes"] and "before_edit" not in call:
            return [], []
        if (key := (approval["approval_id"], len(approval["votes"]))) not in self._past:
            facts = self._leading_to(run, call)
            self._past[key] = edits_view(call, facts), comments_view(call, facts)
        return self._past[key]

    def _leading_to(self, run: Run, call: Subject) -> list[Fact]:
        """The votes and requests for approval since this one opened, or since an edited call was proposed."""
        found: list[Fact] = []
        for record in self._journal.backwards(run):
            for fact in reversed(list(ledger.flattened(ledger.facts_of(record)))):
                if fact["type"] == "vote" or fact["type"] == "approval_requested":
                    found.append(fact)
                if _is_beginning(call, fact):
                    return found[::-1]
        return found[::-1]


def _is_beginning(call: Subject, fact: Fact) -> bool:
    if "before_edit" not in call:
        return (
            fact["type"] == "approval_requested" and fact["approval"]["approval_id"] == call["approval"]["approval_id"]
        )
    calls = fact.get("calls", []) if fact["type"] == "model_response" or fact["type"] == "requested" else []
    return any(each.get("id") == call.get("ref") for each in calls)


def _may_see(caller: Caller, limit: Reservation) -> bool:
    """What is left of a limit that callers share would tell one of them about the others."""
    if limit["scope"] in ("run", "principal"):
        return True
    return limit["scope"] != "once" and caller.sees_all and caller.reaches(limit.get("tenant", ""))
