"""`@stage(collect=)`: a conversation fills the slots, and then the body runs."""

from typing import TYPE_CHECKING, Any, Literal

from stepward.definition.graph import Stage
from stepward.engine.step import Step
from stepward.journal.proposals import CodeProposal, Progress
from stepward.kinds.code import Code

if TYPE_CHECKING:
    from stepward.vault.sealer import Sealer


class Collect(Code):
    collects = True

    def uses_model(self, stage: Stage) -> Literal["always", "when_unsure"]:
        return "when_unsure" if stage.model == Stage.model else "always"

    def prepare(self, step: Step, workflow: Any, sealer: "Sealer") -> CodeProposal | Progress:
        if step.lane.memo.get("done"):
            return Progress()
        from stepward.kinds.collect.collector import Collector  # it needs pydantic

        return Collector(step, workflow, sealer).advance()
