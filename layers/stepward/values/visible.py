"""Showing people text from a user, a model or a tool, with nothing in it that hides or rearranges the rest."""

import re

# Control characters but the line feed; marks that are invisible or reorder text; lone surrogates. The two joiners
# stay, as emoji and several scripts need them.
_HIDDEN = re.compile(
    "[\x00-\x09\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)


def visible(text: str) -> str:
    """Each such character becomes its Python escape."""
    return _HIDDEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: object) -> str:
    return visible(str(text)).replace("\n", "\\n")


def safe(text: object, *, width: int = 0) -> str:
    """For a terminal: a bar marks each further line, so that none passes for our own. With `width`, one short line."""
    shown = one_line(text) if width else visible(str(text)).replace("\n", "\n    | ")
    return shown if not width or len(shown) <= width else f"{shown[: width - 3]}..."


def duration(seconds: float) -> str:
    """In the largest unit that fits exactly: "90 minutes"."""
    units = (("day", 86_400), ("hour", 3600), ("minute", 60))
    unit, size = next((each for each in units if seconds % each[1] == 0), ("second", 1))
    return f"{seconds / size:g} {unit}{'' if seconds == size else 's'}"


def label(name: str) -> str:
    """The name of a tool or an argument, as a heading."""
    words = name.replace("_", " ").strip()
    return words[:1].upper() + words[1:]
