"""Facts about a batch of calls: decisions, approvals, dispatch and results."""

from typing import assert_never

from stepward.formats import only
from stepward.journal.calls import Call, Confirmation, Voter, is_met
from stepward.journal.facts import CallFact, Decided, Dispatched, ResultFact, Voided, Voted
from stepward.journal.history import excerpt
from stepward.journal.invariants import Notes
from stepward.journal.memory import Happened, ShownResult, Undoing
from stepward.journal.reducers import invariants
from stepward.journal.reducers.shared import drop_unanswered, fulfil, open_batch, remember, rewind, spent, steered, wake
from stepward.journal.state import Lane, Run, count_call
from stepward.limits import VAULTED_REMEMBERED


def of_call(run: Run, lane: Lane, fact: CallFact) -> None:  # noqa: C901 - one case for each fact
    match fact["type"]:
        case "decision":
            _decision(lane, fact)
        case "edge_due":
            lane.then = fact
        case "approval_requested":
            if lane.awaits("manual"):
                n = run.call_count - 1
                lane.sign_off = {"id": fact["call_id"], "n": n, "name": fact["name"], "validated": fact["args"]}
            subject = lane.subject(fact["call_id"])
            subject["approval"] = {**fact["approval"], "status": "approved" if is_met(fact["approval"]) else "open"}
            subject["approval"]["args"] = fact["args"]
            subject.pop("editor", None)
        case "approval_expired":
            pass
        case "approval_reminder":
            lane.subject(fact["call_id"])["approval"]["reminded"] = True
        case "approval_escalated":
            approval = lane.subject(fact["call_id"])["approval"]
            approval.setdefault("escalated", []).append(fact["need"])
            approval["status"] = "approved" if is_met(approval) else "open"
        case "vote":
            _vote(run, lane, fact)
        case "confirmation_requested":
            for call in lane.calls:  # one question is open at a time
                drop_unanswered(call)
            lane.call(fact["call_id"])["confirmation"] = only(Confirmation, fact)
            run.asked_at = run.seq
        case "dispatched":
            _dispatch(run, lane, fact)
        case "voided":
            _void(run, lane, fact)
        case "released" | "reserved_again":
            run.owed.pop(fact["call_id"], None)
        case "undo_planned":
            lane.undoing = {"left": fact["reversals"], "undone": [], "in_place": fact["in_place"]}
        case "undo_called":
            assert lane.undoing is not None
            reversal = lane.undoing["left"][0]
            open_batch(run, lane, [{"id": fact["call_id"], "name": reversal["undo"], "args": reversal["args"]}])
            lane.calls[0]["undoes"] = reversal["call_id"]
        case _:
            assert_never(fact)


def _decision(lane: Lane, fact: Decided) -> None:
    if lane.awaits("manual"):  # stored ledgers may have one for a sign-off, which is no call
        return
    call = lane.call(fact["call_id"])
    call.pop("stale", None)
    if "args" in fact:
        call.update({"validated": fact["args"], "digest": fact["digest"], "amounts": fact["amounts"]})
        call["tokens"] = fact.get("tokens", [])
        for name in Notes.__annotations__:
            call.pop(name, None)  # type: ignore[misc]
        call.update(only(Notes, fact))  # type: ignore[typeddict-item]
    if "questions" not in call:
        drop_unanswered(call)
    if fact["decision"] in ("allow", "confirm", "interrupt"):
        call["phase"] = "allowed"
    if fact.get("final"):
        call["final"] = True


def _dispatch(run: Run, lane: Lane, fact: Dispatched) -> None:
    for call in map(lane.call, fact["call_ids"]):
        if call["phase"] != "dispatched":
            spent(run, lane)["tool_calls"] += 1
            invariants.sent(run, call, fact)
        call.update({"phase": "dispatched", "dispatches": call.get("dispatches", 0) + 1})


def _void(run: Run, lane: Lane, fact: Voided) -> None:
    call = lane.call(fact["call_id"])
    call["phase"] = "proposed"
    if "again_as" in fact:
        call.update({"id": fact["again_as"], "dispatches": 0})
        spent(run, lane)["tool_calls"] -= 1
    else:
        invariants.hold(run, call, counts=False)
    call.pop("reserved", None)


