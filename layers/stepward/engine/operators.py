"""What people may add to a run: replies, votes, resolutions, and requests to pause, move or stop.

Each function either adds facts or raises `Refusal`, inside the compare-and-swap that commits them. So of two that
race, the second is judged against what the first did.
"""

import json
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from stepward.definition.graph import Claim, Graph
from stepward.engine.step import described, failed_guard, unpassed
from stepward.errors import Refusal
from stepward.formats import Json
from stepward.journal.fold import Draft
from stepward.journal.state import Lane, Run


@dataclass(frozen=True)
class Vote:
    approval_id: str
    decision: str
    by: str
    groups: tuple[str, ...] = ()
    comment: str = ""
    args: Json | None = None


def describe(run: Run) -> str:
    return f"the run is {f'paused for {run.paused_for}' if run.paused_for else 'ending' if run.closing else run.status}"


def require_open(run: Run) -> None:
    if run.ending or run.closing:
        raise Refusal(409, "run_ended", describe(run))


def require_stage(graph: Graph, name: str) -> None:
    if name not in graph.by_name:
        hint = "".join(f"; did you mean {match!r}?" for match in get_close_matches(name, graph.by_name, 1))
        raise Refusal(422, "unknown_stage", f"{graph.name} has no stage {name[:80]!r}{hint}")


def require_at(run: Run, stage: str | None) -> None:
    """For a move that says where it starts, so that sending it again cannot move the run twice."""
    if stage is not None and stage != run.main.stage:
        raise Refusal(409, "moved_on", f"the run is at {run.main.stage!r}, not at {stage[:80]!r}")


def awaited_reply(draft: Draft) -> Json:
    """The question that a message would answer."""
    run = draft.run
    wait, request = run.main.wait, run.main.pending
    if run.paused_for != "reply" or not wait or not request:
        raise Refusal(409, "not_waiting_for_reply", f"{describe(run)}, and takes a message only when paused for reply")
    if draft.now >= wait["until"]:
        raise Refusal(409, "expired", "the time to reply has run out")
    return request


def open_approval(run: Run, approval_id: str, now: float) -> tuple[Lane, Json]:
    for lane, call in run.open_approvals():
        if call["approval"]["approval_id"] == approval_id:
            if now >= min(each["approval"]["until"] for each in lane.open_approvals()):
                raise Refusal(409, "expired", "this approval has expired")
            return lane, call
    raise Refusal(409, "approval_closed", f"this approval has been decided, replaced or has expired; {describe(run)}")


def edited_arguments(call: Json, edits: Json | None) -> Json | None:
    """The call's proposed arguments with an approver's changes, or None if nothing changes."""
    shown = call["validated"]
    changes = {name: value for name, value in (edits or {}).items() if name not in shown or shown[name] != value}
    if not changes:
        return None
    editable = call["approval"]["editable"]
    if fixed := [name for name in changes if name not in editable]:
        allowed = f"only {', '.join(editable)}" if editable else "no argument"
        raise Refusal(422, "not_editable", f"args.{fixed[0][:80]} cannot be edited: this approval allows {allowed}")
    proposed = call["args"] or {}
    while isinstance(proposed, str):
        proposed = json.loads(proposed, parse_float=str) if proposed.strip() else {}
    return {**(proposed or {}), **changes}


def vote(draft: Draft, ballot: Vote, *, self_approval: bool) -> None:
    run = draft.run
    lane, call = open_approval(run, ballot.approval_id, draft.now)
    approval = call["approval"]
    if ballot.by in (run.principal, run.via) and not (self_approval or approval["self_approval"]):
        raise Refusal(403, "self_approval", "whoever started a run has no vote on it")
    groups = {need["group"] for need in approval["needs"]}
    if None not in groups and groups.isdisjoint(ballot.groups):
        raise Refusal(403, "not_in_group", f"this approval is for members of {', '.join(sorted(groups))}")
    args = edited_arguments(call, ballot.args)
    if ballot.decision == "approve" and args is None and any(each["by"] == ballot.by for each in approval["votes"]):
        return  # one vote each: saying so again changes nothing
    fields = {"approval_id": ballot.approval_id, "call_id": call["id"], "decision": ballot.decision, "by": ballot.by}
    edit = {"args": args} if args is not None and ballot.decision == "approve" else {}
    draft.add("vote", branch=lane.branch, **fields, groups=list(ballot.groups), comment=ballot.comment, **edit)


