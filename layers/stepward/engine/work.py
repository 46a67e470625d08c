"""Questions that policy shares with the other Lambdas: whose turn it is, and whether a closing run can end."""

from stepward.definition.manifest import Manifest
from stepward.engine.dispatch import Outcomes, take_in
from stepward.engine.step import Step
from stepward.journal.fold import Draft
from stepward.kinds.runbook.nodes import model_works


def worker_for(step: Step) -> str | None:
    """The Lambda that proposes next, "model" or "stage", or None while the lane is in policy's hands."""
    lane = step.lane
    if not lane.entered or lane.proposal or lane.calls or lane.then:
        return None
    if lane.pending:
        return {"generate": "model", "settle": "stage"}.get(lane.pending["kind"])
    if step.stage.kind == "node":
        return "model" if model_works(step.stage, lane) else None
    return {"agent": "model", "code": "stage", "collect": "stage"}.get(step.stage.kind)


def exhausted(step: Step) -> tuple[str, str] | None:
    """The fallback edge and message, if the next model call would be one too many."""
    stage, lane = step.stage, step.lane
    if worker_for(step) != "model":
        return None
    if not lane.pending and lane.turns >= stage.max_turns:
        return "on_max_turns", f"stage {lane.key!r} used its {stage.max_turns} turns"
    if stage.budget_tokens is not None and step.spent("tokens") >= stage.budget_tokens:
        return "on_budget", f"stage {lane.key!r} may use {stage.budget_tokens} tokens"
    return None


def may_propose(step: Step, worker: str) -> bool:
    run = step.run
    return worker_for(step) == worker and not (run.closing or run.hold or run.goto or exhausted(step))


def close(draft: Draft, manifest: Manifest, outcomes: Outcomes) -> str | None:
    """End a run that is closing, unless a claimed call may still be running. Returns the status, if it ended."""
    run = draft.run
    for branch in list(run.lanes):
        take_in(Step(draft, manifest, branch), outcomes)
    if not run.closing or any(lane.calls_in("dispatched") for lane in run.lanes.values()):
        return None
    return Step(draft, manifest).end(run.closing["status"], run.closing["code"], run.closing["message"])
