"""`Agent`: a model calls tools until it answers, or until one of its `until` tools has succeeded."""

from typing import Any, Literal

from stepward.definition.graph import Graph, Stage
from stepward.engine.kind import Kind, Worker
from stepward.engine.proposals import settle
from stepward.engine.step import Route, Step
from stepward.journal.history import excerpt


class Agent(Kind):
    converses = needs_message = True

    def workers(self, graph: Graph, stage: Stage) -> list[Worker]:
        return ["model", "stage"] if graph.settles_in_code(stage) else ["model"]

    def uses_model(self, stage: Stage) -> Literal["always"]:
        return "always"

    def worker(self, step: Step) -> Worker | None:
        return None if step.lane.final else "model"

    def takes_over(self, step: Step) -> bool:
        lane = step.lane
        return bool(lane.final and not lane.is_busy and not lane.pending)

    def advance(self, step: Step) -> Route | None:
        assert step.lane.final is not None
        value = step.lane.final["data"]
        if step.lane.final.get("unstored"):
            return step.fall_back("on_error", value["unstored"])
        if not step.branch:
            step.add({"type": "answered", "text": excerpt(value)})
        return settle(step, value)

    def unfinished(self, step: Step) -> str | None:
        until = step.stage.until
        return f"the job is not done until a call of {' or '.join(until)} has succeeded" if until else None

    def answered(self, step: Step, value: Any) -> Route | None:
        if step.stage.until or not step.stage.chat:
            return step.go_on(value)
        step.add({"type": "requested", "request": {"kind": "ask", "idle": True, "value": value}})
        return None
