"""What a call's progress does to the run's evidence, its reservations and the history that rules read."""

from stepward import limits
from stepward.journal.calls import Call
from stepward.journal.facts import Dispatched, ResultFact
from stepward.journal.invariants import Evidence, Past, Ran, Reserved
from stepward.journal.state import Run, count_call
from stepward.values.paths import values_at


def sent(run: Run, call: Call, fact: Dispatched) -> None:
    if "attests" in call:
        call.update({"sent_at": fact["at"], "meanwhile": {}})
    if "reserves" in call:
        whose = Reserved(run_id=run.run_id, call_id=call["id"], name=call["name"], reserves=call["reserves"], changes=0)
        call["reserved"] = whose


def finished(run: Run, call: Call, fact: ResultFact) -> None:
    """A call that was sent has a result, from its tool or an operator, or an unknown outcome."""
    past = Past(call_id=call["id"], args=call["validated"], status="unknown", result=None, inherited=False)
    is_returned = False
    if fact["type"] == "tool_result":
        is_returned = fact["status"] == "ok" and not fact.get("resolved") and not fact.get("unstored")
        past.update({"status": "ok" if fact["status"] == "ok" else "error"})
        counts = fact["status"] == "ok" or "effect" not in fact  # a read has been made, whatever it said
        hold(run, call, counts=counts)
        if counts:
            _use_evidence(run, call)
    for each in call.get("attests", ()):
        values = {path: values_at(fact["data"], path) for path in each["paths"]} if is_returned else None
        used = call["meanwhile"].get(each["key"], Ran(count=0, totals={}))
        _keep(
            run,
            each["invariant"],
            each["key"],
            Evidence(call_id=call["id"], at=call["sent_at"], values=values, used=used),
        )
    if call.get("remembered"):
        earlier = [each for each in run.past.get(call["name"], []) if each["call_id"] != call["id"]]
        past["result"] = fact["data"] if is_returned else None
        run.past[call["name"]] = [*earlier, past][-limits.PAST_CALLS :]


def undone(run: Run, call_id: str | None) -> None:
    """A call that has been reversed is evidence for nothing."""
    for evidence in (each for kept in run.evidence.values() for each in kept.values()):
        if evidence["call_id"] == call_id:
            evidence["values"] = None


def forked(run: Run) -> None:
    """The parent's evidence is none of the fork's, and its unfinished calls' reservations are its own to settle."""
    run.evidence, run.evidence_dropped, run.owed = {}, [], {}
    for past in (past for calls in run.past.values() for past in calls):
        past["inherited"] = True
    for call in (call for lane in run.lanes.values() for call in lane.calls if call["phase"] != "done"):
        call.pop("reserved", None)


def hold(run: Run, call: Call, *, counts: bool) -> None:
    """Note that its reservations are to be given back, or taken again."""
    if (reserved := call.get("reserved")) and counts != (reserved["changes"] % 2 == 0):
        reserved["changes"] += 1
        run.owed[reserved["call_id"]] = reserved.copy()


def _use_evidence(run: Run, call: Call) -> None:
    """It counts against the evidence that there is, and against any that is being fetched and may not show it."""
    if "evidence" not in call or call.get("has_used"):
        return
    call["has_used"] = True
    fetching = [each for lane in run.lanes.values() for each in lane.calls_in("dispatched") if "attests" in each]
    for rests in call["evidence"]:
        key = rests["key"]
        if evidence := run.evidence.get(rests["invariant"], {}).get(key):
            count_call({key: evidence["used"]}, key, rests["amounts"])
        for each in fetching:
            count_call(each["meanwhile"], key, rests["amounts"])


def _keep(run: Run, invariant: str, key: str, evidence: Evidence) -> None:
    kept = run.evidence.setdefault(invariant, {})
    kept.pop(key, None)
    kept[key] = evidence
    if run.evidence_kept is not None and len(kept) > run.evidence_kept:
        del kept[next(iter(kept))]
        run.evidence_dropped = sorted({*run.evidence_dropped, invariant})
