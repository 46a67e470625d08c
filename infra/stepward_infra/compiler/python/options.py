"""The options that shape the graph: what each accepts, and the plain value that it stands for.

The same converters take values that were read from the source and values from the imported objects, so the two can be
compared. An option of the authoring classes that has no converter here may be any expression.
"""

from collections.abc import Callable
from dataclasses import MISSING, fields
from functools import cache
from typing import Any

from stepward import limits, workflow
from stepward.definition.graph import DAY, FALLBACKS, ToolInfo
from stepward.rules import in_seconds
from stepward.tools import TOOL_OPTIONS
from stepward.values.hints import suggest
from stepward_infra.compiler.problems import Code, Problem
from stepward_infra.compiler.python.values import STAGE_KINDS, Declared, Exit, External, Member, Unknown

Converter = Callable[[Any], Any]
_LARGEST = 2**53 - 1  # RFC 8785, by which a definition is hashed, has no form for a larger integer


class Unfit(Exception):
    """A value is not what its option takes. The argument says what that is."""


def text(value: Any) -> str:
    if not isinstance(value, str) or value.encode(errors="ignore").decode() != value:
        raise Unfit("text")
    return str(value)


def texts(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        raise Unfit('a list of text, such as ["name"]')
    return tuple(dict.fromkeys(map(_name, value)))


def _name(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise Unfit("a name, in quotes")
    return text(value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise Unfit("True or False")
    return value


def _whole(least: int, most: int = _LARGEST) -> Converter:
    def convert(value: Any) -> int:
        if type(value) is not int or not least <= value <= most:
            raise Unfit(f"a whole number, {least} {'or more' if most == _LARGEST else f'to {most}'}")
        return value

    return convert


def _seconds(value: Any) -> int:
    seconds = in_seconds(value)
    if type(seconds) not in (int, float) or not 1 <= seconds <= 360 * DAY or seconds % 1:
        raise Unfit("whole seconds or a timedelta, from 1 second to 360 days")
    return int(seconds)


def _tool_option(fits: Callable[[Any], bool], expected: str) -> Converter:
    def convert(value: Any) -> Any:
        value = text(value) if isinstance(value, str) else value
        if not fits(value):
            raise Unfit(expected)
        return value

    return convert


def _optional(convert: Converter) -> Converter:
    return lambda value: None if value is None else convert(value)


_STAGE: dict[str, Converter] = {
    **dict.fromkeys(("initial", "chat", "allow_slot_overrides", "express"), _flag),
    **dict.fromkeys(("requires", "tools", "until", "handoffs", "digressions"), texts),
    **dict.fromkeys(("then", "save_as", *FALLBACKS), _optional(_name)),
    **dict.fromkeys(("max_visits", "max_turns"), _whole(1)),
    "max_history": _optional(_whole(1)),
    "description": text,
    **dict.fromkeys(("model", "items"), _name),
    "concurrency": _whole(1, limits.CONCURRENCY),
    "timeout": _seconds,
    "cache_for": _optional(_seconds),
}
CONVERTERS: dict[str, dict[str, Converter]] = {
    **dict.fromkeys((*STAGE_KINDS, "stage"), _STAGE),
    "Budget": {"tokens": _optional(_whole(1)), "tool_calls": _optional(_whole(0))},
    "tool": {name: _tool_option(*rule) for name, rule in TOOL_OPTIONS.items()},
}


@cache
def defaults(kind: str) -> dict[str, Any]:
    """Every option of a declaration. One that must be given maps to `MISSING`."""
    if kind == "tool":
        return {each.name: each.default for each in fields(ToolInfo)} | {"name": None}
    return {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(getattr(workflow, kind))
    }


def is_computed(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_computed, value))
    return isinstance(value, Unknown | External)


def read_options(declared: Declared, subject: str, problems: list[Problem]) -> dict[str, Any]:
    """All of a declaration's options. One that is refused keeps its default, so that checking can go on."""
    options, converters, module = dict(defaults(declared.kind)), CONVERTERS[declared.kind], declared.module
    for node in declared.loose:
        message = f"{subject} has an argument that cannot be read, {module.brief(node)}"
        problems.append(Problem(Code.COMPUTED_OPTION, *module.at(node), message, "pass each option once, by keyword"))
    for name, value in declared.options.items():
        if name not in options:
            fix = suggest(name, options, f"{declared.kind} takes {', '.join(options)}")
            problems.append(Problem(Code.UNKNOWN_OPTION, *declared.at(name), f"{subject} has no option {name!r}", fix))
            continue
        try:
            options[name] = converters[name](value) if name in converters else value
        except Unfit as unfit:
            problems.append(unfit_option(declared, subject, name, str(unfit)))
    for name in [name for name, value in options.items() if value is MISSING]:
        options[name] = Unknown()
        if not declared.loose:
            problems.append(Problem(Code.BAD_OPTION, *declared.at(), f"{subject} has no {name}", f"pass `{name}=`"))
    return options


def unfit_option(declared: Declared, subject: str, name: str, expected: str) -> Problem:
    value, written = declared.options[name], declared.module.brief(declared.nodes[name])
    if is_computed(value):
        fix = f"write {expected}, as a literal or as a constant of the project that nothing changes"
        return Problem(Code.COMPUTED_OPTION, *declared.at(name), f"{subject} computes `{name}` from {written}", fix)
    if isinstance(value, Member | Exit):
        expected += ", such as a StrEnum's member or another enum's `.value`"
    return Problem(Code.BAD_OPTION, *declared.at(name), f"{subject} has `{name}` set to {written}", f"write {expected}")
