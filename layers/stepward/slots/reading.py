"""Numbers, dates and yes or no, as people type them. Each reader takes the whole text, or gives None."""

import re
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal

from text_to_num import alpha2digit

from stepward.slots.english import negates, words_of

LOCALE = re.compile(r"[a-z]{2,3}(?:[-_][A-Z]{2})?")
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
NUMERIC_DATE = re.compile(r"(?<![\d./-])(\d{1,2})([./-])(\d{1,2})\2(\d{4})(?!\d)")

#: A day and a month in digits, with a year of any length or none.
_LOOSE_DATE = re.compile(r"(?<![\d./-])(?=(\d\d?)([./ -])(\d\d?)(?:\2(\d{4}|\d\d))?(?!\d))")
_WRITTEN_NUMBER = re.compile(r"(?i)(?<![\d.,])\d++(?:[.,]\d++)*+(?! ?(?:k|thousand|grand)\b)")
_COMMA_LANGUAGES = r"bg|ca|cs|da|de|el|es|et|fi|fr|hr|hu|id|is|it|lt|lv|nb|nl|nn|no|pl|pt|ro|ru|sk|sl|sr|sv|tr|uk|vi"
_POINT_REGIONS = ("CH", "DO", "GT", "HN", "LI", "MX", "NI", "PA", "PE", "PR", "SV", "US")
_MONTH_FIRST = ("PH", "PR", "US")
#: Both orders are in common use there.
_EITHER_ORDER = ("CA", "ZA")
_CURRENCIES = {
    "dollar": r"\$|usd|dollars?|bucks?",
    "pound": r"£|gbp|pounds?|quid",
    "euro": r"€|eur|euros?",
    "yen": r"¥|jpy|yen",
    "rupee": r"₹|inr|rupees?",
    "franc": r"chf|francs?",
    "peso": r"pesos?",
}
_CURRENCY = "|".join(_CURRENCIES.values())
_SCALE = r"(?:hundred|thousand|million|billion)"
_IN_WORDS = re.compile(rf"([a-z][a-z -]{{1,120}}?)(?: (?:{_CURRENCY}))?")
#: "Hundreds" and "thousand" are no exact number, and "twenty and one" may be two.
_INEXACT = re.compile(rf"^{_SCALE}|s\b|(?<!hundred)(?<!thousand)(?<!illion) and ")
_AMOUNT = re.compile(rf"(?i)([-+]?)(?:(?:{_CURRENCY}) ?)?(-?)([0-9][0-9.,' ]{{0,60}}?)(?: ?(?:{_CURRENCY}))?")
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4})"
_DATES = [
    re.compile(pattern)
    for pattern in (
        rf"{_YEAR}[./-](?P<month>\d\d?)[./-]{_DAY}",
        rf"{_DAY}(?: of)?[ -]{_MONTH},?[ -]{_YEAR}",
        rf"{_MONTH} {_DAY},? {_YEAR}",
    )
]
_YES_NO = dict.fromkeys(("yes", "y", "yeah", "yep", "true", "correct"), True)
_YES_NO |= dict.fromkeys(("no", "n", "nope", "nah", "false"), False)


class Ambiguous(Exception):
    """The text has two readings and the locale does not settle which, or has one that goes against the locale."""

    def __init__(self, *readings: date | Decimal) -> None:
        super().__init__()
        self.readings = readings


def ascii_digits(text: str) -> str:
    return text if text.isascii() else re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def yes_or_no(text: str) -> bool | None:
    return _YES_NO.get(text.lower())


def number(text: str, locale: str | None) -> Decimal | None:
    """The locale matters only where both marks give a valid number, as in 1.200."""
    text = " ".join(text.split())
    if words := _IN_WORDS.fullmatch(text.lower()):
        return _in_words(words[1])
    match = _AMOUNT.fullmatch(text)
    if not match or (match[1] and match[2]) or len(currencies(text)) > 1:
        return None
    sign = "-" if "-" in match[1] + match[2] else ""
    point, comma = (_with_mark(match[3], sign, mark) for mark in ".,")
    if point is None and re.search(r",\d{3}", match[3]) and not _uses_comma(locale):
        return None  # 1,2000 is a slip of the hand, and not 1.2
    if point is None or comma is None or point == comma:
        return comma if point is None else point
    if locale:
        return comma if _uses_comma(locale) else point
    if "," in match[3]:  # questions are in English unless a locale says otherwise
        return point
    raise Ambiguous(point.normalize(), comma)


def _in_words(words: str) -> Decimal | None:
    words = re.sub(rf"^a (?={_SCALE})", "one ", words)
    digits = "" if _INEXACT.search(words) else alpha2digit(words, "en", 0)
    return Decimal(digits) if re.fullmatch(r"(?:0|[1-9]\d*)(?:\.\d+)?", digits) else None


