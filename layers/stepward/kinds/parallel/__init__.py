"""`Parallel`: each branch works in a lane of its own, and their answers are joined."""

from stepward.definition.graph import Graph, Stage
from stepward.engine.kind import Kind, Worker
from stepward.engine.proposals import settle
from stepward.engine.step import Route, Step


class Parallel(Kind):
    needs_message = True

    def workers(self, graph: Graph, stage: Stage) -> list[Worker]:
        return ["stage"] if graph.settles_in_code(stage) else []

    def takes_over(self, step: Step) -> bool:
        return not (step.lane.is_busy or step.lane.pending)

    def advance(self, step: Step) -> Route | None:
        if not step.run.branches:
            step.add({"type": "branched", "branches": [branch.name for branch in step.stage.branches]})
            return "branches"
        outcomes = {lane.branch: lane.outcome for lane in step.run.branches if lane.outcome}
        for name, outcome in outcomes.items():
            if "fallback" in outcome:
                return step.fall_back(outcome["fallback"], f"branch {name!r}: {outcome['message']}")
        if len(outcomes) == len(step.run.branches):
            return settle(step, [outcome["value"] for outcome in outcomes.values()])
        if step.lane.route and step.lane.route["route"] == "branches":
            message = f"a branch of {step.lane.stage!r} stopped without an answer: its Task's error is in the execution"
            return step.fall_back("on_error", message)
        return "branches"  # a resumed execution: finished branches join at once
