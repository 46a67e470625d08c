"""Approvals: opening one, taking votes and edits, and holding a batch until its own are decided."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from stepward.engine import reminders
from stepward.engine.step import Route, Step
from stepward.errors import BadInput, Conflict, Forbidden
from stepward.formats import Json
from stepward.journal.calls import Approval, Ballot, Need, Subject, Terms, approval_is, escalated_to, may_meet
from stepward.journal.facts import Voted
from stepward.journal.state import Lane, Run
from stepward.rules import Decision


@dataclass(frozen=True)
class Vote:
    approval_id: str
    decision: Ballot
    by: str
    groups: tuple[str, ...] = ()
    comment: str = ""
    args: Json | None = None


def is_covered(subject: Subject, digest: str, interrupts: list[Decision]) -> bool:
    """Whether nobody needs to be asked afresh: a vote counts only for what its voter was shown."""
    old = subject.get("approval")
    if old is None:
        return not interrupts and "before_edit" not in subject
    if old["status"] in ("edited", "outdated") or old["digest"] != digest:
        return False
    return all(
        terms["needs"][0] in old["needs"]
        and set(_reasons(terms)) <= set(_reasons(old))
        and (terms["self_approval"] or not old["self_approval"])
        for terms in map(_terms, interrupts)
    )


def request(
    step: Step,
    subject: Subject,
    digest: str,
    interrupts: list[Decision],
    *,
    reads_state: bool,
    breaches: Sequence[Decision] = (),
) -> None:
    """Open an approval, unless the subject is covered. It never asks for less than the one that it replaces.

    `breaches` are those of the interrupts that come from invariants.
    """
    if is_covered(subject, digest, interrupts):
        return
    terms = [_terms(decision) for decision in interrupts]
    earlier = [each for each in (subject.get("approval"), subject.get("before_edit")) if each]
    terms += earlier
    needs = {frozenset(need.items()): need for each in terms for need in each["needs"]}
    timeout = min(each["timeout"] for each in terms)
    approval = Approval(
        approval_id=f"{step.run.run_id}-{step.draft.seq}-{subject['n']}",
        digest=digest,
        reason="; ".join(dict.fromkeys(part for each in terms for part in _reasons(each))),
        needs=list(needs.values()),
        editable=[name for name in terms[0]["editable"] if all(name in each["editable"] for each in terms)],
        self_approval=all(each["self_approval"] for each in terms),
        timeout=timeout,
        until=step.now + timeout,
        votes=[],
        reads_state=reads_state,
    )
    if waits := [each["remind_after"] for each in terms if "remind_after" in each]:
        approval["remind_after"] = min(waits)
    if escalated := [need for each in earlier[:1] for need in each.get("escalated", ())]:
        approval["escalated"] = escalated
    if "editor" in subject and _editor_counts(step.run, subject, approval, breaches):
        approval["votes"] = [subject["editor"]]
    call_id, name, args = subject["id"], subject["name"], subject["validated"]
    step.add({"type": "approval_requested", "call_id": call_id, "name": name, "args": args, "approval": approval})


def _editor_counts(run: Run, subject: Subject, new: Approval, breaches: Sequence[Decision]) -> bool:
    """An edit is a vote for the edited call. But alone, it cannot settle a reason that the editor has not seen."""
    old = subject["before_edit"]
    if old["self_approval"] and not new["self_approval"] and run.is_party(subject["editor"]["by"]):
        return False
    if any(not set(_reasons(_terms(breach))) <= set(_reasons(old)) for breach in breaches):
        return False
    added = [reason for reason in _reasons(new) if reason not in _reasons(old)]
    is_seen = _wording(added, subject["validated"]) <= _wording(_reasons(old), old["args"])
    return is_seen or any(need["approvers"] > 1 for need in new["needs"])


def _wording(reasons: list[str], args: Json) -> set[str]:
    """The reasons without the figures and arguments that they quote, which the editor has chosen."""
    quoted = sorted((value for value in args.values() if value and isinstance(value, str)), key=len, reverse=True)
    pattern = "|".join([*map(re.escape, quoted), r"\d+(?:[,.]\d+)*"])
    return {re.sub(rf"(?<!\w)(?:{pattern})(?!\w|[,.]\d)", "", reason) for reason in reasons}


def _reasons(terms: Terms) -> list[str]:
    return terms["reason"].split("; ")


def _terms(decision: Decision) -> Terms:
    need = Need(approvers=decision.approvers, group=decision.group)
    if decision.escalate_to and decision.escalate_after:
        need.update({"escalate_after": decision.escalate_after, "escalate_to": decision.escalate_to})
    terms: Terms = {
        "needs": [need],
        "reason": decision.reason,
        "editable": list(decision.editable),
        "self_approval": decision.self_approval,
        "timeout": decision.timeout,
    }
    return {**terms, "remind_after": decision.remind_after} if decision.remind_after else terms


def wait_or_expire(step: Step, subject: Subject) -> Route | None:
    approval = subject["approval"]
    if step.now < approval["until"]:
        return step.wait("approval", min(approval["until"], reminders.next_due(step)))
    step.add({"type": "approval_expired", "call_id": subject["id"], "approval_id": approval["approval_id"]})
    return None


def await_votes(step: Step) -> Route | None:
    """Hold a judged batch until its approvals are decided, then answer the calls that were denied."""
    reminders.send_due(step)
    if waiting := step.lane.open_approvals():
        first = min(waiting, key=lambda call: call["approval"]["until"])
        return wait_or_expire(step, first) or step.fall_back("on_timeout", f"the approval of {first['name']} expired")
    for call in step.lane.calls_in("proposed", "allowed"):
        if approval_is(call, "denied"):
            comment = call["approval"]["comment"]
            message = f"an approver denied {call['name']}{f': {comment}' if comment else ''}"
            step.result(call, "denied", {"error": message})
            if "on_approval_denied" not in step.stage.continues:
                step.add({"type": "edge_due", "edge": "on_approval_denied", "message": message})
    return None


def find_open(run: Run, approval_id: str, now: float) -> tuple[Lane, Subject]:
    for lane, subject in run.open_approvals():
        if subject["approval"]["approval_id"] == approval_id:
            if now >= lane.approvals_close:
                raise Conflict("expired", "this approval has expired")
            return lane, subject
    raise Conflict("approval_closed", f"this approval has been decided, replaced or has expired; {run.standing}")


def edited_arguments(step: Step, subject: Subject, edits: Json | None) -> Json | None:
    """The call's proposed arguments with an approver's changes, or None if nothing changes."""
    shown = subject["validated"]
    changes = {name: value for name, value in (edits or {}).items() if name not in shown or shown[name] != value}
    if not changes:
        return None
    editable = subject["approval"]["editable"]
    if fixed := [name for name in changes if name not in editable]:
        allowed = f"only {', '.join(editable)}" if editable else "no argument"
        raise BadInput("not_editable", f"args.{fixed[0][:80]} cannot be edited: this approval allows {allowed}")
    proposed = step.lane.call(subject["id"])["args"] or {}
    while isinstance(proposed, str):
        proposed = json.loads(proposed, parse_float=str) if proposed.strip() else {}
    aliases = {alias for name in changes for alias in step.manifest.aliases(subject["name"], name)}
    return {key: value for key, value in (proposed or {}).items() if key not in aliases} | changes


def vote(
    step: Step, ballot: Vote, *, self_approval: bool, is_edit: Callable[[Voted], bool] = lambda vote: True
) -> Voted | None:
    """Returns the vote, unless it changes nothing.

    `is_edit` is shown a vote with new arguments before it is added. It may refuse them, or find them unchanged.
    """
    lane, subject = find_open(step.run, ballot.approval_id, step.now)
    step, approval = step.on(lane.branch), subject["approval"]
    if step.run.is_party(ballot.by) and not (self_approval or approval["self_approval"]):
        raise Forbidden(
            "self_approval", "whoever started, forked, edited or moved a run has no vote on it: ask another approver"
        )
    if not any(may_meet(approval, need, ballot.groups) for need in approval["needs"]):
        groups = {*(need["group"] for need in approval["needs"]), *escalated_to(approval)}
        raise Forbidden("not_in_group", f"this approval is for members of {', '.join(sorted(map(str, groups)))}")
    args = edited_arguments(step, subject, ballot.args)
    fact = Voted(
        type="vote",
        approval_id=ballot.approval_id,
        call_id=subject["id"],
        decision=ballot.decision,
        by=ballot.by,
        groups=list(ballot.groups),
        comment=ballot.comment,
    )
    if ballot.decision == "approve":
        if args is not None and is_edit({**fact, "args": args}):
            fact["args"] = args
        elif any(each["by"] == ballot.by for each in approval["votes"]):
            return None  # one vote each
    step.add(fact)
    return fact
