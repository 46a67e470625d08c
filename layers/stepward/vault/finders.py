"""The built-in detectors. No pattern here can backtrack by more than a fixed amount, so time is linear in the text.

Each reads folded text, which has the length of the original, and yields (start, end, normalised value).
"""

import re
from collections.abc import Callable, Iterator

from stepward.vault import checks
from stepward.vault.cards import cards
from stepward.vault.phones import phones
from stepward.vault.text import GAP, MASK, NOT_DIGITS, Finds, Text, compiled

_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO",
        16: "BE",
        18: "DK FI FK FO GL NL SD",
        19: "MK SI",
        20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV",
        22: "BG BH CR DE GB GE IE ME RS VA",
        23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG",
        25: "LY PT ST",
        26: "IS TR",
        27: "BI DJ FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
        29: "BR EG PS QA UA",
        30: "JO KW MU YE",
        31: "MT SC",
        32: "LC",
        33: "RU",
    }.items()
    for country in countries.split()
}


def _numbers(text: Text, pattern: str) -> Iterator[tuple[re.Match[str], str]]:
    for row in text.rows:
        for match in compiled(rf"(?<!\d)(?:{pattern})(?!\d)").finditer(row.string, *row.span()):
            yield match, match[0].translate(NOT_DIGITS)


def nhs_numbers(text: Text) -> Finds:
    for match, digits in _numbers(text, rf"\d{{10}}|\d{{3}}{GAP}\d{{3}}{GAP}\d{{4}}"):
        if checks.nhs(digits) and len(set(digits)) > 1:
            timestamp = len(match[0]) == 10 and "14" <= digits[:2] <= "19"
            if (text.stands_alone(*match.span()) and not timestamp) or text.labelled(match.start(), "nhs"):
                yield *match.span(), digits


def marked_nhs_numbers(text: Text) -> Finds:
    """Those with their spacing or a label, since one in eleven ten-digit ids passes the check."""
    for start, end, digits in nhs_numbers(text):
        if end - start > len(digits) or text.labelled(start, r"nhs|national.?health"):
            yield start, end, digits


def social_security_numbers(text: Text) -> Finds:
    """They have no check digit, so nine digits in a row count only beside a label."""
    for match, digits in _numbers(text, rf"\d{{9}}|\d{{3}}{GAP}\d\d{GAP}\d{{4}}"):
        if compiled(r"(?!000|666|9)\d{3}(?!00)\d\d(?!0000)").match(digits):
            spaced = len(match[0]) > 9 and len(set(compiled(r"\D+").findall(match[0]))) == 1
            if (spaced and text.stands_alone(*match.span())) or text.labelled(match.start(), r"ssn|social.?sec|ss ?#"):
                yield *match.span(), digits


def national_insurance_numbers(text: Text) -> Finds:
    if b"aa000000a" not in text.outline:
        return
    prefix = r"(?!BG|GB|KN|NK|NT|TN|ZZ)[A-CEGHJ-PR-TW-Z] ?[A-CEGHJ-NPR-TW-Z]"
    number = rf"{prefix}(?:[ .-]{{0,2}}\d){{6}}[ .-]{{0,2}}[A-D]"
    # There is no check digit, so a letter may touch one only as its label, or where the case changes.
    before = r"(?<![0-9a-z])|(?<=nino)|(?<=\bni)|(?-i:(?<=[a-z])(?=[A-Z]{2}))"
    after = r"(?![0-9a-z])|(?-i:(?<=\d[A-D])(?=[a-z]))"
    for match in compiled(rf"(?i)(?:{before}){number}(?:{after})").finditer(text.text):
        if "-" in match[0] and MASK in text.without_ids[match.start() : match.end()]:
            continue
        # "on 123456 a refund" is English.
        if not compiled(r"(?:[Aa][mnst]|[Bb][ey]|[HhMmWw]e|[Mm]y|[Oo][nr]) [\d ]{6,12} a [a-z]").match(
            text.text, match.start()
        ):
            yield *match.span(), match[0].translate(NOT_DIGITS).upper()


def ibans(text: Text) -> Finds:
    if b"aa00" not in text.outline or text.outline.count(b"0") < 8:
        return
    for head in compiled(r"(?i)(?<![0-9a-z])(?:[a-z]{2} |[a-z]{2,22}+)\d\d|(?<=iban)[a-z]{2} ?\d\d").finditer(
        text.text
    ):
        start = head.end() - (5 if " " in head[0] else 4)
        if not (length := _IBAN_LENGTHS.get(text.text[start : start + 2].upper())):
            continue
        rest = compiled(rf"(?:(?:{GAP}|[+/_])?+[0-9A-Za-z]){{{length - 4}}}(?!\d)").match(text.text, head.end())
        if not rest:
            continue
        end = rest.end()
        value = text.text[start:end].translate(NOT_DIGITS).upper()
        digits = sum(map(str.isdigit, value))
        if digits < 8 or not checks.iban(value):
            continue
        # One word in 97 passes the check, so one that touches letters must also look like an IBAN.
        before, after = text.text[head.start() : start].lower(), compiled("[A-Za-z]").match(text.text, end)
        touches = before not in ("", "iban") or after
        in_id = (touches or "-" in rest[0]) and MASK in text.without_ids[start:end]
        if not in_id and (not touches or digits * 2 >= length):
            yield start, end, value


def postcodes(text: Text) -> Finds:
    outward = r"[A-PR-UWYZ](?:\d[0-9A-HJKPSTUW]?|[A-HK-Y]\d[0-9ABEHMNPRV-Y]?)"
    pattern = rf"(?i)(?<![0-9a-z])(?<![0-9a-f]-)({outward}|GIR) {{0,2}}(\d[ABD-HJLNP-UW-Z]{{2}})(?![0-9a-z])"
    for match in compiled(pattern).finditer(text.text):
        yield *match.span(), f"{match[1]} {match[2]}".upper()


def emails(text: Text) -> Finds:
    if "@" not in text.text:
        return
    # From each @ outwards, so that a long word is not read again from each of its letters.
    for domain in re.finditer(r"@(?:[^\W_][\w-]{0,62}+\.){1,8}[^\W\d_]{2,24}+", text.text):
        before = text.text[max(0, domain.start() - 64) : domain.start()][::-1]
        if local := re.match(r"[\w.%+'-]*\w", before):
            start = domain.start() - local.end()
            yield start, domain.end(), text.text[start : domain.end()].lower()


#: In the order that settles a tie. Stored manifests hold these names. What precedes a "_" is the token's category.
FINDERS: dict[str, Callable[[Text], Finds]] = {
    "card": cards,
    "iban": ibans,
    "nhs": nhs_numbers,
    "nhs_marked": marked_nhs_numbers,
    "nino": national_insurance_numbers,
    "ssn": social_security_numbers,
    "email": emails,
    "phone": phones,
    "postcode": postcodes,
}
