"""Starting a new execution from a checkpoint, for a resume or a fork, without repeating a side effect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from stepward.definition.graph import Graph
from stepward.engine import repeats
from stepward.engine.gates import require_gates_ahead
from stepward.engine.prompt import STATE_FIELD
from stepward.engine.repeats import Effects
from stepward.engine.step import Step
from stepward.errors import Conflict
from stepward.journal.calls import ProposedCall
from stepward.journal.facts import Fact, Restarted
from stepward.journal.memory import failed_harmlessly, had_effect, results_of
from stepward.journal.state import Lane, Run


@dataclass(frozen=True, kw_only=True)
class Restart:
    epoch: int
    machine: str
    #: The facts that led to the checkpoint.
    history: Sequence[Fact]
    #: Those of the family's other runs. Any that `history` lacks could be repeated from here.
    family_effects: Effects
    acknowledge: Sequence[str]
    migrate: bool
    #: It is a fork that is about to be given another state.
    changes_state: bool
    #: Finds the record at which the run came to its stage, for a refusal to name.
    stage_began: Callable[[], int]


def require_settled(member: Run, *, ended: bool = True) -> None:
    if ended and not member.ending:
        raise Conflict("family_open", f"{member.run_id} is still open ({member.standing}); cancel it first")
    if member.erased:
        raise Conflict("erased", "this run's personal data has been erased, so it cannot go on")
    for lane in member.lanes.values():
        for call in lane.calls_in("unknown"):
            raise Conflict("outcome_unknown", f"resolve {call['name']} ({call['id']}) of {member.run_id} first")


def restart(step: Step, asked: Restart) -> None:
    """`step` has the manifest that is deployed now."""
    run, graph, history = step.run, step.graph, asked.history
    fact = Restarted(
        type="restarted",
        epoch=asked.epoch,
        now=step.now,
        tag=f"{asked.epoch}{run.run_id[-8:] if run.parent_run_id else ''}",
        migrated=graph.definition != run.definition,
        definition=graph.definition,
        manifest=step.manifest.digest,
        machine=asked.machine,
    )
    known = repeats.effects(history)
    at_risk = {call_id: effect for call_id, effect in asked.family_effects.items() if call_id not in known}
    if fact["migrated"]:
        _require_migratable(run, graph, asked)
        at_risk |= repeats.by_tools_ahead(history, graph, run.main.stage)  # new stages know nothing of the old ones
        _drop_calls(step, "the run moved to a new definition")
    else:
        earlier = repeats.by_stages_ahead(history, graph, run.main.stage)
        if _needs_fresh_counts(step, history) or earlier.keys() <= set(asked.acknowledge):
            at_risk |= earlier
        else:
            fact["keeps_counts"] = True
        if asked.changes_state or _edited_since_request(history):
            _ask_afresh(step, fact, asked)
    repeats.acknowledge(step.draft, at_risk, asked.acknowledge, history)
    step.add(fact)


def _needs_fresh_counts(step: Step, history: Sequence[Fact]) -> bool:
    """Whether going on means another visit to a stage, or more calls than its budget has left."""
    lane, limit = step.lane, step.stage.budget_tool_calls
    if not lane.entered:
        return any(name == lane.stage for name, _ in repeats.visits(history)[:-1])
    return limit is not None and step.spent["tool_calls"] + len(lane.calls_in("proposed", "allowed")) > limit


def _edited_since_request(history: Sequence[Fact]) -> bool:
    since = takewhile(lambda fact: fact["type"] not in ("requested", "model_response"), reversed(history))
    return any(fact.get("edited") for fact in since)


def _ask_afresh(step: Step, fact: Restarted, asked: Restart) -> None:
    """What has yet to happen was asked for in another state. Have it proposed again, from the new one."""
    lane = step.lane
    if lane.calls and not lane.pending:  # a model's, which knows the state only through its instructions
        if STATE_FIELD.search(step.kind.instructions(step)):
            if lane.proposal:
                step.add({"type": "accepted"})
            _drop_calls(step, "an operator has changed the state, so ask again with the values that it has now")
        return
    in_body = "replayed" in lane.pending if lane.pending else bool(lane.rounds)
    calls, rounds = _calls_yet_to_happen(lane, asked.history)
    if not calls and not (asked.changes_state and in_body):
        return
    names = {call["name"] for call in calls}
    has_effects = any(tool.effect != "read" for tool in step.graph.tools if tool.name in names)
    # What a body has read is read again: for a fork, or on the way to an effect. It may have screened the old payee.
    if has_effects or asked.changes_state:
        while rounds and results_of(lane.rounds[rounds - 1]) and not had_effect(lane.rounds[rounds - 1]):
            rounds -= 1
    if lane.batch_had_effect or (has_effects and rounds and asked.changes_state):
        detail = f"stage {lane.stage!r} would go on with values from the old state"
        raise Conflict("state_in_use", f"{detail}: fork from record {asked.stage_began()}, where that stage began")
    fact["rounds"] = rounds


def _calls_yet_to_happen(lane: Lane, history: Sequence[Fact]) -> tuple[list[ProposedCall], int]:
    """The calls that the stage's code asked for last, if they have not happened, and how many rounds came before."""
    proposal, rounds = lane.proposal, len(lane.rounds)
    if proposal and proposal["kind"] == "request" and (request := proposal["request"])["kind"] == "calls":
        return request["calls"], rounds
    failed = not lane.pending and rounds > 0 and failed_harmlessly(lane.rounds[-1])
    if not (failed or lane.awaits("calls")):
        return [], rounds
    return next(fact["calls"] for fact in reversed(history) if fact["type"] == "requested"), rounds - failed


def _drop_calls(step: Step, reason: str) -> None:
    for call in step.lane.calls_in("dispatched", "unknown"):  # at a fork's starting point
        step.add({"type": "voided", "call_id": call["id"]})
    step.deny_the_rest(reason)


def _require_migratable(run: Run, graph: Graph, asked: Restart) -> None:
    if not asked.migrate:
        raise Conflict("definition_changed", f"{run.workflow} has changed since this run began: ask to migrate")
    stage = run.main.stage
    entered_directly = stage == graph.initial or any(
        edge.target == stage and edge.kind != "digress" for each in graph.stages for edge in each.edges
    )
    if run.stack or not entered_directly:
        where = "inside a digression" if run.stack else f"at {stage!r}, which the new definition lacks"
        raise Conflict("cannot_migrate", f"the run is {where}: fork it from an earlier record")
    require_gates_ahead(graph, run, stage)
