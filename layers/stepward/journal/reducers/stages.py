"""Facts about moving between stages, and the state that goes with the run."""

from typing import assert_never

from stepward.definition.graph import ON_CANCEL
from stepward.journal.calls import approval_is
from stepward.journal.facts import Branched, ItemBegan, Moved, Routed, StageFact
from stepward.journal.reducers.shared import steered, wake
from stepward.journal.state import Lane, Run


def of_stage(run: Run, lane: Lane, fact: StageFact) -> None:
    match fact["type"]:
        case "routed":
            _route(run, lane, fact)
        case "waiting":
            lane.wait = {"reason": fact["reason"], "until": fact["until"]}
        case "entered":
            lane.entered, lane.message, lane.files = True, run.message, len(run.files)
        case "moved":
            _move(run, lane, fact)
        case "state_set":
            if fact.get("edited"):
                _before_edit(run, lane)
                steered(run, fact.get("by"))
            run.state = fact["state"]
        case "slots_set":
            run.slots, run.missing_slots = fact["slots"], fact["missing"]
            run.unread, lane.answer = False, None  # they have been used, and a resumed run must not use them again
        case "branched":
            _branch(run, lane, fact)
        case "item_began":
            _begin_item(run, lane, fact)
        case "item_answered":
            assert run.main.items is not None
            run.main.items["answers"][lane.item_key] = fact["value"]
        case "branch_ended":
            lane.outcome = fact["outcome"]
        case _:
            assert_never(fact)


def _route(run: Run, lane: Lane, fact: Routed) -> None:
    lane.previous_step, lane.step, lane.route = lane.step, run.seq, fact
    run.events += fact["events"]
    if fact["route"] != "wait":
        lane.wait = None
    if fact["route"] == "branches":
        for each in run.branches:
            each.previous_step, each.step = -1, run.seq


def _branch(run: Run, main: Lane, fact: Branched) -> None:
    run.lanes = {"": main}
    for name in fact["branches"]:
        run.lanes[name] = Lane(main.stage, name, entered=True, history=list(main.history), message=run.message)
    if "items" in fact:
        main.items = {"count": fact["items"], "answers": main.items["answers"] if main.items else {}, "next": 0}


def _begin_item(run: Run, lane: Lane, fact: ItemBegan) -> None:
    """The lane keeps nothing of its last item, but its place in the machine."""
    assert run.main.items is not None
    progress, place = run.main.items, f"{fact['index']}:"
    progress["next"] = fact["index"] + 1
    for outdated in [key for key in progress["answers"] if key.startswith(place)]:
        del progress["answers"][outdated]
    fresh = Lane(lane.stage, lane.branch, lane.step, lane.previous_step, lane.route, entered=True)
    fresh.item, fresh.item_key, fresh.history = fact["index"], fact["key"], [{"role": "user", "text": fact["text"]}]
    vars(lane).update(vars(fresh))


def _move(run: Run, lane: Lane, fact: Moved) -> None:
    target = Lane(fact["to"], step=lane.step, history=lane.history, forgotten=lane.forgotten)
    if fact["edge"] == "digress":
        run.stack.append({"stage": lane.stage, "turns": lane.turns, "memo": lane.memo})
    elif fact["edge"] == "pop":
        frame = run.stack.pop()
        target.entered, target.turns, target.memo, target.message = True, frame["turns"], frame["memo"], run.message
        target.files = len(run.files)
    else:
        run.stack, run.missing_slots = [], []
    if fact["edge"] != "digress":  # which only puts the visit aside
        run.visits[lane.stage] = run.visits.get(lane.stage, 0) + 1
    if fact["edge"] == "to" and not fact.get("goto") and f"{lane.stage}:{fact['to']}" not in run.passed:
        run.passed.append(f"{lane.stage}:{fact['to']}")
    if fact["edge"] != "pop":  # entering a gate again ends its pass
        run.passed = [edge for edge in run.passed if edge.partition(":")[0] != fact["to"]]
    if fact["edge"] == ON_CANCEL and run.cancelling:
        run.cancelling["is_cleaning"], run.closing, run.paused_by = True, None, None
    run.lanes, run.goto = {"": target}, None


def _before_edit(run: Run, lane: Lane) -> None:
    # What a body has asked for so far must replay as it was, so that part still reads the old state.
    restarting = bool(run.ending) or not run.versions
    if asked := len(lane.rounds) + bool(lane.pending and "replayed" in lane.pending):
        lane.earlier_states.append({"requests": asked, "state": run.state, "optional": restarting})
    if lane.proposal and lane.proposal["kind"] in ("request", "exit", "settled"):
        lane.proposal = None
    for each in run.lanes.values():
        for call in each.calls_in("allowed"):
            call["stale"] = True  # rules read the state, so they are asked again
        _outdate_approvals(run, each)
    for call in run.main.calls_in("proposed", "allowed"):
        if "confirmation" in call and call["confirmation"].get("yes") is not False:  # a no stands
            del call["confirmation"]
            if run.main.waits_for("reply", "approval"):
                wake(run, run.main)


def _outdate_approvals(run: Run, lane: Lane) -> None:
    for subject in [lane.sign_off] if lane.sign_off else lane.calls_in("proposed", "allowed"):
        subject.pop("editor", None)
        if not (approval_is(subject, "open") or approval_is(subject, "approved")):
            continue
        approval = subject["approval"]
        if approval.get("reads_state") or (approval["votes"] and ("reads_state" in approval or run.ending)):
            approval["status"] = "outdated"
            if lane.waits_for("approval"):
                wake(run, lane)
