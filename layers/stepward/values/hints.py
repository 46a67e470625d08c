"""The parts of error messages that many modules share: the name that was probably meant, and pydantic's findings."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

#: One entry of a pydantic `ValidationError.errors()`.
Finding = Mapping[str, Any]


def closest(name: str, known: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(name, known, n=1)), None)


def suggest(name: str, known: Iterable[str], otherwise: str) -> str:
    """The fix for a name that is not among `known`: "did you mean 'x'?", or else `otherwise`."""
    match = closest(name, known)
    return f"did you mean {match!r}?" if match else otherwise


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """An ending for a message: "; did you mean 'x'?", or nothing if no name is close."""
    fix = suggest(name, known, "")
    return fix and f"; {fix}"


def dotted(location: Iterable[str | int]) -> str:
    return ".".join(map(str, location))


def render_errors(
    findings: Iterable[Finding],
    *,
    place: Callable[[Finding], str] = lambda finding: dotted(finding["loc"]) or "value",
    reason: Callable[[Finding], str] = lambda finding: finding["msg"],
    most: int = 10,
    more: str = "",
) -> str:
    """pydantic's findings as "place: reason; place: reason". Unlike `str(error)`, it does not quote the input.

    A repeat is said once, an empty place is left out, and `more` is added if there were more than `most`.
    """
    lines = list(dict.fromkeys(f"{at}: {reason(each)}" if (at := place(each)) else reason(each) for each in findings))
    return "; ".join(lines[:most]) + (more if len(lines) > most else "")
