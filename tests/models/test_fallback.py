import threading

import pytest

from stepward import DefinitionError
from stepward.models import (
    BedrockModel,
    FallbackModel,
    Message,
    ModelError,
    ModelRequest,
    ModelResponse,
    ModelUnavailable,
    settings,
)

ASK = ModelRequest("", (Message("user", "Hi"),))


class Own:
    def __init__(self, name, does=None):
        self.name, self._does, self.asked = name, does, 0

    def complete(self, request):
        self.asked += 1
        if isinstance(self._does, Exception):
            raise self._does
        if self._does:
            self._does.wait()
        return ModelResponse(self.name)


def test_a_refusal_is_not_taken_to_the_next_model():
    second = Own("second")
    with pytest.raises(ModelError, match="filtered"):
        FallbackModel(Own("first", ModelError("filtered")), second).complete(ASK)
    assert second.asked == 0


@pytest.mark.parametrize(("waits", "soonest"), [((120, 30), 30), ((120, None), 0), ((None, None), None)])
def test_with_none_available_each_reason_is_given_and_the_soonest_counts(waits, soonest):
    models = (Own(name, ModelUnavailable(name, retry_after=wait)) for name, wait in zip("ab", waits, strict=True))
    with pytest.raises(ModelUnavailable, match="a; and b") as raised:
        FallbackModel(*models).complete(ASK)
    assert raised.value.retry_after == soonest


def test_a_model_that_hangs_leaves_time_for_the_next(monkeypatch):
    monkeypatch.setattr(settings, "READ_TIMEOUT", 2)
    never = threading.Event()
    assert FallbackModel(Own("stuck", never), Own("second")).complete(ASK).answered_by == "second"
    never.set()


@pytest.mark.parametrize(("timeouts", "share"), [((240, 240, 240), 80), ((240, 30), 210)])
def test_the_first_models_share_of_the_time(monkeypatch, timeouts, share):
    monkeypatch.setattr("stepward.models.fallback.within", lambda seconds, *_: ModelResponse(extra=seconds))
    monkeypatch.setattr("stepward.models.fallback.time.monotonic", lambda: 0)
    assert FallbackModel(*(BedrockModel("m", timeout=each) for each in timeouts)).complete(ASK).extra == share


def test_one_model_in_two_regions_has_two_names():
    assert list(FallbackModel(BedrockModel("m"), BedrockModel("m", region="eu-west-2")).models) == ["m", "m#2"]


@pytest.mark.parametrize("models", [(), (Own("a"),), ([Own("a"), Own("b")],), (Own("a"), "b"), (Own("a"), Own)])
def test_it_takes_two_or_more_models(models):
    with pytest.raises(DefinitionError, match="two or more"):
        FallbackModel(*models)
