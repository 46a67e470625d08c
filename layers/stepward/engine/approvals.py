"""Approvals: opening one, taking votes and edits, and holding a batch until its own are decided."""

import json
from dataclasses import dataclass

from stepward.engine.step import Route, Step
from stepward.errors import BadInput, Conflict, Forbidden
from stepward.formats import Json
from stepward.journal.calls import Approval, Ballot, Subject, Terms, approval_is
from stepward.journal.facts import Voted
from stepward.journal.fold import Draft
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


def request(step: Step, subject: Subject, digest: str, interrupts: list[Decision]) -> None:
    """Open an approval, unless the subject needs none or has one that covers these arguments and these rules."""
    terms = [_terms(decision) for decision in interrupts]
    old = subject.get("approval")
    stands = bool(old and old["status"] != "edited" and old["digest"] == digest)
    if old and stands and all(need in old["needs"] for each in terms for need in each["needs"]):
        return
    terms += [earlier for earlier in (old, subject.get("before_edit")) if earlier]  # an edit never lowers the bar
    if not terms:
        return
    needs = {(need["approvers"], need["group"]): need for each in terms for need in each["needs"]}
    self_approval = all(each["self_approval"] for each in terms)
    timeout = min(each["timeout"] for each in terms)
    votes = old["votes"] if old and stands else [subject["editor"]] if "editor" in subject else []
    if old and old["self_approval"] and not self_approval:
        votes = [vote for vote in votes if vote["by"] not in (step.run.principal, step.run.via)]
    approval = Approval(
        approval_id=f"{step.run.run_id}-{step.draft.seq}-{subject['n']}",
        digest=digest,
        reason="; ".join(dict.fromkeys(part for each in terms for part in each["reason"].split("; "))),
        needs=list(needs.values()),
        editable=[name for name in terms[0]["editable"] if all(name in each["editable"] for each in terms)],
        self_approval=self_approval,
        timeout=timeout,
        until=step.now + timeout,
        votes=votes,
    )
    call_id, name, args = subject["id"], subject["name"], subject["validated"]
    step.add({"type": "approval_requested", "call_id": call_id, "name": name, "args": args, "approval": approval})


def _terms(decision: Decision) -> Terms:
    return {
        "needs": [{"approvers": decision.approvers, "group": decision.group}],
        "reason": decision.reason,
        "editable": list(decision.editable),
        "self_approval": decision.self_approval,
        "timeout": decision.timeout,
    }


def wait_or_expire(step: Step, subject: Subject) -> Route | None:
    approval = subject["approval"]
    if step.now < approval["until"]:
        return step.wait("approval", approval["until"])
    step.add({"type": "approval_expired", "call_id": subject["id"], "approval_id": approval["approval_id"]})
    return None


def await_votes(step: Step) -> Route | None:
    """Hold a judged batch until its approvals are decided, then answer the calls that were denied."""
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
            if now >= min(each["approval"]["until"] for each in lane.open_approvals()):
                raise Conflict("expired", "this approval has expired")
            return lane, subject
    raise Conflict("approval_closed", f"this approval has been decided, replaced or has expired; {run.standing}")


def edited_arguments(lane: Lane, subject: Subject, edits: Json | None) -> Json | None:
    """The call's proposed arguments with an approver's changes, or None if nothing changes."""
    shown = subject["validated"]
    changes = {name: value for name, value in (edits or {}).items() if name not in shown or shown[name] != value}
    if not changes:
        return None
    editable = subject["approval"]["editable"]
    if fixed := [name for name in changes if name not in editable]:
        allowed = f"only {', '.join(editable)}" if editable else "no argument"
        raise BadInput("not_editable", f"args.{fixed[0][:80]} cannot be edited: this approval allows {allowed}")
    proposed = lane.call(subject["id"])["args"] or {}
    while isinstance(proposed, str):
        proposed = json.loads(proposed, parse_float=str) if proposed.strip() else {}
    return {**(proposed or {}), **changes}


def vote(draft: Draft, ballot: Vote, *, self_approval: bool) -> None:
    run = draft.run
    lane, subject = find_open(run, ballot.approval_id, draft.now)
    approval = subject["approval"]
    if ballot.by in (run.principal, run.via) and not (self_approval or approval["self_approval"]):
        raise Forbidden("self_approval", "whoever started a run has no vote on it")
    groups = {need["group"] for need in approval["needs"]}
    if None not in groups and groups.isdisjoint(ballot.groups):
        raise Forbidden("not_in_group", f"this approval is for members of {', '.join(sorted(map(str, groups)))}")
    args = edited_arguments(lane, subject, ballot.args)
    if ballot.decision == "approve" and args is None and any(each["by"] == ballot.by for each in approval["votes"]):
        return  # one vote each: saying so again changes nothing
    fact = Voted(
        type="vote",
        approval_id=ballot.approval_id,
        call_id=subject["id"],
        decision=ballot.decision,
        by=ballot.by,
        groups=list(ballot.groups),
        comment=ballot.comment,
    )
    if args is not None and ballot.decision == "approve":
        fact["args"] = args
    draft.add(fact, lane.branch)
