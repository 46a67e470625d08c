"""What concerns a run together with its forks: resuming, forking, and the vault and files that they share."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from stepward import ledger
from stepward.api import bodies
from stepward.api.callers import Caller
from stepward.api.idempotency import fingerprint, new_run_id, require_same_request
from stepward.api.steering import Steering
from stepward.engine import operators
from stepward.engine.repeats import Effects, effects
from stepward.engine.restart import Restart, require_settled, restart
from stepward.errors import BadInput, Conflict, InvalidValue
from stepward.journal.facts import Fact
from stepward.journal.fold import Draft
from stepward.storage.family import Family
from stepward.storage.reservations import reservations_in
from stepward.views import responses


class Families:
    def __init__(self, steering: Steering) -> None:
        self._steering, self._runs, self._reader = steering, steering.runs, steering.reader
        self._aws, self._journal = steering.aws, steering.runs.journal

    @contextmanager
    def _alone(self, root: str, run_id: str, *, joining: bool = False) -> Iterator[Effects]:
        """Hold the family, all but `run_id` having ended. Gives every effect that the others have had."""
        with Family(self._aws, root).held(secrets.token_hex(8), run_id if joining else "") as members:
            found: Effects = {}
            for member in members:
                if (run := self._journal.load(member)).deleted:  # and with it the record of what it has paid
                    raise Conflict("deleted", f"{member} has been deleted, so none of its family can go on")
                if member != run_id and run.exists:
                    require_settled(run)
                    found |= effects(self._journal.history(member))
            yield found

    def _restart(
        self,
        draft: Draft,
        caller: Caller,
        body: bodies.Resume,
        source: tuple[str, int],
        history: list[Fact],
        others: Effects,
    ) -> None:
        """`source` is the checkpoint: a run's id, and the `seq` of one of its records."""
        run, manifest = draft.run, self._steering.deployed(draft.run.workflow, Conflict)
        edit = body if isinstance(body, bodies.Fork) else bodies.StateEdit()
        state = self._steering.edited_state(run, manifest, edit)
        asked = Restart(
            epoch=run.epoch + 1 if source[0] == run.run_id else 1,
            machine=self._aws.settings.machines[run.workflow],
            history=history,
            family_effects=others,
            acknowledge=body.acknowledge,
            migrate=body.migrate,
            changes_state=bool(edit.state or edit.clear) and state != run.state,
            stage_began=lambda: self._stage_began(*source),
        )
        step = self._runs.step(draft, manifest=manifest)
        restart(step, asked)
        if state != run.state:  # without an edit, `State` may still have new defaults
            operators.edit_state(step, state, caller.principal if asked.changes_state else "")

    def _stage_began(self, run_id: str, through: int) -> int:
        records = islice(self._journal.records(run_id), through + 1)
        moves = (each["seq"] for each in records if any(fact["type"] == "moved" for fact in ledger.facts_of(each)))
        return max(moves, default=0)

    def resume(self, caller: Caller, run_id: str, body: bodies.Resume) -> responses.Run:
        run = self._reader.load(caller, run_id)
        caller.require_control(run)
        migrating = body.migrate and self._steering.deployed(run.workflow, Conflict).graph.definition != run.definition
        if run.status != "failed" and not (migrating and run.status == "paused"):

            def lift(draft: Draft) -> None:
                if draft.run.paused_by != caller.principal or draft.run.paused_for == "breakpoint":
                    caller.require("operator")  # callers lift only a pause of their own
                operators.lift_pause(draft)

            return self._steering.change(caller, run_id, "resume", lift)
        caller.require("operator")
        epoch = run.epoch
        with self._alone(run.root, run_id) as others:

            def reopen(draft: Draft) -> None:
                if draft.run.epoch != epoch or draft.run.status not in ("failed", "paused"):
                    raise Conflict("not_resumable", f"someone else got there first: {draft.run.standing}")
                require_settled(draft.run, ended=False)
                source = run_id, draft.run.seq
                self._restart(draft, caller, body, source, self._journal.history(*source), others)

            view = self._steering.change(caller, run_id, "resume", reopen)
        self._steering.machine.start(self._journal.load(run_id))
        return view

    def fork(self, caller: Caller, parent_id: str, body: bodies.Fork, key: str | None) -> responses.Run:
        caller.require("operator")
        parent, run_id = self._reader.load(caller, parent_id), new_run_id(caller.identity, key)
        if body.state or body.clear:
            self._steering.require_outsider(caller, parent)
        if body.seq > parent.seq:
            raise BadInput("invalid_request", f"seq: the run's last record is {parent.seq}")
        root, request = (
            parent.root,
            fingerprint(self._steering.sealer(parent), [parent_id, body.model_dump(exclude_defaults=True)]),
        )
        if (earlier := self._journal.load(run_id)).deleted:
            raise Conflict("key_in_use", "the run that this Idempotency-Key started has been deleted")
        if not earlier.exists:
            with self._alone(root, run_id, joining=True) as others:
                history = self._journal.history(parent_id, body.seq)
                (point,) = self._journal.pick(parent_id, [body.seq])

                def decide(draft: Draft) -> None:
                    if not draft.run.exists:
                        created_at = ledger.timestamp(draft.now)
                        draft.add(
                            {
                                "type": "inherited",
                                "run_id": parent_id,
                                "seq": body.seq,
                                "hash": point["hash"],
                                "facts": history,
                            }
                        )
                        draft.add(
                            {
                                "type": "forked",
                                "parent_run_id": parent_id,
                                "created_at": created_at,
                                "request": request,
                                "by": caller.principal,
                            }
                        )
                        self._restart(draft, caller, body, (parent_id, body.seq), history, others)

                self._journal.transact(run_id, decide, kind="fork", actor=caller.actor)
        run = self._journal.load(run_id)
        require_same_request(run.request, request)
        if not run.versions and not run.ending:
            self._steering.machine.start(run)
        return self._reader.view(run)

    def reveal(self, caller: Caller, run_id: str, body: bodies.Reveal) -> responses.Revealed:
        """The values leave only after the ledger says who asked for them."""
        caller.require("reveal")
        values: dict[str, str] = {}

        def decide(draft: Draft) -> None:
            self._runs.vault.wrapped_key(draft.run.root)
            sealer = self._steering.sealer(draft.run)
            try:
                values.update({token: sealer.open(token) for token in body.tokens})
            except InvalidValue as error:
                raise BadInput("unknown_token", f"tokens: {error}") from None
            reason = self._steering.sealed(draft.run, body.reason, sealer)
            draft.add({"type": "revealed", "tokens": body.tokens, "reason": reason})

        self._steering.change(caller, run_id, "reveal", decide)
        return {"values": values}

    def erase(self, caller: Caller, run_id: str) -> responses.Run:
        caller.require("operator")
        root = self._reader.load(caller, run_id).root

        def decide(draft: Draft) -> None:
            if draft.run.exists and not draft.run.erased:
                draft.add({"type": "erased"})

        with Family(self._aws, root).held(secrets.token_hex(8)) as members:
            for member in members:
                if (run := self._journal.load(member)).exists and not run.ending:
                    raise Conflict("family_open", f"{member} is still open; cancel it, then erase")
            self._runs.vault.erase(root)
            self._steering.files.erase(root)
            for member in members:
                self._hide_keys(member)
                self._journal.transact(member, decide, kind="erase", actor=caller.actor)
            self._steering.files.erase(root)  # a request that lost a race may have left more, and not seen the records
        return self._reader.show(caller, run_id)

    def _hide_keys(self, run_id: str) -> None:
        made = (each for record in self._journal.records(run_id) for each in reservations_in(ledger.facts_of(record)))
        for reservation in {(each["invariant"], each["key"]): each for each in made if each["scope"] != "run"}.values():
            self._runs.reservations.hide(reservation)
