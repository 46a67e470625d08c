"""A ledger has a run's first state with its defaults filled in. Sent again whole, that would hide a changed default."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

from stepward.formats import Json, dumps
from stepward.values.plain import plain
from stepward.vault.detectors import TOKEN
from stepward_infra.compiler.build import Compiled
from stepward_infra.compiler.imports import project_modules


class FirstState:
    """A `started` fact, under today's `State`."""

    def __init__(self, compiled: Compiled, started: Json) -> None:
        self._started, self._fields = started, _fields(compiled, started["workflow"])
        state = started["state"]
        given = started.get("given", list(state))
        kept = {*given, *(name for name, each in self._fields.items() if each.default_factory)}
        #: What the start gave, and the defaults that would not come out the same again: a factory's, and tokens.
        self.context = {name: value for name, value in state.items() if name in kept or TOKEN.search(dumps(value))}

    def not_compared(self) -> Iterator[str]:
        """About the fields that are sent as recorded, though today's files might have made something else of them."""
        context, defaults = self.context, defaults_of(self._fields, self.context)
        optional = (name for name, each in self._fields.items() if not each.is_required())
        doubtful = (name for name in optional if name in context and name not in self._started.get("given", ()))
        if names := [name for name in doubtful if name not in defaults or defaults[name] != context[name]]:
            yield f"whether the default of {', '.join(names)} has changed"
        if names := self._started.get("converted", []):
            yield f"what validation made of the start's {', '.join(names)}"


def defaults_of(fields: dict[str, Any], state: Json) -> Json:
    """Of a model's fields. A factory that fails on the stored form of the state gives none."""
    defaults = {}
    for name in (name for name, each in fields.items() if not each.is_required()):
        with suppress(Exception):
            defaults[name] = plain(fields[name].get_default(call_default_factory=True, validated_data=state))
    return defaults


def _fields(compiled: Compiled, workflow: str) -> dict[str, Any]:
    manifest = compiled.manifests.get(workflow)
    if not (manifest and manifest.graph.has_state):
        return {}
    module, _, name = manifest.source.partition(":")
    with project_modules(compiled.root):
        return dict(getattr(import_module(module), name).State.model_fields)
