"""The stage Lambda: replays a stage's body, and runs the workflow's reducers and state validators."""

from importlib import import_module
from typing import Any

from stepward import limits, trace
from stepward.definition.manifest import Manifest
from stepward.engine.step import Step
from stepward.errors import InvalidValue
from stepward.formats import Json, dumps
from stepward.handlers.base import entry_point
from stepward.handlers.runs import RunHandler
from stepward.kinds.code.replay import Diverged, Visit, validation_problems
from stepward.storage.aws import Aws
from stepward.values.frozen import freeze
from stepward.values.plain import plain
from stepward.vault.sealer import Sealer
from stepward.workflow import Transition


class StageHandler(RunHandler):
    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        sources = (manifest.source.partition(":")[0] for manifest in self.manifests.deployed.values())
        self._modules = {name: import_module(name) for name in sources if name}

    def handle(self, event: Json) -> Json | None:
        if "cursor" in event:
            self.propose(event["cursor"], "stage", self._work)
            return None
        try:  # for the API, which answers an invalid context or edit before storing it
            return {"state": self._checked(self.manifests.get(event["manifest"]), event["state"])}
        except InvalidValue as error:
            return {"problem": str(error)}

    def _definition(self, manifest: Manifest) -> Any:
        """What has the stages as its attributes: the workflow's class, or the module of a chain."""
        module, _, name = manifest.source.partition(":")
        definition = getattr(self._modules[module], name)
        return definition if isinstance(definition, type) else self._modules[module]

    def _work(self, step: Step) -> Json:
        """All that the user's code produces is tokenised, its exceptions too."""
        run, collected = step.run, Json()
        sealer = self.vault.sealer(run.root, step.manifest.detectors)
        try:
            if step.lane.pending and step.lane.pending["kind"] == "settle":
                proposal = self._settle(step)
            else:
                collected = self._collect(step, sealer)
                proposal = collected if "kind" in collected else collected | self._play(step, collected)
            fact = {"type": "proposed", "proposal": proposal}
        except Diverged as error:
            fact = {"type": "proposed", "proposal": {"kind": "diverged", "message": str(error)}}
        except (Exception, SystemExit) as error:
            trace.log_exception(self.service, "stage_failed", run.run_id, error)
            message = sealer.seal(f"stage {step.lane.key!r} raised {type(error).__name__}: {error}")
            fact = {"type": "fault", "code": "error", "message": message}
            if collected:  # the last slots are kept, although the body has failed
                failure = {"kind": "fallback", "edge": "on_error", "message": message}
                fact = {"type": "proposed", "proposal": collected | failure}
        fact = _sealed(fact, sealer)
        self.vault.deposit(run.root, sealer.fresh)
        return fact

    def _collect(self, step: Step, sealer: Sealer) -> Json:
        """A whole proposal while slots are missing, then the part of one that completes them, then nothing."""
        if step.stage.kind != "collect" or step.lane.memo.get("done"):
            return {}
        from stepward.kinds.collect.collector import Collector

        return Collector(step, self._definition(step.manifest), sealer).advance()

    def _play(self, step: Step, collected: Json) -> Json:
        workflow, run = self._definition(step.manifest), step.run
        stored = collected.get("slots", run.slots)
        slots = freeze(stored)
        if any(stage.kind == "collect" for stage in step.graph.stages):
            from stepward.kinds.collect.collector import view

            slots = view(step, workflow, stored, collected.get("memo", step.lane.memo))
        visit = Visit(run, step.lane, step.now, slots)
        request, returned = visit.play(lambda: getattr(workflow, step.lane.stage).body(workflow(visit)))
        notes = {"notes": visit.new_notes} if visit.new_notes else {}
        if request:
            return {"kind": "request", "request": request, **notes}
        if not isinstance(returned, Transition):
            raise TypeError(f"the body must return a Transition, not {type(returned).__name__}")
        value = plain(returned.value) if returned.kind in ("completed", "pop") else str(returned.value)
        proposal = {"kind": "exit", "exit": returned.kind, "value": value, **notes}
        if returned.kind == "pop" and value not in (None, ""):
            proposal |= {"value": None, "say": [value if isinstance(value, str) else dumps(value)]}
        if returned.update or any(name in run.state for name in returned.clear):
            kept = {name: item for name, item in run.state.items() if name not in returned.clear}
            proposal["state"] = self._checked(step.manifest, kept | plain(dict(returned.update)))
        if stored and returned.clear:
            from stepward.kinds.collect.collector import without

            if (remaining := without(stored, list(returned.clear))) != stored:
                proposal["slots"] = remaining
        return proposal

    def _settle(self, step: Step) -> Json:
        stage, value = step.stage, (step.lane.pending or {})["value"]
        if stage.has_reducer:
            value = plain(getattr(self._definition(step.manifest), stage.name).reduce(list(freeze(value))))
        saved = (
            {"state": self._checked(step.manifest, {**step.run.state, stage.save_as: value})} if stage.save_as else {}
        )
        return {"kind": "settled", "value": value, **saved}

    def _checked(self, manifest: Manifest, state: Json) -> Json:
        """The state with its defaults filled in. Fields that `State` ignores are kept."""
        if len(dumps(state).encode()) > limits.STATE_BYTES:
            raise InvalidValue(f"the state may be {limits.STATE_BYTES} bytes at most")
        if not manifest.graph.has_state:
            return state
        from pydantic import ValidationError

        model = self._definition(manifest).State
        try:
            return {**state, **plain(model.model_validate(state))}
        except ValidationError as error:
            raise InvalidValue(f"the state does not fit {model.__name__}: {validation_problems(error)}") from None


def _sealed(part: Json, sealer: Sealer) -> Json:
    """Our own hashes, times and ids are left alone: by chance, some would pass a check digit."""
    sealed = dict(part)
    for name, value in part.items():
        if name in ("proposal", "request", "replayed"):
            sealed[name] = _sealed(value, sealer)
        elif name == "notes":
            sealed[name] = [sealer.mask(note) if note["kind"] == "say" else note for note in value]
        elif name not in ("digest", "seconds", "schema"):
            sealed[name] = sealer.mask(value)
    return sealed


handler = entry_point(StageHandler)
