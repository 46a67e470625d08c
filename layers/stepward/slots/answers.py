"""A reply that is one value and nothing else, but for a few polite words."""

import re
from collections.abc import Iterator
from typing import Any

from stepward.slots import reading
from stepward.slots.english import stem, stems
from stepward.slots.form import Slot
from stepward.slots.topics import topic_of
from stepward.slots.turn import LONGEST, REFUSE, Extraction, Turn
from stepward.vault.detectors import TOKEN

_LEAD_IN = re.compile(r"(?i)(?:it'?s|it is|it was|that'?s|that is|make it|actually,?|an?|the|on|my [\w ]{1,40}? is) ")
_SUBJECT = re.compile(r"(?i)\bmy ([\w ]{1,40}?) is ")
_TRAILER = re.compile(r"(?i)(?:,? (?:please|thanks|thank you))?[.!]*\Z")
_REFUSAL = re.compile(
    r"(?i)(?:no,? )?(?:i refuse|(?:i'd|i would) (?:rather|prefer) not(?: to)?(?: say| answer)?"
    r"|i (?:don't|do not) want to (?:say|answer|continue|go on))"
)
#: "The 12" is a day or a bus, and "the first" may be the first that was offered.
_POINTS_AT = {
    "number": re.compile(r"(?i)(?:^| )(?:the|on) (?!.* is )"),
    "text": re.compile(r"(?i)\bthe \d+(?:st|nd|rd|th)\b"),
    "choice": re.compile(r"(?i)\bthe (?:first|second|third|last)\b(?! (?!please|thank)\w)"),
}
_SCALED = re.compile(r"(?i)\b(?:cents|pence|pennies|minor|thousands|millions|percent\w*)\b|%|000s|[$£€][km]\b")
_OTHER_DOLLARS = re.compile(r"\b(?!US\b|American\b)[A-Z]\w+ [Dd]ollars?\b")
#: A code such as SEK, words such as "in zloty", or "(kr)".
_SOME_UNIT = re.compile(r"\b[A-Z]{3}\b|\b[Ii]n (?!total\b|all\b|the\b|your\b|an?\b)\S|\(\S{1,4}\)")
_NONE = ("none", "no", "n/a", "not applicable", "nothing")
_KEEP = ("keep it", "keep", "leave it", "ok", "okay", "fine", "that's fine", "yes")


def bare_answer(turn: Turn) -> Extraction | None:
    if len(turn.message) > LONGEST or turn.message.rstrip().endswith(".."):  # "Checking..."
        return None
    forms, asked = list(trimmed(turn.message)), turn.asked
    if asked is None:  # only a choice or a pattern says which slot it is for
        telling = (slot for slot in turn.slots.values() if slot.kind in ("choice", "pattern"))
        found = {slot.name: value for slot in telling if (value := _first(slot, forms, turn)) is not None}
        named = len(found) == 1 and not any(TOKEN.fullmatch(each) or each.isdigit() for each in forms)
        return Extraction(found) if named else None
    if (value := _first(asked, forms, turn)) is not None and _is_about(asked, forms[0]):
        return Extraction({asked.name: value})
    return without_value(turn)


def _is_about(slot: Slot, text: str) -> bool:
    """What the repair costs is not given by "my excess is 250". A pattern or a secret speaks for itself."""
    if slot.kind in _POINTS_AT and _POINTS_AT[slot.kind].search(text):
        return False
    subject = stems(" ".join(_SUBJECT.findall(text))) - stems("answer choice number address")
    return slot.kind == "pattern" or slot.vaulted or subject <= topic_of(slot).words


def without_value(turn: Turn) -> Extraction | None:
    """A reply that refuses, keeps the old value, or says that there is none."""
    if (asked := turn.asked) is None or len(turn.message) > LONGEST:
        return None
    words = _TRAILER.sub("", " ".join(turn.message.split())).lower().replace("’", "'")
    if _REFUSAL.fullmatch(words):
        return Extraction(intent=REFUSE)
    if words in _KEEP and asked.name in turn.values:
        return Extraction()
    if words in _NONE:
        untouched = (g for g in asked.groups if not any(name.startswith(f"{g.name}.") for name in turn.values))
        absent = asked if asked.nullable else next((group for group in untouched if group.nullable), None)
        return Extraction({absent.name: None}) if absent else None
    return None


