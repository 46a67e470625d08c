"""The table of reducers, and the changes that several of them make."""

from collections.abc import Callable
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from stepward.formats import Json
from stepward.journal.history import window
from stepward.journal.state import Lane, Run

Reducer = Callable[[Run, Lane, Json], None]
REDUCERS: dict[str, Reducer] = {}

_EXACT = Context(prec=MAX_PREC)


def reduces(reducer: Reducer) -> Reducer:
    """Register a function for the fact of its name."""
    REDUCERS[reducer.__name__.lstrip("_")] = reducer
    return reducer


def remember(run: Run, lane: Lane, message: Json) -> None:
    history = [*lane.history, message]
    lane.history = window(history, run.keep)
    lane.forgotten += len(history) - len(lane.history)


def wake(run: Run, lane: Lane) -> None:
    lane.wait = None
    run.last_input = run.seq


def spent(run: Run, lane: Lane) -> Json:
    return run.spent.setdefault(lane.key, {"tokens": 0, "tool_calls": 0, "responses": 0})


def fulfil(lane: Lane, result: Any) -> None:
    request, lane.pending = lane.pending, None
    if request and request.get("replayed"):
        lane.rounds.append({"request": request["replayed"], "result": result})
    else:
        lane.answer = result


def count_call(run: Run, call: Json) -> None:
    ran = run.ran.setdefault(call["name"], {"count": 0, "totals": {}})
    ran["count"] += 1
    for name, amount in call.get("amounts", {}).items():
        ran["totals"][name] = str(_EXACT.add(Decimal(ran["totals"].get(name, 0)), Decimal(amount)))
