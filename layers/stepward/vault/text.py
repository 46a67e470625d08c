"""Text made ready for the detectors: folded to ASCII where it can be, with its rows of digits marked."""

import re
import string
import unicodedata
from collections.abc import Iterator
from functools import cache, cached_property, lru_cache

from stepward.vault.escapes import COLOUR

#: Covers what no detector may look into.
MASK = "\0"

Finds = Iterator[tuple[int, int, str]]

NOT_DIGITS = str.maketrans("", "", " \t\r\n\v\f.-()+/_")
_OUTLINE = bytes.maketrans((string.digits + string.ascii_letters).encode(), b"0" * 10 + b"a" * 52)
GAP = r"[ \t\r\n.-]{1,6}"
#: A UUID, a run's id, or a hash.
_IDS = (
    r"(?i)(?:(?<![0-9a-z])|(?<=%[0-7][0-9a-f]))"
    r"(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?-i:r[0-9a-f]{26})|(?:0x)?[0-9a-f]{12,}+)(?![0-9a-z])"
)
#: Hexadecimal, but hardly ever random: a long number that touches a few letters, or track 2 of a card.
_NO_ID = r"(?i)[a-f]{0,6}\d{13,23}[a-f]{0,6}|\d{13,19}d\d\d(?:0[1-9]|1[0-2])\d{0,20}f?"


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def fold(text: str) -> str:
    """Each digit, space, dash and full-width character as its ASCII twin, and escaped spaces and colours as spaces."""
    if "\x1b" in text or "\\" in text:
        text = compiled(COLOUR).sub(lambda colour: " " * len(colour[0]), text)
    if "\\" in text:
        text = compiled(r"\\(?:xa0|u00[aA]0|u202[fF]|u200[79bB])").sub(lambda escape: " " * len(escape[0]), text)
    if text.isascii():
        return text
    changes = {ord(each): twin for each in set(text) if not each.isascii() and (twin := _twin(each)) != each}
    return text.translate(changes) if changes else text


@lru_cache(maxsize=4096)
def _twin(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.digit(character))
    if category in ("Zs", "Zl", "Zp", "Cf"):
        return " "
    if category == "Pd" or character == "\N{MINUS SIGN}":
        return "-"
    return chr(ord(character) - 0xFEE0) if "\uff01" <= character <= "\uff5e" else character


class Text:
    """Folded text, and what several detectors need of it. `label` is its key, where it is a value in JSON data."""

    def __init__(self, text: str, label: str = "") -> None:
        self.text = text
        self.label = label

    @staticmethod
    def may_hold_data(text: str) -> bool:
        """A quick test, since all that is detected has a digit, or is an email address."""
        if len(text) < 5:
            return False
        if not text.isascii():
            return True
        return len(text.encode().translate(None, b"0123456789@")) < len(text)

    @cached_property
    def outline(self) -> bytes:
        """Each digit as 0 and each letter as a, without separators. It rules a detector out faster than a pattern."""
        return self.text.encode("ascii", "replace").translate(_OUTLINE, b" \t\r\n.-")

    @cached_property
    def rows(self) -> list[re.Match[str]]:
        """Each row of digits and separators that has nine digits or more, outside UUIDs and hexadecimal ids."""
        if b"000000000" not in self.outline:
            return []
        row = compiled(rf"\d(?:(?:{GAP})?+\d){{8,}}+")
        return list(row.finditer(self.without_ids))

    @cached_property
    def without_ids(self) -> str:
        return compiled(_IDS).sub(_mask_id, self.text)

    def labelled(self, start: int, words: str) -> bool:
        return bool(compiled(f"(?i){words}").search(f"{self.label} {self.text[max(0, start - 40) : start]}"))

    def stands_alone(self, start: int, end: int) -> bool:
        """Whether a number is no amount, and no part of a longer number or of a reference such as ORD-123."""
        before = compiled(r"(?:[0-9A-Za-z][-_]?|\d\.|[$£€¥+] ?)\Z").search(self.text, max(0, start - 2), start)
        escaped = self.text[max(0, start - 2) : start] in ("\\n", "\\t", "\\r")
        return (escaped or not before) and not compiled(r"[0-9A-Za-z]|[.-]\d").match(self.text, end)


def _mask_id(match: re.Match[str]) -> str:
    word = match[0]
    # Sixteen characters are a usual length for an id, and short enough to have that shape by chance.
    is_number = compiled(r"(?i)[a-f]?3[47]\d{13}[a-f]?" if len(word) <= 16 else _NO_ID).fullmatch(word)
    return word if is_number or word.lower().removeprefix("cc").isdigit() else MASK * len(word)
