"""Facts about a run as a whole: its beginning, its ending, and what operators do to it."""

from stepward.engine.facts.reducer import REDUCERS, count_call, reduces, spent, wake
from stepward.formats import Json
from stepward.journal.state import Lane, Run


@reduces
def _started(run: Run, lane: Lane, fact: Json) -> None:
    for name in ("workflow", "definition", "manifest", "machine", "principal", "via", "created_at", "request", "root"):
        setattr(run, name, fact[name])
    run.state, run.keep, run.epoch_at = fact["state"], fact["keep"], fact["now"]
    run.lanes = {"": Lane(fact["stage"])}


@reduces
def _began(run: Run, lane: Lane, fact: Json) -> None:
    run.definition, run.manifest, run.versions = fact["definition"], fact["manifest"], fact["versions"]
    run.keep, lane.stage = fact["keep"], fact["stage"]


@reduces
def _closing(run: Run, lane: Lane, fact: Json) -> None:
    run.closing, run.last_input = fact, run.seq


@reduces
def _ended(run: Run, lane: Lane, fact: Json) -> None:
    run.ending, run.closing, run.last_input = {**fact, "seq": run.seq}, None, run.seq


@reduces
def _forked(run: Run, lane: Lane, fact: Json) -> None:
    run.parent_run_id, run.created_at, run.request = fact["parent_run_id"], fact["created_at"], fact["request"]
    run.breakpoints, run.keys = [], {}
    for each in run.lanes.values():
        for call in each.calls:
            call.pop("approval", None)
            call.pop("editor", None)


@reduces
def _restarted(run: Run, lane: Lane, fact: Json) -> None:
    """A new execution goes on from here, with fresh allowances. Unfinished calls get new ids, so new grants."""
    run.epoch, run.epoch_at, run.machine, run.versions, run.events = fact["epoch"], fact["now"], fact["machine"], {}, 0
    run.definition, run.manifest = fact["definition"], fact["manifest"]
    run.ending = run.closing = run.hold = run.goto = None
    run.visits.pop(lane.stage, None)
    if fact.get("migrated"):
        run.lanes = {"": Lane(lane.stage, history=lane.history, forgotten=lane.forgotten, released=True)}
    for each in run.lanes.values():
        each.step, each.previous_step, each.route, each.wait, each.turns, each.strikes = 0, -1, None, None, 0, 0
        spent(run, each).update(tokens=0, tool_calls=0)
        if each.proposal and each.proposal["kind"] == "fault" and not each.pending and _harmless_failure(each.rounds):
            each.rounds.pop()  # the body raised over it, so it is tried again
        if each.proposal and each.proposal["kind"] != "response":
            each.proposal = None
        if each.outcome and "fallback" in each.outcome:
            each.outcome = None
        for call in each.calls_in("proposed", "allowed", "dispatched", "unknown"):
            call.update(id=f"{call['ref']}-{fact['tag']}", state="proposed", dispatches=0)
            if call.get("approval", {}).get("status") == "open":
                del call["approval"]


def _harmless_failure(rounds: list[Json]) -> bool:
    """Whether a body's last round was a batch in which a call failed, and none had an effect."""
    results = rounds[-1]["result"] if rounds and isinstance(rounds[-1]["result"], list) else []
    return any(each["status"] != "ok" for each in results) and not any(each.get("happened") for each in results)


@reduces
def _acknowledged(run: Run, lane: Lane, fact: Json) -> None:
    count_call(run, fact)


@reduces
def _breakpoints_set(run: Run, lane: Lane, fact: Json) -> None:
    run.breakpoints = fact["stages"]


@reduces
def _pause_requested(run: Run, lane: Lane, fact: Json) -> None:
    run.hold, run.last_input = fact["by"], run.seq


@reduces
def _resumed(run: Run, lane: Lane, fact: Json) -> None:
    run.hold, run.last_input = None, run.seq
    for each in run.lanes.values():
        if each.wait and each.wait["for"] in ("breakpoint", "request"):
            each.released, each.wait = each.released or each.wait["for"] == "breakpoint", None


@reduces
def _goto_requested(run: Run, lane: Lane, fact: Json) -> None:
    run.goto, run.hold = fact, None
    wake(run, lane)


@reduces
def _erased(run: Run, lane: Lane, fact: Json) -> None:
    run.erased = True


def _for_the_record(run: Run, lane: Lane, fact: Json) -> None:
    """Kept for the audit trail; the state does not change."""


REDUCERS.update(dict.fromkeys(("answered", "approval_expired", "inherited", "revealed"), _for_the_record))