def _vote(run: Run, lane: Lane, fact: Voted) -> None:
    approval, voter = lane.subject(fact["call_id"])["approval"], Voter(by=fact["by"], groups=fact["groups"])
    if fact["decision"] == "deny":
        approval.update({"status": "denied", "comment": fact["comment"]})
    elif "args" in fact:
        approval["status"] = "edited"
        call = lane.call(fact["call_id"])
        call.update({"args": fact["args"], "phase": "proposed", "editor": voter, "before_edit": approval})
        call.pop("confirmation", None)
    else:
        approval["votes"].append(voter)
        approval["status"] = "approved" if is_met(approval) else "open"
    if "args" in fact or not lane.open_approvals():
        wake(run, lane)


def of_result(run: Run, lane: Lane, fact: ResultFact) -> None:
    if lane.awaits("manual"):  # as with a decision
        return
    if fact.get("corrects"):
        _take_back(run, lane, fact["call_id"])
    call = lane.call(fact["call_id"])
    was_sent = call["phase"] not in ("proposed", "allowed")
    call["phase"] = "unknown" if fact["type"] == "outcome_unknown" else "done"
    if was_sent:
        invariants.finished(run, call, fact)
    if fact["type"] == "outcome_unknown":
        return
    if "vaulted" in fact:
        run.vaulted = list(dict.fromkeys((*fact["vaulted"], *run.vaulted)))[:VAULTED_REMEMBERED]
    call["result"] = {"status": fact["status"], "data": fact["data"]}
    if fact["status"] == "ok" and not fact.get("handoff"):
        count_call(run.ran, call["name"], call.get("amounts", {}))
        call["result"]["happened"] = "effect" in fact
        if fact.get("unstored"):
            call["result"]["unstored"] = True
        if call.get("final"):
            lane.final = call["result"]
            lane.then = None if lane.then and "target" in lane.then else lane.then  # no handoff undoes a finished job
    if fact.get("resolved"):
        call["resolved"] = True
        steered(run, fact.get("by"))
        if not lane.calls_in("unknown"):
            wake(run, lane)
    if lane.undoing:
        _reversed(run, lane, lane.undoing, call)
    elif len(lane.calls_in("done")) == len(lane.calls):
        _close_batch(run, lane)


def _reversed(run: Run, lane: Lane, undoing: Undoing, call: Call) -> None:
    """A reversal that has failed stays in the batch: policy reads it there, and a resolution can be corrected."""
    if call["result"]["status"] == "ok":
        undoing["undone"].append(only(Happened, undoing["left"].pop(0)))
        invariants.undone(run, call["undoes"])
        lane.calls = []


def _take_back(run: Run, lane: Lane, call_id: str) -> None:
    """Undo a resolution. If its batch has closed, open that again, and forget what was made of its results."""
    if (batch := lane.resolved) and all(call["id"] != call_id for call in lane.calls):
        if (index := batch["round"]) is None:
            lane.history.pop()
            lane.pending = lane.proposal = None
        else:
            rewind(run, lane, index + 1)
            lane.pending = {"kind": "calls", "replayed": lane.rounds.pop()["request"]}
        lane.calls = batch["calls"]
    call = lane.call(call_id)
    if call["result"]["status"] == "ok":
        count_call(run.ran, call["name"], call["amounts"], times=-1)
    if call.get("final"):
        lane.final = None


def _close_batch(run: Run, lane: Lane) -> None:
    """The results go to whoever asked: a body's request, or else the conversation."""
    calls, lane.calls = lane.calls, []
    if any(call.get("resolved") for call in calls) and (not lane.pending or "replayed" in lane.pending):
        lane.resolved = {"calls": calls, "round": len(lane.rounds) if lane.pending else None}
    if lane.pending:
        fulfil(lane, [call["result"] for call in calls])
        return
    results: list[ShownResult] = [
        {"call_id": call["ref"], "text": excerpt(call["result"]["data"]), "is_error": call["result"]["status"] != "ok"}
        for call in calls
    ]
    remember(run, lane, {"role": "tool", "results": results})
