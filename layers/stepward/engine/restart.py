"""Starting a new execution from a checkpoint, for a resume or a fork, without repeating a side effect."""

from collections.abc import Iterable, Sequence

from stepward.definition.graph import Graph
from stepward.engine.gates import reachable, require_gates_ahead
from stepward.engine.step import Step
from stepward.errors import Conflict
from stepward.journal.facts import Acknowledged, Fact, ToolResult
from stepward.journal.state import Run

#: By call id: calls with effects that happened.
Effects = dict[str, Acknowledged | ToolResult]


def effects(facts: Iterable[Fact]) -> Effects:
    calls = (fact for fact in facts if fact["type"] == "acknowledged" or fact["type"] == "tool_result")
    return {f["call_id"]: f for f in calls if f["type"] == "acknowledged" or ("effect" in f and f["status"] == "ok")}


def this_visit(history: Sequence[Fact]) -> Sequence[Fact]:
    return history[max((i for i, fact in enumerate(history) if fact["type"] == "moved"), default=0) :]


def repeatable(facts: Iterable[Fact], graph: Graph, stage: str) -> Effects:
    """The effects whose tool a run could call again, if it were put at `stage`."""
    ahead = {tool for name in reachable(graph, stage) for tool in graph.by_name[name].tools}
    return {call_id: fact for call_id, fact in effects(facts).items() if fact["name"] in ahead}


def require_acknowledged(at_risk: Effects, acknowledge: Sequence[str]) -> None:
    if unnamed := [f"{fact['name']} ({call_id})" for call_id, fact in at_risk.items() if call_id not in acknowledge]:
        detail = f"going on from here could repeat {', '.join(unnamed)}: name each call in `acknowledge` to accept that"
        raise Conflict("effect_would_repeat", detail)


def require_settled(member: Run, *, ended: bool = True) -> None:
    if ended and not member.ending:
        raise Conflict("family_open", f"{member.run_id} is still open ({member.standing}); cancel it first")
    if member.erased:
        raise Conflict("erased", "this run's personal data has been erased, so it cannot go on")
    for lane in member.lanes.values():
        for call in lane.calls_in("unknown"):
            raise Conflict("outcome_unknown", f"resolve {call['name']} ({call['id']}) of {member.run_id} first")


def restart(
    step: Step,
    *,
    history: Sequence[Fact],
    family_effects: Effects,
    acknowledge: Sequence[str],
    machine: str,
    migrate: bool,
    epoch: int,
) -> None:
    """`step` has the deployed manifest. Any effect that `history`, the way to this checkpoint, lacks could recur."""
    run, graph = step.run, step.graph
    migrating = graph.definition != run.definition
    if migrating and not migrate:
        raise Conflict("definition_changed", f"{run.workflow} has changed since this run began: ask to migrate")
    known = effects(history)
    at_risk = {call_id: fact for call_id, fact in family_effects.items() if call_id not in known}
    if migrating:
        _require_migratable(run, graph)
        at_risk |= repeatable(history, graph, run.main.stage)  # the new stages know nothing of what the old ones did
    require_acknowledged(at_risk, acknowledge)
    for call_id, fact in at_risk.items():
        if call_id not in known:
            step.add({"type": "acknowledged", "call_id": call_id, "name": fact["name"], "amounts": fact["amounts"]})
    if migrating:
        for call in run.main.calls_in("dispatched", "unknown"):  # at a fork's starting point
            step.add({"type": "voided", "call_id": call["id"]})
        step.deny_the_rest("the run moved to a new definition")
    step.add(
        {
            "type": "restarted",
            "epoch": epoch,
            "now": step.now,
            "tag": f"{epoch}{run.run_id[-8:] if run.parent_run_id else ''}",
            "migrated": migrating,
            "definition": graph.definition,
            "manifest": step.manifest.digest,
            "machine": machine,
        }
    )


def _require_migratable(run: Run, graph: Graph) -> None:
    stage = run.main.stage
    entered_directly = stage == graph.initial or any(
        edge.target == stage and edge.kind != "digress" for each in graph.stages for edge in each.edges
    )
    if run.stack or not entered_directly:
        where = "inside a digression" if run.stack else f"at {stage!r}, which the new definition lacks"
        raise Conflict("cannot_migrate", f"the run is {where}: fork it from an earlier record")
    require_gates_ahead(graph, run, stage)
