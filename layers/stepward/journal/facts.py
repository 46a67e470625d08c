"""Every fact that a record can hold. `docs/ledger.md` says what each means.

These types are the stored format: a field may be added as `NotRequired`, and none may be changed or removed.
"""

from typing import Any, Literal, NotRequired, TypedDict, get_args

from stepward.definition.graph import Effect
from stepward.definition.nodes import Check
from stepward.formats import Json
from stepward.journal.calls import Approval, Ballot, Confirmation, Need, ProposedCall, Status
from stepward.journal.invariants import Amounts, Notes
from stepward.journal.memory import CheckResult, File, Happened, Reversal, Signal
from stepward.journal.proposals import CodeProposal, Request, Stop

Ending = Literal["completed", "failed", "rejected", "cancelled"]
#: The waits that people see, most pressing first.
Pause = Literal["outcome_unknown", "approval", "reply", "signal", "breakpoint", "request", "worker"]
#: A run that sleeps, or waits for a tool's claim to end or for its model, is still running.
WaitReason = Pause | Literal["sleep", "claim", "throttle", "outage"]
Verdict = Literal["allow", "confirm", "interrupt", "reject", "invalid", "violation"]


class _Fact(TypedDict):
    branch: NotRequired[str]


class _Pins(_Fact):
    definition: str
    manifest: str


class _Steering(_Fact):
    #: The operator, who from then on has no vote.
    by: NotRequired[str]


class _OfCall(_Fact):
    call_id: str


class _Keyed(_Fact, total=False):
    #: Hashes of the idempotency key, and of the request that bore it.
    key: str
    request: str


class _Effect(_OfCall, total=False):
    #: The tool that reverses it; or the id of the call that it has reversed.
    undo: str
    undoes: str


class _Finished(_OfCall):
    """`n` counts the run's calls, and so gives results their order."""

    n: int
    name: str
    args: Any


class RunError(TypedDict):
    code: str
    message: str


class Usage(TypedDict):
    input: int
    output: int


class BranchOutcome(TypedDict, total=False):
    """Either `value`, or the other two."""

    value: Any
    fallback: str
    message: str


_Between = TypedDict("_Between", {"from": str, "to": str})


class LastMove(_Between):
    attempt: int
    passed: bool
    check: str | None
    reason: str


# The run as a whole


class Started(_Pins):
    type: Literal["started"]
    workflow: str
    stage: str
    state: Json
    #: How many messages the fold keeps.
    keep: int | None
    machine: str
    principal: str
    via: str
    created_at: str
    root: str
    request: str
    now: float
    #: With a `State`: the fields that the start gave. The others are defaults.
    given: NotRequired[list[str]]
    #: Those of them that validation changed.
    converted: NotRequired[list[str]]
    #: The business key.
    key: NotRequired[str]
    tenant: NotRequired[str]
    #: Those of the starter's token that the deployment names.
    claims: NotRequired[Json]


class Began(_Pins):
    type: Literal["began"]
    versions: dict[str, str]
    keep: int | None
    stage: str
    #: Lambdas that do not say so would ignore a message's files.
    takes_files: NotRequired[bool]


class CancelRequested(_Fact):
    """Only in a workflow with `on_cancel`."""

    type: Literal["cancel_requested"]
    message: str
    #: The run is in its clean-up already.
    is_cleaning: bool


class Closing(_Fact, RunError):
    type: Literal["closing"]
    status: Ending


class Ended(_Fact):
    type: Literal["ended"]
    status: Ending
    result: Any
    error: RunError | None


class Inherited(_Fact):
    type: Literal["inherited"]
    run_id: str
    seq: int
    hash: str
    facts: list["Fact"]


class Forked(_Steering):
    type: Literal["forked"]
    parent_run_id: str
    created_at: str
    request: str


class Restarted(_Pins):
    type: Literal["restarted"]
    epoch: int
    now: float
    tag: str
    migrated: bool
    machine: str
    #: The stage's visits and tool calls do not start again.
    keeps_counts: NotRequired[bool]
    #: The state was edited, so the body goes on from this many of its finished requests.
    rounds: NotRequired[int]


class Acknowledged(_Effect):
    type: Literal["acknowledged"]
    name: str
    amounts: Amounts
    args: NotRequired[Any]
    #: It is in this run's own history, so rules count it already.
    counted: NotRequired[bool]


