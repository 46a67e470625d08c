"""One lane's view of a draft, and the ways out of a stage: edges, fallbacks, waits and endings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from stepward.definition.graph import FALLBACKS, MAX_DIGRESSION_DEPTH, ON_CANCEL, Edge, Effect, Graph, Stage
from stepward.definition.manifest import Manifest
from stepward.engine.kind import Kind
from stepward.journal.calls import Call, ProposedCall, Status
from stepward.journal.facts import Ending, Fact, Moved, RunError, ToolResult, WaitReason
from stepward.journal.fold import Draft
from stepward.journal.memory import Undoing
from stepward.journal.state import Lane, Run, Spent

#: What the state machine's Choice matches. A function that returns one has decided, and the step is over.
Route = str
#: How many calls a message lists.
_NAMED = 20


@dataclass(frozen=True)
class Place:
    """Where in the state machines a policy step is taken."""

    #: The id of its Express execution, if it is in one, and whether this is that one's first step.
    child: str = ""
    is_first: bool = False
    #: How far the Standard execution's history has turned out to be ahead of the run's estimate.
    uncounted: int = 0


@dataclass
class Step:
    draft: Draft
    manifest: Manifest
    kinds: Mapping[str, Kind]
    branch: str = ""
    place: Place = Place()

    @property
    def run(self) -> Run:
        return self.draft.run

    @property
    def lane(self) -> Lane:
        return self.run.lanes[self.branch]

    @property
    def graph(self) -> Graph:
        return self.manifest.graph

    @property
    def stage(self) -> Stage:
        return self.graph.stage(self.lane.stage, self.branch)

    @property
    def kind(self) -> Kind:
        return self.kinds[self.stage.kind]

    @property
    def now(self) -> float:
        return self.draft.now

    @property
    def spent(self) -> Spent:
        return self.run.spent.get(self.lane.key, {"tokens": 0, "tool_calls": 0, "responses": 0})

    @property
    def longest_window(self) -> int | None:
        """How much history the fold must keep."""
        sizes = [stage.max_history for _, stage in self.graph.lanes if self.kinds[stage.kind].converses]
        return None if None in sizes else max((size for size in sizes if size), default=1)

    def on(self, branch: str) -> Self:
        return replace(self, branch=branch)

    def add(self, fact: Fact) -> None:
        self.draft.add(fact, self.branch)

    def new_id(self, index: int) -> str:
        """Unique in a family of runs: a fork's history holds its parent's ids."""
        fork = f"_{self.run.run_id[-8:]}" if self.run.parent_run_id else ""
        return f"c{self.draft.seq}_{index}{fork}"

    def named(self, calls: list[ProposedCall]) -> list[ProposedCall]:
        return [{"id": self.new_id(index), **call} for index, call in enumerate(calls)]

    def result(self, call: Call, status: Status, data: Any, *, handoff: bool = False) -> None:
        """For a call that no tool has run."""
        fact = result_of(call, status, data)
        if handoff:
            fact["handoff"] = True
        self.add(fact)

    def mark_effect(self, call: Call, fact: ToolResult, effect: Effect) -> None:
        """Mark the result of a call that is no read. Its undo is recorded, so that no later deploy can lose it."""
        fact.update({"effect": effect, "amounts": call["amounts"]})
        if undo := self.graph.undo_of(call["name"]):
            fact["undo"] = undo

    def deny_the_rest(self, reason: str) -> None:
        """Give each call that will not run its result, so that no later model request lacks one."""
        for call in self.lane.calls_in("proposed", "allowed"):
            self.result(call, "denied", {"error": f"not run: {reason}"})

    def wait(self, reason: WaitReason, until: float) -> Route:
        if self.lane.wait != {"reason": reason, "until": until}:
            self.add({"type": "waiting", "reason": reason, "until": until})
        return "wait"

    def deadline(self, reason: WaitReason, seconds: float) -> float:
        """When a wait runs out: the time that it was first given, however often the machine is woken."""
        wait = self.lane.wait
        return wait["until"] if wait and wait["reason"] == reason else self.now + seconds

    def move(self, edge: Edge, reason: str | None = None, *, goto: bool = False) -> Route:
        if edge not in self.stage.edges:
            return self.end("failed", "undeclared_transition", f"{self.lane.stage!r} has no edge to {edge.target!r}")
        if self.run.cancelling and edge.kind != "digress" and self.graph.stage(edge.target).edge(ON_CANCEL):
            return self.end("cancelled")  # its clean-up leads back to the work
        if edge.kind == "digress" and len(self.run.stack) >= MAX_DIGRESSION_DEPTH:
            message = f"digressions nest {MAX_DIGRESSION_DEPTH} deep at most, and {edge.target!r} would be one more"
            return self.fall_back("on_error", message, code="digression_overflow")
        self.deny_the_rest(reason or f"the run left {self.lane.stage}")
        fact: Moved = {"type": "moved", "from": self.lane.stage, "to": edge.target, "edge": edge.kind}
        if reason is not None:
            fact["reason"] = reason
        if goto:
            fact["goto"] = True
        self.add(fact)
        return edge.route

    def go_on(self, result: Any) -> Route:
        """Take the stage's ordinary edge, or complete the run."""
        edge = self.stage.edge("to")
        return self.move(edge) if edge else self.end("completed", result=result)

    def pop(self) -> Route:
        if not self.run.stack:
            return self.end("failed", "undeclared_transition", f"{self.lane.stage!r} popped outside a digression")
        self.add({"type": "moved", "from": self.lane.stage, "to": self.run.stack[-1]["stage"], "edge": "pop"})
        return "pop"

    def fall_back(self, kind: str, message: str, code: str = "") -> Route:
        """Take a fallback edge, or end as the run does without one. A branch leaves that to its parent."""
        if self.branch:
            self.add({"type": "branch_ended", "outcome": {"fallback": kind, "message": message}})
            return "stop"
        if undoing := self.lane.undoing:  # an edge would hide what is left to do
            return self.end("failed", "undo_failed", f"{message}; {_still_in_place(undoing)}")
        if edge := self.stage.edge(kind):
            return self.move(edge, message)
        return self.end(FALLBACKS[kind], code or kind.removeprefix("on_"), message)

    def end(self, status: Ending, code: str = "", message: str = "", result: Any = None) -> Route:
        if self.branch:
            return self.fall_back("on_error", message)
        if self.run.cancelling and (status != "failed" or code == "failed"):  # unless the clean-up itself broke down
            status, code, message, result = "cancelled", "cancelled", self.run.cancelling["message"], None
        if status != "failed":  # a failed run keeps its batch, to be judged again if it is resumed
            self.deny_the_rest(message or f"the run was {status}")
        error = RunError(code=code, message=message) if code else None
        self.add({"type": "ended", "status": status, "result": result, "error": error})
        return status


def result_of(call: Call, status: Status, data: Any) -> ToolResult:
    call_id, n, name, args = call["id"], call["n"], call["name"], call.get("validated", call["args"])
    fact = ToolResult(type="tool_result", call_id=call_id, n=n, name=name, args=args, status=status, data=data)
    return {**fact, "undoes": call["undoes"]} if "undoes" in call else fact


def _still_in_place(undoing: Undoing) -> str:
    calls = [f"{each['name']} ({each['call_id']})" for each in (*undoing["left"], *undoing["in_place"])]
    more = f" and {len(calls) - _NAMED} more" if len(calls) > _NAMED else ""
    return f"still in place: {', '.join(calls[:_NAMED])}{more}"
