"""`@stage`: the author's async method decides, and is replayed for each new step."""

from typing import Any

from stepward.definition.graph import Graph, Stage
from stepward.engine.kind import Kind, Worker
from stepward.engine.step import Step
from stepward.journal.proposals import CodeProposal, Progress


class Code(Kind):
    def workers(self, graph: Graph, stage: Stage) -> list[Worker]:
        return ["stage", "model"]

    def worker(self, step: Step) -> Worker:
        return "stage"

    def propose(self, step: Step, workflow: Any, progress: Progress) -> CodeProposal:
        from stepward.kinds.code.body import play  # only the stage Lambda pays for asyncio

        return play(step, workflow, progress)
