"""Phone numbers. A pattern says where one may begin, and `phonenumbers` says whether it is one, and where it ends.

The library's own matcher passes over a number that text touches, and takes ten-digit ids for American numbers.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from stepward.vault.text import NOT_DIGITS, Finds, Text, compiled

#: Seven digits or more, that continue no other number and are no amount.
_ROW = r"(?<![\d$£€¥])(?<!\d[.-])(?:\+ ?)?\(?\d(?:(?: ?\(0\))?[ .()-]{0,2}\d){6,16}"
_AMERICAN = r"(?:1[ .-]?)?(?:\(\d{3}\)[ -]?|\d{3}[ .-])\d{3}[ .-]\d{4}"
#: A date, an amount, a ZIP+4 code or an IP address.
_OTHER = (
    r"(?:\d\d?[ .-]\d\d[ .-]\d{4}|(?:19|20)\d\d[.-]\d\d[.-]\d\d)\b(?![.-]\d)|\+?\d+\.\d\d?\b(?![ .-]\d)"
    r"|\d{5}-\d{4}$|\d{1,3}(?:\.\d{1,3}){3}$"
)
_WORDS = r"phone|\btel|mobile|\bcell|fax|whatsapp"
_BEFORE = rf"(?i)(?:{_WORDS}|\b(?:call|ring|text|dial|reach))(?:[\s.:#=\"']|me|us|on|at|is|no|number)*\Z"
_AFTER = r"(?i)[ (-]{1,2}(?:mobile|cell|fax|office)\b"
#: Beside the United Kingdom: where a national number that begins with 0 is tried.
_REGIONS = ("DE", "FR", "IT", "IN", "JP", "AU", "ZA", "NL")


def phones(text: Text) -> Finds:
    if text.outline.count(b"0") < 7:
        return
    position = 0
    while row := compiled(_ROW).search(text.without_ids, position):
        if end := _end(text, row):
            written = text.text[row.start() : end]
            start = row.start() + (written[0] == "(" and ")" not in written)
            yield start, end, "+" * (written[0] == "+") + written.replace("(0)", "").translate(NOT_DIGITS)
        position = end or row.start() + 1


def _end(text: Text, row: re.Match[str]) -> int | None:
    """The longest reading that is a number, by the strictest test that any reading passes."""
    is_announced = _is_announced(text, row.start())
    is_likely = compiled(rf"\+|\(?0\d|{_AMERICAN}").match(row[0])
    if not (is_likely or is_announced or compiled(_AFTER).search(text.text, row.start(), row.end() + 10)):
        return None
    ends = [row.start() + group.end() for group in compiled(r"\d+").finditer(row[0])]
    readings = {
        text.text[row.start() : end]: end for end in reversed(ends) if not compiled(r"[.:-]?\d").match(text.text, end)
    }
    readings = {written: end for written, end in readings.items() if not compiled(_OTHER).match(written)}
    for region, is_strict, shape in _tests(row[0]):
        for written, end in readings.items():
            if compiled(shape).fullmatch(written) and _is_number(written, region, is_strict):
                return end
    fitting = (end for written, end in readings.items() if 7 <= len(written.translate(NOT_DIGITS)) <= 15)
    return next((end for end in fitting if is_announced or compiled(_AFTER).match(text.text, end)), None)


def _tests(row: str) -> Iterator[tuple[str, bool, str]]:
    """(region, whether the number must be in use there, how it must be written)"""
    if row.startswith(("+", "00")):
        yield "GB", True, r"\+.*|00\d*\D.*"
        yield "GB", False, r"\+.{8,}"
    elif row.lstrip("(").startswith("0"):
        yield "GB", False, r"\(?0[1-35789](?:\D*\d){8,9}"
        yield from ((region, True, r"(?=.*\d\D)\(?0\d(?:\D*\d){7,10}") for region in _REGIONS)
    yield "US", False, _AMERICAN


@lru_cache(maxsize=1024)
def _is_number(written: str, region: str, is_strict: bool) -> bool:
    import phonenumbers  # slow to import, and off by default

    try:
        number = phonenumbers.parse(written, region)
    except phonenumbers.NumberParseException:
        return False
    if is_strict:
        return phonenumbers.is_valid_number(number)
    return phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE


def _is_announced(text: Text, start: int) -> bool:
    """With a label, a number may be of any country."""
    is_field = not start and compiled(f"(?i){_WORDS}").search(text.label)
    return bool(is_field or compiled(_BEFORE).search(text.text, max(0, start - 30), start))
