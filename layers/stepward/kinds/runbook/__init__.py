"""A runbook's node, which a worker leaves by asking for an edge and passing its checks.

checks.py    the kinds of check, as files and requests spell them
nodes.py     what a node holds, and which of its checks is due
moves.py     policy's side: carrying out a move, one check at a time
verdicts.py  whether a review accepts
requests.py  the worker's side: asking for a move, reporting a result, adding checks
view.py      the current node, as its worker is shown it
"""

from typing import TYPE_CHECKING, Any, Literal

from stepward.definition.graph import HANDOFF_PREFIX, Graph, Stage
from stepward.engine.kind import Kind, Worker
from stepward.engine.step import Route, Step
from stepward.journal.state import Run
from stepward.kinds.runbook import moves, nodes
from stepward.kinds.runbook.view import node_view
from stepward.models.protocol import ToolSchema

if TYPE_CHECKING:
    from stepward.views import responses

_NOTE = {"type": "string", "description": "What you did, for whoever reviews this move."}


class Runbook(Kind):
    converses = starter_works = True

    def workers(self, graph: Graph, stage: Stage) -> list[Worker]:
        return ["model"]

    def uses_model(self, stage: Stage) -> Literal["always", "when_unsure", "on_request"]:
        return "always" if nodes.asks_a_model(nodes.node_of(stage)) else super().uses_model(stage)

    def worker(self, step: Step) -> Worker | None:
        return "model" if nodes.model_works(step.stage, step.lane) else None

    def takes_over(self, step: Step) -> bool:
        return moves.is_due(step)

    def advance(self, step: Step) -> Route | None:
        return moves.advance(step)

    def answered(self, step: Step, value: Any) -> Route | None:
        return moves.answered(step, value)

    def instructions(self, step: Step) -> str:
        """The node's prompt, and what its `in_hook` would show an outside worker."""
        node = nodes.node_of(step.stage)
        told = [nodes.summary(check) for check in node["in_hook"] if nodes.evidence(check) == "claimed"]
        return "\n\n".join([node["prompt"].strip(), *told, *node.get("reminders", ())])

    def exits(self, step: Step) -> list[ToolSchema]:
        node, parameters = nodes.node_of(step.stage), {"type": "object", "properties": {"note": _NOTE}}
        return [ToolSchema(HANDOFF_PREFIX + to, nodes.describe_exit(node, to), parameters) for to in node["exits"]]

    def before_edit(self, step: Step) -> None:
        moves.before_edit(step)

    def show(self, run: Run, stage: Stage, view: "responses.Run") -> None:
        view["node"] = node_view(run, stage)
