"""The edges that a workflow's class gives its stages: `on_cancel`, and defaults for their fallbacks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from stepward.definition.graph import FALLBACKS, ON_CANCEL, Edge
from stepward_infra.compiler.checks import NAME
from stepward_infra.compiler.definition import Sites
from stepward_infra.compiler.problems import Code, Place, Problem
from stepward_infra.compiler.python.stages import Part
from stepward_infra.compiler.walks import reachable

DEFAULTS = (ON_CANCEL, *FALLBACKS)
_OF_COLLECTING = ("on_refusal", "on_breach")


def named_defaults(members: Mapping[str, Any]) -> dict[str, str]:
    """A member of such a name that could not be a stage's name is the author's own: a method, say, or a message."""
    found = ((kind, members.get(kind)) for kind in DEFAULTS)
    return {kind: str(value) for kind, value in found if isinstance(value, str) and NAME.fullmatch(value)}


def apply_defaults(
    defaults: Mapping[str, str], places: Mapping[str, Place], initial: str, parts: dict[str, Part], sites: Sites
) -> Iterator[Problem]:
    """A stage that a default names inherits no fallback, nor does one that only such a stage leads to."""

    def onward(name: str) -> list[str]:
        return [edge.target for edge in parts[name].stage.edges if edge.target in parts]

    def give(kind: str, names: list[str]) -> None:
        for name in names:
            edge, stage = Edge(kind, defaults[kind]), parts[name].stage
            parts[name].stage = replace(stage, edges=tuple(sorted({*stage.edges, edge})))
            sites.edges[name, edge] = places[kind]

    def before(cleaners: set[str]) -> list[str]:
        found = reachable([initial], lambda name: [] if name in cleaners - {initial} else onward(name))
        return [name for name in found if name not in cleaners]

    if initial not in parts:
        return
    for kind in (kind for kind in defaults if defaults[kind] == "continue" or defaults[kind] == initial):
        fix = "name a stage of its own for the clean-up, or set this on each stage that wants it"
        yield Problem(Code.BAD_OPTION, *places[kind], f"a workflow's `{kind}` cannot be {defaults[kind]!r}", fix)
        return
    working = before(set(defaults.values()))
    for kind in (kind for kind in defaults if kind != ON_CANCEL):
        silent = [name for name in working if kind not in parts[name].declared.options]
        give(kind, [name for name in silent if kind not in _OF_COLLECTING or parts[name].stage.kind == "collect"])
    if ON_CANCEL in defaults:
        give(ON_CANCEL, before({defaults[ON_CANCEL]}))
