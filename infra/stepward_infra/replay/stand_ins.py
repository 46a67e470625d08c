"""The world outside a replayed run, which answers from its ledger. No tool's code runs, and no hook is told.

A ledger leaves out the values behind tokens, the bytes of files, and where its random ids came from. The Lambdas have
no branch for that, so `standing_in` replaces what they get those from, as moto replaces AWS.
"""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import NoneType
from typing import Any, cast
from unittest.mock import patch

from stepward.api import families, starts
from stepward.api.files import Files, Incoming
from stepward.engine.step import Step
from stepward.errors import ModelError, StepwardError, ToolError
from stepward.formats import Json, dumps
from stepward.handlers.base import Handler
from stepward.handlers.stage import StageHandler
from stepward.journal.facts import WorkerFact
from stepward.journal.memory import File
from stepward.journal.proposals import CodeProposal, Progress
from stepward.kinds.code.replay import Visit
from stepward.kinds.collect import Collect
from stepward.models.protocol import Model, ModelRequest, ModelResponse, ToolCall, Usage
from stepward.storage import vault
from stepward.storage.aws import Aws
from stepward.storage.files import FileStore
from stepward.tools import Prepared, Tool, ToolContext, serving
from stepward.vault.detectors import TOKEN
from stepward.vault.sealer import Sealer
from stepward_infra.local.world import World
from stepward_infra.replay.first_state import defaults_of

#: Stored in place of a recorded token's ciphertext, so that policy knows the token as one of the run's.
WITHHELD = "withheld"

#: The tokens that this invocation of the stage Lambda has asked to open.
_opened: ContextVar[list[str]] = ContextVar("opened")


@dataclass
class Cue:
    """What the one Task or request that is under way may be answered with, and what it has turned out to need."""

    #: What its worker proposed then.
    fact: Json = field(default_factory=dict)
    #: As `Recording.tokens`.
    tokens: Mapping[str, str] = field(default_factory=dict)
    is_taken: bool = False
    #: What the model was asked, and the project's own model of that name.
    asked: tuple[ModelRequest, Model | None] | None = None
    #: Why the replay cannot go on.
    missing: str = ""
    not_compared: list[str] = field(default_factory=list)


@dataclass
class Unheard(World):
    """No hook is told anything."""

    def hooks(self, aws: Aws) -> Handler:
        return _Idle(aws)


class _Idle(Handler):
    def handle(self, event: Json) -> None:
        pass


@dataclass
class Recorded(Unheard):
    cue: Cue = field(default_factory=Cue)
    #: By the ids of a run and a call.
    results: dict[tuple[str, str], Json] = field(default_factory=dict)
    #: By the id that `attached` gave it.
    files: dict[str, File] = field(default_factory=dict)

    def attached(self, file: File) -> dict[str, str]:
        self.files[file_id := f"f{len(self.files):032x}"] = file
        return {"file_id": file_id}

    def models(self, names: set[str], real: Mapping[str, Model]) -> dict[str, Model]:
        return {name: _Model(self, real.get(name)) for name in names}

    def tool(self, real: Tool[..., Any]) -> Tool[..., Any]:
        def answer(ctx: ToolContext) -> Any:
            result = self.results[ctx.run_id, ctx.call_id]
            if result["type"] == "outcome_unknown":
                raise RuntimeError("nobody knew whether the recorded call happened")
            if result["status"] != "ok":
                raise ToolError(result["data"]["error"])
            return object() if result.get("unstored") else result["data"]

        return _Tool(answer, real)

    def stage(self, aws: Aws) -> Handler:
        return _Stage(aws, self)


@dataclass
class _Model:
    world: Recorded
    real: Model | None

    def complete(self, request: ModelRequest) -> ModelResponse:
        cue = self.world.cue
        cue.is_taken, cue.asked, fact = True, (request, self.real), cue.fact
        if fact.get("type") != "model_response":
            raise ModelError(fact.get("message", "no reply was recorded"))
        calls = tuple(ToolCall(call["name"], call["args"]) for call in fact["calls"])
        return ModelResponse(fact["text"], calls, fact["stop"], Usage(**fact["usage"]), fact.get("extra"))