def resolve(draft: Draft, call_id: str, happened: bool, data: Any) -> None:
    """A run that has ended can be resolved too: it must be, before a resume or a fork."""
    for lane in draft.run.lanes.values():
        for call in lane.calls_in("dispatched", "unknown"):
            if call["id"] != call_id:
                continue
            if call["state"] == "dispatched":
                raise Refusal(409, "call_in_flight", "this call may still be running: wait until its claim has run out")
            if not happened:
                data = {"error": "an operator found that this did not happen", **({"data": data} if data else {})}
            outcome = {
                "status": "ok" if happened else "error",
                "data": data,
                "effect": "once",
                "amounts": call["amounts"],
            }
            draft.add("tool_result", branch=lane.branch, **described(call), **outcome, resolved=True)
            return
    unknown = [call["id"] for lane in draft.run.lanes.values() for call in lane.calls_in("unknown")]
    hint = f"the unresolved calls are {', '.join(unknown)}" if unknown else "nothing is waiting to be resolved"
    raise Refusal(409, "not_unknown", f"the outcome of {call_id[:80]!r} is not unknown; {hint}")


def cancel(draft: Draft, reason: str) -> None:
    if not (draft.run.closing and draft.run.closing["status"] == "cancelled"):
        require_open(draft.run)
        draft.add("closing", status="cancelled", code="cancelled", message=reason or "the run was cancelled")


def set_breakpoints(draft: Draft, graph: Graph, stages: list[str]) -> None:
    for name in stages:
        require_stage(graph, name)
    draft.add("breakpoints_set", stages=stages)


def release(draft: Draft) -> None:
    run = draft.run
    if not run.hold and run.paused_for not in ("breakpoint", "request"):
        raise Refusal(409, "not_resumable", f"{describe(run)}; resume is for a failed run, a breakpoint or a pause")
    require_open(run)
    draft.add("resumed")


def require_editable(run: Run) -> None:
    if run.status not in ("paused", "failed"):
        raise Refusal(409, "not_paused", f"{describe(run)}; its state can be edited only while it is paused or failed")


def edit_state(draft: Draft, graph: Graph, state: Json) -> None:
    run, stage = draft.run, graph.by_name.get(draft.run.main.stage)
    if stage and run.main.entered and not failed_guard(stage, run.state) and (missing := failed_guard(stage, state)):
        raise Refusal(422, "invalid_state", f"the run is inside {stage.name!r}, which requires {missing!r}: cancel it")
    draft.add("state_set", state=state, edited=True)


def require_gates_ahead(graph: Graph, run: Run, stage: str) -> None:
    """Refuse to put a run at `stage` if, from there, it could reach a target without the gate that it still owes."""
    for claim in unpassed(graph, run):
        if not reachable(graph, stage, claim).isdisjoint(graph.guarded_by(claim)):
            raise Refusal(409, "proof_would_break", f"going to {stage!r} would break the proof {claim}")


def reachable(graph: Graph, start: str, claim: Claim | None = None) -> set[str]:
    """The stages that a run can get to from `start`, without passing the claim's gate."""
    seen, waiting = {start}, [start]
    while waiting:
        name = waiting.pop()
        found = {
            edge.target for edge in graph.by_name[name].edges if not (claim and claim.passed_by(name, edge))
        } - seen
        seen |= found
        waiting += found
    return seen


def goto(draft: Draft, graph: Graph, target: str) -> None:
    run = draft.run
    require_stage(graph, target)
    require_gates_ahead(graph, run, target)
    if run.paused_for in (None, "outcome_unknown") or run.branches:
        raise Refusal(
            409, "not_paused", f"{describe(run)}; goto needs it paused, outside a Parallel, with nothing unresolved"
        )
    edges = [edge for edge in graph.stage(run.main.stage).edges if edge.kind != "digress"]
    edge = max((edge for edge in edges if edge.target == target), key=lambda edge: edge.kind == "to", default=None)
    if edge is None:
        exits = ", ".join(dict.fromkeys(edge.target for edge in edges)) or "nowhere"
        raise Refusal(409, "no_such_edge", f"{run.main.stage!r} has no edge to {target!r}; it leads to {exits}")
    if missing := failed_guard(graph.stage(target), run.state):
        raise Refusal(409, "guard_failed", f"{target!r} requires {missing!r}, which is missing or false")
    draft.add("goto_requested", to=target, edge=edge.kind)
