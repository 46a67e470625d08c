"""The stage Lambda: runs a stage's own code, and the workflow's reducers and state validators."""

from importlib import import_module
from traceback import walk_tb
from typing import Any, cast

from stepward import trace
from stepward.definition.manifest import Manifest
from stepward.engine.state_checks import checked_state
from stepward.engine.step import Step
from stepward.errors import InvalidValue
from stepward.formats import Json
from stepward.handlers.base import Handler, entry_point
from stepward.journal.facts import Fault, Proposed, WorkerFact
from stepward.journal.proposals import CodeProposal, FallingBack, Progress, Settled
from stepward.storage.aws import Aws
from stepward.storage.runs import Runs
from stepward.values.frozen import freeze
from stepward.values.plain import plain
from stepward.vault.sealer import Sealer


class StageHandler(Handler):
    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        self._runs = Runs(aws)
        sources = (manifest.source.partition(":")[0] for manifest in self._runs.manifests.deployed.values())
        self._modules = {name: import_module(name) for name in sources if name}

    def handle(self, event: Json) -> Json | None:
        if "cursor" in event:
            fresh: dict[str, str] = {}
            self._runs.propose(event["cursor"], "stage", lambda step: self._work(step, fresh), fresh)
            return None
        manifest = self._runs.manifests.get(event["manifest"])
        try:  # for the API, which answers an invalid context, edit or signal before storing it
            if "signal" in event:
                if spec := manifest.signals.get(event["signal"]):
                    from stepward.shapes import Shape  # it needs pydantic

                    Shape(spec["shape"]).value(event["data"])
                return {}
            sealer = self._runs.vault.sealer(event.get("root", ""), manifest.detectors)
            sealer.fresh.update(event.get("ciphertexts", {}))
            state = checked_state(manifest, self._workflow(manifest), event["state"], sealer)
            return {"state": state, "ciphertexts": sealer.fresh}
        except InvalidValue as error:
            return {"problem": str(error)}

    def _workflow(self, manifest: Manifest) -> Any:
        """What has the stages as its attributes: the workflow's class, or the module of a chain."""
        module, _, name = manifest.source.partition(":")
        definition = getattr(self._modules[module], name)
        return definition if isinstance(definition, type) else self._modules[module]

    def _work(self, step: Step, fresh: dict[str, str]) -> WorkerFact:
        """All that the user's code produces is tokenised, its exceptions too. The new ciphertexts go in `fresh`."""
        sealer = self._runs.vault.sealer(step.run.root, step.manifest.detectors)
        fact: WorkerFact = _sealed(propose(step, self._workflow(step.manifest), sealer, self.service), sealer)
        fresh.update(sealer.fresh)
        return fact


def propose(step: Step, workflow: Any, sealer: Sealer, service: str) -> Proposed | Fault:
    progress, request = Progress(), step.lane.pending
    try:
        if request and request["kind"] == "settle":
            proposal: CodeProposal = _settle(step, workflow, request["value"])
        elif "kind" in (progress := step.kind.prepare(step, workflow, sealer)):
            proposal = cast(CodeProposal, progress)
        else:
            proposal = step.kind.propose(step, workflow, progress)
        if "state" in proposal:
            proposal["state"] = checked_state(step.manifest, workflow, proposal["state"], sealer)
    except (Exception, SystemExit) as error:
        trace.log_exception(service, "stage_failed", step.run.run_id, error)
        message = sealer.seal(f"stage {step.lane.key!r} raised {type(error).__name__}: {error}") + _where(error)
        if not progress:
            return {"type": "fault", "code": "error", "message": message}
        proposal = FallingBack(**progress, kind="fallback", edge="on_error", message=message)
    return {"type": "proposed", "proposal": proposal}


def _where(error: BaseException) -> str:
    """The last line of the project's own code that it passed through."""
    lines = [(frame.f_globals.get("__name__", ""), line) for frame, line in walk_tb(error.__traceback__)]
    own = [(module, line) for module, line in lines if module.startswith(("state_machines.", "functions."))]
    return "".join(f" (in {module}, line {line})" for module, line in own[-1:])


def _settle(step: Step, workflow: Any, value: Any) -> Settled:
    stage = step.stage
    if stage.has_reducer:
        value = plain(getattr(workflow, stage.name).reduce(list(freeze(value))))
    proposal = Settled(kind="settled", value=value)
    if stage.save_as:
        proposal["state"] = {**step.run.state, stage.save_as: value}
    return proposal


def _sealed(part: Any, sealer: Sealer) -> Any:
    """Our own hashes, times and ids are left alone: by chance, some would pass a check digit."""
    sealed = dict(part)
    for name, value in part.items():
        if name in ("proposal", "request", "replayed"):
            sealed[name] = _sealed(value, sealer)
        elif name == "notes":
            sealed[name] = [sealer.mask(note) if note["kind"] == "say" else note for note in value]
        elif name not in ("digest", "seconds", "schema", "files"):
            sealed[name] = sealer.mask(value)
    return sealed


handler = entry_point(StageHandler)
