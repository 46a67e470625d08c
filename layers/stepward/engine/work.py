"""Questions that policy shares with the other Lambdas: whose turn it is, and whether a closing run can end."""

from stepward.engine.dispatch import Outcomes, take_in
from stepward.engine.kind import Worker
from stepward.engine.step import Route, Step
from stepward.journal.fold import Draft


def worker_for(step: Step) -> Worker | None:
    """The Lambda that proposes next, or None while the lane is in policy's hands."""
    lane = step.lane
    if not lane.entered or lane.is_busy:
        return None
    if lane.pending:
        return "model" if lane.awaits("generate") else "stage" if lane.awaits("settle") else None
    return step.kind.worker(step)


def exhausted(step: Step) -> tuple[str, str] | None:
    """The fallback edge and message, if the next model call would be one too many."""
    stage, lane = step.stage, step.lane
    if worker_for(step) != "model":
        return None
    if not lane.pending and lane.turns >= stage.max_turns:
        return "on_max_turns", f"stage {lane.key!r} used its {stage.max_turns} turns"
    if stage.budget_tokens is not None and step.spent["tokens"] >= stage.budget_tokens:
        return "on_budget", f"stage {lane.key!r} may use {stage.budget_tokens} tokens"
    return None


def is_due(step: Step, worker: Worker) -> bool:
    """Whether a proposal has its place. A pause or a cancellation that has come since does not unsay one."""
    return worker_for(step) == worker and not exhausted(step)


def may_propose(step: Step, worker: Worker) -> bool:
    run = step.run
    return is_due(step, worker) and not (run.closing or run.paused_by or run.goto)


def fail(draft: Draft, code: str, message: str) -> None:
    """Have the run fail as soon as no tool is running, unless it is ending already."""
    if not (draft.run.ending or draft.run.closing) or draft.run.closes_to_clean_up:
        draft.add({"type": "closing", "status": "failed", "code": code, "message": message})


def close(step: Step, outcomes: Outcomes) -> Route | None:
    """End a run that is closing, unless a claimed call may still be running, or policy has a clean-up to go to."""
    run = step.run
    for branch in list(run.lanes):
        take_in(step.on(branch), outcomes)
    if not run.closing or run.closes_to_clean_up or run.has_calls_in_flight:
        return None
    return step.on("").end(run.closing["status"], run.closing["code"], run.closing["message"])
