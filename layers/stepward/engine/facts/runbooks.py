"""What the journal records of a node's visit. `runbook/nodes.py` describes the memo that these keep."""

from stepward.engine.facts.reducer import reduces, remember, wake
from stepward.formats import Json
from stepward.journal.state import Lane, Run
from stepward.kinds.runbook.nodes import attempts

_RESULT = ("id", "kind", "summary", "evidence", "blocking", "passed", "detail")


def _put_down(lane: Lane) -> None:
    """Forget the running check, with the request that was made for it."""
    if lane.memo.pop("running", None):
        lane.pending, lane.proposal, lane.answer, lane.calls = None, None, None, []


@reduces
def _move_requested(run: Run, lane: Lane, fact: Json) -> None:
    lane.memo.update(attempts={**attempts(run), fact["to"]: fact["attempt"]}, since=run.epoch_at)
    lane.memo["move"] = {key: fact[key] for key in ("to", "attempt", "note", "confirmed")}
    lane.memo["move"] |= {"since": run.epoch_at, "results": []}
    wake(run, lane)


@reduces
def _check_began(run: Run, lane: Lane, fact: Json) -> None:
    lane.memo["running"] = {"id": fact["id"], "ask": fact["ask"]}


@reduces
def _checked(run: Run, lane: Lane, fact: Json) -> None:
    results = lane.memo["move"]["results"] if "move" in lane.memo else lane.memo.setdefault("entry", [])
    results.append({key: fact[key] for key in _RESULT})
    _put_down(lane)
    wake(run, lane)


@reduces
def _entry_failed(run: Run, lane: Lane, fact: Json) -> None:
    """The hook is due again, should the run be resumed."""
    lane.memo["entry"].pop()


@reduces
def _move_ended(run: Run, lane: Lane, fact: Json) -> None:
    del lane.memo["move"]
    _put_down(lane)
    run.last_move = {key: fact[key] for key in ("from", "to", "attempt", "passed", "check", "reason")}
    if fact.get("tell"):
        remember(run, lane, {"role": "user", "text": fact["tell"], "note": True})
    wake(run, lane)


@reduces
def _checks_added(run: Run, lane: Lane, fact: Json) -> None:
    lane.memo["dynamic"] = [*lane.memo.get("dynamic", []), *fact["checks"]]
    lane.memo["basis"] = fact["basis"] or lane.memo.get("basis")
