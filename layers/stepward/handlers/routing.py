"""What a policy Task returns: the next cursor. It is read from the journal, so a repeated step gets the same one.

In an Express child there is more to say. A child may die, or run twice, and its parent then starts another with an old
cursor. So a child that finds the run further on than its cursor drives nothing: it returns where the run stands. Only
the parent starts a child from there, which is why a stray copy cannot take the run back.
"""

import json
import math
from contextlib import suppress

from stepward import limits
from stepward.journal.facts import Routed
from stepward.journal.state import Lane, Run
from stepward.storage.cursor import Child, Cursor, Recovery

#: Children in a row that may be lost while the run gets no further.
MAX_LOSSES = 5

#: The routes that a child takes itself, by what comes before any colon.
_IN_LOOP = ("at", "model", "stage", "tool", "tools")


def in_child(cursor: Cursor, lasts: int | None, now: float) -> Cursor:
    """The cursor as this Task sees it. `lasts` is given only in a child, whose time runs from its first step."""
    if lasts is None:
        return {name: value for name, value in cursor.items() if name != "child"}  # type: ignore[return-value]
    child = cursor["child"]
    return {
        **cursor,
        "child": Child(id=child["id"][:8], until=child.get("until", now + lasts), is_new="until" not in child),
    }


def is_spent(cursor: Cursor, now: float) -> bool:
    return "child" in cursor and now > cursor["child"]["until"]


def worker_error(cursor: Cursor) -> str:
    """The name of what the lane's worker has last failed with, if it has."""
    is_lost = "recovery" in cursor and cursor["recovery"]["losses"] > MAX_LOSSES
    return "the loss of its Express execution" if is_lost else cursor.get("error", {}).get("Error", "")


def handed_on(cursor: Cursor) -> Cursor:
    """For the next child to take this same step."""
    return {**cursor, "route": "again", "notify": {}}


def held(cursor: Cursor, now: float) -> Cursor:
    """Take this step again shortly, and less often as time goes by."""
    waited = now - cursor["recovery"]["since"]
    return {**cursor, "route": "hold", "notify": {}, "timeout": min(max(1, int(waited / 2)), 20)}


def may_await_model(cursor: Cursor, now: float) -> bool:
    """Whether a model Lambda that a lost child has invoked could still be running."""
    lifetime = limits.LAMBDA_TIMEOUTS["model"] + limits.CLAIM_MARGIN
    return "recovery" in cursor and now < cursor["recovery"]["since"] + lifetime


def is_own(run: Run, cursor: Cursor) -> bool:
    """Whether the lane's latest route is the answer to this very step."""
    lane = run.lanes.get(cursor["branch"])
    if not (lane and lane.route) or run.ending or (run.epoch, lane.previous_step) != (cursor["epoch"], cursor["step"]):
        return False
    return lane.route.get("child") == (cursor["child"]["id"] if "child" in cursor else None)


def answer(run: Run, cursor: Cursor, now: float) -> Cursor:
    found = Cursor(run_id=run.run_id, epoch=cursor["epoch"], branch=cursor["branch"], step=cursor["step"])
    found |= {"route": "stop", "notify": {}, "head": f"{run.run_id} {run.head}", "ledger_head": run.head}
    lane = run.lanes.get(cursor["branch"])
    if lane is None or run.epoch != cursor["epoch"]:
        return found
    if run.ending:
        return found if lane.branch else found | {"route": run.status, "notify": {"seq": run.ended_at}}
    is_overtaken = "child" in cursor and not is_own(run, cursor) and lane in run.live_lanes()
    if lane.route is None or not (is_overtaken or is_own(run, cursor)):
        return found
    found |= _along(run, lane, lane.route, now)
    if is_overtaken and found["route"].partition(":")[0] in _IN_LOOP:
        return found | {"route": "again", "recovery": _recovery(run, cursor, now)}
    return found | {"child": cursor["child"]} if "child" in cursor else found


def _along(run: Run, lane: Lane, route: Routed, now: float) -> Cursor:
    found = Cursor(run_id=run.run_id, epoch=run.epoch, step=lane.step, route=route["route"])
    if "notify" in route:
        found["notify"] = {"seq": lane.step}
    if "until" in route:
        found["timeout"] = max(1, math.ceil(route["until"] - now))
    if route["route"] == "branches" and lane.items:
        found["lanes"] = [{**found, "branch": each.branch} for each in run.branches]
    if "calls" in route:
        found["calls"] = [{"tool": tool, "run_id": run.run_id, "call_id": call_id} for tool, call_id in route["calls"]]
    return found


def _recovery(run: Run, cursor: Cursor, now: float) -> Recovery:
    progress = run.call_count + sum(run.visits.values()) + sum(each["responses"] for each in run.spent.values())
    before = cursor.get("recovery")
    losses = before["losses"] + 1 if before and before["progress"] == progress else 1
    return {"since": now, "progress": progress, "losses": losses}


def crash_message(cursor: Cursor) -> str:
    """Why the parent has given up. A failed child's `Cause` describes its execution."""
    caught = cursor.get("caught", {})
    with suppress(ValueError, KeyError, TypeError):
        child = json.loads(caught["Cause"])
        last = (
            f"{child['Name']}, {f'failed with {error}' if (error := child.get('Error')) else child['Status'].lower()}"
        )
        return (
            f"the Express executions kept failing; the last, {last}: see the logs of the state machines and of policy"
        )
    if (error := caught.get("Error", "")).startswith("StepFunctions."):
        return f"the Express machine could not be started: {error}"
    if error == "States.Timeout":
        return "the Express executions never reported back: see the logs of the state machines"
    return "the policy Lambda kept failing: see its logs"
