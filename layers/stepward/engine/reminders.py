"""An open approval's reminder and escalations. Each is only an earlier end to the approval's one wait."""

from collections.abc import Iterator
from math import inf

from stepward.engine.step import Step
from stepward.journal.calls import Subject, approval_is
from stepward.journal.facts import ApprovalEscalated, ApprovalReminded


def _coming(subject: Subject) -> Iterator[tuple[float, ApprovalReminded | ApprovalEscalated]]:
    approval = subject["approval"]
    opened, call_id, approval_id = approval["until"] - approval["timeout"], subject["id"], approval["approval_id"]
    if "remind_after" in approval and not approval.get("reminded"):
        reminder = ApprovalReminded(type="approval_reminder", call_id=call_id, approval_id=approval_id)
        yield round(opened + approval["remind_after"], 3), reminder
    for need in approval["needs"]:
        if "escalate_to" in need and need not in approval.get("escalated", ()):
            fact = ApprovalEscalated(type="approval_escalated", call_id=call_id, approval_id=approval_id, need=need)
            yield round(opened + need["escalate_after"], 3), fact


def send_due(step: Step) -> None:
    """Nobody is troubled about a batch that has expired meanwhile."""
    waiting = step.lane.open_approvals()
    if all(step.now < subject["approval"]["until"] for subject in waiting):
        for subject in waiting:
            for due, fact in list(_coming(subject)):
                if due <= step.now and approval_is(subject, "open"):
                    step.add(fact)


def next_due(step: Step) -> float:
    return min((due for each in step.lane.open_approvals() for due, _ in _coming(each)), default=inf)
