"""Finds personal data in text and in JSON data, and has it replaced by vault tokens."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepward.errors import DefinitionError
from stepward.vault.checks import CHECKS
from stepward.vault.escapes import Unescaped
from stepward.vault.finders import FINDERS
from stepward.vault.known import Known
from stepward.vault.spellings import mentions_of, spellings
from stepward.vault.text import MASK, Text, fold

TOKEN = re.compile(r"<VAULT:[A-Z][A-Z0-9_]*_[0-9A-F]{16}>")
DEFAULTS = ("card", "nhs_marked", "nino", "iban", "ssn")

#: From a category and a normalised value to the token.
Replace = Callable[[str, str], str]


@dataclass(frozen=True)
class Detector:
    """Personal data of the project's own kind. It is data, not code, because the API Lambda runs none of the user's.

    Args:
        category: Names the token, in upper case.
        pattern: A regular expression. If it has a group named `value`, only that part is replaced.
        priority: Of two finds of one length, the higher wins. The built-in detectors have 0, and lose a tie.
        check: "luhn", "nhs" or "iban": the check digits that a match must have.

    Example:
        Detector("POLICY", r"\\bPOL-\\d{8}\\b")
    """

    category: str
    pattern: str | re.Pattern[str]
    priority: int = 0
    check: str | None = None


def category_of(token: str) -> str:
    return token[len("<VAULT:") :].rpartition("_")[0]


def to_specs(detectors: Sequence[str | Detector] | None) -> list[Any]:
    """The manifest's form of a workflow's detectors. None means the defaults; an empty list, no detection."""
    if detectors is None:
        return list(DEFAULTS)
    if not isinstance(detectors, list | tuple):
        raise DefinitionError('detectors must be a list, such as ["card", "email"]')
    specs: list[Any] = []
    for each in detectors:
        if isinstance(each, Detector):
            spec: Any = _spec(each)
        elif isinstance(each, str) and each.lower() in FINDERS:
            spec = each.lower()
        else:
            raise DefinitionError(f"there is no detector {each!r}; use {', '.join(FINDERS)}, or a Detector(...)")
        if spec not in specs:
            specs.append(spec)
    return specs


def _spec(detector: Detector) -> dict[str, Any]:
    where = f"Detector({detector.category!r})"
    if not isinstance(detector.category, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", detector.category):
        raise DefinitionError(f"{where}: a category is a letter, then up to 39 letters, digits and underscores")
    try:
        pattern = re.compile(detector.pattern)
        matches_nothing = pattern.fullmatch("")
    except (re.error, TypeError, OverflowError) as error:
        raise DefinitionError(f"{where}: its pattern is not a regular expression for text: {error}") from None
    if matches_nothing:
        raise DefinitionError(f"{where}: its pattern matches empty text; make it need at least one character")
    if type(detector.priority) is not int:
        raise DefinitionError(f"{where}: priority must be a whole number")
    if detector.check not in (None, *CHECKS):
        raise DefinitionError(f"{where}: check names a built-in check ({', '.join(CHECKS)}); it cannot be a function")
    spec = {"category": detector.category.upper(), "pattern": pattern.pattern, "flags": int(pattern.flags)}
    return {**spec, "priority": detector.priority, "check": detector.check}


class _Find(NamedTuple):
    start: int
    end: int
    priority: float
    #: None for a known value, whose `value` is already its token.
    category: str | None
    value: str


class Scanner:
    """Replaces what the detectors in `specs` find, and each key of `known` by its token.

    Where finds overlap, the longest wins, then the highest priority, then the first. Tokens are left alone. A key of
    `whole` is replaced only where it is all of a string, and one of `declared` only where text `mentions` it.
    """

    def __init__(
        self,
        specs: Sequence[Any],
        known: Mapping[str, str] | None = None,
        whole: Mapping[str, str] | None = None,
        declared: Mapping[str, str] | None = None,
    ) -> None:
        self._whole = whole or {}
        self._builtin = [name for name in FINDERS if name in specs]
        self._own = [spec for spec in specs if not isinstance(spec, str)]
        found = [(each, token) for value, token in (known or {}).items() if value.strip() for each in spellings(value)]
        found += mentions_of(declared or {})
        self._known = Known(found) if found else None
        self._declared = set((declared or {}).values())

    def text(self, text: str, replace: Replace) -> str:
        return self._text(text, replace, "")

    def mentioned(self, text: str, label: str = "") -> str:
        """With only declared values replaced. One inside a longer find, such as an IBAN, is left for that."""
        return _replaced(text, [find for find in self._kept(text, label) if find.value in self._declared])

    def redacted(self, text: str) -> str:
        """For code that has no key to make a token with."""
        return self.text(text, lambda category, _: f"<REDACTED:{category}>")

    def data(self, data: Any, replace: Replace) -> Any:
        """A copy of JSON data. A number that holds a find becomes text."""
        return self._data(data, replace, "")

    def _data(self, data: Any, replace: Replace, label: str) -> Any:
        if isinstance(data, str):
            return self._whole.get(data) or self._text(data, replace, label)
        if isinstance(data, list | tuple):
            return [self._data(item, replace, label) for item in data]
        if isinstance(data, dict):
            copy = {}
            for key, item in data.items():
                name = token = self._data(key, replace, "")
                count = 1
                while name != key and (name in copy or name in data):  # two spellings of one value
                    count += 1
                    name = f"{token} ({count})"
                copy[name] = self._data(item, replace, str(key))
            return copy
        if type(data) is int or type(data) is float:
            whole = not isinstance(data, float) or data.is_integer()
            written = str(int(data) if whole else data)
            if whole or self._known:
                replaced = self._text(written, replace, label)
                return data if replaced == written else replaced
        return data

    def _text(self, text: str, replace: Replace, label: str) -> str:
        kept = self._kept(text, label)
        return _replaced(text, [f._replace(value=replace(f.category, f.value)) if f.category else f for f in kept])

    def _kept(self, text: str, label: str) -> list[_Find]:
        finds = list(self._finds(text, label))
        if not finds:
            return finds
        finds.sort(key=lambda find: (find.start - find.end, -find.priority, find.start))
        taken = bytearray(len(text))
        kept = []
        for find in finds:
            # Longer finds came first, so one that overlaps this covers an end of it.
            if not taken[find.start] and not taken[find.end - 1]:
                taken[find.start : find.end] = b"\1" * (find.end - find.start)
                kept.append(find)
        return sorted(kept, key=lambda find: find.start)

    def _finds(self, text: str, label: str) -> Iterator[_Find]:
        if not (self._own or self._known or Text.may_hold_data(text)):
            return
        yield from self._finds_as_written(text, label)
        # Both are searched, since "50%4111..." only looks like an escape.
        if unescaped := Unescaped.of(text):
            for find in self._finds_as_written(unescaped.text, label):
                start, end = unescaped.span(find.start, find.end)
                yield find._replace(start=start, end=end)

    def _finds_as_written(self, text: str, label: str) -> Iterator[_Find]:
        masked = TOKEN.sub(lambda token: MASK * len(token[0]), text) if "<VAULT:" in text else text
        folded = Text(fold(masked), label)
        for start, end, token in self._known.finds(folded.text) if self._known else ():
            yield _Find(start, end, float("inf"), None, token)
        for spec in self._own:
            yield from _own_finds(spec, text)
        for name in self._builtin:
            for start, end, value in FINDERS[name](folded):
                yield _Find(start, end, 0, name.partition("_")[0].upper(), value)


def _replaced(text: str, finds: list[_Find]) -> str:
    parts, position = [], 0
    for find in finds:
        parts += [text[position : find.start], find.value]
        position = find.end
    return "".join(parts) + text[position:] if parts else text


def _own_finds(spec: Mapping[str, Any], text: str) -> Iterator[_Find]:
    pattern = re.compile(spec["pattern"], spec.get("flags", 0))
    group = "value" if "value" in pattern.groupindex else 0
    edges = [0, *(edge for token in TOKEN.finditer(text) for edge in token.span()), len(text)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        for match in pattern.finditer(text, start, end):
            value = match[group]
            if value and spec.get("check"):
                value = re.sub(r"[^0-9A-Z]", "", fold(value).upper())
                value = value if CHECKS[spec["check"]](value) else ""
            if value:
                yield _Find(*match.span(group), spec.get("priority", 0), spec["category"], value)
