"""The changes that several reducers make."""

from decimal import MAX_PREC, Context, Decimal
from typing import Any

from stepward.journal.calls import Amounts
from stepward.journal.history import window
from stepward.journal.memory import Message
from stepward.journal.state import Lane, Run, Spent

_EXACT = Context(prec=MAX_PREC)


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
        lane.rounds.append({"request": request["replayed"], "result": result})
    else:
        lane.answer = result


def count_call(run: Run, name: str, amounts: Amounts) -> None:
    ran = run.ran.setdefault(name, {"count": 0, "totals": {}})
    ran["count"] += 1
    for argument, amount in amounts.items():
        ran["totals"][argument] = str(_EXACT.add(Decimal(ran["totals"].get(argument, 0)), Decimal(amount)))
