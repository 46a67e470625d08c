"""Signals: data from outside that a stage waits for. The sender need not see the run, and is shown nothing of it."""

from stepward import limits
from stepward.api.business_keys import runs_with
from stepward.api.callers import Caller
from stepward.api.idempotency import fingerprint, key_hash, require_same_request
from stepward.api.steering import Steering
from stepward.engine import signals
from stepward.errors import BadInput, Conflict, NotFound
from stepward.formats import Json, dumps
from stepward.journal.facts import Signalled
from stepward.journal.fold import Draft
from stepward.journal.state import Run
from stepward.views import responses


class Signals:
    def __init__(self, steering: Steering) -> None:
        self._steering, self._runs, self._aws = steering, steering.runs, steering.aws

    def send_by_key(
        self, caller: Caller, workflow: str, business_key: str, name: str, data: Json, key: str | None
    ) -> responses.Signalled:
        """To the family's open run, or else the one that ran last. A repeat goes where the first went."""
        caller.require("signal")
        family = runs_with(self._aws, self._runs.journal, workflow, business_key, caller.tenant)
        if not family:
            self._steering.deployed(workflow)
            raise NotFound("not_found", f"{workflow} has no run for this key")
        sent = key_hash(caller, key) if key else None
        run = max(family, key=lambda each: (sent in each.keys, not each.ending, each.epoch_at))
        return self.send(caller, run.run_id, name, data, key)

    def send(self, caller: Caller, run_id: str, name: str, data: Json, key: str | None) -> responses.Signalled:
        caller.require("signal")
        _require_small(data)

        def decide(draft: Draft) -> None:
            run = draft.run
            if not (run.exists and caller.reaches(run.tenant)):
                raise NotFound("not_found", f"there is no run {run_id}")
            if run.erased:
                raise Conflict("erased", "this run's personal data has been erased, so it cannot go on")
            sealer = self._steering.sealer(run)
            fact = Signalled(type="signalled", name=name, data={}, by=caller.principal)
            if key:
                fact |= {"key": key_hash(caller, key), "request": fingerprint(sealer, [name, data])[:16]}
                if fact["key"] in run.keys:
                    return require_same_request(run.keys[fact["key"]], fact["request"])
            signals.require_wanted(self._runs.step(draft), name)
            fact["data"] = sealer.seal(data)
            self._require_valid(run, name, fact["data"])
            self._runs.vault.deposit(run.root, sealer.fresh)
            return draft.add(fact)

        self._steering.commit(caller, run_id, "signal", decide)
        return {"run_id": run_id, "name": name}

    def _require_valid(self, run: Run, name: str, sealed: Json) -> None:
        _require_small(sealed)  # a token may be longer than its value
        pinned = None if run.ending else run.versions.get("stage")  # a failed run's versions may have been pruned
        request = {"manifest": run.manifest, "signal": name, "data": sealed}
        if problem := self._aws.invoke(pinned or self._aws.settings.stage_function, request).get("problem"):
            raise BadInput("invalid_signal", problem)


def _require_small(data: Json) -> None:
    if len(dumps(data).encode()) > limits.SIGNAL_BYTES:
        raise BadInput("invalid_signal", f"a signal's data may be {limits.SIGNAL_BYTES} bytes at most")
