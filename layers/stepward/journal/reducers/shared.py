"""The changes that several reducers make."""

from typing import Any

from stepward.journal.calls import Call, ProposedCall
from stepward.journal.history import window
from stepward.journal.memory import Message, signals_in
from stepward.journal.state import Lane, Run, Spent


def remember(run: Run, lane: Lane, message: Message) -> None:
    history = [*lane.history, message]
    lane.history = window(history, run.window)
    lane.forgotten += len(history) - len(lane.history)


def wake(run: Run, lane: Lane) -> None:
    lane.wait = None
    run.last_input = run.seq


def spent(run: Run, lane: Lane) -> Spent:
    return run.spent.setdefault(lane.key, {"tokens": 0, "tool_calls": 0, "responses": 0})


def fulfil(lane: Lane, result: Any) -> None:
    request, lane.pending = lane.pending, None
    if request and "replayed" in request:
        lane.rounds.append({"request": request["replayed"], "result": result, "notes": len(lane.notes)})
    else:
        lane.answer = result


def open_batch(run: Run, lane: Lane, calls: list[ProposedCall]) -> None:
    lane.calls = [
        {"id": call["id"], "ref": call["id"], "n": n, "name": call["name"], "args": call["args"], "phase": "proposed"}
        for n, call in enumerate(calls, run.call_count)
    ]
    run.call_count += len(calls)


def rewind(run: Run, lane: Lane, rounds: int) -> None:
    """Forget all that a body has asked for since that many of its requests were answered. No signal is lost."""
    run.signals = [*signals_in(lane.rounds[rounds:]), *run.signals]
    del lane.rounds[rounds:]
    del lane.notes[lane.rounds[-1]["notes"] if lane.rounds else 0 :]
    for earlier in lane.earlier_states:
        earlier["requests"] = min(earlier["requests"], rounds)
    if lane.resolved and (lane.resolved["round"] or 0) >= rounds:
        lane.resolved = None
    lane.pending, lane.proposal, lane.undoing, lane.calls = None, None, None, []
    lane.memo.pop("running", None)


def steered(run: Run, operator: str | None) -> None:
    if operator and operator not in run.steered_by:
        run.steered_by.append(operator)


def drop_unanswered(call: Call) -> None:
    if "reply" not in call.get("confirmation", {}):
        call.pop("confirmation", None)
