"""Cancelling a run. With `on_cancel` only its stage is closed, as for an ending, and policy then takes that edge."""

from stepward.definition.graph import ON_CANCEL
from stepward.engine.dispatch import await_resolution
from stepward.engine.step import Route, Step


def request(step: Step, message: str) -> None:
    """A run that is in its clean-up already is left to finish it."""
    has_clean_up = any(stage.edge(ON_CANCEL) for stage in step.graph.stages)
    is_cleaning = has_clean_up and not step.stage.edge(ON_CANCEL)
    if has_clean_up:
        step.add({"type": "cancel_requested", "message": message, "is_cleaning": is_cleaning})
    if not is_cleaning:
        _close(step, message)


def take_up(step: Step) -> None:
    """For a run that failed on its way to the clean-up, and has been resumed."""
    cancelling = step.run.cancelling
    if cancelling and not cancelling["is_cleaning"] and not step.run.closing:
        _close(step.on(""), cancelling["message"])


def _close(step: Step, message: str) -> None:
    step.add({"type": "closing", "status": "cancelled", "code": "cancelled", "message": message})


def clean_up(step: Step) -> Route | None:
    """Take `on_cancel`, once it is known what there is to clean up."""
    run = step.run
    if not (run.closing and run.closes_to_clean_up) or run.has_calls_in_flight:
        return None
    edge = step.stage.edge(ON_CANCEL)  # a migration may have removed it
    return await_resolution(step) or (step.move(edge, run.closing["message"]) if edge else step.end("cancelled"))
