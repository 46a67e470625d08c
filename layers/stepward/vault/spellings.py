"""Patterns for the ways in which code may write a value that it was given."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from itertools import product
from typing import NamedTuple

from stepward.vault.text import fold

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_SEPARATOR = r"[\s.,/()_-]"
#: Fewer digits than this are in many texts, by chance.
_TELLING_DIGITS = 6


class Spelling(NamedTuple):
    """`pattern` is for folded text, in any case. It need only be right where the skeleton begins with an anchor."""

    pattern: str
    anchors: tuple[str, ...]
    #: The most characters that a match can have before its first letter or digit.
    lead: int = 0


class _Bones(dict[int, str | None]):
    def __missing__(self, code: int) -> str | None:
        character = chr(code)
        upper = character.upper() if len(character.upper()) == 1 else character
        self[code] = bone = upper.lower()[0] if character.isalnum() else None
        return bone


_BONES = _Bones()


def skeleton(text: str) -> str:
    """One character for each letter and digit, the same for all that a pattern takes for one another."""
    return text.translate(_BONES)


def is_short(value: str) -> bool:
    """Such a value is in most texts, by chance."""
    return len(value.strip()) < 3


def spellings(value: str, grouping: str = "") -> Iterator[Spelling]:
    """`grouping` is a lookahead that must hold where the value is written with other separators."""
    text = fold(value).strip()
    yield from _as_written(text, grouping)
    if number := re.fullmatch(r"-?(0|[1-9][0-9]{0,39})(?:\.([0-9]{1,40}))?", text):
        whole, fraction = number[1], (number[2] or "").rstrip("0")
        yield Spelling(_as_amount(whole, fraction), (whole + fraction,))
    if day := re.fullmatch(r"([0-9]{4}-[0-9]{2}-[0-9]{2})(?:[T ][0-9:.+Z-]{5,30})?", text):
        with suppress(ValueError):
            yield Spelling(_as_date(when := date.fromisoformat(day[1])), _date_anchors(when), lead=1)


def mentions(value: str) -> Iterator[Spelling]:
    """Fewer, for a declared value, which is looked for in text that may have nothing to do with it.

    Only whole words count, and "bill" is not the name Bill. A short number is no mention of anything.
    """
    text = fold(value).strip()
    if len(bones := skeleton(text)) < (_TELLING_DIGITS if bones.isdigit() else 3):
        return
    composed = unicodedata.normalize("NFC", text)  # an accent is part of its letter, or follows it
    forms = dict.fromkeys((text, composed, unicodedata.normalize("NFD", text)))
    if composed.isalpha():
        cases = dict.fromkeys(case for form in forms for case in (form, form.upper(), form.capitalize()))
        found = [Spelling(f"(?-i:{'|'.join(cases)})", tuple(map(skeleton, cases)))]
    else:
        found = list(spellings(value, _grouping(text)))
        if not bones.isdigit():
            found += map(_as_words, forms)
    yield from map(_whole, found)


def mentions_of(tokens: Mapping[str, str]) -> Iterator[tuple[Spelling, str]]:
    """Of values and their tokens. Where two values differ only in case or punctuation, each keeps its own spelling."""
    found = {value: list(mentions(value)) for value in tokens}
    alike = Counter(map(skeleton, tokens))
    for value, token in tokens.items():
        if found[value] and alike[skeleton(value)] > 1:
            text = fold(value).strip()
            yield _whole(Spelling(f"(?-i:{re.escape(text)})", (skeleton(text),), _lead(text))), token
    yield from ((each, token) for value, token in tokens.items() for each in found[value])


def _whole(spelling: Spelling) -> Spelling:
    """Only these scripts put spaces between words."""
    return spelling._replace(pattern=f"(?<![0-9a-z\u00c0-\u052f])(?:{spelling.pattern})(?![0-9a-z\u00c0-\u052f])")


def _as_words(text: str) -> Spelling:
    """An address on one line or on several, a name in a file's name, and either kind of apostrophe."""
    words = (re.sub("['’]", "['’]", re.escape(word)) for word in re.findall(r"[^\s,_-]+", text))
    return Spelling(r"[\s,_-]{1,8}".join(words) or re.escape(text), (skeleton(text),), _lead(text))


