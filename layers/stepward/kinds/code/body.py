"""From one replay of a body to a proposal: its next request, or the exit that it returned."""

from typing import Any

from stepward.engine.state_checks import checked_state
from stepward.engine.step import Step
from stepward.formats import Json, dumps
from stepward.journal.memory import Memo
from stepward.journal.proposals import CodeProposal, Diverging, Exiting, Progress, Requesting
from stepward.kinds.code.replay import Diverged, Visit
from stepward.values.frozen import freeze
from stepward.values.plain import plain
from stepward.workflow import CodeStage, Transition


def play(step: Step, workflow: Any, progress: Progress) -> CodeProposal:
    slots = progress.get("slots", step.run.slots)
    visit = Visit(step.run, step.lane, step.now, _typed(step, workflow, slots, progress.get("memo", step.lane.memo)))
    try:
        request, returned = visit.play(lambda: getattr(workflow, step.lane.stage).body(workflow(visit)))
    except Diverged as error:
        return Diverging(kind="diverged", message=str(error))
    proposal: Requesting | Exiting
    if request:
        proposal = Requesting(**progress, kind="request", request=request, turns=1)
    elif isinstance(returned, Transition):
        proposal = _exit(step, workflow, returned, progress)
    else:
        raise TypeError(f"the body must return a Transition, not {type(returned).__name__}")
    if visit.new_notes:
        proposal["notes"] = visit.new_notes
    return proposal


def _exit(step: Step, workflow: Any, returned: Transition, progress: Progress) -> Exiting:
    state, slots = step.run.state, progress.get("slots", step.run.slots)
    value = plain(returned.value) if returned.kind in ("completed", "pop") else str(returned.value)
    proposal = Exiting(**progress, kind="exit", exit=returned.kind, value=value)
    if returned.kind == "pop" and value not in (None, ""):
        proposal.update({"value": None, "say": [value if isinstance(value, str) else dumps(value)]})
    if returned.update or any(name in state for name in returned.clear):
        kept = {name: item for name, item in state.items() if name not in returned.clear}
        proposal["state"] = checked_state(step.graph, workflow, kept | plain(dict(returned.update)))
    if (remaining := without(slots, list(returned.clear))) != slots:
        proposal["slots"] = remaining
    return proposal


def collected_models(step: Step, workflow: Any) -> dict[str, Any]:
    """What each stage collects, the current one first."""
    stages = {stage.name: getattr(workflow, stage.name) for stage in (step.stage, *step.graph.stages)}
    return {name: s.options.collect for name, s in stages.items() if isinstance(s, CodeStage) and s.options.collect}


def _typed(step: Step, workflow: Any, slots: Json, memo: Memo) -> Any:
    """`self.slots`. A digression's body sees its own answers in place of the slots that it may not change."""
    if not (models := collected_models(step, workflow)):
        return freeze(slots)
    from stepward.slots.form import form_of
    from stepward.slots.values import Slots

    return Slots(slots | memo.get("own", {}), [form_of(model) for model in models.values()])


def without(stored: Json, names: list[str]) -> Json:
    """A copy of nested slots that lacks those dotted names, and any group that this leaves empty."""
    kept = {}
    for key, value in stored.items():
        inner = [name.partition(".")[2] for name in names if name.startswith(f"{key}.")]
        emptied = inner and isinstance(value, dict) and not (value := without(value, inner))
        if key not in names and not emptied:
            kept[key] = value
    return kept