def trimmed(message: str) -> Iterator[str]:
    """The message, then less and less of what surrounds an answer."""
    text = " ".join(message.split())
    if len(text) > LONGEST:
        return
    while True:
        yield text
        yield _TRAILER.sub("", text, count=1)
        if not (lead := _LEAD_IN.match(text.replace("’", "'"))):
            return
        text = text[lead.end() :]


def _first(slot: Slot, forms: list[str], turn: Turn) -> Any:
    values = (text if TOKEN.fullmatch(text) else value_of(slot, text, turn) for text in forms)
    return next((value for value in values if value is not None), None)


def value_of(slot: Slot, text: str, turn: Turn) -> Any:
    """The whole of `text` as a value for the slot, or None."""
    try:
        match slot.kind:
            case "yes_no":
                return reading.yes_or_no(text)
            case "number":
                fits = not reading.currencies(text) or _can_drop_currency(slot, text)
                is_reference = topic_of(slot).is_money and re.match(r"0\d", text)  # as a phone number is
                return reading.number(text, turn.locale) if fits and not is_reference else None
            case "date":
                return reading.day(text, turn.locale, turn.today)
            case "choice":
                return choice_named(slot, text)
            case "pattern":
                return next((each for each in _codes(plain_digits(slot, text)) if slot.matches(each)), None)
            case "text":
                is_code = re.fullmatch(r"\S*[\d@]\S*", text) and text[-1] not in ".!?,"
                return text if is_code and not TOKEN.search(text) and not _is_for_another(slot, text, turn) else None
    except reading.Ambiguous:
        return text  # a model could only guess: reading it again, `converted` has the user asked
    return None


def _can_drop_currency(slot: Slot, text: str) -> bool:
    """Only if the slot names the same one, or seems to name no unit at all."""
    asks = f"{slot.label} {slot.description}"
    if _SCALED.search(asks) or ("usd" in text.lower() and _OTHER_DOLLARS.search(asks)):
        return False
    if named := reading.currencies(asks):
        return reading.currencies(text) <= named
    return not (topic_of(slot).is_count or _SOME_UNIT.search(asks))


def _is_for_another(slot: Slot, code: str, turn: Turn) -> bool:
    """Free text would hold anything, but "$20" is no name, and nor is it a note where the form has a price."""
    topic, others = topic_of(slot), [each for each in turn.slots.values() if each is not slot]
    if (topic.names or stem("name") in topic.label) and not re.search(r"^[^\W\d]|@", code):
        return True
    if reading.currencies(code) and not topic.is_money and any(topic_of(each).is_money for each in others):
        return True
    return any(each.kind == "pattern" and each.matches(code) and not each.matches("word") for each in others)


def choice_named(slot: Slot, text: str) -> Any:
    pairs = [pair for words, value in slot.choices.items() for pair in ((words, value), (str(value), value))]
    found = [value for words, value in pairs if words == text]
    found = found or [value for words, value in pairs if folded(words) == folded(text)]
    return found[0] if found and all(each == found[0] for each in found) else None


def folded(words: str) -> str:
    return re.sub(r"[\s_-]+", " ", words).casefold()


def _codes(text: str) -> list[str]:
    """A loose pattern fits a sentence too, so it settles only text that has no ordinary word."""
    words = text.split()
    if not any(word.isalpha() and not word.isupper() for word in words) and (len(words) == 1 or not text.isupper()):
        return [text, text.upper()] if not text.endswith("?") else []
    return [text.upper()] if len(words) <= 2 and re.search(r"\d", words[0]) and not text.endswith("?") else []


def plain_digits(slot: Slot, text: str) -> str:
    """A pattern's `\\d` takes the digits of any script. They become 0 to 9, unless the pattern needs the others."""
    plain = reading.ascii_digits(text)
    return text if plain == text or (slot.matches(text) and not slot.matches(plain)) else plain
