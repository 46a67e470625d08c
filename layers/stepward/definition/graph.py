"""The frozen graph that every kind of workflow compiles to. The checker, prover, emitter and runtime all read it."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any, Literal, Self

import rfc8785

from stepward.definition.nodes import Node

DAY = 24 * 60 * 60
MAX_DIGRESSION_DEPTH = 3
HANDOFF_PREFIX = "transfer_to_"

#: Each fallback edge, and how the run ends where the stage does not declare it.
FALLBACKS: dict[str, Literal["failed", "rejected"]] = {
    "on_max_turns": "failed",
    "on_budget": "failed",
    "on_timeout": "failed",
    "on_error": "failed",
    "on_policy_rejected": "rejected",
    "on_approval_denied": "rejected",
    "on_violation": "rejected",
    "on_guard_failed": "rejected",
    "on_refusal": "rejected",
    "on_breach": "rejected",
}
#: The fallbacks that an agent may hand back to its model with "continue".
CONTINUABLE = ("on_policy_rejected", "on_approval_denied", "on_violation")

#: The edge that a cancellation takes. A workflow's `on_cancel` puts it on each stage outside the clean-up.
ON_CANCEL = "on_cancel"

Effect = Literal["read", "idempotent", "once"]


@dataclass(frozen=True, order=True)
class Edge:
    """A way out of a stage. `kind` is "to" (the only kind that passes a gate), "handoff", "digress" or "on_..."."""

    kind: str
    target: str

    @property
    def route(self) -> str:
        """The value that the state machine's Choice matches."""
        return f"{self.kind}:{self.target}"


@dataclass(frozen=True)
class Proof:
    """Says that every path to each target first leaves `gate` by an ordinary exit: to `next`, if given."""

    gate: str
    targets: tuple[str, ...]
    next: str | None = None

    def __str__(self) -> str:
        return f"{self.gate}{f':{self.next}' if self.next else ''} -> [{', '.join(self.targets)}]"

    def passed_by(self, source: str, edge: Edge) -> bool:
        return source == self.gate and edge.kind == "to" and self.next in (None, edge.target)


@dataclass(frozen=True)
class ToolInfo:
    """The options of `@tool`."""

    name: str
    effect: Effect = "once"
    timeout: int = 30
    risk: str = "low"
    requires_approval: bool = False
    #: The tool that reverses it.
    undo: str | None = None

    @property
    def is_guarded(self) -> bool:
        """Whether it may run only under a grant of its own."""
        return self.effect != "read" or self.requires_approval


@dataclass(frozen=True)
class Stage:
    """One node of the graph. Fields that its kind does not use keep their defaults."""

    name: str
    #: A key of `stepward.kinds.KINDS`.
    kind: str
    edges: tuple[Edge, ...] = ()
    #: How the stage may finish without an edge: "completed", "failed", "rejected" or "pop".
    endings: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    #: Fallbacks declared as "continue".
    continues: tuple[str, ...] = ()
    #: What the stage is for, shown to a model that may hand off or digress to it.
    description: str = ""
    max_visits: int = 10
    max_turns: int = 25
    #: Seconds to wait for a reply.
    timeout: int = DAY
    model: str = "model"
    #: The text, or the source of the expression where it is computed. The manifest holds what the model is sent.
    instructions: str = ""
    max_history: int | None = None
    #: Seconds for which a model's answer may be reused.
    cache_for: int | None = None
    budget_tokens: int | None = None
    budget_tool_calls: int | None = None
    chat: bool = False
    #: The tools whose success, and nothing else, is an agent's answer.
    until: tuple[str, ...] = ()
    save_as: str | None = None
    allow_slot_overrides: bool = False
    branches: tuple["Stage", ...] = ()
    has_reducer: bool = False
    #: The state field whose items its one branch works through, in so many lanes.
    items: str | None = None
    concurrency: int | None = None
    #: What its body waits for, and whether it calls `self.undo`.
    signals: tuple[str, ...] = ()
    undoes: bool = False
    node: Node | None = None

    def targets(self, kind: str) -> list[str]:
        return [edge.target for edge in self.edges if edge.kind == kind]

    def edge(self, kind: str) -> Edge | None:
        return next((edge for edge in self.edges if edge.kind == kind), None)

    @property
    def reachable_tools(self) -> tuple[str, ...]:
        """Its own tools and those of its branches."""
        return tuple(dict.fromkeys(tool for stage in (self, *self.branches) for tool in stage.tools))


