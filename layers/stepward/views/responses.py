"""The shapes of the API's answers. The OpenAPI document is made from them, docstrings and all."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict  # before Python 3.12, pydantic reads only this one

from stepward.formats import Json
from stepward.journal.calls import Ballot, Status
from stepward.journal.facts import Pause, WaitReason
from stepward.journal.state import Halt, RunStatus

#: The first nine are an approval's. It is "overtaken" if a run has moved on by nobody's hand.
Event = Literal[
    "open", "approved", "denied", "edited", "replaced", "expired", "withdrawn", "cancelled", "moved",
    "replied", "signalled", "resolved", "resumed", "overtaken",
]  # fmt: skip
CallStatus = Literal["waiting", "held", "due", "sent", "happened", "failed", "unknown", "not_run"]


class CallOutcome(TypedDict):
    name: str
    status: CallStatus
    """While it is "due" or "sent", ask again."""
    args: NotRequired[Any]
    """As they now stand, cut to 4 KB."""
    reason: NotRequired[str]
    """Why it was not run, or failed."""


class Outcome(TypedDict):
    """What has happened. A callback link gives no name, id, time, comment, arguments or reason."""

    event: Event
    text: str
    """For people."""
    run_id: NotRequired[str]
    by: NotRequired[list[str]]
    at: NotRequired[str]
    comment: NotRequired[str]
    """That of a denial or an edit."""
    call: NotRequired[CallOutcome]
    open_approval_id: NotRequired[str]
    """The approval that the call waits for now."""


class Repeatable(TypedDict):
    call_id: str
    name: str
    args: Any
    """Cut to 1 KB."""


class Problem(TypedDict):
    """RFC 9457."""

    type: str
    title: str
    status: int
    code: str
    detail: str
    outcome: NotRequired[Outcome]
    """What happened instead, if the request came too late."""
    calls: NotRequired[list[Repeatable]]
    """Those that a resume, a fork or a goto must acknowledge."""


class File(TypedDict):
    name: str
    media_type: str
    size: int
    sha256: str


class ChatMessage(TypedDict):
    role: Literal["user", "assistant"]
    content: str
    files: NotRequired[list[File]]
    truncated: NotRequired[bool]


class Remark(TypedDict):
    """What the model said beside its calls."""

    content: str
    messages_before: int
    results_before: int
    """How many of the run's `tool_results` came before it. Those of its own calls come next."""
    truncated: NotRequired[bool]


class Items(TypedDict):
    done: int
    count: int


class Activity(TypedDict):
    doing: Literal["working", "model", "tools", "sleeping", "waiting"]
    """It is "working" in a stage's own code, and between steps."""
    tools: NotRequired[list[str]]
    """The name of each call that has been sent and has not returned."""
    waiting_for: NotRequired[WaitReason]
    signal: NotRequired[str]
    until: NotRequired[str]
    """When the sleep ends, or the wait runs out."""
    items: NotRequired[Items]
    """Only in a `ForEach`."""
    undoing: NotRequired[bool]
    cancelling: NotRequired[bool]


class ToolResult(TypedDict):
    call_id: str
    name: str
    args: Any
    status: Literal[Status, "unknown"]
    data: Any
    messages_before: int
    """How many of the run's `messages` came before this result."""
    idempotency_key: NotRequired[str | None]
    """What the tool was given. Only while unresolved."""
    tries: NotRequired[int]
    """How often the tool was run. Only while unresolved."""
    unstored: NotRequired[bool]
    """The call happened, but `data` only says why its result could not be kept."""
    truncated: NotRequired[bool]


class Edit(TypedDict):
    by: str
    name: str
    """The argument that was changed."""
    before: Any
    after: Any


class Evidence(TypedDict):
    """An earlier call that an `After` has held this one to."""

    invariant: str
    call_id: str
    name: str
    args: Json
    """Those that the two calls share."""
    result: Json
    """What the invariant reads of it, by path. The path of the whole is empty."""
    at: str
    left: NotRequired[dict[str, str]]
    """By `at_most` argument: what was left of its bound before this call."""


class Limit(TypedDict):
    """A `Limit` that a call counts towards, as it stands now."""

    invariant: str
    amount: str
    """What the call would take."""
    used: str
    """With the calls before it in its batch."""
    most: str | None
    """Null, as is `left`, if the call is being asked about for passing it."""
    left: str | None


class Comment(TypedDict):
    by: str
    text: str


class Missing(TypedDict):
    group: str | None
    votes: int
    or_group: NotRequired[str]
    """The group that it has been escalated to."""


class OtherCall(TypedDict):
    name: str
    args: Any
    """Cut to 400 bytes."""
    status: Literal["waiting", "ready", "refused", "done"]
    expires_at: NotRequired[str]


class Batch(TypedDict):
    size: int
    others: list[OtherCall]
    """Five at most, those nearest to expiry first."""


class Confirmation(TypedDict):
    confirmation_id: str
    call_id: str
    name: str
    args: Json
    question: str
    expires_at: str
    truncated: NotRequired[bool]


