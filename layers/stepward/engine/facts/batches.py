"""Facts about a batch of calls: decisions, approvals, dispatch and results."""

from stepward.engine.facts.reducer import count_call, fulfil, reduces, remember, spent, wake
from stepward.formats import Json
from stepward.journal.history import excerpt
from stepward.journal.state import Lane, Run


@reduces
def _decision(run: Run, lane: Lane, fact: Json) -> None:
    call = lane.call(fact["call_id"])
    call.pop("stale", None)
    if "args" in fact:
        call.update(
            validated=fact["args"], digest=fact["digest"], amounts=fact["amounts"], tokens=fact.get("tokens", [])
        )
    if fact["decision"] in ("allow", "interrupt"):
        call["state"] = "allowed"


@reduces
def _edge_due(run: Run, lane: Lane, fact: Json) -> None:
    lane.then = fact


def quorum_met(approval: Json) -> bool:
    """Each rule that interrupted has its own number of votes, from its own group."""
    return all(
        sum(need["group"] is None or need["group"] in vote["groups"] for vote in approval["votes"]) >= need["approvers"]
        for need in approval["needs"]
    )


@reduces
def _approval_requested(run: Run, lane: Lane, fact: Json) -> None:
    call = lane.call(fact["call_id"])
    call["approval"] = {**fact["approval"], "status": "approved" if quorum_met(fact["approval"]) else "open"}
    call.pop("editor", None)


@reduces
def _vote(run: Run, lane: Lane, fact: Json) -> None:
    call = lane.call(fact["call_id"])
    approval, vote = call["approval"], {"by": fact["by"], "groups": fact["groups"]}
    if fact["decision"] == "deny":
        approval.update(status="denied", comment=fact["comment"])
    elif "args" in fact:
        approval["status"] = "edited"
        call.update(args=fact["args"], state="proposed", editor=vote, floor=approval)
    else:
        approval["votes"].append(vote)
        approval["status"] = "approved" if quorum_met(approval) else "open"
    if "args" in fact or not lane.open_approvals():
        wake(run, lane)


@reduces
def _dispatched(run: Run, lane: Lane, fact: Json) -> None:
    for call in map(lane.call, fact["call_ids"]):
        spent(run, lane)["tool_calls"] += call["state"] != "dispatched"
        call.update(state="dispatched", dispatches=call.get("dispatches", 0) + 1)


@reduces
def _voided(run: Run, lane: Lane, fact: Json) -> None:
    lane.call(fact["call_id"])["state"] = "proposed"


@reduces
def _outcome_unknown(run: Run, lane: Lane, fact: Json) -> None:
    lane.call(fact["call_id"])["state"] = "unknown"


@reduces
def _tool_result(run: Run, lane: Lane, fact: Json) -> None:
    call = lane.call(fact["call_id"])
    call.update(state="done", result={"status": fact["status"], "data": fact["data"]})
    if fact["status"] == "ok" and not fact.get("handoff"):
        count_call(run, call)
        call["result"]["happened"] = "effect" in fact
    if fact.get("resolved") and not lane.calls_in("unknown"):
        wake(run, lane)
    if len(lane.calls_in("done")) < len(lane.calls):
        return
    calls, lane.calls = lane.calls, []
    if lane.pending:
        fulfil(lane, [call["result"] for call in calls])
        return
    results = [
        {"call_id": call["ref"], "text": excerpt(call["result"]["data"]), "is_error": call["result"]["status"] != "ok"}
        for call in calls
    ]
    remember(run, lane, {"role": "tool", "results": results})
