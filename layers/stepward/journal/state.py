"""A run's state: the fold of its journal. Only `fold.apply` changes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, Self, TypedDict, get_args

from stepward.definition.graph import branch_of
from stepward.formats import Json
from stepward.journal import facts
from stepward.journal.calls import Call, Phase, Result, Subject, approval_is
from stepward.journal.facts import Ending, Pause, WaitReason
from stepward.journal.invariants import Amounts, Evidence, Past, Ran, Reserved
from stepward.journal.memory import File, Items, Memo, Message, Note, Round, Signal, Undoing
from stepward.journal.proposals import Proposal, Request
from stepward.ledger import GENESIS
from stepward.values.plain import EXACT

#: Raise it whenever a field changes. A snapshot of another shape is ignored, and the journal is folded from its start.
SHAPE = 9

PAUSES: tuple[Pause, ...] = get_args(Pause)
RunStatus = Literal["running", "paused", Ending]
Halt = Literal["cancel", "pause"]


class Wait(TypedDict):
    reason: WaitReason
    until: float


class EarlierState(TypedDict):
    """The state that a body's first `requests` were made from."""

    requests: int
    state: Json
    #: It was edited for a restart, so those requests may rest on the next state instead, if they come out the same.
    optional: bool


class Frame(TypedDict):
    stage: str
    turns: int
    memo: Memo


class Outage(TypedDict):
    """The attempts in a row at which the model was unavailable, and what the latest said."""

    attempts: int
    throttled: bool
    asks: float


class Spent(TypedDict):
    tokens: int
    tool_calls: int
    responses: int


class Resolved(TypedDict):
    """A finished batch in which an operator gave a result, kept so that they can correct it."""

    calls: list[Call]
    #: Its index in the lane's `rounds`, or None if a model asked for it.
    round: int | None


class Cancelling(TypedDict):
    message: str
    is_cleaning: bool


def count_call(ran: dict[str, Ran], name: str, amounts: Amounts, times: int = 1) -> None:
    tool = ran.setdefault(name, {"count": 0, "totals": {}})
    tool["count"] += times
    for argument, amount in amounts.items():
        tool["totals"][argument] = str(EXACT.fma(Decimal(amount), times, Decimal(tool["totals"].get(argument, 0))))


@dataclass
class Lane:
    """One line of work through one visit to a stage: the run's main line, or one of the stage's branches."""

    stage: str
    branch: str = ""
    #: The `seq` of the policy record that last routed this lane, and of the one before. They fence late Lambdas.
    step: int = 0
    previous_step: int = -1
    route: facts.Routed | None = None
    entered: bool = False
    past_breakpoint: bool = False
    turns: int = 0
    #: Replies in a row that could not be used.
    strikes: int = 0
    outage: Outage | None = None
    #: What a model or a body has proposed, and policy has yet to judge.
    proposal: Proposal | None = None
    #: The batch.
    calls: list[Call] = field(default_factory=list)
    #: The accepted request that is being carried out.
    pending: Request | None = None
    sign_off: Subject | None = None
    resolved: Resolved | None = None
    #: The edge to take once the batch is done.
    then: facts.EdgeDue | None = None
    wait: Wait | None = None
    #: The conversation as models see it, already cut to the longest window that any stage uses.
    history: list[Message] = field(default_factory=list)
    forgotten: int = 0
    #: For replay: the user's message and the run's count of files when the body began, its finished requests, and what
    #: it said or read.
    message: str = ""
    files: int = 0
    rounds: list[Round] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    #: One for each edit by an operator.
    earlier_states: list[EarlierState] = field(default_factory=list)
    #: The request that a restart withdrew because of an edit: by its digest, its place among the rounds.
    withdrawn: dict[str, int] = field(default_factory=dict)
    memo: Memo = field(default_factory=lambda: Memo())
    #: The result of the latest request that no body made.
    answer: Any = None
    #: The result of the call that has ended this visit's work.
    final: Result | None = None
    #: How a branch finished.
    outcome: facts.BranchOutcome | None = None
    #: Of the main line, in a stage that works through a list. A branch there has an item's index and key.
    items: Items | None = None
    item: int | None = None
    item_key: str = ""
    undoing: Undoing | None = None

    @property
    def key(self) -> str:
        return f"{self.stage}.{branch_of(self.branch)}" if self.branch else self.stage

    @property
    def has_failed(self) -> bool:
        return self.outcome is not None and "fallback" in self.outcome

    @property
    def is_busy(self) -> bool:
        """Whether policy has a proposal, a batch or an edge to deal with."""
        return bool(self.proposal or self.calls or self.then)

    @property
    def batch_had_effect(self) -> bool:
        return any(call["result"].get("happened") for call in self.calls_in("done"))

    def awaits(self, kind: Literal["calls", "generate", "ask", "sleep", "signal", "undo", "settle", "manual"]) -> bool:
        return self.pending is not None and self.pending["kind"] == kind

    def waits_for(self, *reasons: WaitReason) -> bool:
        return self.wait is not None and self.wait["reason"] in reasons

    def call(self, call_id: str) -> Call:
        return next(call for call in self.calls if call["id"] == call_id)

    def calls_in(self, *phases: Phase) -> list[Call]:
        return [call for call in self.calls if call["phase"] in phases]

    def subject(self, call_id: str) -> Subject:
        return self.sign_off or self.call(call_id)

    def open_approvals(self) -> list[Subject]:
        """What waits for people."""
        subjects = [self.sign_off] if self.sign_off else self.calls_in("allowed")
        return [each for each in subjects if approval_is(each, "open")]

    @property
    def approvals_close(self) -> float:
        """The first of its open approvals to expire ends them all."""
        return min(each["approval"]["until"] for each in self.open_approvals())