class Approval(TypedDict):
    approval_id: str
    run_id: str
    workflow: str
    tenant: NotRequired[str]
    call_id: str
    name: str
    args: Json
    reason: str
    already_ran: int
    """Calls of this tool that have happened, with those that were acknowledged."""
    edits: NotRequired[list[Edit]]
    """Oldest first. A callback link does not show them, nor `comments`, `files`, `batch` or `limits`."""
    comments: NotRequired[list[Comment]]
    files: NotRequired[list[File]]
    """The run's."""
    batch: NotRequired[Batch]
    """Only if the call was asked for with others."""
    limits: NotRequired[list[Limit]]
    """Only in a GET, and only those whose runs the caller may all see."""
    evidence: NotRequired[list[Evidence]]
    votes: int
    voters: list[str]
    required: int
    groups: list[str]
    missing: list[Missing]
    """The votes still needed. One vote may count towards several entries."""
    escalated_to: NotRequired[list[str]]
    """Groups whose members may now vote too."""
    editable: list[str]
    expires_at: str
    closes_at: NotRequired[str]
    """When another of its batch expires, if that is sooner. It ends this one too."""
    truncated: NotRequired[bool]
    """Some of it is an excerpt. Get the approval by its id before deciding."""


class RunError(TypedDict):
    code: str
    message: str


class RunSummary(TypedDict):
    run_id: str
    workflow: str
    parent_run_id: str | None
    principal: str
    stage: str
    created_at: str
    status: RunStatus
    paused_for: Pause | None
    requested: NotRequired[Halt]
    """It has been asked to stop, and has not yet."""
    key: NotRequired[str]
    """The business key."""
    tenant: NotRequired[str]


class Run(RunSummary):
    definition: str
    messages: list[ChatMessage]
    tool_results: list[ToolResult]
    remarks: list[Remark]
    files: list[File]
    activity: Activity | None
    """Null once the run has ended."""
    pending_approvals: list[Approval]
    pending_confirmation: NotRequired[Confirmation]
    """Only while the next message would be the owner's word on a call."""
    state: Json
    slots: Json
    missing_slots: list[str]
    breakpoints: list[str]
    result: Any
    tokens: dict[str, int]
    error: RunError | None
    versions: dict[str, str]
    seq: int
    ledger_head: str
    node: NotRequired[Json]
    """Only in a runbook: the current node and its exits."""
    truncated: NotRequired[bool]
    """One of its own fields is an excerpt, or it has more approvals than are listed. Entries have their own mark."""


class Voted(Run):
    counted: bool
    """False if the caller had approved already."""


class Runs(TypedDict):
    runs: list[RunSummary]
    next: str | None


class Approvals(TypedDict):
    approvals: list[Approval]
    next: str | None
    unreadable: NotRequired[list[str]]
    """Runs that may be waiting too, and whose journals cannot be read."""


class Record(TypedDict):
    v: int
    run_id: str
    seq: int
    at: str
    type: str
    stage: str
    step: int
    branch: str
    epoch: int
    actor: str
    snapshot: NotRequired[str]
    body: str | None
    """JSON text. Null if it is too large for a page: read it from /body."""
    prev: str
    hash: str


class Events(TypedDict):
    events: list[Record]
    next: int | None
    """The `after` of the next page."""
    status: RunStatus
    """The run's, so that whoever follows it knows when to stop."""


class BodyPart(TypedDict):
    text: str
    next: int | None
    """The `offset` of the next part, in bytes."""


class Schemas(TypedDict):
    """The JSON Schemas of what people may have to give a run. One that is not declared is left out."""

    context: NotRequired[Json]
    signals: dict[str, Json]
    results: dict[str, Json]
    """By tool, for a resolution."""


class WorkflowGraph(TypedDict):
    definition: str
    graph: Json
    schemas: NotRequired[Schemas]
    exposure: NotRequired[dict[str, dict[str, list[str]]]]
    """For each tool with effects, the lines of `stepward verify --exposure` by their headings."""


class Workflows(TypedDict):
    workflows: dict[str, WorkflowGraph]


class Decided(TypedDict):
    approval_id: str
    decision: Ballot
    outcome: NotRequired[Outcome]


class Signalled(TypedDict):
    run_id: str
    name: str


class Upload(TypedDict):
    """Post a form to `url` with `fields`, and then the bytes as the field `file`."""

    file_id: str
    url: str
    fields: dict[str, str]
    expires_at: str


class Revealed(TypedDict):
    values: dict[str, str]


class Deletion(TypedDict):
    """All that is kept of a deleted run and its forks."""

    runs: list[str]
    """The family, its first run first."""
    at: str
    by: str
    reason: str
    tenant: NotRequired[str]


class Unreached(TypedDict):
    where: Literal["archive", "backups", "logs", "executions", "elsewhere"]
    detail: str


class Deleting(Deletion):
    status: Literal["deleting", "deleted", "partial"]
    """Send the request again while it is "deleting". It is "partial" if S3 has kept an archived ledger."""
    unreached: list[Unreached]


class Holder(TypedDict):
    """Its ids are empty if its run has been deleted."""

    run_id: str
    call_id: str
    at: str


class Freed(TypedDict):
    by: str
    reason: str
    at: str


class Key(TypedDict):
    invariant: str
    key_id: str
    per: dict[str, str]
    """What the key is made of. Each value is written as JSON, and cut short past 200 characters."""
    used: str
    """The number of calls, or their sum, in the window."""
    holders: list[Holder]
    """Only for a `OncePer`."""
    freed: Freed | None
    """The latest time that an operator freed it."""
    hashed: NotRequired[bool]
    """A run that used the key has been erased or deleted, so `per` is empty. The key counts as before."""


class Keys(TypedDict):
    keys: list[Key]
    next: str | None
