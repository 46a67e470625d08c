"""Facts about a run as a whole: its beginning, its ending, and what operators do to it."""

from typing import assert_never

from stepward.journal.calls import approval_is
from stepward.journal.facts import OperatorFact, Restarted, RunFact
from stepward.journal.memory import failed_harmlessly
from stepward.journal.reducers import invariants
from stepward.journal.reducers.shared import drop_unanswered, rewind, spent, steered, wake
from stepward.journal.state import Lane, Run, count_call


def of_run(run: Run, lane: Lane, fact: RunFact) -> None:
    match fact["type"]:
        case "started":
            run.workflow, run.definition, run.manifest = fact["workflow"], fact["definition"], fact["manifest"]
            run.principal, run.via, run.root = fact["principal"], fact["via"], fact["root"]
            run.machine, run.created_at, run.request = fact["machine"], fact["created_at"], fact["request"]
            run.state, run.window, run.epoch_at = fact["state"], fact["keep"], fact["now"]
            run.lanes, run.key = {"": Lane(fact["stage"])}, fact.get("key", "")
            run.tenant, run.claims = fact.get("tenant", ""), fact.get("claims", {})
        case "began":
            run.definition, run.manifest, run.versions = fact["definition"], fact["manifest"], fact["versions"]
            run.window, lane.stage, run.takes_files = fact["keep"], fact["stage"], fact.get("takes_files", False)
        case "cancel_requested":
            run.cancelling = {"message": fact["message"], "is_cleaning": fact["is_cleaning"]}
        case "closing":
            run.closing, run.last_input = fact, run.seq
        case "ended":
            run.ending, run.ended_at, run.closing, run.last_input = fact, run.seq, None, run.seq
            if fact["status"] != "failed" and lane.awaits("manual"):  # denied, as the calls of a batch are
                lane.pending = lane.sign_off = None
        case "inherited":
            pass  # `fold.apply` has folded its facts
        case "forked":
            run.parent_run_id, run.created_at, run.request = fact["parent_run_id"], fact["created_at"], fact["request"]
            run.breakpoints, run.keys, lane.sign_off = [], {}, None
            run.cancelling = run.cancelling if run.cancelling and run.cancelling["is_cleaning"] else None
            steered(run, fact.get("by"))
            for call in (call for each in run.lanes.values() for call in each.calls):
                call.pop("approval", None)
                call.pop("editor", None)
                call.pop("confirmation", None)
            invariants.forked(run)
        case "restarted":
            _restart(run, lane, fact)
        case "acknowledged":
            if not fact.get("counted"):
                count_call(run.ran, fact["name"], fact["amounts"])
            invariants.undone(run, fact.get("undoes"))
        case _:
            assert_never(fact)


def _restart(run: Run, main: Lane, fact: Restarted) -> None:
    """A new execution goes on from here, with fresh allowances. Unfinished calls get new ids, so new grants."""
    run.epoch, run.epoch_at, run.machine, run.versions, run.events = fact["epoch"], fact["now"], fact["machine"], {}, 0
    run.definition, run.manifest = fact["definition"], fact["manifest"]
    run.ending = run.closing = run.paused_by = run.goto = None
    keeps_counts = fact.get("keeps_counts")
    if not keeps_counts:
        run.visits.pop(main.stage, None)
    if "rounds" in fact:
        _withdraw(main)
        rewind(run, main, fact["rounds"])
    if main.undoing:  # it is planned afresh, since another of the family may have got further
        main.undoing, main.calls, main.then = None, [], None
    if fact.get("migrated"):
        rewind(run, main, 0)
        run.lanes = {"": Lane(main.stage, history=main.history, forgotten=main.forgotten, past_breakpoint=True)}
    for lane in run.lanes.values():
        lane.step, lane.previous_step, lane.route, lane.wait, lane.turns, lane.strikes = 0, -1, None, None, 0, 0
        lane.outage = None
        used = spent(run, lane)
        used.update({"tokens": 0, "tool_calls": used["tool_calls"] if keeps_counts else 0})
        body_raised = lane.proposal and lane.proposal["kind"] == "fault" and not lane.pending
        if body_raised and lane.rounds and failed_harmlessly(lane.rounds[-1]):
            lane.rounds.pop()  # replaying the failed call would only make the body raise again, so it is made afresh
        if lane.proposal and lane.proposal["kind"] != "response":
            lane.proposal = None
        if lane.has_failed:
            lane.outcome = None
        if lane.sign_off and approval_is(lane.sign_off, "open"):
            lane.sign_off = None
        for call in lane.calls_in("proposed", "allowed", "dispatched", "unknown"):
            call.update({"id": f"{call['ref']}-{fact['tag']}", "phase": "proposed", "dispatches": 0})
            drop_unanswered(call)
            if approval_is(call, "open"):
                del call["approval"]
    if main.items:  # the unfinished ones begin again, as the list has them now
        run.lanes = {"": run.main}


def _withdraw(lane: Lane) -> None:
    if lane.pending and lane.awaits("calls") and "replayed" in lane.pending:
        lane.withdrawn = {lane.pending["replayed"]["digest"]: len(lane.rounds)}
    elif not lane.pending and lane.rounds and failed_harmlessly(lane.rounds[-1]):
        lane.withdrawn = {lane.rounds[-1]["request"]["digest"]: len(lane.rounds) - 1}


def of_operator(run: Run, lane: Lane, fact: OperatorFact) -> None:
    match fact["type"]:
        case "breakpoints_set":
            run.breakpoints = fact["stages"]
        case "pause_requested":
            run.paused_by, run.last_input = fact["by"], run.seq
        case "resumed":
            run.paused_by, run.last_input = None, run.seq
            for each in run.lanes.values():
                each.past_breakpoint |= each.waits_for("breakpoint")
                if each.waits_for("breakpoint", "request"):
                    each.wait = None
        case "goto_requested":
            run.goto, run.paused_by = fact, None
            steered(run, fact.get("by"))
            wake(run, lane)
        case "revealed" | "key_freed":
            pass
        case "erased":
            run.erased = True
        case _:
            assert_never(fact)