@dataclass
class Run:
    run_id: str
    seq: int = -1
    head: str = GENESIS
    workflow: str = ""
    definition: str = ""
    manifest: str = ""
    machine: str = ""
    #: The Lambda versions of the current execution. Empty until it begins.
    versions: dict[str, str] = field(default_factory=dict)
    principal: str = ""
    #: The backend that started the run for `principal`, if one did.
    via: str = ""
    tenant: str = ""
    claims: Json = field(default_factory=dict)
    #: Whoever has forked, edited or moved it or its parent, or has put words in the user's or a tool's mouth.
    steered_by: list[str] = field(default_factory=list)
    created_at: str = ""
    #: A keyed hash of the request that created the run.
    request: str = ""
    #: The business key.
    key: str = ""
    parent_run_id: str | None = None
    #: The run that this one descends from by forks, or itself. The family shares a vault key.
    root: str = ""
    epoch: int = 1
    epoch_at: float = 0
    #: The history events of the current Standard execution: as last counted, and estimated since.
    events: int = 0
    #: The `seq` of the latest record that should wake the machine.
    last_input: int = 0
    #: How many messages each lane's history holds. None is all.
    window: int | None = None

    lanes: dict[str, Lane] = field(default_factory=dict)
    #: The visits that digressions have put aside, oldest first.
    stack: list[Frame] = field(default_factory=list)
    state: Json = field(default_factory=dict)
    slots: Json = field(default_factory=dict)
    missing_slots: list[str] = field(default_factory=list)
    message: str = ""
    #: `message` answered no question, and has not been searched for slots.
    unread: bool = False
    #: The `seq` of the record that last asked the user something, or answered.
    asked_at: int = 0
    files: list[File] = field(default_factory=list)
    takes_files: bool = False
    #: Those that no stage has yet asked for, oldest first.
    signals: list[Signal] = field(default_factory=list)
    #: Finished visits to each stage.
    visits: dict[str, int] = field(default_factory=dict)
    #: The ordinary edges taken, as "stage:next", since that stage was last entered. Only these pass a gate.
    passed: list[str] = field(default_factory=list)
    #: By lane key.
    spent: dict[str, Spent] = field(default_factory=dict)
    tokens: facts.Usage = field(default_factory=lambda: facts.Usage(input=0, output=0))
    #: By tool: the count of calls that ran, and the totals of their numeric arguments.
    ran: dict[str, Ran] = field(default_factory=dict)
    call_count: int = 0
    #: By invariant, then by key, oldest first. Only so many are kept for each, and some invariants have had more.
    evidence: dict[str, dict[str, Evidence]] = field(default_factory=dict)
    evidence_kept: int | None = 8
    evidence_dropped: list[str] = field(default_factory=list)
    #: By call id: reservations that have yet to be given back, or taken again.
    owed: dict[str, Reserved] = field(default_factory=dict)
    #: By tool: the latest calls, if a rule reads them.
    past: dict[str, list[Past]] = field(default_factory=dict)
    #: How the latest move in a runbook ended.
    last_move: facts.LastMove | None = None

    breakpoints: list[str] = field(default_factory=list)
    #: Requests that policy carries out at its next step: who asked to pause, where to go, how to end.
    paused_by: str | None = None
    goto: facts.GotoRequested | None = None
    closing: facts.Closing | None = None
    #: In a workflow with `on_cancel`. It outlasts a failure, so that a resume finishes the clean-up.
    cancelling: Cancelling | None = None
    ending: facts.Ended | None = None
    #: The `seq` of the record that holds `ending`.
    ended_at: int = 0
    erased: bool = False
    #: Only of a run that does not exist: a record of its deletion stands in its place.
    deleted: bool = False
    #: The latest tokens of `Vaulted` fields in results. The API looks for their values in what people write.
    vaulted: list[str] = field(default_factory=list)
    #: Recent idempotency keys of messages and signals, each with a keyed hash of its request.
    keys: dict[str, str] = field(default_factory=dict)
    #: The `seq` of each record that holds one of the latest messages or tool results.
    shown: dict[str, list[int]] = field(default_factory=lambda: {"messages": [], "tool_results": []})

    @property
    def main(self) -> Lane:
        return self.lanes[""]

    @property
    def exists(self) -> bool:
        return self.seq >= 0

    @property
    def branches(self) -> list[Lane]:
        return [lane for lane in self.lanes.values() if lane.branch]

    def live_lanes(self) -> Iterator[Lane]:
        """The lanes that may still write. One failed branch fences them all."""
        if self.ending:
            return
        yield self.main
        if not any(lane.has_failed for lane in self.branches):
            yield from self.branches

    def lane_at(self, epoch: int, branch: str, step: int) -> Lane | None:
        """The lane that a Task belongs to, unless the run has moved on without it."""
        lane = next((lane for lane in self.live_lanes() if lane.branch == branch), None)
        return lane if lane and epoch == self.epoch and lane.step == step else None

    @property
    def paused_for(self) -> Pause | None:
        waits = {lane.wait["reason"] for lane in self.live_lanes() if lane.wait}
        if self.closing:
            waits &= {"outcome_unknown"} if self.closes_to_clean_up else set()
        return next((reason for reason in PAUSES if reason in waits), None)

    @property
    def has_calls_in_flight(self) -> bool:
        return any(lane.calls_in("dispatched") for lane in self.lanes.values())

    @property
    def closes_to_clean_up(self) -> bool:
        """Whether it is closing only its stage, to take `on_cancel`."""
        return bool(self.cancelling and self.closing and self.closing["status"] == "cancelled")

    @property
    def status(self) -> RunStatus:
        return self.ending["status"] if self.ending else "paused" if self.paused_for else "running"

    @property
    def requested(self) -> Halt | None:
        """What someone has asked for, and the run has yet to do."""
        if self.ending:
            return None
        if self.cancelling or (self.closing and self.closing["status"] == "cancelled"):
            return "cancel"
        return "pause" if self.paused_by and not self.closing and self.paused_for != "request" else None

    @property
    def standing(self) -> str:
        """For a refusal's message."""
        now = f"paused for {self.paused_for}" if self.paused_for else "ending" if self.closing else self.status
        return f"the run is {now}"

    @property
    def attempts(self) -> dict[str, int]:
        """Moves that a runbook's worker has asked for in this visit. A resume or a fork gives fresh allowances."""
        memo = self.main.memo
        return memo.get("attempts", {}) if memo.get("since") == self.epoch_at else {}

    def is_party(self, principal: str) -> bool:
        """Whether they have had a hand in what the run asks for, and so may not be the one to approve it."""
        return principal in (self.principal, self.via, *self.steered_by)

    def open_approvals(self) -> list[tuple[Lane, Subject]]:
        lanes = () if self.closing or self.goto else self.live_lanes()
        return [(lane, subject) for lane in lanes for subject in lane.open_approvals()]

    def open_confirmation(self) -> Call | None:
        """The call that the next message would be about."""
        asked = (
            call for call in self.main.calls_in("allowed") if "reply" not in call.get("confirmation", {"reply": ""})
        )
        return next(asked, None) if self.paused_for == "reply" else None

    def to_json(self) -> Json:
        return {**vars(self), "lanes": {name: vars(lane) for name, lane in self.lanes.items()}}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return cls(**{**data, "lanes": {name: Lane(**lane) for name, lane in data["lanes"].items()}})
