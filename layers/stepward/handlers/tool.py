"""A tool's Lambda: claims the grant, runs the function once, and stores the outcome beside the grant."""

import time
from importlib import import_module
from typing import Any

from stepward import limits, trace
from stepward.errors import InvalidValue, ToolError, ToolInterrupted
from stepward.formats import Json, dumps
from stepward.handlers.base import Handler, entry_point
from stepward.journal.calls import Finish, Finished
from stepward.storage.aws import Aws
from stepward.storage.grants import Grant, Grants
from stepward.storage.vault import unwrap
from stepward.tools import Tool, ToolContext, idempotency_key
from stepward.values.frozen import freeze
from stepward.values.plain import plain
from stepward.vault.sealer import Sealer


class ToolHandler(Handler):
    def __init__(self, aws: Aws, tool: Tool[..., Any] | None = None) -> None:
        super().__init__(aws)
        module, _, name = aws.settings.tool.partition(":")
        self._tool: Tool[..., Any] = tool or getattr(import_module(module), name)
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
        status, data = self._run(grant, run_id, sealer)
        seal = sealer.seal_result if status == "ok" else sealer.seal
        outcome = Finished(status=status, ms=round((time.perf_counter() - started) * 1000), data=seal(data))
        if sealer.fresh:
            outcome["ciphertexts"] = sealer.fresh
        self._grants.finish(grant, outcome)

    def _run(self, grant: Grant, run_id: str, sealer: Sealer) -> tuple[Finish, object]:
        ticket, effect = grant["ticket"], self._tool.info.effect
        # An earlier attempt may have had its effect, so this one can no longer say that nothing happened.
        did_not_happen: Finish = "error" if grant["attempts"] == 1 or effect == "read" else "unknown"
        try:
            prepared = self._tool.prepare(ticket["args"], sealer.open)
        except InvalidValue as error:
            return did_not_happen, {"error": f"invalid arguments: {error}"}
        if prepared.digest != ticket["digest"]:
            return did_not_happen, {"error": "not run: the tool reads these arguments differently from policy"}
        key = idempotency_key(run_id, grant["call_id"])
        context = ToolContext(
            key, run_id, grant["call_id"], ticket.get("principal", ""), freeze(ticket.get("state", {}))
        )
        try:
            return "ok", _storable(prepared.call(context))
        except ToolError as error:
            return did_not_happen, {"error": str(error) or "the tool refused"}
        except (Exception, SystemExit) as error:
            trace.log_exception(self.service, "tool_failed", run_id, error)
            if effect != "once" and grant["attempts"] < limits.TOOL_ATTEMPTS:
                self._grants.reopen(grant)
                raise ToolInterrupted from None
            return "error" if effect == "read" else "unknown", {"error": f"{type(error).__name__}: {error}"}


def _storable(result: object) -> object:
    """The call has happened, so a result that cannot be kept is still a success: an error would invite another."""
    try:
        data = plain(result)
        if len(dumps(data).encode()) <= limits.RESULT_BYTES:
            return data
        reason = f"it is larger than {limits.RESULT_BYTES} bytes"
    except Exception as error:
        reason = str(error) if isinstance(error, InvalidValue) else f"reading it raised {type(error).__name__}"
    return {"unstored": f"the call succeeded, but its result could not be stored: {reason}"}


handler = entry_point(ToolHandler)