def currencies(text: str) -> set[str]:
    return {name for name, signs in _CURRENCIES.items() if re.search(rf"(?i)(?<![a-z])(?:{signs})(?![a-z])", text)}


def number_as_written(value: int | Decimal, message: str, locale: str | None) -> int | Decimal:
    """`value`, unless the message wrote it ambiguously, as in 1.200. Then the locale decides, and not the model."""
    sign = "-" if value < 0 else ""
    written = (sign + each for each in _WRITTEN_NUMBER.findall(ascii_digits(message)))
    readings = {text: {number(text, "en"), number(text, "de")} for text in written}
    sources = [text for text, both in readings.items() if value in both]
    if not sources or any(len(readings[text]) == 1 for text in sources):
        return value
    settled = [number(text, locale) for text in sources]
    if value in settled or not settled[0]:
        return value
    rest = alpha2digit(ascii_digits(message).replace(sources[0].lstrip("-"), "", 1), "en", 0)
    if re.search(r"\d", rest) or any(negates(word.key) for word in words_of(rest)):
        raise Ambiguous(settled[0].normalize(), Decimal(value))  # the model's may be no misreading, but another number
    return settled[0]


def _uses_comma(locale: str | None) -> bool:
    language, region = _parts(locale or "en")
    return bool(re.fullmatch(_COMMA_LANGUAGES, language)) and region not in _POINT_REGIONS


def _parts(locale: str) -> tuple[str, str]:
    language, _, region = locale.replace("_", "-").partition("-")
    return language, region


def _with_mark(digits: str, sign: str, mark: str) -> Decimal | None:
    whole, marked, fraction = digits.partition(mark)
    grouped = r"[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3}"  # the second is lakhs and crores
    if (marked and not fraction.isdigit()) or not (whole.isdigit() or re.fullmatch(grouped, whole)):
        return None
    return Decimal(sign + re.sub(r"\D", "", whole) + (f".{fraction}" if marked else ""))


def day(text: str, locale: str | None, today: date) -> date | None:
    text = " ".join(text.lower().split())
    if (offset := {"yesterday": -1, "today": 0, "tomorrow": 1}.get(text)) is not None:
        return today + timedelta(days=offset)
    if match := NUMERIC_DATE.fullmatch(text):
        readings = orders(match)
        language, region = _parts(locale or "en")
        if region in _EITHER_ORDER or (not region and not re.fullmatch(_COMMA_LANGUAGES, language)):
            fitting = readings
        else:
            fitting = [each for each in readings if each.month == int(match[1 if region in _MONTH_FIRST else 3])]
        if readings and len(fitting) != 1:
            raise Ambiguous(*readings)
        return next(iter(fitting), None)
    if match := next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None):
        named = (index for index, name in enumerate(MONTHS, 1) if name.lower().startswith(match["month"]))
        with suppress(ValueError):
            return date(int(match["year"]), next(named, 0) or int(match["month"]), int(match["day"]))
    return None


def day_as_written(found: date, message: str, locale: str | None) -> date | None:
    """The locale, and not the model, decides the order of day and month, unless the message names the month.

    None if `found` takes the first two digits of a date such as 03/04/26 for its year.
    """
    month = MONTHS[found.month - 1]
    if re.search(
        r"\bMay\b|\d(?:\w\w)?(?: of)? may\b" if month == "May" else rf"(?i)\b{month[:3]}(?:{month[3:]}|t)?\b", message
    ):
        return found
    readings: list[date | None] = []
    for first, gap, second, year in _LOOSE_DATE.findall(message.replace(" / ", "/")):
        same_year = int(year) in (found.year, found.year % 100) if year else gap != " "
        if same_year and {int(first), int(second)} == {found.day, found.month}:
            readings.append(written := day(f"{first}/{second}/{found.year:04}", locale, found))
            is_date = year or gap == "/" or (gap == "." and _uses_comma(locale))  # 1-2 may be a range, and 1.02 a time
            if written and written != found and not is_date:
                raise Ambiguous(written, found)
        elif year and (int(first), int(second), int(year)) == (found.year % 100, found.month, found.day):
            readings.append(None)
    return found if not readings or found in readings else readings[0]


def orders(match: re.Match[str]) -> list[date]:
    """The dates that a `NUMERIC_DATE` can mean, day first and then month first."""
    found = []
    for month, number in ((match[3], match[1]), (match[1], match[3])):
        with suppress(ValueError):
            found.append(date(int(match[4]), int(month), int(number)))
    return list(dict.fromkeys(found))


def spoken(value: date | Decimal) -> str:
    """In a form that can be read in only one way."""
    return f"{value.day} {MONTHS[value.month - 1]} {value.year}" if isinstance(value, date) else format(value, "f")
