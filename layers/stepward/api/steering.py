"""Steering runs. Each request is stored first; only then is the machine woken."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from stepward import limits
from stepward.api import bodies
from stepward.api.attachments import Attachments
from stepward.api.callers import Caller
from stepward.api.files import Files
from stepward.api.idempotency import fingerprint, key_hash, require_same_request
from stepward.api.reading import RUN_ID, Reader
from stepward.definition.manifest import Manifest
from stepward.engine import approvals, confirmations, operators, resolutions
from stepward.errors import BadInput, Conflict, Forbidden, InvalidValue, NotFound
from stepward.formats import Json, dumps
from stepward.journal.facts import UserMessage, Voted
from stepward.journal.fold import Draft
from stepward.journal.state import Run
from stepward.kinds import KINDS
from stepward.storage.aws import Aws
from stepward.storage.machine import Machine
from stepward.storage.runs import Runs
from stepward.values.hints import closest
from stepward.vault import declared
from stepward.vault.sealer import Sealer
from stepward.views import responses


class Steering:
    def __init__(self, aws: Aws, runs: Runs, reader: Reader) -> None:
        self.aws, self.runs, self.reader, self.machine = aws, runs, reader, Machine(aws)
        self.files, self._settings = Files(aws), aws.settings

    def change(self, caller: Caller, run_id: str, kind: str, decide: Callable[[Draft], None]) -> responses.Run:
        """Commit a request to a run that the caller can see, and show it."""

        def seen(draft: Draft) -> None:
            caller.require_sight(draft.run)
            decide(draft)

        return self.reader.view(self.commit(caller, run_id, kind, seen))

    def commit(self, caller: Caller, run_id: str, kind: str, decide: Callable[[Draft], None]) -> Run:
        """Store a request, and wake the machine if that is due. Whether the caller may make it is for `decide`."""
        waits: list[tuple[str, int, str, int]] = []

        def noting_waits(draft: Draft) -> Run:
            waits[:], epoch = self.machine.waits(draft.run), draft.run.epoch
            decide(draft)
            if draft.run.epoch == epoch:  # otherwise the old execution is woken, to find that it is over
                waits[:] = [wait for wait in waits if draft.run.last_input > wait[-1]]
            return draft.run

        if not RUN_ID.fullmatch(run_id):
            raise NotFound("not_found", f"there is no run {run_id[:80]}")
        with self.reader.outcomes.explaining(caller, run_id):
            run = self.runs.journal.transact(run_id, noting_waits, kind=kind, actor=caller.actor)
        self.machine.wake(waits)
        return run

    def attachments(self, caller: Caller, run_id: str, refs: list[bodies.FileRef]) -> Attachments:
        def is_erased() -> bool:
            run = self.runs.journal.load(run_id)
            return run.erased or run.deleted

        return Attachments(self.files, caller, refs, is_erased)

    def deployed(self, workflow: str, refusal: type[NotFound | Conflict] = NotFound) -> Manifest:
        known = self.runs.manifests.deployed
        if workflow not in known:
            names = closest(workflow, known) or ", ".join(sorted(known))
            raise refusal("unknown_workflow", f"workflow: {workflow[:80]!r} is not deployed; try {names}")
        self.runs.manifests.publish(known[workflow])
        return known[workflow]

    def sealer(self, run: Run) -> Sealer:
        return self.runs.vault.sealer(run.root, self.runs.manifest(run).detectors)

    def sealed(self, run: Run, data: Any, sealer: Sealer | None = None) -> Any:
        """`data` with its personal data tokenised, and the values in the vault."""
        sealer = sealer or self.sealer(run)
        if isinstance(data, str):
            data = declared.in_text(data, run.state, self.runs.manifest(run).vaulted, sealer, run.vaulted)
        data = sealer.seal(data)
        self.runs.vault.deposit(run.root, sealer.fresh)
        return data

    def _as_result(self, run: Run, data: Any, tool: str) -> Any:
        sealer, marks = self.sealer(run), self.runs.manifest(run).tools[tool].get("vaulted")
        try:
            data = sealer.seal(declared.vaulted(data, marks, sealer) if marks else data)
        except InvalidValue as error:
            raise BadInput("invalid_result", f"data: {error}") from None
        self.runs.vault.deposit(run.root, sealer.fresh)
        return data

    def checked_state(
        self, manifest: Manifest, kept: Json, given: Json, root: str, sealer: Sealer, function: str = ""
    ) -> Json:
        """The stored fields and the new ones, as one state. Its new ciphertexts are left in `sealer`.

        The stage Lambda validates it: the one that the run is pinned to if given, or else this deploy's.
        """
        try:
            given = declared.vaulted(given, manifest.vaulted, sealer) if manifest.vaulted else given
        except InvalidValue as error:
            raise BadInput("invalid_state", f"the state cannot be stored: {error}") from None
        state = kept | sealer.seal(given)
        if len(dumps(state).encode()) > limits.STATE_BYTES:
            raise BadInput("invalid_state", f"the state may be {limits.STATE_BYTES} bytes at most")
        if not manifest.graph.has_state:
            return dict(state)
        request = {"manifest": manifest.digest, "state": state}
        request |= {"root": root, "ciphertexts": sealer.fresh} if manifest.vaulted else {}
        answer = self.aws.invoke(function or self._settings.stage_function, request)
        if "problem" in answer:
            raise BadInput("invalid_state", answer["problem"])
        sealer.fresh.update(answer.get("ciphertexts", {}))
        return dict(answer["state"])

    def send(
        self, caller: Caller, run_id: str, body: bodies.Message, key: str | None, *, relayed: bool
    ) -> responses.Run:
        text, answered = body.message or "", [body.confirmation_id] if body.confirmation_id else []

        def decide(draft: Draft) -> None:
            run = draft.run
            caller.require_control(run)
            sealer = self.sealer(run)
            fact = UserMessage(type="message", text="")
            if key:
                request = fingerprint(sealer, [text, attached.hashes]) if body.files else sealer.mac(text)
                fact |= {"key": key_hash(caller, key), "request": request[:16]}
                if fact["key"] in run.keys:
                    return require_same_request(run.keys[fact["key"]], fact["request"])
            if not caller.owns(run):
                fact["by"] = caller.principal
            secret, call = operators.require_reply_due(draft, body.answering), run.open_confirmation()
            # Sent for one question, it must not be taken for the next, even if it loses a race and is tried again.
            answered.append(call["confirmation"]["confirmation_id"] if call else "")
            if answered[0] != answered[-1]:
                raise Conflict("confirmation_closed", "the question that this replies to is no longer the open one")
            if body.files:
                if secret:
                    raise Conflict("files_unread", "the run waits for a secret, which cannot carry files")
                operators.require_room_for(run, len(body.files))
                fact["files"] = attached.sealed(sealer)
            fact["text"] = self.sealed(run, sealer.token("SECRET", text.strip()) if secret else text, sealer)
            attached.keep(run.root)
            return draft.add(confirmations.as_reply(fact, call, relayed=relayed) if call else fact)

        with self.attachments(caller, run_id, body.files) as attached:
            return self.change(caller, run_id, "message", decide)

    def decide(self, caller: Caller, approval_id: str, body: bodies.Decision) -> responses.Voted:
        caller.require("approver")
        if not RUN_ID.match(approval_id):
            raise NotFound("not_found", f"there is no approval {approval_id[:80]}")
        if body.args and body.decision == "deny":
            raise BadInput("invalid_request", "args: only an approval can change the arguments")
        run_id, vote = approval_id.partition("-")[0], None

        def decide(draft: Draft) -> None:
            nonlocal vote
            run = draft.run
            lane, call = approvals.find_open(run, approval_id, draft.now)
            sealer = self.sealer(run)
            text, changes = self.sealed(run, body.comment or "", sealer), self.sealed(run, body.args, sealer)
            ballot = approvals.Vote(approval_id, body.decision, caller.principal, caller.groups, text, changes)
            is_edit = partial(self._is_edit, run, lane.branch, call["name"], body.ask_rules)
            step = self.runs.step(draft)
            vote = approvals.vote(step, ballot, self_approval=self._settings.self_approval, is_edit=is_edit)

        with self.reader.outcomes.explaining(caller, run_id, approval_id):
            return {**self.change(caller, run_id, "vote", decide), "counted": vote is not None}

    def _is_edit(self, run: Run, branch: str, tool: str, ask_rules: bool, vote: Voted) -> bool:
        """The run's own policy Lambda tries the edit. That of the first release only validates it."""
        request = {"op": "validate", "manifest": run.manifest, "root": run.root, "tool": tool, "args": vote["args"]}
        trial = {"run_id": run.run_id, "seq": run.seq, "branch": branch, "vote": vote}
        answer = self.aws.invoke(run.versions["policy"], request | trial)
        if "problem" in answer:
            raise BadInput("invalid_arguments", answer["problem"])
        if ask_rules and "rejected" in answer:
            raise BadInput("edit_rejected", f"the rules reject these changes: {answer['rejected']}")
        return "unchanged" not in answer

    def resolve(self, caller: Caller, run_id: str, body: bodies.Resolve) -> responses.Run:
        caller.require("operator")

        def decide(draft: Draft) -> None:
            seal = partial(self._as_result, draft.run)
            resolutions.resolve(
                self.runs.step(draft), body.call_id, body.happened, deepcopy(body.data), caller.principal, seal
            )

        view = self.change(caller, run_id, "resolve", decide)
        if view["status"] in ("running", "paused") or not self.runs.journal.load(run_id).owed:
            return view
        self.runs.finish_closing(run_id, caller.actor)  # an ended run has no policy step to settle its reservations
        return self.reader.show(caller, run_id)

    def cancel(self, caller: Caller, run_id: str, reason: str) -> responses.Run:
        def decide(draft: Draft) -> None:
            caller.require_control(draft.run)
            operators.cancel(self.runs.step(draft), self.sealed(draft.run, reason))

        self.change(caller, run_id, "cancel", decide)
        self.runs.finish_closing(run_id, caller.actor)
        return self.reader.show(caller, run_id)

    def pause(self, caller: Caller, run_id: str, before: list[str] | None) -> responses.Run:
        def decide(draft: Draft) -> None:
            run = draft.run
            caller.require_control(run)
            operators.require_open(run)
            if before is not None:
                caller.require("operator")
                operators.set_breakpoints(draft, self.runs.manifest(run).graph, before)
            elif not run.paused_by or ("operator" in caller.rights and run.paused_by != caller.principal):
                draft.add({"type": "pause_requested", "by": caller.principal})

        return self.change(caller, run_id, "pause", decide)

    def edit_state(self, caller: Caller, run_id: str, edit: bodies.StateEdit) -> responses.Run:
        caller.require("operator")

        def decide(draft: Draft) -> None:
            run = draft.run
            self.require_outsider(caller, run)
            operators.require_editable(run)
            # A failed run's versions may have been pruned, and it will resume on this deploy's anyway.
            manifest = self.deployed(run.workflow, Conflict) if run.ending else self.runs.manifest(run)
            state = self.edited_state(run, manifest, edit, "" if run.ending else run.versions.get("stage", ""))
            if state != run.state:
                operators.edit_state(self.runs.step(draft, manifest=manifest), state, caller.principal)

        return self.change(caller, run_id, "edit", decide)

    def require_outsider(self, caller: Caller, run: Run) -> None:
        """A runbook's worker may not overrule its own run, whatever rights it holds."""
        kind = KINDS[self.runs.manifest(run).graph.stage(run.main.stage).kind]
        if kind.starter_works and caller.principal in (run.principal, run.via) and not self._settings.self_approval:
            raise Forbidden("own_run", "a runbook's worker cannot overrule its own run: another operator must")

    def edited_state(self, run: Run, manifest: Manifest, edit: bodies.StateEdit, function: str = "") -> Json:
        kept = {name: value for name, value in run.state.items() if name not in edit.clear}
        state = self.checked_state(manifest, kept, edit.state, run.root, sealer := self.sealer(run), function)
        self.runs.vault.deposit(run.root, sealer.fresh)
        return state

    def goto(self, caller: Caller, run_id: str, body: bodies.Goto) -> responses.Run:
        def decide(draft: Draft) -> None:
            caller.require("operator")
            self.require_outsider(caller, draft.run)
            operators.require_at(draft.run, body.at)
            graph, history = self.runs.manifest(draft.run).graph, self.runs.journal.history(run_id, draft.run.seq)
            operators.goto(draft, graph, body.stage, caller.principal, history, body.acknowledge)

        return self.change(caller, run_id, "goto", decide)
