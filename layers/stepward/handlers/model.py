"""The model Lambda: takes in tool results, calls the model once, and records what it proposes."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from stepward import limits, trace
from stepward.engine.prompt import build_request
from stepward.engine.step import Step
from stepward.errors import FormatError, InvalidValue, ModelError, ModelUnavailable
from stepward.formats import Json, dumps
from stepward.handlers.base import Handler, entry_point, names_in
from stepward.journal.calls import ProposedCall
from stepward.journal.facts import Fault, ModelResponded, WorkerFact
from stepward.models.habits import mended
from stepward.models.probe import Probed, probe
from stepward.models.protocol import Model, ModelRequest, ModelResponse, models_in
from stepward.storage.aws import Aws
from stepward.storage.files import FileStore
from stepward.storage.runs import Runs
from stepward.values.plain import plain

_A_YEAR = 365 * 24 * 3600  # JSON has no infinity


class ModelHandler(Handler):
    def __init__(self, aws: Aws, models: Mapping[str, Model] | None = None) -> None:
        super().__init__(aws)
        self._runs = Runs(aws)
        self._models = models_in(names_in("functions.model")) if models is None else models

    def handle(self, event: Json) -> list[Probed] | None:
        if "probe" in event:  # from `stepward doctor`
            return probe(self._models)
        self._runs.propose(event["cursor"], "model", self._complete)
        return None

    def _complete(self, step: Step) -> WorkerFact:
        name, run = step.stage.model, step.run
        if name not in self._models:
            return _fault(f"functions/model.py has no model named {name!r}")
        try:  # if S3 itself fails, the Task is tried again
            request, trimmed = build_request(step, partial(FileStore(self.aws).read, run.root))
        except (ModelError, FormatError) as error:
            return _fault(str(error))
        started = time.perf_counter()
        try:
            response, cached = self._respond(step, request)
            fact = _response_fact(step, response, round((time.perf_counter() - started) * 1000))
        except ModelUnavailable as error:
            return _outage(name, error)
        except ModelError as error:
            return _fault(str(error))
        except Exception as error:
            trace.log_exception(self.service, "model_failed", run.run_id, error)
            return _fault(f"the model {name!r} raised {type(error).__name__}: the model Lambda's log says where")
        if cached:
            fact["cached"] = True
        if trimmed:
            fact["trimmed"] = trimmed
        return fact

    def _respond(self, step: Step, request: ModelRequest) -> tuple[ModelResponse, bool]:
        """The response, and whether it came from the cache. Policy judges it either way."""
        model = self._models[step.stage.model]
        if not step.stage.cache_for:
            return _completed(model, request), False
        from stepward.storage.responses import ResponseCache

        entry = ResponseCache(self.aws, step.run, step.stage.model, request)
        # A run that is trying again needs a new answer, not the one that it has just failed with.
        if not step.lane.strikes and step.run.epoch == 1 and (response := entry.get()):
            return response, True
        response = _completed(model, request)
        entry.put(response, step.stage.cache_for)
        return response, False


def _completed(model: Model, request: ModelRequest) -> ModelResponse:
    response = model.complete(request)
    calls = [[str(call.name), _storable(call.args)] for call in response.calls]
    size = len(dumps([response.text, response.reasoning, plain(response.extra), calls]).encode())
    if size > limits.REPLY_BYTES:
        raise ModelError(
            f"the model's reply is {size} bytes, and may be {limits.REPLY_BYTES} at most: lower max_tokens"
        )
    return mended(response, request)


def _fault(message: str) -> Fault:
    return {"type": "fault", "code": "error", "message": message}


def _outage(name: str, error: ModelUnavailable) -> Fault:
    """Policy decides whether to wait."""
    fact: Fault = {**_fault(str(error) or f"the model {name!r} is unavailable"), "unavailable": True}
    if error.retry_after is not None:
        fact["retry_after"] = seconds = min(max(0, float(error.retry_after)), _A_YEAR)
        fact["message"] += f"; it asks for a wait of {seconds:.0f} seconds" if seconds else ""
    return fact


def _response_fact(step: Step, response: ModelResponse, ms: int) -> ModelResponded:
    offered = () if step.lane.pending else response.calls[: limits.CALLS_IN_BATCH + 1]  # one more, for policy to refuse
    fact = ModelResponded(
        type="model_response",
        text=response.text,
        calls=[ProposedCall(name=str(call.name), args=_storable(call.args)) for call in offered],
        usage={"input": int(response.usage.input), "output": int(response.usage.output)},
        stop=response.stop if response.stop in ("end", "cut") else "malformed",
        model=step.stage.model,
        ms=ms,
    )
    if response.extra is not None:
        fact["extra"] = plain(response.extra)
    if response.reasoning:
        fact["reasoning"] = response.reasoning
    if response.answered_by:
        fact["answered_by"] = str(response.answered_by)
    return fact


def _storable(args: Any) -> Any:
    try:
        return plain(args)
    except InvalidValue as error:
        return f"[{error}]"  # not JSON, so policy answers that the arguments are invalid


handler = entry_point(ModelHandler)
