"""What callers and operators may add to a run: replies, and requests to pause, move or stop.

Each function either adds facts or raises `Refusal`, inside the compare-and-swap that commits them. So of two that
race, the second is judged against what the first did.
"""

from collections.abc import Sequence

from stepward import limits
from stepward.definition.graph import ON_CANCEL, Graph
from stepward.engine import cancelling, repeats
from stepward.engine.gates import failed_guard, require_gates_ahead
from stepward.engine.step import Step
from stepward.errors import BadInput, Conflict
from stepward.formats import Json
from stepward.journal.facts import Fact
from stepward.journal.fold import Draft
from stepward.journal.state import Run
from stepward.values.hints import did_you_mean


def require_open(run: Run) -> None:
    if run.ending or run.closing:
        raise Conflict("run_ended", run.standing)


def require_stage(graph: Graph, name: str) -> None:
    if name not in graph.by_name:
        raise BadInput("unknown_stage", f"{graph.name} has no stage {name[:80]!r}{did_you_mean(name, graph.by_name)}")


def require_at(run: Run, stage: str | None) -> None:
    """For a move that says where it starts, so that sending it again cannot move the run twice."""
    if stage is not None and stage != run.main.stage:
        raise Conflict("moved_on", f"the run is at {run.main.stage!r}, not at {stage[:80]!r}")


def require_reply_due(draft: Draft, answering: int | None = None) -> bool:
    """Refuse a message that nothing waits for. `answering` is the last record that its sender saw.

    Returns whether it is a secret.
    """
    run = draft.run
    wait, request = run.main.wait, run.main.pending
    if run.paused_for != "reply" or not wait:
        raise Conflict("not_waiting_for_reply", f"{run.standing}, and takes a message only when paused for reply")
    if draft.now >= wait["until"]:
        raise Conflict("expired", "the time to reply has run out")
    if answering is not None and not run.asked_at <= answering <= run.seq:
        raise Conflict("question_changed", f"the open question is that of record {run.asked_at}: read the run again")
    return bool(request and request.get("sensitive"))


def require_room_for(run: Run, files: int) -> None:
    if files and run.versions and not run.takes_files:
        raise Conflict("files_unread", "this run began on Lambdas that cannot read files: start another, or migrate it")
    if files and run.open_confirmation():
        raise Conflict("files_unread", "the run waits for a yes or a no, which cannot carry files")
    if len(run.files) + files > limits.FILES_IN_RUN:
        raise BadInput("too_many_files", f"files: a run takes {limits.FILES_IN_RUN}, and this has {len(run.files)}")


def require_finished(run: Run, call_id: str) -> None:
    if any(call["id"] == call_id for lane in run.lanes.values() for call in lane.calls_in("dispatched", "unknown")):
        detail = f"{call_id} of {run.run_id} holds this key, and may yet turn out to have happened"
        raise Conflict("call_in_flight", f"{detail}: wait for its result, or resolve it")


def cancel(step: Step, reason: str) -> None:
    run = step.run
    is_under_way = (run.closing and run.closing["status"] == "cancelled") or (run.cancelling and not run.ending)
    if not is_under_way:
        require_open(run)
        cancelling.request(step, reason or "the run was cancelled")


def set_breakpoints(draft: Draft, graph: Graph, stages: list[str]) -> None:
    for name in stages:
        require_stage(graph, name)
    draft.add({"type": "breakpoints_set", "stages": stages})


def lift_pause(draft: Draft) -> None:
    run = draft.run
    if not run.paused_by and run.paused_for not in ("breakpoint", "request"):
        raise Conflict("not_resumable", f"{run.standing}; resume is for a failed run, a breakpoint or a pause")
    require_open(run)
    draft.add({"type": "resumed"})


def require_editable(run: Run) -> None:
    if run.status not in ("paused", "failed"):
        raise Conflict("not_paused", f"{run.standing}; its state can be edited only while it is paused or failed")


def edit_state(step: Step, state: Json, by: str) -> None:
    run, stage = step.run, step.graph.by_name.get(step.lane.stage)
    if stage and run.main.entered and not failed_guard(stage, run.state) and (missing := failed_guard(stage, state)):
        raise BadInput("invalid_state", f"the run is inside {stage.name!r}, which requires {missing!r}: cancel it")
    subjects = (each for lane in run.live_lanes() for each in (lane.sign_off, *lane.calls_in("allowed")) if each)
    approvals = (each["approval"] for each in subjects if "approval" in each)
    if any(approval["votes"] and "reads_state" not in approval for approval in approvals):
        detail = "this run's Lambdas would let the votes already cast stand for the new state"
        raise Conflict("votes_cast", f"{detail}: let the approval be decided, or cancel the run and fork it")
    if stage:  # a failed run's may be gone from the deployed definition
        step.kind.before_edit(step)
    step.add({"type": "state_set", "state": state, "edited": True, "by": by})


def goto(draft: Draft, graph: Graph, target: str, by: str, history: Sequence[Fact], acknowledge: Sequence[str]) -> None:
    run = draft.run
    require_stage(graph, target)
    require_gates_ahead(graph, run, target)
    if run.paused_for in (None, "outcome_unknown") or run.branches:
        raise Conflict(
            "not_paused", f"{run.standing}; goto needs it paused, outside any branch, with nothing unresolved"
        )
    edges = [edge for edge in graph.stage(run.main.stage).edges if edge.kind not in ("digress", ON_CANCEL)]
    edge = max((edge for edge in edges if edge.target == target), key=lambda edge: edge.kind == "to", default=None)
    if edge is None:
        exits = ", ".join(dict.fromkeys(edge.target for edge in edges)) or "nowhere"
        raise Conflict("no_such_edge", f"{run.main.stage!r} has no edge to {target!r}; it leads to {exits}")
    if missing := failed_guard(graph.stage(target), run.state):
        raise Conflict("guard_failed", f"{target!r} requires {missing!r}, which is missing or false")
    _, this_visit = repeats.visits(history)[-1]
    at_risk = repeats.by_stages_ahead(history, graph, target) | repeats.by_tools_ahead(this_visit, graph, target)
    repeats.acknowledge(draft, at_risk, acknowledge, history)
    draft.add({"type": "goto_requested", "to": target, "edge": edge.kind, "by": by})
