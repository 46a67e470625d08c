"""What a replay reports of each run."""

from dataclasses import dataclass, field
from typing import Literal

from stepward_infra.replay.events import Kind


@dataclass(frozen=True)
class Difference:
    kind: Kind
    #: Of the recorded ledger.
    seq: int
    stage: str
    then: str
    now: str


@dataclass
class Outcome:
    """A run is "stopped" if it had not differed when the replay could go no further."""

    run_id: str
    workflow: str
    result: Literal["same", "differs", "stopped", "unverified"] = "same"
    #: The first.
    difference: Difference | None = None
    #: Why the replay went no further, where the difference does not say.
    stopped: str | None = None
    not_compared: list[str] = field(default_factory=list)

    def leaves_out(self, *parts: str) -> None:
        self.not_compared += [part for part in dict.fromkeys(parts) if part not in self.not_compared]
