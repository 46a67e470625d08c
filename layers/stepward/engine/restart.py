"""Starting a new execution from a checkpoint, for a resume or a fork, without repeating a side effect."""

from collections.abc import Iterable, Sequence

from stepward.definition.graph import Graph
from stepward.definition.manifest import Manifest
from stepward.engine.operators import describe, reachable, require_gates_ahead
from stepward.engine.step import Step
from stepward.errors import Refusal
from stepward.formats import Json
from stepward.journal.fold import Draft
from stepward.journal.state import Run


def effects(facts: Iterable[Json]) -> dict[str, Json]:
    """By call id: the calls with effects that happened."""
    happened = (f for f in facts if f["type"] == "acknowledged" or (f.get("effect") and f.get("status") == "ok"))
    return {fact["call_id"]: fact for fact in happened}


def this_visit(history: Sequence[Json]) -> Sequence[Json]:
    return history[max((i for i, fact in enumerate(history) if fact["type"] == "moved"), default=0) :]


def repeatable(facts: Iterable[Json], graph: Graph, stage: str) -> dict[str, Json]:
    """The effects whose tool a run could call again, if it were put at `stage`."""
    ahead = {tool for name in reachable(graph, stage) for tool in graph.by_name[name].tools}
    return {call_id: fact for call_id, fact in effects(facts).items() if fact["name"] in ahead}


def require_acknowledged(at_risk: dict[str, Json], acknowledge: Sequence[str]) -> None:
    if unnamed := [f"{fact['name']} ({call_id})" for call_id, fact in at_risk.items() if call_id not in acknowledge]:
        detail = f"going on from here could repeat {', '.join(unnamed)}: name each call in `acknowledge` to accept that"
        raise Refusal(409, "effect_would_repeat", detail)


def require_settled(member: Run, *, ended: bool = True) -> None:
    if ended and not member.ending:
        raise Refusal(409, "family_open", f"{member.run_id} is still open ({describe(member)}); cancel it first")
    if member.erased:
        raise Refusal(409, "erased", "this run's personal data has been erased, so it cannot go on")
    for lane in member.lanes.values():
        for call in lane.calls_in("unknown"):
            raise Refusal(409, "outcome_unknown", f"resolve {call['name']} ({call['id']}) of {member.run_id} first")


def restart(
    draft: Draft,
    *,
    history: Sequence[Json],
    family_effects: dict[str, Json],
    acknowledge: Sequence[str],
    manifest: Manifest,
    machine: str,
    migrate: bool,
    epoch: int,
) -> None:
    """`history` is the facts that led to this checkpoint. Any effect that it lacks could be repeated from here."""
    run, graph = draft.run, manifest.graph
    migrating = graph.definition != run.definition
    if migrating and not migrate:
        raise Refusal(409, "definition_changed", f"{run.workflow} has changed since this run began: ask to migrate")
    known = effects(history)
    at_risk = {call_id: fact for call_id, fact in family_effects.items() if call_id not in known}
    if migrating:
        _require_migratable(run, manifest)
        at_risk |= repeatable(history, graph, run.main.stage)  # the new stages know nothing of what the old ones did
    require_acknowledged(at_risk, acknowledge)
    for call_id, fact in at_risk.items():
        if call_id not in known:
            draft.add("acknowledged", call_id=call_id, name=fact["name"], amounts=fact["amounts"])
    pins = {"definition": graph.definition, "manifest": manifest.digest, "machine": machine}
    tag = f"{epoch}{run.run_id[-8:] if run.parent_run_id else ''}"
    if migrating:
        step = Step(draft, manifest)
        for call in run.main.calls_in("dispatched", "unknown"):  # at a fork's starting point
            step.add("voided", call_id=call["id"])
        step.deny_the_rest("the run moved to a new definition")
    draft.add("restarted", epoch=epoch, now=draft.now, tag=tag, migrated=migrating, **pins)


def _require_migratable(run: Run, manifest: Manifest) -> None:
    stage, graph = run.main.stage, manifest.graph
    entered_directly = stage == graph.initial or any(
        edge.target == stage and edge.kind != "digress" for each in graph.stages for edge in each.edges
    )
    if run.stack or not entered_directly:
        where = "inside a digression" if run.stack else f"at {stage!r}, which the new definition lacks"
        raise Refusal(409, "cannot_migrate", f"the run is {where}: fork it from an earlier record")
    require_gates_ahead(graph, run, stage)
