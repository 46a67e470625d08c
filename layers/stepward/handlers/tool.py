"""A tool's Lambda: claims the grant, runs the function once, and stores the outcome beside the grant."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import boto3

from stepward import limits, trace
from stepward.errors import FormatError, InvalidValue, ToolError, ToolInterrupted
from stepward.formats import Json, dumps
from stepward.handlers.base import Handler, entry_point
from stepward.journal.calls import Finish, Finished
from stepward.storage.aws import Aws
from stepward.storage.grants import Grant, Grants
from stepward.storage.vault import unwrap
from stepward.tools import Prepared, Tool, ToolContext, idempotency_key
from stepward.values.frozen import freeze
from stepward.values.hints import render_errors
from stepward.vault import declared
from stepward.vault.annotations import return_type
from stepward.vault.marks import marks_of
from stepward.vault.results import scrubbed
from stepward.vault.sealer import Sealer
from stepward.vault.vocabulary import Vocabulary


class ToolHandler(Handler):
    def __init__(self, aws: Aws, tool: Tool[..., Any] | None = None) -> None:
        super().__init__(aws)
        module, _, name = aws.settings.tool.partition(":")
        self._tool: Tool[..., Any] = tool or getattr(import_module(module), name)
        self._marks = marks_of(return_type(self._tool.function))
        self._grants = Grants(aws)

    def handle(self, event: Json) -> None:
        info, run_id = self._tool.info, event["call"]["run_id"]
        lifetime = info.timeout + limits.CLAIM_MARGIN
        grant = self._grants.claim(info.name, run_id, event["call"]["call_id"], lifetime)
        if grant is None:  # done, void, or another invocation's: policy reads which
            return
        ticket = grant["ticket"]
        sealer = Sealer(
            lambda: unwrap(self.aws, ticket["root"], grant["wrapped_key"]),
            ticket["detectors"],
            ticket.get("ciphertexts", {}),
        )
        started = time.perf_counter()
        outcome = self._run(grant, run_id, sealer)
        outcome["ms"] = round((time.perf_counter() - started) * 1000)
        if sealer.fresh:
            outcome["ciphertexts"] = sealer.fresh
        self._grants.finish(grant, outcome)

    def _run(self, grant: Grant, run_id: str, sealer: Sealer) -> Finished:
        ticket, effect = grant["ticket"], self._tool.info.effect
        # An earlier attempt may have had its effect, so this one can no longer say that nothing happened.
        did_not_happen: Finish = "error" if grant["attempts"] == 1 or effect == "read" else "unknown"
        try:
            prepared = self._tool.prepare(ticket["args"], sealer.open)
        except InvalidValue as error:
            return _failed(did_not_happen, sealer.seal(f"invalid arguments: {error}"))
        except FormatError as error:
            return _failed(did_not_happen, f"not run: {error}")
        if prepared.digest != ticket["digest"]:
            return _failed(did_not_happen, "not run: the tool reads these arguments differently from policy")
        key = idempotency_key(run_id, grant["call_id"])
        context = ToolContext(
            key,
            run_id,
            grant["call_id"],
            principal=ticket.get("principal", ""),
            state=freeze(ticket.get("state", {})),
            tenant=ticket.get("tenant", ""),
            claims=freeze(ticket.get("claims", {})),
        )
        try:
            result = prepared.call(context)
        except ToolError as error:
            return _failed(did_not_happen, self._refusal(str(error) or "the tool refused", prepared, sealer))
        except (Exception, SystemExit) as error:
            trace.log_exception(self.service, "tool_failed", run_id, error)
            if effect != "once" and grant["attempts"] < limits.TOOL_ATTEMPTS:
                self._grants.reopen(grant)
                raise ToolInterrupted from None
            return _failed("error" if effect == "read" else "unknown", sealer.seal(self._said(error)))
        return self._succeeded(result, prepared, sealer)

    def _said(self, error: Any) -> str:
        """pydantic's errors quote their input, which may be a result with its `Vaulted` values."""
        is_quoting = self._marks and type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors")
        return f"{type(error).__name__}: {render_errors(error.errors()) if is_quoting else error}"

    def _refusal(self, message: str, prepared: Prepared, sealer: Sealer) -> str:
        """A body may test the message, so one that is written in the tool's code stays as it is."""
        sealed: str = sealer.seal(message)
        with suppress(InvalidValue):
            sealed = scrubbed(message, sealed, sealer, lambda: Vocabulary(self._tool.function, prepared.values, None))
        return sealed

    def _succeeded(self, result: object, prepared: Prepared, sealer: Sealer) -> Finished:
        """The call has happened, so a result that cannot be kept is still a success: an error would invite another."""
        try:
            words = cache(lambda: Vocabulary(self._tool.function, prepared.values, result))  # most results need none
            data = _storable(lambda: declared.in_result(result, self._marks, sealer, words))
            outcome = Finished(status="ok", data=scrubbed(data, sealer.seal_result(data), sealer, words))
            return {**outcome, "vaulted": tokens} if (tokens := declared.remembered(sealer)) else outcome
        except InvalidValue as error:
            note = f"the call succeeded, but its result could not be stored: {sealer.seal(str(error))}"
            return {"status": "ok", "data": {"unstored": note}, "unstored": True}


def _failed(status: Finish, message: str) -> Finished:
    return {"status": status, "data": {"error": message}}


def _storable(read: Callable[[], object]) -> object:
    try:
        data = read()
        size = len(dumps(data).encode())
    except InvalidValue:
        raise
    except (Exception, SystemExit) as error:
        raise InvalidValue(f"reading it raised {type(error).__name__}") from None
    if size > limits.RESULT_BYTES:
        raise InvalidValue(f"it is larger than {limits.RESULT_BYTES} bytes")
    return data


handler = entry_point(ToolHandler, session=boto3)
