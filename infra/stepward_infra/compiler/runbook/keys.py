"""The keys of a runbook. The loader validates with these models, and the JSON Schema for editors is made from them."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from stepward.definition.graph import DAY
from stepward.definition.nodes import CheckType, Evidence
from stepward.kinds.runbook.checks import Check, Seconds, Strict, Text

MAX_CHECKS = 100

Count = Annotated[int, Field(ge=1, le=1_000_000)]
Target = Annotated[Text | None, Field(description="The node to go to.")]


def _listed(checks: Any) -> Any:
    if checks is None or checks == []:
        raise ValueError("is empty; indent its checks beneath it, or remove the key")
    return checks if isinstance(checks, list) else [checks]


Checks = Annotated[
    list[Check],
    Field(max_length=MAX_CHECKS),
    BeforeValidator(_listed, json_schema_input_type=Check | Annotated[list[Check], Field(min_length=1)]),
]


class _Described(Strict):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Dynamic(_Described):
    """Lets the worker add checks of its own, for one visit."""

    path: Text = "current_entry"
    """The file that `stepward checks add` reads if it is given none. "current_entry" names no file."""
    required: bool = False
    min_items: int = Field(default=0, ge=0, le=50)
    require_reason: bool = False
    require_basis: bool = False
    allow_types: list[CheckType] = Field(
        default=["command", "predicate", "checklist", "manual", "message"], min_length=1
    )
    stale_policy: Text | None = None
    """Added checks end with their visit and run afresh for each move, so none is stale under any policy."""


class Budget(_Described):
    tokens: Annotated[int, Field(ge=1, le=2**53 - 1)] | None = None
    tool_calls: Annotated[int, Field(ge=0, le=2**53 - 1)] | None = None


class StateHook(_Described):
    """A text for the worker's host to show it. `show` and `prompt` print it as a reminder."""

    prompt: Text
    name: Text | None = None
    event: Text | None = None
    host: Text | None = None
    template: Text | None = None
    scope: Text | None = None


class Node(_Described):
    name: Text | None = None
    """If given, the same as the node's key."""
    prompt: str | None = None
    """What the worker is to do here. `{state.x}` is filled in."""
    pre_request: str | None = None
    """Another name for `prompt`."""
    in_hook: Checks = []
    before_transfer: Checks = []
    dynamic_before_transfer: Dynamic = Dynamic()
    out_hook: Checks = []
    min_evidence: Evidence | None = None
    """The weakest evidence that a check on the way out may rest on."""
    ending: Literal["completed", "failed", "rejected"] | None = None
    """How the run ends at a node with no edge out. By default, completed."""
    tools: list[Text] = []
    worker: Literal["outside", "model"] | None = None
    """By default the model, if `tools` lists one that no check or hook of the node calls."""
    model: Text = "model"
    requires: list[Text] = []
    """State fields that must be true on entry."""
    max_visits: Count = 10
    max_turns: Count = 25
    """The model's turns in one visit, and the default `max_attempts` of the node's edges."""
    max_history: Count | None = None
    budget: Budget = Budget()
    timeout: Seconds = DAY
    """Seconds to wait for the worker."""
    on_max_turns: Target = None
    on_budget: Target = None
    on_timeout: Target = None
    on_error: Target = None
    on_policy_rejected: Target = None
    on_approval_denied: Target = None
    on_violation: Target = None
    on_guard_failed: Target = None
    state_hooks: list[StateHook] = []
    multi_agent: dict[str, Any] | None = None
    """Work for the worker to share out. It is shown, and unless `required` is false the worker must confirm it."""

    @model_validator(mode="after")
    def _one_prompt(self) -> Self:
        if self.prompt is not None and self.pre_request is not None:
            raise ValueError("`prompt` and `pre_request` are the same thing; keep one")
        return self


def _spelt_out(node: Any) -> Any:
    return {} if node is None else {"prompt": node} if isinstance(node, str) else node


class Way(_Described):
    """An ordinary edge."""

    source: Text = Field(alias="from")
    to: Text
    condition: Checks = []
    hook: Checks = []
    max_attempts: Count | None = None
    """Moves along this edge that one visit may try."""


class Runbook(_Described):
    model_config = ConfigDict(title="Stepward runbook")

    name: Text | None = None
    """By default, the file's name."""
    initial: Text
    nodes: dict[str, Annotated[Node, BeforeValidator(_spelt_out, json_schema_input_type=str | Node | None)]] = Field(
        min_length=1
    )
    edges: list[Way] | None = None
    proofs: list[Text] = []
    """Claims such as "verify:done -> [deploy]"."""
    express: bool = True
    """False runs every node in the Standard state machine."""


def schema_text() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Runbook.model_json_schema()}
    return json.dumps(schema, indent=2) + "\n"
