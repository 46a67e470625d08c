"""From one replay of a body to a proposal: its next request, or the exit that it returned."""

import inspect
from functools import partial
from typing import Any

from stepward.engine.step import Step
from stepward.formats import Json, dumps
from stepward.journal.memory import Memo
from stepward.journal.proposals import CodeProposal, Diverging, Exiting, Progress, Request, Requesting
from stepward.kinds.code.replay import Diverged, Visit
from stepward.values.frozen import freeze
from stepward.values.plain import plain
from stepward.workflow import CodeStage, Transition


def play(step: Step, workflow: Any, progress: Progress) -> CodeProposal:
    slots = progress.get("slots", step.run.slots)
    typed = _typed(step, workflow, slots, progress.get("memo", step.lane.memo))
    try:
        visit, request, returned = _replay(step, workflow, typed)
    except Diverged as error:
        return Diverging(kind="diverged", message=str(error))
    proposal: Requesting | Exiting
    if request:
        proposal = Requesting(**progress, kind="request", request=request, turns=1)
    elif isinstance(returned, Transition):
        proposal = _exit(step, returned, progress)
    else:
        raise TypeError(f"the body must return a Transition, not {type(returned).__name__}")
    if visit.new_notes:
        proposal["notes"] = visit.new_notes
    return proposal


def _replay(step: Step, workflow: Any, slots: Any) -> tuple[Visit, Request | None, Any]:
    """After an edit and a restart, the body reads only the new state if it can, so that it holds no old value."""
    lane = step.lane

    def replay(visit: Visit) -> tuple[Visit, Request | None, Any]:
        return visit, *visit.play(partial(getattr(workflow, lane.stage).body, _instance(workflow, visit)))

    needed = [each for each in lane.earlier_states if not each["optional"]]
    visit = Visit(step.run, lane, step.now, slots, needed)
    try:
        return replay(visit)
    except (Diverged, Exception):
        if visit.caught_up or needed == lane.earlier_states:
            raise
    visit, request, returned = replay(Visit(step.run, lane, step.now, slots, lane.earlier_states))
    if request and lane.withdrawn.get(request["replayed"]["digest"]) == len(lane.rounds):
        raise Diverged(
            f"stage {lane.stage!r} would ask for {request['replayed']['what']} as it did before the edit, because its "
            "earlier requests rest on the old state. Edit only what those did not use, or fork from where it began"
        )
    return visit, request, returned


def _instance(workflow: Any, visit: Visit) -> Any:
    """Its async methods, like its tools, give what cannot be tested without an `await`."""
    instance = workflow(visit)
    for name, _ in inspect.getmembers_static(workflow, inspect.iscoroutinefunction):
        setattr(instance, name, visit.awaits.watching(name, getattr(instance, name)))
    return instance


def _exit(step: Step, returned: Transition, progress: Progress) -> Exiting:
    state, slots = step.run.state, progress.get("slots", step.run.slots)
    value = plain(returned.value) if returned.kind in ("completed", "pop") else str(returned.value)
    proposal = Exiting(**progress, kind="exit", exit=returned.kind, value=value)
    if returned.kind == "pop" and value not in (None, ""):
        proposal.update({"value": None, "say": [value if isinstance(value, str) else dumps(value)]})
    if returned.update or any(name in state for name in returned.clear):
        kept = {name: item for name, item in state.items() if name not in returned.clear}
        proposal["state"] = kept | plain(dict(returned.update))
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
