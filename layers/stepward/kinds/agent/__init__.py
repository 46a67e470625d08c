"""`Agent`: a model calls tools until it answers."""

from typing import Any, Literal

from stepward.definition.graph import Graph, Stage
from stepward.engine.kind import Kind, Worker
from stepward.engine.step import Route, Step


class Agent(Kind):
    converses = needs_message = True

    def workers(self, graph: Graph, stage: Stage) -> list[Worker]:
        return ["model", "stage"] if graph.settles_in_code(stage) else ["model"]

    def uses_model(self, stage: Stage) -> Literal["always"]:
        return "always"

    def worker(self, step: Step) -> Worker:
        return "model"

    def answered(self, step: Step, value: Any) -> Route | None:
        if not step.stage.chat:
            return step.go_on(value)
        step.add({"type": "requested", "request": {"kind": "ask", "idle": True, "value": value}})
        return None
