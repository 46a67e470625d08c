"""What a mounted workflow answers. The outer model reads these, so they hold no state, arguments or approval ids."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import takewhile
from typing import Any, ClassVar, TypeAlias

from stepward.formats import Json, View, dumps
from stepward.values.frozen import freeze


@dataclass(frozen=True)
class _Outcome:
    kind: ClassVar[str]

    run_id: str
    #: What the workflow has said since the user's latest message.
    message: str

    def to_json(self) -> Json:
        return {"outcome": self.kind, **{each.name: getattr(self, each.name) for each in fields(self)}}

    def __str__(self) -> str:
        return dumps(self.to_json())


@dataclass(frozen=True)
class Yield(_Outcome):
    """The run is open. Call the tool again with its `run_id`."""

    kind = "yield"

    #: "reply", another of the run's `paused_for` reasons, or "running" if the tool's timeout came first. It is
    #: "confirmation" where the user must reply to the run themselves.
    waiting_for: str
    missing_slots: tuple[str, ...]
    slots: Mapping[str, Any]
    #: False if the call's message was not taken, because the run was not waiting for one.
    delivered: bool = True


@dataclass(frozen=True)
class Complete(_Outcome):
    kind = "complete"

    result: Any
    ledger_head: str


@dataclass(frozen=True)
class Aborted(_Outcome):
    kind = "aborted"

    #: "failed", "rejected" or "cancelled".
    status: str
    code: str
    reason: str
    ledger_head: str


Outcome: TypeAlias = Yield | Complete | Aborted


def outcome_of(run: View, *, delivered: bool = True, confirms: bool = False) -> Outcome:
    latest = takewhile(lambda message: message["role"] != "user", reversed(run["messages"]))
    run_id, said = run["run_id"], "\n".join(reversed([message["content"] for message in latest]))
    if run["status"] == "completed":
        return Complete(run_id, said, freeze(run["result"]), run["ledger_head"])
    if run["status"] in ("running", "paused"):
        missing = tuple(run["missing_slots"])
        waiting_for = "confirmation" if "pending_confirmation" in run and not confirms else run["paused_for"]
        return Yield(run_id, said, waiting_for or "running", missing, freeze(run["slots"]), delivered)
    error = run["error"] or {}
    return Aborted(run_id, said, run["status"], error.get("code", ""), error.get("message", ""), run["ledger_head"])
