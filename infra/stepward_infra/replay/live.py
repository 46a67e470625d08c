"""Asking the project's model at each recorded turn, on the recorded history, and comparing the calls that it makes."""

import time
from contextlib import suppress
from typing import Any

from stepward.definition.manifest import Manifest
from stepward.engine.patience import PAUSES
from stepward.errors import InvalidValue, ModelError, ModelUnavailable
from stepward.models.habits import mended
from stepward.models.protocol import ModelResponse
from stepward.shapes import Shape
from stepward.shapes.exact import digest, exact
from stepward.values.plain import plain
from stepward_infra.replay.events import turn_text
from stepward_infra.replay.outcomes import Difference, Outcome
from stepward_infra.replay.playback import Turn

_LONGEST_PAUSE = 60


def ask_again(turns: list[Turn], manifest: Manifest, outcome: Outcome) -> None:
    """No turn after a run's first difference is asked, whether the model or the files made that."""
    for turn in sorted(turns, key=lambda each: each.event.seq):
        event = turn.event
        if event.fact["type"] != "model_response" or (outcome.difference and outcome.difference.seq < event.seq):
            continue
        if not turn.request.tools:
            outcome.leaves_out("turns at which the model is offered no tool")
            continue
        try:
            if turn.request.files:
                raise ModelError("it is shown a file, whose bytes were not recorded")
            response = _complete(turn)
            now = [[call.name, plain(call.args)] for call in response.calls] if response.stop == "end" else None
        except Exception as error:
            cause = error if isinstance(error, ModelError | ModelUnavailable) else f"it raised {type(error).__name__}"
            outcome.result = "differs" if outcome.difference else "stopped"
            outcome.stopped = f"at record {event.seq}: the model could not be asked: {cause}"
            return
        then = [[call["name"], call["args"]] for call in event.fact["calls"]] if event.fact["stop"] == "end" else None
        if _meaning(then, manifest) != _meaning(now, manifest):
            outcome.result, outcome.stopped = "differs", None
            outcome.difference = Difference("model", event.seq, event.stage, _said(then), _said(now))
            return


def _complete(turn: Turn) -> ModelResponse:
    """As patient with an outage as a run is."""
    if turn.model is None:
        raise ModelError("functions/model.py has no model of this stage's name")
    for pause in PAUSES:
        try:
            return mended(turn.model.complete(turn.request), turn.request)
        except ModelUnavailable as error:
            time.sleep(min(max(pause, error.retry_after or 0), _LONGEST_PAUSE))
    return mended(turn.model.complete(turn.request), turn.request)


def _meaning(calls: list[list[Any]] | None, manifest: Manifest) -> Any:
    """As policy reads them: 50, "50.00" and a default that is spelt out are the same."""

    def read(name: str, args: Any) -> Any:
        if name not in manifest.tools:  # a handoff, whose note is free text
            return None
        with suppress(InvalidValue):
            return digest(exact(Shape(manifest.tools[name]["shape"]).arguments(args).values))
        return args

    return None if calls is None else [(name, read(name, args)) for name, args in calls]


def _said(calls: list[list[Any]] | None) -> str:
    return f"the model {'gives a reply that is cut off or malformed' if calls is None else turn_text(calls)}"