class _Tool(Tool[..., Any]):
    """It checks arguments against the real signature, and opens none of their tokens."""

    def __init__(self, answer: Callable[[ToolContext], Any], real: Tool[..., Any]) -> None:
        super().__init__(answer, real.info)
        self._real = real

    def prepare(self, raw_args: Any, reveal: Callable[[str], str]) -> Prepared:
        return Prepared(self._real._checker.arguments(raw_args).digest, self, {})


class _Blind(Sealer):
    """A recorded token stands for itself. Whatever comes of opening one is no answer, so `_Stage` looks for that."""

    def token(self, category: str, value: str) -> str:
        return value if TOKEN.fullmatch(value) else super().token(category, value)

    def peek(self, token: str) -> str:
        if (opened := _opened.get(None)) is None or self._ciphertexts.get(token) != WITHHELD:
            return super().peek(token)
        opened.append(token)
        return token


_SLOTS = "the reading of a reply, and the checks of slots, that need a value in the vault"
_STATE = "the checks of the state's Vaulted fields"


class _Stage(StageHandler):
    """Today's code runs. Only where it needs a value in the vault is that part of its answer taken as recorded."""

    def __init__(self, aws: Aws, world: Recorded) -> None:
        super().__init__(aws)
        self._world = world

    def handle(self, event: Json) -> Json | None:
        _opened.set([])
        answer = super().handle(event)
        if answer and _opened.get() and "state" in event:
            self._world.cue.not_compared.append(_STATE)
            held = {name: value for name, value in event["state"].items() if TOKEN.search(dumps(value))}
            if "state" in answer:
                return {**answer, "state": answer["state"] | held}
            fields = self._workflow(self._runs.manifests.get(event["manifest"])).State.model_fields
            return {"state": defaults_of(fields, event["state"]) | event["state"]}
        return answer

    def _work(self, step: Step, fresh: dict[str, str]) -> WorkerFact:
        cue = self._world.cue
        cue.is_taken, then = True, cue.fact.get("proposal", {})
        step = replace(step, kinds={**step.kinds, "collect": _Collect(cue)})
        fact = cast(Json, super()._work(step, fresh))
        if _opened.get():
            cue.not_compared.append(_STATE)
        if _opened.get() and _has_failed(fact) and "state" in then:  # a validator has turned down a token
            unchecked = replace(step.manifest, graph=replace(step.graph, has_state=False))
            fact = cast(Json, super()._work(replace(step, manifest=unchecked), fresh))
            if "state" in fact.get("proposal", {}):
                now = fact["proposal"]["state"]
                taken = fact["proposal"]["state"] = _as_checked(then["state"], now)
                if names := [name for name, value in now.items() if taken.get(name) != value]:
                    cue.not_compared.append(f"what stage {step.lane.stage} puts in the state as {', '.join(names)}")
        # An exit may have cleared the slot that its body read, and only the slots that it left are recorded.
        is_blind = _opened.get() or (_SLOTS in cue.not_compared and then.get("kind") == "exit")
        if is_blind and _has_failed(fact) and fact != cue.fact:
            cue.missing = f"stage {step.lane.stage} fails without a value in the vault, which was not recorded"
        elif fresh and "proposal" in fact:
            fact["proposal"] = self._named_as(then, fact["proposal"], fresh)
        return cast(WorkerFact, fact)

    def _named_as(self, then: Any, now: Any, fresh: Mapping[str, str], *, is_state: bool = False) -> Any:
        """Personal data that a body writes itself gets another token here, since the key is another."""
        if isinstance(then, dict) and isinstance(now, dict):
            checked = "state" if _opened.get() else None
            return {
                name: self._named_as(then.get(name), value, fresh, is_state=is_state or name == checked)
                for name, value in now.items()
            }
        if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
            return [self._named_as(*pair, fresh, is_state=is_state) for pair in zip(then, now, strict=True)]
        if not (isinstance(then, str) and isinstance(now, str)) or TOKEN.split(then) != TOKEN.split(now):
            return now
        cue, pairs = self._world.cue, zip(TOKEN.findall(then), TOKEN.findall(now), strict=True)
        if not (renamed := {old: new for old, new in pairs if old != new}) or not set(renamed.values()) <= set(fresh):
            return now
        if is_state or all(cue.tokens.get(old) == "proposed" for old in renamed):
            cue.not_compared.append(_STATE if is_state else "personal data that a stage's own code writes")
        else:
            cue.missing = f"a stage writes personal data where {min(renamed)} was, whose value was not recorded"
        return then


