"""Facts about a runbook's moves and checks. They keep the visit's memo."""

from typing import assert_never

from stepward.formats import only
from stepward.journal.facts import CheckFact, LastMove
from stepward.journal.memory import CheckResult
from stepward.journal.reducers.shared import remember, wake
from stepward.journal.state import Lane, Run


def of_check(run: Run, lane: Lane, fact: CheckFact) -> None:
    memo = lane.memo
    match fact["type"]:
        case "move_requested":
            memo.update({"attempts": {**run.attempts, fact["to"]: fact["attempt"]}, "since": run.epoch_at})
            memo["move"] = {
                "to": fact["to"],
                "attempt": fact["attempt"],
                "note": fact["note"],
                "confirmed": fact["confirmed"],
                "since": run.epoch_at,
                "results": [],
            }
            wake(run, lane)
        case "check_began":
            memo["running"] = {"id": fact["id"], "ask": fact["ask"]}
        case "checked":
            results = memo["move"]["results"] if "move" in memo else memo.setdefault("entry", [])
            results.append(only(CheckResult, fact))
            _stop_checking(run, lane)
        case "entry_failed":
            memo["entry"].pop()  # the hook is due again, should the run be resumed
        case "move_ended":
            del memo["move"]
            run.last_move = only(LastMove, fact)
            _stop_checking(run, lane)
            if fact.get("tell"):
                remember(run, lane, {"role": "user", "text": fact["tell"], "note": True})
        case "checks_added":
            memo["dynamic"] = [*memo.get("dynamic", []), *fact["checks"]]
            memo["basis"] = fact["basis"] or memo.get("basis")
        case _:
            assert_never(fact)


def _stop_checking(run: Run, lane: Lane) -> None:
    """Forget the running check, with the request that was made for it."""
    if lane.memo.pop("running", None):
        lane.pending, lane.proposal, lane.answer, lane.sign_off, lane.calls = None, None, None, None, []
    wake(run, lane)
