"""Asks each model for one word, to learn whether it can be reached from here. `stepward doctor` has this done."""

from collections.abc import Mapping
from functools import partial
from typing import TypedDict

from stepward.errors import ModelError, ModelUnavailable
from stepward.models import settings
from stepward.models.deadline import within
from stepward.models.fallback import members
from stepward.models.protocol import Message, Model, ModelRequest

_REQUEST = ModelRequest("Answer in one word.", (Message("user", "Are you there?"),))


class Probed(TypedDict):
    model: str
    problem: str | None


def probe(models: Mapping[str, Model]) -> list[Probed]:
    """Each model of a `FallbackModel` is asked, or one that is out of reach would stay hidden until it is needed."""
    named: dict[int, tuple[str, Model]] = {}
    for name, model in models.items():
        for place, member in enumerate(members(model), 1):
            named.setdefault(id(member), (name if member is model else f"{name} #{place}", member))
    return [
        {"model": name, "problem": _problem(name, model, settings.READ_TIMEOUT / len(named))}
        for name, model in named.values()
    ]


def _problem(name: str, model: Model, seconds: float) -> str | None:
    try:
        within(seconds, name, partial(model.complete, _REQUEST))
    except (ModelError, ModelUnavailable) as error:
        return str(error) or type(error).__name__
    except Exception as error:  # its message may hold a key
        return f"it raised {type(error).__name__}"
    return None
