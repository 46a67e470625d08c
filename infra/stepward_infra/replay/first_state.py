"""A ledger has a run's first state with its defaults filled in. Sent again whole, that would hide a changed default."""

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


def maybe_defaults(compiled: Compiled, started: Json) -> list[str]:
    """The fields that are sent as recorded, though each may be a default that has changed since."""
    context, defaults = context_for(compiled, started), defaults_of(_fields(compiled, started["workflow"]))
    doubtful = [name for name in defaults if name in context and name not in started.get("given", ())]
    return [name for name in doubtful if defaults[name] != context[name]]


def defaults_of(fields: dict[str, Any]) -> Json:
    """Of a model's fields. A factory gives none."""
    fixed = (name for name, each in fields.items() if not (each.is_required() or each.default_factory))
    return {name: plain(fields[name].default) for name in fixed}


def _fields(compiled: Compiled, workflow: str) -> dict[str, Any]:
    manifest = compiled.manifests.get(workflow)
    if not (manifest and manifest.graph.has_state):
        return {}
    module, _, name = manifest.source.partition(":")
    with project_modules(compiled.root):
        return dict(getattr(import_module(module), name).State.model_fields)