def _grouping(text: str) -> str:
    """Some numbers change with their separators: 1/12 Mill Lane is not 11/2 Mill Lane, and 1000.00 is not 100,000."""
    if amount := re.fullmatch(r"-?([0-9]+)\.([0-9]+)", text):
        return rf"(?=(?:[,.' _]?[0-9]){{{len(amount[1])}}}[.,]{amount[2]})"
    if skeleton(text).isdigit():
        return _not_smaller(text) if text.isdigit() else ""
    parts = []
    for run in re.findall(rf"[0-9]+(?:{_SEPARATOR}+[0-9]+)*", text):
        count, groups = len(skeleton(run)), re.findall("[0-9]+", run)
        exact = "[^0-9]*" + "[^0-9]+".join(groups)
        parts.append(exact if count < _TELLING_DIGITS else f"(?:[^0-9]*[0-9]){{{count}}}")
    return f"(?={''.join(parts)})"


def _as_written(text: str, grouping: str) -> Iterator[Spelling]:
    """As it is, as `repr` and JSON escape it, and, for a number, with separators."""
    compact = re.sub(_SEPARATOR, "", text)
    # A short value also turns up inside other words and numbers, by chance.
    edge = "[0-9]" if len(compact) < 8 and compact.isdigit() else r"[^\W_]" if len(compact) < 4 else ""

    def spelling(pattern: str, written: str, lead: int) -> Spelling:
        return Spelling(f"(?<!{edge})(?:{pattern})(?!{edge})" if edge else pattern, (skeleton(written),), lead)

    forms = [text]
    if re.fullmatch(r"\+?[0-9A-Za-z]{1,40}", compact) and re.search(r"[0-9]", compact):
        gap, plus = f"{_SEPARATOR}{{0,6}}" if len(compact) > 4 else "[ -]?", compact[0] == "+"
        # The anchor has matched its characters, so all values of one length share a pattern.
        first = r"\+" if plus else "[0-9a-z]"
        yield spelling(f"{grouping}{first}(?:{gap}[0-9a-z]){{{len(compact) - 1}}}", compact, 7 * plus)
        forms = [] if re.fullmatch(f"[0-9A-Za-z](?:{gap}[0-9A-Za-z])*", text) else forms
    else:
        forms += [repr(text)[1:-1], ascii(text)[1:-1], json.dumps(text)[1:-1]]
    for form in dict.fromkeys(forms):
        yield spelling(re.escape(form), form, _lead(form))


def _lead(text: str) -> int:
    return next((index for index, character in enumerate(text) if character.isalnum()), 0)


def _as_amount(whole: str, fraction: str) -> str:
    """With any grouping, either decimal mark, and more or fewer zeros at the end."""
    grouped = "[,.' _]?".join(f"{int(whole):,}".split(",")) if len(whole) < 6 else "[,.' _]?".join(whole)
    ending = f"[.,]{fraction}0{{0,40}}" if fraction else "(?:[.,]0{1,40})?"
    return f"(?<![0-9])(?<![0-9][.,]){_not_smaller(whole)}{grouped}{ending}(?![0-9])"


def _not_smaller(whole: str) -> str:
    """A lookahead that fails where the last of these digits are cents."""
    return rf"(?!(?:,?[0-9]){{0,{len(whole) - 1}}}\.[0-9]{{1,2}}(?!\.?[0-9]))"


def _date_anchors(value: date) -> tuple[str, ...]:
    """How each order of `_as_date` begins."""
    name = _MONTHS[value.month - 1]
    days, months = {str(value.day), f"0{value.day}"}, {str(value.month), f"0{value.month}", name[:3]}
    years = {f"{value.year:04}", f"{value.year % 100:02}"}
    pairs = (
        *product(days, {*months, "st", "nd", "rd", "th", "of"}),
        *product({*months, name[:4], name}, days),
        *product(years, months),
    )
    return tuple(map("".join, pairs))


def _as_date(value: date) -> str:
    """Day, month and year in any usual order, with the month in digits or in English."""
    name, gap = _MONTHS[value.month - 1], r"[\s,./-]{1,3}"
    day, year = f"0?{value.day}(?:st|nd|rd|th)?", f"(?:{value.year // 100:02}|')?{value.year % 100:02}"
    word = f"(?:{name}|{name[:4]}|{name[:3]})"
    month = f"(?:0?{value.month}|{word})"
    dd, mm, yyyy = f"{value.day:02}", f"{value.month:02}", f"{value.year:04}"
    orders = (
        f"{day}(?: of)?{gap}{month}{gap}{year}",
        f"{month}{gap}{day}{gap}{year}",
        f"{word}{gap}{day} [0-9:]{{8}} {year}",
        f"{year}{gap}{month}{gap}{day}",
        f"{day}{word}{year}|{dd}{mm}{year}|{mm}{dd}{year}|{yyyy}{mm}{dd}",
    )
    return f"(?<![0-9])(?:{'|'.join(orders)})(?![0-9])"
