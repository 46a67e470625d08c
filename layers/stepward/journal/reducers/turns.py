"""Facts about what is proposed in a stage, and what is said there."""

from typing import assert_never

from stepward.journal.facts import Accepted, Fault, ModelResponded, Requested, Signalled, TurnFact, UserMessage
from stepward.journal.memory import Message
from stepward.journal.reducers.shared import fulfil, open_batch, remember, spent, steered, wake
from stepward.journal.state import Lane, Outage, Run
from stepward.limits import WINDOW


def of_turn(run: Run, lane: Lane, fact: TurnFact) -> None:
    match fact["type"]:
        case "model_response":
            _response(run, lane, fact)
        case "proposed":
            lane.proposal = fact["proposal"]
        case "fault":
            _fault(lane, fact)
        case "accepted":
            _accept(run, lane, fact)
        case "requested":
            _request(run, lane, fact)
        case "fulfilled":
            if lane.awaits("signal"):
                run.signals.remove(fact["result"])
                lane.wait = None  # or the next wait for a signal would have this one's deadline
            lane.undoing = None
            fulfil(lane, fact["result"])
        case "signalled":
            _signal(run, lane, fact)
        case "message":
            _message(run, lane, fact)
        case "heard":  # a reply that was stored as one token, and has turned out to be fit for others to read
            run.message = lane.message = fact["text"]
            remember(run, lane, {"role": "user", "text": fact["text"]})
        case "said":
            remember(run, lane, {"role": "assistant", "text": fact["text"]})
        case "answered":
            pass  # the conversation has the model's response already
        case _:
            assert_never(fact)


def _response(run: Run, lane: Lane, fact: ModelResponded) -> None:
    used, usage = spent(run, lane), fact["usage"]
    used["responses"] += 1
    used["tokens"] += usage["input"] + usage["output"]
    run.tokens = {"input": run.tokens["input"] + usage["input"], "output": run.tokens["output"] + usage["output"]}
    lane.proposal = {"kind": "response", "text": fact["text"], "stop": fact["stop"]}
    lane.outage = None
    if lane.pending:  # a body's `generate`, which is no part of the conversation
        return
    lane.turns, lane.resolved = lane.turns + 1, None
    open_batch(run, lane, fact["calls"])
    message = Message(role="assistant", text=fact["text"], calls=fact["calls"])
    if "extra" in fact:
        message["extra"] = fact["extra"]
    if fact["calls"] or fact["text"].strip():
        remember(run, lane, message)


def _fault(lane: Lane, fact: Fault) -> None:
    lane.proposal = {"kind": "fault", "code": fact["code"], "message": fact["message"]}
    attempts = lane.outage["attempts"] + 1 if lane.outage else 1
    outage = Outage(attempts=attempts, throttled="retry_after" in fact, asks=fact.get("retry_after", 0))
    lane.outage = outage if fact.get("unavailable") else None


def _accept(run: Run, lane: Lane, fact: Accepted) -> None:
    proposal, lane.proposal = lane.proposal, None
    if proposal and proposal["kind"] == "fault":  # no reply came, so the count of unusable ones stands
        return
    if proposal and proposal["kind"] != "response":
        lane.notes += proposal.get("notes", [])
        lane.memo = proposal.get("memo", lane.memo)
    lane.strikes = lane.strikes + 1 if fact.get("unusable") else 0
    if fact.get("ask_again"):
        remember(run, lane, {"role": "user", "text": fact["ask_again"], "note": True})


def _request(run: Run, lane: Lane, fact: Requested) -> None:
    lane.pending, lane.outage = fact["request"], None
    lane.turns += fact.get("turns", 0)
    if lane.awaits("manual"):
        run.call_count += 1  # a sign-off is numbered with the calls
    else:
        open_batch(run, lane, fact.get("calls", []))
    if lane.awaits("ask"):
        run.asked_at = run.seq


def _message(run: Run, lane: Lane, fact: UserMessage) -> None:
    if "confirms" in fact:
        call = lane.call(fact["confirms"])
        call["confirmation"].update({"reply": fact["text"], "yes": fact["yes"]})
        for each in lane.calls_in("allowed"):
            each["stale"] = True
    else:
        run.message, run.unread = fact["text"], not lane.pending or bool(lane.pending.get("idle"))
        message, files = Message(role="user", text=fact["text"]), fact.get("files", [])
        remember(run, lane, {**message, "files": files} if files else message)
        run.files = [*run.files, *(each for each in files if each not in run.files)]
        is_bodys = lane.pending and "replayed" in lane.pending
        fulfil(lane, fact["text"])
        if not is_bodys:
            lane.message, lane.files = fact["text"], len(run.files)
        elif files:
            lane.rounds[-1]["files"] = len(run.files)
    run.asked_at = run.seq
    _sent(run, fact)
    wake(run, lane)


def _signal(run: Run, lane: Lane, fact: Signalled) -> None:
    run.signals.append({"name": fact["name"], "data": fact["data"]})
    _sent(run, fact)
    if lane.awaits("signal") and lane.pending and lane.pending.get("name") == fact["name"] and not run.ending:
        run.last_input = run.seq
        lane.wait = None if lane.waits_for("signal") else lane.wait


def _sent(run: Run, fact: UserMessage | Signalled) -> None:
    steered(run, fact.get("by"))
    if fact.get("key"):
        run.keys = dict([*run.keys.items(), (fact["key"], fact["request"])][-WINDOW:])
