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


def context_for(compiled: Compiled, started: Json) -> Json:
    """What the start gave, and the defaults that would not come out the same again: a factory's, and tokens."""
    state, fields = started["state"], _fields(compiled, started["workflow"])
    given = started.get("given", list(state))
    kept = {*given, *(name for name, each in fields.items() if each.default_factory)}
    return {name: value for name, value in state.items() if name in kept or TOKEN.search(dumps(value))}


def not_compared(compiled: Compiled, started: Json) -> Iterator[str]:
    """About the fields that are sent as recorded, though today's files might have made something else of them."""
    context, fields = context_for(compiled, started), _fields(compiled, started["workflow"])
    defaults, given = defaults_of(fields, context), started.get("given", ())
    doubtful = (
        name for name, each in fields.items() if name in context and name not in given and not each.is_required()
    )
    if names := [name for name in doubtful if name not in defaults or defaults[name] != context[name]]:
        yield f"whether the default of {', '.join(names)} has changed"
    if names := started.get("converted", []):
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
