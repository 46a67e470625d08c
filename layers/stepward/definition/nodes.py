"""A runbook's node and its checks, as the graph stores them."""

from typing import Any, Literal, NotRequired, Required, TypedDict

from stepward.formats import Json

CheckType = Literal["tool", "manual", "command", "predicate", "llm_review", "checklist", "message"]
#: Weakest first.
Evidence = Literal["claimed", "judged", "reported", "human", "verified"]


class Check(TypedDict, total=False):
    """`stepward.kinds.runbook.checks` says which keys each type has. It gets its `id` when it is listed for a move."""

    type: Required[CheckType]
    blocking: Required[bool]
    id: str
    reason: str
    name: str
    args: Json
    prompt: str
    approvers: int
    group: str
    timeout: float
    run: str
    accept_contains: str
    accept_regex: str
    path: str
    items: list[str]
    text: str


class Exit(TypedDict):
    condition: list[Check]
    hook: list[Check]
    max_attempts: int


class DynamicRules(TypedDict):
    min_items: int
    require_reason: bool
    require_basis: bool
    allow_types: list[CheckType]
    path: NotRequired[Any]


class Node(TypedDict):
    prompt: str
    in_hook: list[Check]
    before_transfer: list[Check]
    out_hook: list[Check]
    exits: dict[str, Exit]
    worker: NotRequired[Literal["model"]]
    dynamic: NotRequired[DynamicRules]
    min_evidence: NotRequired[Evidence]
    reminders: NotRequired[list[str]]