def _has_failed(fact: Json) -> bool:
    return bool(fact["type"] == "fault" or fact["proposal"]["kind"] == "fallback")


def _as_checked(then: Json, now: Json) -> Json:
    """The recorded state, with those of today's plain values that need no validator to be of the same type."""
    plain = {name: value for name, value in now.items() if not isinstance(value, dict | list)}
    plain = {name: value for name, value in plain.items() if not TOKEN.search(dumps([value, then.get(name)]))}
    types = {name: {type(then.get(name)), type(value)} - {NoneType} for name, value in plain.items()}
    return then | {name: value for name, value in plain.items() if len(types[name]) < 2}


class _Collect(Collect):
    def __init__(self, cue: Cue) -> None:
        self._cue = cue

    def prepare(self, step: Step, workflow: Any, sealer: Sealer) -> CodeProposal | Progress:
        try:
            progress = super().prepare(step, workflow, sealer)
            if not _opened.get():
                return progress
        except Exception:
            if not _opened.get():
                raise
        if not (then := self._cue.fact.get("proposal")):
            raise StepwardError("no proposal was recorded")
        _opened.get().clear()
        self._cue.not_compared.append(_SLOTS)
        if not then.get("memo", {}).get("done"):
            return cast(CodeProposal, then)
        return cast(
            Progress, {name: then[name] for name in ("slots", "missing", "memo", "heard", "say") if name in then}
        )


@contextmanager
def no_direct_calls(note: Callable[[str], object] = str) -> Iterator[None]:
    """A body or a rule may call a `read` tool as a function. That would run its code, and leaves no result."""
    call = Tool.__call__

    def refuse(tool: Tool[..., Any], *args: Any, **named: Any) -> Any:
        if tool.info.is_guarded and serving.get():
            return call(tool, *args, **named)  # which refuses, as it did then
        note(problem := f"the tool {tool.info.name} is called as a function, and such a result is not recorded")
        raise StepwardError(problem)

    with patch.object(Tool, "__call__", refuse):
        yield


@contextmanager
def standing_in(world: Recorded) -> Iterator[None]:
    def recorded_uuid(visit: Visit) -> uuid.UUID:
        then = [note["value"] for note in world.cue.fact.get("proposal", {}).get("notes", ()) if note["kind"] == "uuid"]
        unused = then[sum(note["kind"] == "uuid" for note in visit.new_notes) :]
        return uuid.UUID(visit._note("uuid", unused[0] if unused else str(uuid.uuid4())))

    def recorded_files(_files: Files, _caller: object, refs: list[Any]) -> list[Incoming]:
        return [Incoming(world.files[ref.file_id], b"", "") for ref in refs]

    def recorded_id(_caller: str, key: str) -> str:
        """Rules can read a run's id. A replay sends it as the idempotency key."""
        return key

    with (
        no_direct_calls(lambda problem: setattr(world.cue, "missing", problem)),
        patch.object(vault, "Sealer", _Blind),
        patch.object(Files, "read", recorded_files),
        patch.object(FileStore, "read", lambda *_: b""),
        patch.object(Visit, "uuid", recorded_uuid),
        patch.object(starts, "new_run_id", recorded_id),
        patch.object(families, "new_run_id", recorded_id),
    ):
        yield
