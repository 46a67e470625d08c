"""Facts about moving between stages, what is proposed in them, and the conversation."""

from stepward.engine.facts.reducer import fulfil, reduces, remember, spent, wake
from stepward.formats import Json
from stepward.journal.state import Lane, Run
from stepward.limits import WINDOW


def _open_batch(run: Run, lane: Lane, calls: list[Json]) -> None:
    lane.calls = [
        {**call, "ref": call["id"], "n": run.call_count + i, "state": "proposed"} for i, call in enumerate(calls)
    ]
    run.call_count += len(calls)


# Moving between stages


@reduces
def _routed(run: Run, lane: Lane, fact: Json) -> None:
    lane.previous_step, lane.step, lane.route = lane.step, run.seq, fact
    run.events += fact["events"]
    if fact["route"] != "wait":
        lane.wait = None
    if fact["route"] == "branches":
        for each in run.branches:
            each.previous_step, each.step = -1, run.seq


@reduces
def _waiting(run: Run, lane: Lane, fact: Json) -> None:
    lane.wait = {"for": fact["reason"], "until": fact["until"]}


@reduces
def _entered(run: Run, lane: Lane, fact: Json) -> None:
    lane.entered, lane.message = True, run.message


@reduces
def _moved(run: Run, lane: Lane, fact: Json) -> None:
    target = Lane(fact["to"], step=lane.step, history=lane.history, forgotten=lane.forgotten)
    if fact["edge"] == "digress":
        run.stack.append({"stage": lane.stage, "turns": lane.turns, "memo": lane.memo})
    elif fact["edge"] == "pop":
        frame = run.stack.pop()
        target.entered, target.turns, target.memo, target.message = True, frame["turns"], frame["memo"], run.message
    else:
        run.stack, run.missing_slots = [], []
    if fact["edge"] != "digress":  # which only puts the visit aside
        run.visits[lane.stage] = run.visits.get(lane.stage, 0) + 1
    if fact["edge"] == "to" and not fact.get("goto") and f"{lane.stage}:{fact['to']}" not in run.passed:
        run.passed.append(f"{lane.stage}:{fact['to']}")
    run.lanes, run.goto = {"": target}, None


@reduces
def _state_set(run: Run, lane: Lane, fact: Json) -> None:
    if fact.get("edited"):
        # What a body has asked for so far must replay as it was, so that part still reads the old state.
        if asked := len(lane.rounds) + bool(lane.pending and lane.pending.get("replayed")):
            lane.earlier_states.append([asked, run.state])
        if lane.proposal and lane.proposal["kind"] in ("request", "exit", "settled"):
            lane.proposal = None
        for call in (call for each in run.lanes.values() for call in each.calls_in("allowed")):
            call["stale"] = True  # rules read the state, so they are asked again
    run.state = fact["state"]


@reduces
def _slots_set(run: Run, lane: Lane, fact: Json) -> None:
    run.slots, run.missing_slots = fact["slots"], fact["missing"]
    run.unread, lane.answer = False, None  # they have been used, and a resumed run must not use them again


@reduces
def _branched(run: Run, lane: Lane, fact: Json) -> None:
    for name in fact["branches"]:
        run.lanes[name] = Lane(lane.stage, name, entered=True, history=list(lane.history), message=run.message)


@reduces
def _branch_ended(run: Run, lane: Lane, fact: Json) -> None:
    lane.outcome = fact["outcome"]


# Proposals


@reduces
def _model_response(run: Run, lane: Lane, fact: Json) -> None:
    used = spent(run, lane)
    used["responses"] += 1
    for side in ("input", "output"):
        run.tokens[side] += fact["usage"][side]
        used["tokens"] += fact["usage"][side]
    lane.proposal = {"kind": "response", "text": fact["text"], "stop": fact["stop"]}
    if lane.pending:  # a body's `generate`, which is no part of the conversation
        return
    lane.turns += 1
    _open_batch(run, lane, fact["calls"])
    if fact["calls"] or fact["text"].strip():
        remember(
            run, lane, {"role": "assistant", **{key: fact[key] for key in ("text", "calls", "extra") if key in fact}}
        )


@reduces
def _proposed(run: Run, lane: Lane, fact: Json) -> None:
    lane.proposal = fact["proposal"]


@reduces
def _fault(run: Run, lane: Lane, fact: Json) -> None:
    lane.proposal = {"kind": "fault", "code": fact["code"], "message": fact["message"]}


@reduces
def _accepted(run: Run, lane: Lane, fact: Json) -> None:
    proposal, lane.proposal = lane.proposal or {}, None
    lane.notes += proposal.get("notes", [])
    lane.memo = proposal.get("memo", lane.memo)
    lane.strikes = lane.strikes + 1 if fact.get("unusable") else 0
    if fact.get("ask_again"):
        remember(run, lane, {"role": "user", "text": fact["ask_again"], "note": True})


@reduces
def _requested(run: Run, lane: Lane, fact: Json) -> None:
    lane.pending = fact["request"]
    lane.turns += fact.get("turns", 0)
    _open_batch(run, lane, fact.get("calls", []))


@reduces
def _fulfilled(run: Run, lane: Lane, fact: Json) -> None:
    fulfil(lane, fact["result"])


# The conversation


@reduces
def _message(run: Run, lane: Lane, fact: Json) -> None:
    run.message, run.unread = fact["text"], not lane.pending or bool(lane.pending.get("idle"))
    remember(run, lane, {"role": "user", "text": fact["text"]})
    if not (lane.pending and lane.pending.get("replayed")):
        lane.message = fact["text"]
    fulfil(lane, fact["text"])
    if fact.get("key"):
        run.keys = dict([*run.keys.items(), (fact["key"], fact["request"])][-WINDOW:])
    wake(run, lane)


@reduces
def _heard(run: Run, lane: Lane, fact: Json) -> None:
    """A reply that was stored as one token, and has turned out to be fit for others to read."""
    run.message = lane.message = fact["text"]
    remember(run, lane, {"role": "user", "text": fact["text"]})


@reduces
def _said(run: Run, lane: Lane, fact: Json) -> None:
    remember(run, lane, {"role": "assistant", "text": fact["text"]})
