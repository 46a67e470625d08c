"""`Parallel`: each branch works in a lane of its own, and their answers are joined."""

from typing import Any

from stepward.definition.graph import Graph, Stage
from stepward.engine.kind import Kind, Worker
from stepward.engine.proposals import settle
from stepward.engine.step import Route, Step
from stepward.journal.state import Lane


class Parallel(Kind):
    needs_message = True

    def workers(self, graph: Graph, stage: Stage) -> list[Worker]:
        return ["stage"] if graph.settles_in_code(stage) else []

    def takes_over(self, step: Step) -> bool:
        return not (step.lane.is_busy or step.lane.pending)

    def advance(self, step: Step) -> Route | None:
        for lane in step.run.branches:
            if lane.outcome and "fallback" in lane.outcome:
                return step.fall_back(lane.outcome["fallback"], f"{self.label(lane)}: {lane.outcome['message']}")
        if all(lane.outcome for lane in step.run.branches):
            return self.branch_or_join(step)
        if step.lane.route and step.lane.route["route"] == "branches":
            message = f"a branch of {step.lane.stage!r} stopped without an answer: its Task's error is in the execution"
            return step.fall_back("on_error", message)
        return "branches"  # a resumed execution: finished branches join at once

    def branch_or_join(self, step: Step) -> Route | None:
        """No lane is at work."""
        if step.run.branches:
            return settle(step, [lane.outcome["value"] for lane in step.run.branches if lane.outcome])
        step.add({"type": "branched", "branches": [branch.name for branch in step.stage.branches]})
        return "branches"

    def branch_answered(self, step: Step, value: Any) -> Route | None:
        step.add({"type": "branch_ended", "outcome": {"value": value}})
        return "joined"

    def label(self, lane: Lane) -> str:
        return f"branch {lane.branch!r}"
