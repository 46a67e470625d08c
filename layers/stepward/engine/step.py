"""One lane's view of a draft, and the ways out of a stage: edges, fallbacks, waits and endings."""

from dataclasses import dataclass
from typing import Any

from stepward.definition.graph import FALLBACKS, MAX_DIGRESSION_DEPTH, Claim, Edge, Graph, Stage
from stepward.definition.manifest import Manifest
from stepward.formats import Json
from stepward.journal.fold import Draft
from stepward.journal.state import Lane, Run


@dataclass
class Step:
    """Methods that return a string have decided the route, and nothing more may be decided in this step."""

    draft: Draft
    manifest: Manifest
    branch: str = ""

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
    def now(self) -> float:
        return self.draft.now

    def add(self, kind: str, /, **fields: Any) -> None:
        self.draft.add(kind, branch=self.branch, **fields)

    def new_id(self, index: int) -> str:
        """Unique in a family of runs: a fork's history holds its parent's ids."""
        fork = f"_{self.run.run_id[-8:]}" if self.run.parent_run_id else ""
        return f"c{self.draft.seq}_{index}{fork}"

    def named(self, calls: list[Json]) -> list[Json]:
        return [{"id": self.new_id(index), **call} for index, call in enumerate(calls)]

    def spent(self, what: str) -> int:
        return int(self.run.spent.get(self.lane.key, {}).get(what, 0))

    def result(self, call: Json, status: str, data: Any, **details: Any) -> None:
        self.add("tool_result", **described(call), status=status, data=data, **details)

    def deny_the_rest(self, reason: str) -> None:
        """Give each call that will not run its result, so that no later model request lacks one."""
        for call in self.lane.calls_in("proposed", "allowed"):
            self.result(call, "denied", {"error": f"not run: {reason}"})

    def wait(self, reason: str, until: float) -> str:
        if self.lane.wait != {"for": reason, "until": until}:
            self.add("waiting", reason=reason, until=until)
        return "wait"

    def deadline(self, reason: str, seconds: float) -> float:
        """When a wait runs out: the time that it was first given, however often the machine is woken."""
        wait = self.lane.wait
        return float(wait["until"]) if wait and wait["for"] == reason else self.now + seconds

    def move(self, edge: Edge, **details: Any) -> str:
        if edge not in self.stage.edges:
            return self.end("failed", "undeclared_transition", f"{self.lane.stage!r} has no edge to {edge.target!r}")
        if edge.kind == "digress" and len(self.run.stack) >= MAX_DIGRESSION_DEPTH:
            message = f"digressions nest {MAX_DIGRESSION_DEPTH} deep at most, and {edge.target!r} would be one more"
            return self.fall_back("on_error", message, code="digression_overflow")
        self.deny_the_rest(details.get("reason") or f"the run left {self.lane.stage}")
        self.add("moved", **{"from": self.lane.stage, "to": edge.target, "edge": edge.kind, **details})
        return edge.route

    def pop(self) -> str:
        if not self.run.stack:
            return self.end("failed", "undeclared_transition", f"{self.lane.stage!r} popped outside a digression")
        self.add("moved", **{"from": self.lane.stage, "to": self.run.stack[-1]["stage"], "edge": "pop"})
        return "pop"

    def fall_back(self, kind: str, message: str, code: str = "") -> str:
        """Take a fallback edge, or end as the run does without one. A branch leaves that to its `Parallel`."""
        if self.branch:
            self.add("branch_ended", outcome={"fallback": kind, "message": message})
            return "stop"
        if edge := self.stage.edge(kind):
            return self.move(edge, reason=message)
        return self.end(FALLBACKS[kind], code or kind.removeprefix("on_"), message)

    def end(self, status: str, code: str = "", message: str = "", result: Any = None) -> str:
        if self.branch:
            return self.fall_back("on_error", message)
        if status != "failed":  # a failed run keeps its batch, to be judged again if it is resumed
            self.deny_the_rest(message or f"the run was {status}")
        self.add("ended", status=status, result=result, error={"code": code, "message": message} if code else None)
        return status


def described(call: Json) -> Json:
    """A call as facts name it. `n` counts the run's calls, and so gives results their order."""
    return {"call_id": call["id"], "n": call["n"], "name": call["name"], "args": call.get("validated", call["args"])}


def unpassed(graph: Graph, run: Run) -> list[Claim]:
    """The proofs whose gate this run has not passed."""
    taken = [edge.split(":", 1) for edge in run.passed]
    return [claim for claim in graph.proofs if not any(claim.passed_by(a, Edge("to", b)) for a, b in taken)]


def state_field(state: Json, name: str) -> Any:
    """The value at a dotted name. Raises `KeyError`, with the whole name, if it is not set."""
    value: Any = state
    for part in name.split("."):
        if not isinstance(value, dict) or part not in value:
            raise KeyError(name)
        value = value[part]
    return value


def failed_guard(stage: Stage, state: Json) -> str | None:
    """The first field in `requires` that is missing or false."""
    for name in stage.requires:
        try:
            if not state_field(state, name):
                return name
        except KeyError:
            return name
    return None


def longest_window(graph: Graph) -> int | None:
    """How much history the fold must keep."""
    stages = [each for stage in graph.stages for each in (stage, *stage.branches)]
    sizes = [stage.max_history for stage in stages if stage.kind in ("agent", "node")]
    return None if None in sizes else max((size for size in sizes if size), default=1)
