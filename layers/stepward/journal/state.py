"""A run's state: the fold of its journal. Only `fold.apply` changes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from stepward.formats import Json
from stepward.ledger import GENESIS

#: Raise it whenever a field changes. A snapshot of another shape is ignored, and the journal is folded from its start.
SHAPE = 1

#: The waits that people see, most pressing first. A run that sleeps, or waits for a tool's claim, is still running.
PAUSES = ("outcome_unknown", "approval", "reply", "breakpoint", "request", "worker")


@dataclass
class Lane:
    """One line of work through one visit to a stage: the run's main line, or a branch of a `Parallel`."""

    stage: str
    branch: str = ""
    #: The `seq` of the policy record that last routed this lane, and of the one before. They fence late Lambdas.
    step: int = 0
    previous_step: int = -1
    route: Json | None = None
    entered: bool = False
    #: An operator has let this visit past its breakpoint.
    released: bool = False
    turns: int = 0
    #: Replies in a row that could not be used.
    strikes: int = 0
    #: What a model or a body has proposed, and policy has yet to judge.
    proposal: Json | None = None
    #: The batch. A call's `state` goes proposed -> allowed -> dispatched -> (unknown ->) done.
    calls: list[Json] = field(default_factory=list)
    #: The accepted request that is being carried out: calls, generate, ask, sleep or settle.
    pending: Json | None = None
    #: The edge to take once the batch is done.
    then: Json | None = None
    wait: Json | None = None
    #: The conversation as models see it, already cut to the longest window that any stage uses.
    history: list[Json] = field(default_factory=list)
    forgotten: int = 0
    #: For replay: the user's message when the body began, its finished requests, and what it said or read.
    message: str = ""
    rounds: list[Json] = field(default_factory=list)
    notes: list[Json] = field(default_factory=list)
    #: For each edit by an operator: how many requests the body had made, and the state until then.
    earlier_states: list[list[Any]] = field(default_factory=list)
    #: The working memory of a collecting stage or a runbook node, for this visit.
    memo: Json = field(default_factory=dict)
    #: An agent's latest answer, or the result of a collecting stage's latest request.
    answer: Any = None
    #: How a branch finished: {"value"} or {"fallback", "message"}.
    outcome: Json | None = None

    @property
    def key(self) -> str:
        return f"{self.stage}.{self.branch}" if self.branch else self.stage

    def call(self, call_id: str) -> Json:
        return next(call for call in self.calls if call["id"] == call_id)

    def calls_in(self, *states: str) -> list[Json]:
        return [call for call in self.calls if call["state"] in states]

    def open_approvals(self) -> list[Json]:
        """The calls that wait for people."""
        return [call for call in self.calls_in("allowed") if call.get("approval", {}).get("status") == "open"]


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
    created_at: str = ""
    #: A keyed hash of the request that created the run.
    request: str = ""
    parent_run_id: str | None = None
    #: The run that this one descends from by forks, or itself. The family shares a vault key.
    root: str = ""
    epoch: int = 1
    epoch_at: float = 0
    #: An estimate of the current execution's history events.
    events: int = 0
    #: The `seq` of the latest record that should wake the machine.
    last_input: int = 0
    keep: int | None = None

    lanes: dict[str, Lane] = field(default_factory=dict)
    #: The visits that digressions have put aside, oldest first.
    stack: list[Json] = field(default_factory=list)
    state: Json = field(default_factory=dict)
    slots: Json = field(default_factory=dict)
    missing_slots: list[str] = field(default_factory=list)
    message: str = ""
    #: `message` answered no question, and has not been searched for slots.
    unread: bool = False
    #: Finished visits to each stage.
    visits: dict[str, int] = field(default_factory=dict)
    #: The ordinary edges taken, as "stage:next". Only these pass a gate.
    passed: list[str] = field(default_factory=list)
    #: By lane key: tokens, tool calls and model responses.
    spent: dict[str, Json] = field(default_factory=dict)
    tokens: dict[str, int] = field(default_factory=lambda: {"input": 0, "output": 0})
    #: By tool: the count of calls that ran, and the totals of their numeric arguments.
    ran: dict[str, Json] = field(default_factory=dict)
    call_count: int = 0
    #: How the latest move in a runbook ended.
    last_move: Json | None = None

    breakpoints: list[str] = field(default_factory=list)
    #: Requests that policy carries out at its next step: who asked to pause, where to go, how to end.
    hold: str | None = None
    goto: Json | None = None
    closing: Json | None = None
    ending: Json | None = None
    erased: bool = False
    #: Recent idempotency keys of messages, each with a keyed hash of its request.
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
        if not any(lane.outcome and "fallback" in lane.outcome for lane in self.branches):
            yield from self.branches

    def lane_at(self, epoch: int, branch: str, step: int) -> Lane | None:
        """The lane that a Task belongs to, unless the run has moved on without it."""
        lane = next((lane for lane in self.live_lanes() if lane.branch == branch), None)
        return lane if lane and epoch == self.epoch and lane.step == step else None

    @property
    def paused_for(self) -> str | None:
        waits = {lane.wait["for"] for lane in self.live_lanes() if lane.wait}
        return None if self.closing else next((reason for reason in PAUSES if reason in waits), None)

    @property
    def status(self) -> str:
        return str(self.ending["status"]) if self.ending else "paused" if self.paused_for else "running"

    def open_approvals(self) -> list[tuple[Lane, Json]]:
        lanes = () if self.closing or self.goto else self.live_lanes()
        return [(lane, call) for lane in lanes for call in lane.open_approvals()]

    def to_json(self) -> Json:
        return {**vars(self), "lanes": {name: vars(lane) for name, lane in self.lanes.items()}}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return cls(**{**data, "lanes": {name: Lane(**lane) for name, lane in data["lanes"].items()}})
