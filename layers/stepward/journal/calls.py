"""A call as the journal knows it, and the approval that it, or a sign-off, may wait for."""

from collections.abc import Collection
from typing import Any, Literal, NotRequired, TypedDict

from stepward.formats import Json
from stepward.journal.invariants import Amounts, Notes, Ran, Reserved

#: proposed -> allowed -> dispatched -> (unknown ->) done. A call that is denied or invalid goes straight to done.
Phase = Literal["proposed", "allowed", "dispatched", "unknown", "done"]
Status = Literal["ok", "error", "denied"]
Finish = Literal["ok", "error", "unknown"]
Ballot = Literal["approve", "deny"]
ApprovalStatus = Literal["open", "approved", "denied", "edited", "outdated"]


class Need(TypedDict):
    """What one rule asks of an approval."""

    approvers: int
    group: str | None
    #: After so many seconds, this group's votes count too.
    escalate_after: NotRequired[float]
    escalate_to: NotRequired[str]


class Voter(TypedDict):
    by: str
    groups: list[str]


class Terms(TypedDict):
    needs: list[Need]
    reason: str
    editable: list[str]
    self_approval: bool
    timeout: float
    remind_after: NotRequired[float]


class Approval(Terms):
    """The fold adds `args`, `status`, `reminded` and, after a denial, `comment`."""

    approval_id: str
    digest: str
    until: float
    votes: list[Voter]
    #: A state edit makes it "outdated" if it has votes, and even without any if its tool or prompt reads the state.
    #: One that lacks this is waited for by a policy Lambda that would not ask again.
    reads_state: NotRequired[bool]
    #: Those of its needs that have been escalated.
    escalated: NotRequired[list[Need]]
    reminded: NotRequired[bool]
    args: NotRequired[Json]
    status: NotRequired[ApprovalStatus]
    comment: NotRequired[str]


class Subject(Notes):
    """What people are asked to approve: a call, or a sign-off, which is nothing more than this."""

    id: str
    #: Its place among all that the run has asked for.
    n: int
    name: str
    validated: NotRequired[Json]
    approval: NotRequired[Approval]
    #: Whoever last changed the arguments, until the next approval opens with their vote.
    editor: NotRequired[Voter]
    #: The approval that an edit closed. Later ones ask for at least as much.
    before_edit: NotRequired[Approval]


class ProposedCall(TypedDict):
    """`args` is whatever was sent. The call gets its `id` when it is recorded."""

    id: NotRequired[str]
    name: str
    args: Any


class Result(TypedDict):
    status: Status
    data: Any
    #: Only if it is "ok": whether it had an effect.
    happened: NotRequired[bool]
    #: Only if it is "ok": `data` is not the tool's result, and says why.
    unstored: NotRequired[bool]


class Confirmation(TypedDict):
    """The fold adds the owner's `reply`, and whether it is a `yes`."""

    confirmation_id: str
    questions: list[str]
    digest: str
    until: float
    reply: NotRequired[str]
    yes: NotRequired[bool]


class Call(Subject):
    args: Any
    phase: Phase
    #: The id that the conversation knows it by. `id` changes when a run is restarted.
    ref: str
    digest: NotRequired[str]
    amounts: NotRequired[Amounts]
    tokens: NotRequired[list[str]]
    #: Its success ends the stage.
    final: NotRequired[bool]
    #: The state has changed since it was allowed.
    stale: NotRequired[bool]
    dispatches: NotRequired[int]
    #: An operator gave its result.
    resolved: NotRequired[bool]
    result: NotRequired[Result]
    confirmation: NotRequired[Confirmation]
    reserved: NotRequired[Reserved]
    #: If it is to be evidence: when it was sent, and by key the calls that have finished since.
    sent_at: NotRequired[float]
    meanwhile: NotRequired[dict[str, Ran]]
    #: It has been counted against its evidence.
    has_used: NotRequired[bool]
    #: The id of the call that it reverses.
    undoes: NotRequired[str]


class Finished(TypedDict):
    """What a tool's Lambda leaves beside the grant."""

    status: Finish
    data: Any
    ms: NotRequired[int]
    unstored: NotRequired[bool]
    #: The first tokens of its `Vaulted` fields.
    vaulted: NotRequired[list[str]]
    #: New personal data in the result, on its way to the vault.
    ciphertexts: NotRequired[dict[str, str]]


class Outcome(TypedDict):
    """What a dispatched call's grant says. It is "crowded_out" if another run took what it was to reserve."""

    state: Literal["open", "claimed", "void", "crowded_out", "done"]
    #: Of an "open" one: a Lambda has claimed it before.
    tried: NotRequired[bool]
    #: Of a "claimed" one.
    deadline: NotRequired[float]
    #: Of a "done" one.
    finished: NotRequired[Finished]
    #: Of a "done" one: how often it was claimed.
    tries: NotRequired[int]


def escalated_to(approval: Approval) -> list[str]:
    return list(dict.fromkeys(need["escalate_to"] for need in approval.get("escalated", ())))


def may_meet(approval: Approval, need: Need, groups: Collection[str]) -> bool:
    """Whether a member of these groups counts towards a need. An escalation widens only the need that asked for it."""
    is_escalated = need in approval.get("escalated", ()) and need["escalate_to"] in groups
    return need["group"] is None or need["group"] in groups or is_escalated


def votes_lacking(approval: Approval, need: Need) -> int:
    return max(0, need["approvers"] - sum(may_meet(approval, need, vote["groups"]) for vote in approval["votes"]))


def is_met(approval: Approval) -> bool:
    """Each rule that interrupted has its own number of votes, from its own group."""
    return not any(votes_lacking(approval, need) for need in approval["needs"])


def approval_is(subject: Subject, status: ApprovalStatus) -> bool:
    return "approval" in subject and subject["approval"]["status"] == status