class BreakpointsSet(_Fact):
    type: Literal["breakpoints_set"]
    stages: list[str]


class PauseRequested(_Fact):
    type: Literal["pause_requested"]
    by: str


class GotoRequested(_Steering):
    type: Literal["goto_requested"]
    to: str
    edge: str


class Resumed(_Fact):
    type: Literal["resumed"]


class Revealed(_Fact):
    type: Literal["revealed"]
    tokens: list[str]
    reason: str


class Erased(_Fact):
    type: Literal["erased"]


class KeyFreed(_OfCall):
    type: Literal["key_freed"]
    invariant: str
    key: str
    reason: str


RunFact = Started | Began | CancelRequested | Closing | Ended | Inherited | Forked | Restarted | Acknowledged
OperatorFact = BreakpointsSet | PauseRequested | GotoRequested | Resumed | Revealed | Erased | KeyFreed

# Moving between stages


class Routed(_Fact):
    type: Literal["routed"]
    route: str
    events: int
    #: The Express execution that was told.
    child: NotRequired[str]
    notify: NotRequired[bool]
    #: [tool, call id] of each call that is sent.
    calls: NotRequired[list[list[str]]]
    until: NotRequired[float]


class Waiting(_Fact):
    type: Literal["waiting"]
    reason: WaitReason
    until: float


class Entered(_Fact):
    type: Literal["entered"]
    stage: str


class Moved(_Fact, _Between):
    type: Literal["moved"]
    edge: str
    reason: NotRequired[str]
    goto: NotRequired[bool]


class StateSet(_Steering):
    type: Literal["state_set"]
    state: Json
    edited: NotRequired[bool]


class SlotsSet(_Fact):
    type: Literal["slots_set"]
    slots: Json
    missing: list[str]


class Branched(_Fact):
    type: Literal["branched"]
    branches: list[str]
    #: The length of the list, where the branches work through one.
    items: NotRequired[int]


class ItemBegan(_Fact):
    type: Literal["item_began"]
    index: int
    key: str
    text: str


class ItemAnswered(_Fact):
    type: Literal["item_answered"]
    index: int
    value: Any


class BranchEnded(_Fact):
    type: Literal["branch_ended"]
    outcome: BranchOutcome


StageFact = Routed | Waiting | Entered | Moved | StateSet | SlotsSet | Branched | ItemBegan | ItemAnswered | BranchEnded

# What is proposed and said


class ModelResponded(_Fact):
    type: Literal["model_response"]
    text: str
    calls: list[ProposedCall]
    usage: Usage
    stop: Stop
    model: str
    ms: int
    extra: NotRequired[Any]
    reasoning: NotRequired[str]
    #: Which one answered, where `model` stands for several.
    answered_by: NotRequired[str]
    cached: NotRequired[bool]
    trimmed: NotRequired[int]


class Proposed(_Fact):
    type: Literal["proposed"]
    proposal: CodeProposal


class Fault(_Fact, RunError):
    type: Literal["fault"]
    #: The model may answer later. If it is throttled, `retry_after` is the seconds that it asked for, or 0.
    unavailable: NotRequired[bool]
    retry_after: NotRequired[float]


class Accepted(_Fact):
    type: Literal["accepted"]
    unusable: NotRequired[str]
    ask_again: NotRequired[str]


class Requested(_Fact):
    type: Literal["requested"]
    request: Request
    turns: NotRequired[int]
    calls: NotRequired[list[ProposedCall]]


class Fulfilled(_Fact):
    type: Literal["fulfilled"]
    result: Any


class Signalled(_Steering, _Keyed, Signal):
    type: Literal["signalled"]


class UserMessage(_Steering, _Keyed):
    type: Literal["message"]
    text: str
    files: NotRequired[list[File]]
    #: It is the reply about this call, and no part of the model's conversation.
    confirms: NotRequired[str]
    yes: NotRequired[bool]


class Spoken(_Fact):
    type: Literal["heard", "said", "answered"]
    text: str


WorkerFact = ModelResponded | Proposed | Fault
TurnFact = WorkerFact | Accepted | Requested | Fulfilled | Signalled | UserMessage | Spoken

# A batch of calls, and approvals


