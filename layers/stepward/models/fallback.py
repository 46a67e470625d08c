"""Several models as one."""

import time
from dataclasses import replace
from functools import partial

from stepward.errors import ModelUnavailable
from stepward.models import settings
from stepward.models.deadline import within
from stepward.models.protocol import Model, ModelRequest, ModelResponse, is_model


class FallbackModel:
    """Tries each model in turn, until one is available. The CDK construct grants access to them all.

    A `ModelError`, such as a content filter's, is final: no other model is asked to do what one has refused.

    Example:
        model = FallbackModel(BedrockModel("<profile id>", timeout=60), BedrockModel("<another>"))
    """

    def __init__(self, *models: Model) -> None:
        enough = len(models) > 1 and all(map(is_model, models))
        settings.require(enough, "FallbackModel", "give two or more models, as in FallbackModel(first, second)")
        #: By the name that the ledger, the metrics and `prices.yaml` know each by.
        self.models: dict[str, Model] = {}
        for place, model in enumerate((part for each in models for part in members(each)), 1):
            name = _name(model)
            self.models[f"{name}#{place}" if name in self.models else name] = model

    def complete(self, request: ModelRequest) -> ModelResponse:
        deadline = time.monotonic() + settings.READ_TIMEOUT
        failures: list[ModelUnavailable] = []
        for name, model in self.models.items():
            seconds = self._share(deadline - time.monotonic(), tried=len(failures))
            try:
                return replace(within(seconds, name, partial(model.complete, request)), answered_by=name)
            except ModelUnavailable as error:
                failures.append(error)
        soonest = min(each.retry_after or 0 for each in failures)
        throttled = any(each.retry_after is not None for each in failures)
        raise ModelUnavailable("; and ".join(map(str, failures)), retry_after=soonest if throttled else None)

    def _share(self, left: float, tried: int) -> float:
        """An equal part of the time, or more where the later models' timeouts leave more."""
        later = [getattr(each, "timeout", None) for each in self.models.values()][tried + 1 :]
        needed = sum(each if isinstance(each, int | float) else left for each in later)
        return max(left / (len(later) + 1), left - needed)


def members(model: object) -> list[Model]:
    """The models that may answer for this one."""
    return list(model.models.values()) if isinstance(model, FallbackModel) else [model] if is_model(model) else []


def _name(model: Model) -> str:
    names = (getattr(model, attribute, None) for attribute in ("model_id", "model", "name"))
    return next((name for name in names if isinstance(name, str) and name), type(model).__name__)
