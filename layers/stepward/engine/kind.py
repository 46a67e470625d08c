"""What the engine, the emitter and the view ask of a kind of stage. `stepward.kinds` has the answers."""

from typing import TYPE_CHECKING, Any, Literal

from stepward.definition.graph import Graph, Stage
from stepward.journal.proposals import CodeProposal, Progress
from stepward.journal.state import Run

if TYPE_CHECKING:
    from stepward.engine.step import Route, Step
    from stepward.models.protocol import ToolSchema
    from stepward.vault.sealer import Sealer
    from stepward.views import responses

#: A Lambda that proposes.
Worker = Literal["model", "stage"]


class Kind:
    """A kind holds no state, and overrides only what is particular to it."""

    #: Its model reads the conversation, so the fold must keep enough of that.
    converses = False
    #: A run cannot begin here without a message.
    needs_message = False
    #: Whoever started the run does its work, and so may not overrule it as an operator.
    starter_works = False
    #: Its code fills slots, so it may keep a memo, and ask the model without using up a turn.
    collects = False

    # When it is compiled

    def workers(self, graph: Graph, stage: Stage) -> list[Worker]:
        """The Lambdas that its states may call. Tool results go back to the first."""
        raise NotImplementedError

    def uses_model(self, stage: Stage) -> Literal["always", "when_unsure", "on_request"]:
        """A project compiles without the stage's model unless it is "always", and deploys only if "on_request"."""
        return "on_request" if stage.model == Stage.model else "always"

    # In the policy Lambda

    def worker(self, step: "Step") -> Worker | None:
        """Who proposes next, in a lane that has nothing under way."""
        return None

    def takes_over(self, step: "Step") -> bool:
        """Whether `advance` makes the next decision, in place of the rules that all stages share."""
        return False

    def advance(self, step: "Step") -> "Route | None":
        """Decide the route, or add a fact that moves the lane on."""
        raise NotImplementedError

    def unfinished(self, step: "Step") -> str | None:
        """Why a model's reply cannot be the stage's answer, if it cannot."""
        return None

    def answered(self, step: "Step", value: Any) -> "Route | None":
        """The stage has its answer."""
        return step.go_on(value)

    def branch_answered(self, step: "Step", value: Any) -> "Route | None":
        """One of its branches has an answer. `step` is on that branch's lane."""
        raise NotImplementedError

    # In the model Lambda

    def instructions(self, step: "Step") -> str:
        return step.manifest.instructions.get(step.lane.key, "")

    def exits(self, step: "Step") -> "list[ToolSchema]":
        """Tools beside the stage's own and its handoffs, by which the model asks to leave."""
        return []

    # In the stage Lambda, where `workflow` is the author's class

    def prepare(self, step: "Step", workflow: Any, sealer: "Sealer") -> CodeProposal | Progress:
        """What comes before `propose`: a proposal in its place, or progress that is kept even if that raises."""
        return Progress()

    def propose(self, step: "Step", workflow: Any, progress: Progress) -> CodeProposal:
        raise NotImplementedError

    # In the API

    def before_edit(self, step: "Step") -> None:
        """An operator is changing the state. Give up what rests on the old one, or refuse."""

    def show(self, run: Run, stage: Stage, view: "responses.Run") -> None:
        """Add its own fields to the run's JSON."""