@dataclass(frozen=True)
class Graph:
    """A workflow, as far as it can be read without running the user's code."""

    name: str
    initial: str
    stages: tuple[Stage, ...]
    proofs: tuple[Proof, ...] = ()
    #: The tools that its stages list, by name.
    tools: tuple[ToolInfo, ...] = ()
    #: Whether the workflow has a pydantic `State`.
    has_state: bool = False
    #: The stages, and branches as "stage:branch", that the author keeps out of Express. Not part of the definition.
    standard: frozenset[str] = field(default=frozenset(), compare=False)
    #: Where each stage is written, as (file, line). Not part of the definition.
    locations: Mapping[str, tuple[str, int]] = field(default_factory=dict, compare=False)

    @cached_property
    def by_name(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.stages}

    @cached_property
    def definition(self) -> str:
        """The hash that a run pins."""
        return hashlib.sha256(rfc8785.dumps(self.to_json())).hexdigest()

    @property
    def lanes(self) -> list[tuple[str, Stage]]:
        """Each stage and each branch, by its key: its name, or "stage.branch"."""
        return [
            (f"{stage.name}.{each.name}" if each is not stage else stage.name, each)
            for stage in self.stages
            for each in (stage, *stage.branches)
        ]

    def stage(self, name: str, branch: str = "") -> Stage:
        stage = self.by_name[name]
        return next(each for each in stage.branches if each.name == branch_of(branch)) if branch else stage

    def tool(self, name: str) -> ToolInfo:
        return next(tool for tool in self.tools if tool.name == name)

    def undo_of(self, name: str) -> str | None:
        return next((tool.undo for tool in self.tools if tool.name == name), None)

    def settles_in_code(self, stage: Stage) -> bool:
        """Whether reducing or saving the stage's answer takes the author's code."""
        return stage.has_reducer or bool(stage.save_as and self.has_state)

    def guarded_by(self, proof: Proof) -> Iterator[str]:
        """The stages that a proof's targets stand for."""
        for stage in self.stages:
            if stage.name in proof.targets or any(tool in proof.targets for tool in stage.reachable_tools):
                yield stage.name

    def to_json(self) -> dict[str, Any]:
        """Defaults are left out, so that an option added by a later release changes no existing hash."""
        data: dict[str, Any] = _to_json(self)
        if any(stage.node for stage in self.stages):  # a runbook's nodes are a mapping: their order is layout
            data["stages"].sort(key=lambda stage: stage["name"])
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            name=data["name"],
            initial=data["initial"],
            stages=tuple(_stage(stage) for stage in data["stages"]),
            proofs=tuple(Proof(**_tuples(proof)) for proof in data.get("proofs", ())),
            tools=tuple(ToolInfo(**tool) for tool in data.get("tools", ())),
            has_state=data.get("has_state", False),
        )


def branch_of(lane: str) -> str:
    """Where several lanes run one branch, each is called "branch#n"."""
    return lane.partition("#")[0]


def _to_json(value: Any) -> Any:
    if is_dataclass(value):
        pairs = ((each, getattr(value, each.name)) for each in fields(value) if each.compare)
        return {each.name: _to_json(item) for each, item in pairs if each.default is MISSING or item != each.default}
    return [_to_json(item) for item in value] if isinstance(value, tuple) else value


def _tuples(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}


def _stage(data: Mapping[str, Any]) -> Stage:
    edges = tuple(Edge(**edge) for edge in data.get("edges", ()))
    branches = tuple(_stage(branch) for branch in data.get("branches", ()))
    return Stage(**{**_tuples(data), "edges": edges, "branches": branches})
