"""Payment cards, in the many ways that they are written. As in `finders`, time is linear in the text."""

import re

from stepward.vault import checks
from stepward.vault.text import NOT_DIGITS, Finds, Text, compiled

#: The prefixes and lengths that card networks issue. This century's timestamps start with 1, but never have 15 digits.
_ISSUED = (
    r"4(?:\d{12}|\d{15}|\d{18})|5[1-5]\d{14}|2[2-7]\d{14}|220[0-4]\d{12,15}|3[47]\d{13}|3[0689]\d{12,17}"
    r"|3[15]\d{14,17}|(?:5[06-8]|6\d)\d{11,17}|(?:8[126]|97|98)\d{14}|(?:1800|2131)\d{11}"
)
#: Maestro's shortest. So many ids have twelve digits that these need a label.
_SHORTEST = r"(?<!\d)(?<!\d[ .-])(?:5[06-8]|6\d)\d\d([ -]?)\d{4}\1\d{4}(?!\d|[.-]\d| \d{3})"
_LABELS = r"(?<![a-z])(?:card|cc|pan|maestro|debit)(?![a-z])|card.?n[ou]|(?:credit|debit).?card"
#: The networks whose cards nearly all have sixteen digits. UnionPay and Maestro often have nineteen.
_USUALLY_SIXTEEN = r"4|5[1-5]|2[2-7]|35|6011|64[4-9]|65"
_AMEX = ("34", "37")
#: How cards are printed. Only these are looked for inside a longer row of numbers.
_LAYOUTS = {(4, 4, 4, 4), (4, 4, 4, 4, 3), (4, 6, 5), (4, 6, 4), (4, 4, 4, 3), (4, 4, 4, 2), (4, 4, 4, 1), (8, 8)}
#: Printed groups with a gap that also parts other numbers, so all of the gaps must be alike.
_PUNCTUATED = r"(?<!\d)(?=(\d{4}( ?[/,_+|:;*] ?)(?:\d{4}\2\d{4}\2\d{4}|\d{6}\2\d{4,5}))(?!\d)(\2\d{3}(?!\d))?)"


def cards(text: Text) -> Finds:
    for row in text.rows:
        for short in compiled(_SHORTEST).finditer(row.string, *row.span()):
            if checks.luhn(digits := short[0].translate(NOT_DIGITS)) and text.labelled(short.start(), _LABELS):
                yield *short.span(), digits
        if len(row[0]) < 13:
            continue
        groups = list(compiled(r"\d+").finditer(row.string, *row.span()))
        # The row may end in the month of an expiry date.
        month = groups[-1] if compiled(r" ?/ ?\d\d").match(row.string, row.end()) else None
        finds = [find for index in range(len(groups)) for find in _printed(groups[index : index + 5], month)]
        yield from finds or _spaced(row, month is not None)
        if len(row[0]) >= 28:
            for run in [row] if len(row[0]) <= 200 and not finds else (each for each in groups if len(each[0]) >= 28):
                yield from _run_together(run)
    if text.outline.count(b"0000") >= 3:
        yield from _punctuated(text)


def _printed(groups: list[re.Match[str]], month: re.Match[str] | None) -> Finds:
    """The cards, unbroken or in one of the usual layouts, that start at the first of `groups`."""
    start, first = groups[0].start(), groups[0][0]
    if len(first) not in (4, 8) and not 13 <= len(first) <= 23:
        return
    if len(first) > 8 and compiled(r"(?<=\d\.)").match(groups[0].string, start):
        return  # the fraction of a decimal
    digits = ""
    layout: tuple[int, ...] = ()
    for group in groups:
        size, digits = len(group[0]), digits + group[0]
        for cut in _cuts(digits, before_slash=group is month) if len(digits) >= 13 else ():
            fits = size > cut and (not layout or (*layout, size - cut) in _LAYOUTS)
            if fits and _is_card(number := digits[: len(digits) - cut]):
                yield start, group.end() - cut, number
                if len(number) == 16 and compiled(_USUALLY_SIXTEEN).match(number):
                    return  # three more digits are its security code, even if all nineteen pass the check
                break
        layout = (*layout, size)


def _cuts(digits: str, *, before_slash: bool) -> tuple[int, ...]:
    """How many of the last digits may be an expiry date or a security code with no gap, likeliest first."""
    length = len(digits)
    if before_slash and length != 19:
        return (0, 2, 1) if length <= 16 else (2, 1, 0)
    if length in (20, 23) and "01" <= digits[16:18] <= "12":
        return (length - 16,)
    if length != 19:
        return (0,)
    code = (4,) if digits.startswith(_AMEX) else (3,) if compiled(_USUALLY_SIXTEEN).match(digits) else ()
    return (2, 1, 0, *code) if before_slash else (0, *code)


def _spaced(row: re.Match[str], has_month: bool) -> Finds:
    """A card in any other layout, if its gaps are all alike and no other number is beside it."""
    if len(row[0]) > 100 or "." in row[0]:
        return
    for cut in (2, 1, 0) if has_month else (0,):
        written = row[0][: len(row[0]) - cut].rstrip(" \t\r\n-")
        digits = written.translate(NOT_DIGITS)
        if _is_card(digits) and len(set(compiled(r"\D+").findall(written))) == 1:
            yield row.start(), row.start() + len(written), digits
            return


def _run_together(run: re.Match[str]) -> list[tuple[int, int, str]]:
    """Cards with nothing between them, if there is nothing else in `run`."""
    finds, position = [], run.start()
    while card := compiled(r"\D*+(3[47](?:\D*+\d){13}|\d(?:\D*+\d){15})").match(run.string, position, run.end()):
        if not _is_card(digits := card[1].translate(NOT_DIGITS)):
            break
        finds.append((*card.span(1), digits))
        position = card.end()
    return finds if len(finds) > 1 and position == run.end() else []


def _punctuated(text: Text) -> Finds:
    for match in compiled(_PUNCTUATED).finditer(text.text):
        (start, end), gap = match.span(1), match[2]
        # Numbers with commas are a list if there are more of them, or a bracket or a currency sign comes first.
        listed = rf"(?<=[\[$£€¥])|(?<=\d{{4}}{re.escape(gap)})|.{{{end - start}}}{re.escape(gap)}\d{{4}}"
        if "," in gap and compiled(listed).match(text.text, start):
            continue
        for more in ("", match[3] or ""):
            if _is_card(digits := (match[1] + more).replace(gap, "")):
                yield start, end + len(more), digits
                break


def _is_card(digits: str) -> bool:
    return 13 <= len(digits) <= 19 and compiled(_ISSUED).fullmatch(digits) is not None and checks.luhn(digits)
