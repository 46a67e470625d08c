"""Starting a run. Its id comes from the request's key, so its first record is also the lock on that key."""

from dataclasses import replace

from stepward import ledger, limits
from stepward.api import bodies
from stepward.api.attachments import Attachments
from stepward.api.business_keys import run_id_of
from stepward.api.callers import Caller
from stepward.api.idempotency import fingerprint, new_run_id, require_same_request
from stepward.api.steering import Steering
from stepward.definition.manifest import Manifest
from stepward.engine import operators
from stepward.errors import BadInput, Conflict
from stepward.formats import Json, dumps
from stepward.journal.facts import Started, UserMessage
from stepward.journal.fold import Draft
from stepward.journal.state import Run
from stepward.kinds import KINDS
from stepward.storage.index import Index
from stepward.vault import declared
from stepward.vault.detectors import TOKEN
from stepward.vault.sealer import Sealer


class Starts:
    def __init__(self, steering: Steering) -> None:
        self._steering, self._runs, self._aws = steering, steering.runs, steering.aws
        self._index = Index(steering.aws)

    def start(self, caller: Caller, body: bodies.Start, idempotency_key: str | None) -> Run:
        """A business key does all that an idempotency key does, so beside one that is not used."""
        caller.require("start")
        if body.context or body.key:
            caller.require("context")
        if body.breakpoints:
            caller.require("operator")
        manifest = self._steering.deployed(body.workflow)
        graph = manifest.graph
        if body.message is None and not body.files and KINDS[graph.stage(graph.initial).kind].needs_message:
            raise BadInput("invalid_request", f"message: {graph.name} begins with an agent, so it needs one")
        if len(dumps(caller.claims).encode()) > limits.CLAIMS_BYTES:
            raise BadInput("claims_too_large", f"the token's named claims may be {limits.CLAIMS_BYTES} bytes at most")
        run_id = _run_id(caller, body, idempotency_key)
        if caller.tenant and idempotency_key and not body.key:
            self._require_unshared(_run_id(replace(caller, tenant=""), body, idempotency_key), run_id, body)

        def decide(draft: Draft) -> Run:
            if draft.run.exists:
                self._require_repeat(draft.run, caller, body, attached)
            else:
                self._begin(draft, manifest, caller, body, attached)
            return draft.run

        with self._steering.attachments(caller, run_id, body.files) as attached:
            run = self._runs.journal.transact(run_id, decide, kind="start", actor=caller.actor)
        if not run.versions and not run.ending:
            self._steering.machine.start(run)
        return run

    def _require_unshared(self, shared_id: str, run_id: str, body: bodies.Start) -> None:
        """An idempotency key that was used with no tenant may have been any tenant's, so none may use it."""
        journal = self._runs.journal
        shared = journal.load(shared_id)
        if (shared.exists or shared.deleted) and not journal.load(run_id).exists:
            raise _taken(body, "it was started with no tenant")

    def _require_repeat(self, run: Run, caller: Caller, body: bodies.Start, attached: Attachments) -> None:
        if not caller.sees(run):
            raise _taken(body, "someone else has started it")
        # Without its vault key, an erased run's request can be compared with nothing.
        sent = "" if run.erased else _request(self._steering.sealer(run), body, attached)
        if body.key and sent != run.request:
            raise _taken(body, "it has been erased" if run.erased else "it was started with another request")
        require_same_request(run.request, sent)

    def _begin(
        self, draft: Draft, manifest: Manifest, caller: Caller, body: bodies.Start, attached: Attachments
    ) -> None:
        run_id, graph = draft.run.run_id, manifest.graph
        if draft.run.deleted:
            raise _taken(body, "it has ended, and has been deleted since")
        sealer = self._runs.vault.create(run_id, manifest.detectors)
        state = self._steering.checked_state(manifest, {}, body.context or {}, run_id, sealer)
        text = sealer.seal(declared.in_text(body.message or "", state, manifest.vaulted, sealer))
        files = attached.sealed(sealer)
        claims = sealer.seal(caller.claims)
        started = Started(
            type="started",
            workflow=graph.name,
            stage=graph.initial,
            state=state,
            keep=self._runs.step(draft, manifest=manifest).longest_window,
            definition=graph.definition,
            manifest=manifest.digest,
            machine=self._aws.settings.machines[graph.name],
            principal=caller.principal,
            via=caller.via,
            created_at=ledger.timestamp(draft.now),
            root=run_id,
            request=_request(sealer, body, attached),
            now=draft.now,
        )
        if graph.has_state:
            _note_given(started, body.context or {})
        if body.key:
            started["key"] = body.key
        if caller.tenant:
            started["tenant"] = caller.tenant
        if claims:
            started["claims"] = claims
        draft.add(started)
        if text or files:
            message = UserMessage(type="message", text=text)
            draft.add({**message, "files": files} if files else message)
        if body.breakpoints:
            operators.set_breakpoints(draft, graph, body.breakpoints)
        if body.key:  # after every other refusal, so that a bad request takes no key
            self._take_key(caller, body, body.key)
        self._runs.vault.deposit(run_id, sealer.fresh)
        attached.keep(run_id)

    def _take_key(self, caller: Caller, body: bodies.Start, key: str) -> None:
        """With and without a tenant a key gives two ids, so the first record alone cannot keep those starts apart."""
        if not self._index.take_business_key(run_id_of(body.workflow, key), tenanted=bool(caller.tenant)):
            raise _taken(body, "it was started with no tenant" if caller.tenant else "a tenant has started it")


def _note_given(started: Started, context: Json) -> None:
    """For a replay. The context itself is not stored, since a validator may be there to drop some of it."""
    state = started["state"]
    started["given"] = [name for name in state if name in context]
    plain = (name for name in started["given"] if not TOKEN.search(str(state[name])) or isinstance(state[name], dict))
    if converted := [name for name in plain if state[name] not in (context[name], str(context[name]))]:
        started["converted"] = converted


def _run_id(caller: Caller, body: bodies.Start, idempotency_key: str | None) -> str:
    if body.key:
        return run_id_of(body.workflow, body.key, caller.tenant)
    return new_run_id(caller.identity, idempotency_key)


def _request(sealer: Sealer, body: bodies.Start, attached: Attachments) -> str:
    request = body.model_dump(exclude_defaults=True, exclude={"files"})
    if body.key:  # its repeats may come by different ways, and a queue's message has no way to leave this out
        request["context"] = body.context or {}
    return fingerprint(sealer, request | {"files": attached.hashes} if body.files else request)


def _taken(body: bodies.Start, why: str) -> Conflict:
    return Conflict("key_in_use", f"{body.workflow} has had a run for this key already: {why}")