class Decided(_OfCall, Notes):
    """A call that is "invalid" or a "violation" has only a `reason`."""

    type: Literal["decision"]
    name: str
    decision: Verdict
    reason: NotRequired[str]
    rules: NotRequired[list[str]]
    tokens: NotRequired[list[str]]
    args: NotRequired[Json]
    digest: NotRequired[str]
    #: Its success ends the stage.
    final: NotRequired[bool]
    amounts: NotRequired[Amounts]


class EdgeDue(_Fact):
    """A handoff has a `target`, and a fallback a `message`."""

    type: Literal["edge_due"]
    edge: str
    target: NotRequired[str]
    message: NotRequired[str]


class ApprovalRequested(_OfCall):
    type: Literal["approval_requested"]
    name: str
    args: Json
    approval: Approval


class ApprovalExpired(_OfCall):
    type: Literal["approval_expired"]
    approval_id: str


class ApprovalReminded(_OfCall):
    type: Literal["approval_reminder"]
    approval_id: str


class ApprovalEscalated(_OfCall):
    type: Literal["approval_escalated"]
    approval_id: str
    need: Need


class Voted(_OfCall):
    type: Literal["vote"]
    approval_id: str
    decision: Ballot
    by: str
    groups: list[str]
    comment: str
    args: NotRequired[Json]


class ConfirmationRequested(_OfCall, Confirmation):
    type: Literal["confirmation_requested"]


class Dispatched(_Fact):
    type: Literal["dispatched"]
    call_ids: list[str]
    #: Only where a call is to be evidence.
    at: NotRequired[float]


class Voided(_OfCall):
    type: Literal["voided"]
    #: Another run took what it was to reserve. It is judged again, under this id.
    again_as: NotRequired[str]


class ReservationsMoved(_OfCall):
    """A call's reservations were given back; or taken again, since it turned out to have happened."""

    type: Literal["released", "reserved_again"]
    invariants: list[str]


class UndoPlanned(_Fact):
    """Each list is newest first."""

    type: Literal["undo_planned"]
    reversals: list[Reversal]
    in_place: list[Happened]


class UndoCalled(_OfCall):
    """The plan's next reversal becomes the batch, under this id."""

    type: Literal["undo_called"]


class OutcomeUnknown(_Finished):
    type: Literal["outcome_unknown"]
    data: Any
    amounts: Amounts
    #: How often the tool was run.
    tries: NotRequired[int]


class ToolResult(_Finished, _Steering, _Effect):
    type: Literal["tool_result"]
    status: Status
    data: Any
    ms: NotRequired[int]
    effect: NotRequired[Effect]
    amounts: NotRequired[Amounts]
    handoff: NotRequired[bool]
    resolved: NotRequired[bool]
    #: The first tokens of its `Vaulted` fields.
    vaulted: NotRequired[list[str]]
    #: It replaces an earlier resolution.
    corrects: NotRequired[bool]
    #: The call happened, but `data` only says why its result could not be kept.
    unstored: NotRequired[bool]


CallFact = (
    Decided
    | EdgeDue
    | ApprovalRequested
    | ApprovalExpired
    | ApprovalReminded
    | ApprovalEscalated
    | Voted
    | ConfirmationRequested
    | Dispatched
    | Voided
    | ReservationsMoved
    | UndoPlanned
    | UndoCalled
)
ResultFact = OutcomeUnknown | ToolResult

# A runbook's moves and checks


class MoveRequested(_Fact):
    type: Literal["move_requested"]
    to: str
    attempt: int
    note: str
    confirmed: bool


class CheckBegan(_Fact):
    type: Literal["check_began"]
    id: str
    ask: str


class Checked(_Fact, CheckResult):
    type: Literal["checked"]


class EntryFailed(_Fact):
    type: Literal["entry_failed"]


class MoveEnded(_Fact, LastMove):
    type: Literal["move_ended"]
    #: What a model that works at the node is told.
    tell: NotRequired[str]


class ChecksAdded(_Fact):
    type: Literal["checks_added"]
    checks: list[Check]
    basis: Any


CheckFact = MoveRequested | CheckBegan | Checked | EntryFailed | MoveEnded | ChecksAdded

Fact = RunFact | OperatorFact | StageFact | TurnFact | CallFact | ResultFact | CheckFact


def names_of(group: object) -> list[str]:
    """The `type` of each fact in one of the unions above."""
    return [name for each in get_args(group) for name in get_args(each.__annotations__["type"])]
