"""What concerns a run together with its forks: resuming, forking, and the vault that they share."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from stepward import ledger
from stepward.api import bodies
from stepward.api.callers import Caller
from stepward.api.steering import Steering, fingerprint, new_run_id, require_same_request
from stepward.engine import operators
from stepward.engine.restart import effects, require_settled, restart
from stepward.errors import InvalidValue, Refusal
from stepward.formats import Json
from stepward.journal.fold import Draft
from stepward.storage.family import Family


class Families:
    def __init__(self, steering: Steering) -> None:
        self._steering, self._runs, self._reader = steering, steering.runs, steering.reader
        self._journal = steering.runs.journal

    @contextmanager
    def _alone(self, root: str, run_id: str, *, joining: bool = False) -> Iterator[dict[str, Json]]:
        """Hold the family, all but `run_id` having ended. Gives every effect that the others have had."""
        with Family(self._runs.aws, root).held(secrets.token_hex(8), run_id if joining else "") as members:
            found: dict[str, Json] = {}
            for member in members:
                if member != run_id and (run := self._journal.load(member)).exists:
                    require_settled(run)
                    found |= effects(self._steering.facts(member))
            yield found

    def _restart(
        self, draft: Draft, body: bodies.Resume, history: list[Json], others: dict[str, Json], epoch: int
    ) -> None:
        manifest = self._steering.deployed(draft.run.workflow, 409)
        target: Json = {"manifest": manifest, "machine": self._steering.settings.machines[draft.run.workflow]}
        edit = body if isinstance(body, bodies.Fork) else bodies.StateEdit()
        restart(
            draft,
            history=history,
            family_effects=others,
            acknowledge=body.acknowledge,
            migrate=body.migrate,
            epoch=epoch,
            **target,
        )
        self._steering.set_state(draft, manifest, edit)

    def resume(self, caller: Caller, run_id: str, body: bodies.Resume) -> Json:
        run = self._reader.load(caller, run_id)
        caller.require_control(run)
        migrating = body.migrate and self._steering.deployed(run.workflow, 409).graph.definition != run.definition
        if run.status != "failed" and not (migrating and run.status == "paused"):

            def release(draft: Draft) -> None:
                if draft.run.hold != caller.principal or draft.run.paused_for == "breakpoint":
                    caller.require("operator")  # callers lift only a pause of their own
                operators.release(draft)

            return self._steering.change(caller, run_id, "resume", release)
        caller.require("operator")
        epoch = run.epoch
        with self._alone(run.root, run_id) as others:

            def reopen(draft: Draft) -> None:
                if draft.run.epoch != epoch or draft.run.status not in ("failed", "paused"):
                    raise Refusal(
                        409, "not_resumable", f"someone else got there first: {operators.describe(draft.run)}"
                    )
                require_settled(draft.run, ended=False)
                self._restart(draft, body, self._steering.facts(run_id, draft.run.seq), others, epoch + 1)

            view = self._steering.change(caller, run_id, "resume", reopen)
        self._steering.machine.start(self._journal.load(run_id))
        return view

    def fork(self, caller: Caller, parent_id: str, body: bodies.Fork, key: str | None) -> Json:
        caller.require("operator")
        parent, run_id = self._reader.load(caller, parent_id), new_run_id(caller.principal, key)
        if body.state or body.clear:
            self._steering.require_outsider(caller, parent)
        if body.seq > parent.seq:
            raise Refusal(422, "invalid_request", f"seq: the run's last record is {parent.seq}")
        root, request = (
            parent.root,
            fingerprint(self._steering.sealer(parent), [parent_id, body.model_dump(exclude_defaults=True)]),
        )
        if not self._journal.load(run_id).exists:
            with self._alone(root, run_id, joining=True) as others:
                history = self._steering.facts(parent_id, body.seq)
                (point,) = self._journal.pick(parent_id, [body.seq])

                def decide(draft: Draft) -> None:
                    if not draft.run.exists:
                        draft.add("inherited", run_id=parent_id, seq=body.seq, hash=point["hash"], facts=history)
                        draft.add(
                            "forked", parent_run_id=parent_id, created_at=ledger.timestamp(draft.now), request=request
                        )
                        self._restart(draft, body, history, others, epoch=1)

                self._journal.transact(run_id, decide, kind="fork", actor=caller.actor)
        run = self._journal.load(run_id)
        require_same_request(run.request, request)
        if not run.versions and not run.ending:
            self._steering.machine.start(run)
        return self._reader.view(run)

    def reveal(self, caller: Caller, run_id: str, body: bodies.Reveal) -> Json:
        """The values leave only after the ledger says who asked for them."""
        caller.require("reveal")
        values: dict[str, str] = {}

        def decide(draft: Draft) -> None:
            self._runs.vault.wrapped_key(draft.run.root)
            sealer = self._steering.sealer(draft.run)
            try:
                values.update({token: sealer.open(token) for token in body.tokens})
            except InvalidValue as error:
                raise Refusal(422, "unknown_token", f"tokens: {error}") from None
            draft.add("revealed", tokens=body.tokens, reason=self._steering.sealed(draft.run, body.reason, sealer))

        self._steering.change(caller, run_id, "reveal", decide)
        return {"values": values}

    def erase(self, caller: Caller, run_id: str) -> Json:
        caller.require("operator")
        root = self._reader.load(caller, run_id).root

        def decide(draft: Draft) -> None:
            if draft.run.exists and not draft.run.erased:
                draft.add("erased")

        with Family(self._runs.aws, root).held(secrets.token_hex(8)) as members:
            for member in members:
                if (run := self._journal.load(member)).exists and not run.ending:
                    raise Refusal(409, "family_open", f"{member} is still open; cancel it, then erase")
            self._runs.vault.erase(root)
            for member in members:
                self._journal.transact(member, decide, kind="erase", actor=caller.actor)
        return self._reader.show(caller, run_id)
