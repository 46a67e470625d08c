"""The values in a sentence, and the slot that each is for."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from stepward.slots import english, reading
from stepward.slots.answers import choice_named, folded, value_of
from stepward.slots.english import PLAIN, Word, stem
from stepward.slots.form import Slot
from stepward.slots.topics import topic_of
from stepward.slots.turn import Turn
from stepward.vault.detectors import TOKEN, category_of

#: Words in the longest value: a number that is written out, and its currency.
_WIDEST = 14
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_SIDES = {"from": "from", "to": "to", "into": "to"}
_TITLES = english.listed("mr mrs ms miss mx dr sir uncle aunt auntie cousin")

Shape = Literal["number", "money", "date", "choice", "code", "name"]
#: Which of some kinds, such as "town", a proper name is. The flag says that its capital is no accident of position.
Namer = Callable[[str, set[str], bool], str | None]


class Unsure(Exception):
    """The message is for the model. Its argument says why, for whoever is debugging."""


@dataclass(frozen=True)
class Mention:
    #: Indexes of its words.
    span: range
    shape: Shape
    #: Its value, for each slot that could hold it.
    readings: Mapping[Slot, Any]


class Sentence:
    """A message as words. Outside it, every word is a full stop."""

    def __init__(self, turn: Turn) -> None:
        self.turn, self.words = turn, english.words_of(turn.message)

    def key(self, index: int) -> str:
        return self.words[index].key if 0 <= index < len(self.words) else "."

    def text(self, span: range) -> str:
        return self.turn.message[self.words[span[0]].start : self.words[span[-1]].end]

    def before(self, index: int, skipping: frozenset[str]) -> str:
        return next(key for back in range(index - 1, -2, -1) if (key := self.key(back)) not in skipping)

    def around(self, index: int, ends: frozenset[str]) -> range:
        """The clause or the sentence that holds a word, with the mark that ends it."""
        start = next(at for at in range(index, -1, -1) if self.key(at - 1) in ends)
        return range(start, next(at for at in range(index, len(self.words) + 1) if self.key(at) in ends) + 1)


def find(sentence: Sentence, namer: Namer | None) -> Iterator[Mention]:
    """From left to right, each as long as it can be."""
    start, count = 0, len(sentence.words)
    while start < count:
        spans = (range(start, stop) for stop in range(min(start + _WIDEST, count), start, -1))
        found = next(filter(None, (_typed(sentence, span) for span in spans)), None)
        if found := found or (_named(sentence, start, namer) if namer else None):
            yield found
        start = found.span.stop if found else start + 1


def _typed(sentence: Sentence, span: range) -> Mention | None:
    words, turn = sentence.words[span.start : span.stop], sentence.turn
    if words[0].key in english.PAUSES or words[-1].key in english.PAUSES:
        return None
    text = sentence.text(span)
    if text.casefold() == "one" and sentence.key(span.start - 1) not in PLAIN - english.DETERMINERS:
        return None  # "the red one"
    number = _number(text, turn)
    readings = {
        slot: value for slot in turn.slots.values() if (value := _read(slot, text, words, number, turn)) is not None
    }
    if number is not None:  # even if no slot takes one, so that it is not passed over
        return Mention(span, "money" if reading.currencies(text) else "number", readings)
    kinds = {slot.kind for slot in readings}
    if "choice" in kinds and all(word.key in PLAIN or english.doubts(word.key) for word in words):
        raise Unsure(f"{text!r} is a choice, and a common word too")
    is_shortened = "choice" in kinds and all(choice_named(slot, text) is None for slot in readings)
    if is_shortened and sentence.key(span.start - 1) in ("a", "an"):
        raise Unsure('"a gift" is no gift card')
    shape: Shape = "choice" if "choice" in kinds else "date" if "date" in kinds else "code"
    return Mention(span, shape, readings) if readings else None


def _number(text: str, turn: Turn) -> Any:
    try:
        return None if re.search(r"\d\s\d", text) else reading.number(text, turn.locale)
    except reading.Ambiguous:
        return text


def _read(slot: Slot, text: str, words: list[Word], number: Any, turn: Turn) -> Any:
    if TOKEN.fullmatch(text):
        category = stem(category_of(text).casefold())
        is_wanted = category in topic_of(slot).label or (slot.vaulted and slot is turn.asked)
        return text if is_wanted and slot.kind in ("text", "pattern") else None
    match slot.kind:
        case "number":
            return None if number is None else value_of(slot, text, turn)
        case "date":
            return value_of(slot, text, turn)
        case "choice":
            if (named := choice_named(slot, text)) is not None:
                return named
            if number is None:
                return _shortened(slot, text)
            return None if reading.currencies(text) else choice_named(slot, str(number))
        case "pattern":
            is_code = all(re.search(r"[\d@]", each.text) or (each.text.isupper() and each.text[1:]) for each in words)
            return value_of(slot, text, turn) if is_code and re.search(r"[\d@]", text) else None
        case "text":
            return text if _EMAIL.fullmatch(text) and stem("email") in topic_of(slot).label else None
    return None


def _shortened(slot: Slot, text: str) -> Any:
    """A choice without the last word that it shares with another: "first", beside "second class"."""
    parts = [(*folded(words).rpartition(" ")[::2], value) for words, value in slot.choices.items()]
    shared = [(own, value) for own, last, value in parts if sum(last == other for _, other, _ in parts) > 1]
    found = [value for own, value in shared if own == folded(text)]
    return found[0] if len(found) == 1 else None


def _named(sentence: Sentence, start: int, namer: Namer) -> Mention | None:
    """Capitalised words, if they are a kind of name that a slot asks for."""
    words, slots = sentence.words, sentence.turn.slots.values()
    stop = next((at for at in range(start, len(words)) if not _is_capitalised(words[at])), len(words))
    first = words[start].key
    if stop == start:
        return None
    if first in PLAIN or first in english.LOOKS or any(stem(first) in topic_of(slot).words for slot in slots):
        opens = sentence.key(start - 1) in english.STOPS and first not in english.DETERMINERS | {"so", "do"}
        if stop > start + 1 and not (opens and first in PLAIN):  # "The Hague", but not "In Leeds"
            raise Unsure("a common word may be part of a name")
        return None
    span = range(start, stop)
    choices = {folded(each) for slot in slots for each in slot.choices}
    if any(key in PLAIN or key in choices or english.doubts(key) for key in map(sentence.key, span)):
        raise Unsure("a common word may be part of a name")
    if any(_is_no_name(key, sentence.turn) for key in map(sentence.key, span)):
        raise Unsure("a number, a day or an adverb may be part of a name")
    kinds, text = {kind for slot in slots if (kind := topic_of(slot).names)}, sentence.text(span)
    is_proper = sentence.key(start - 1) not in english.PAUSES | english.POLITE
    if not kinds or not (kind := namer(text, kinds, is_proper)):
        return None
    fitting = [slot for slot in slots if topic_of(slot).names == kind]
    has_parts = first in _TITLES or any(topic_of(slot).is_name_part for slot in fitting)
    if len(span) > 1 and kind == "person" and (has_parts or not namer(words[start].text, {kind}, is_proper)):
        raise Unsure("the name may have to be split")
    if len(span) > 1 and kind in ("town", "country") and all(namer(words[at].text, {kind}, False) for at in span):
        raise Unsure("it may be two places")
    return Mention(span, "name", dict.fromkeys(fitting, text))


def _is_no_name(key: str, turn: Turn) -> bool:
    is_adverb = re.search(r"(?:ous|ent|ant|ate|ite|al|ful|ect|ck|ab)ly$", key)
    return bool(is_adverb) or key in english.NOT_NAMES or _number(key, turn) is not None


def _is_capitalised(word: Word) -> bool:
    letters = re.sub("['-]", "", word.text)
    return letters.isalpha() and letters[0].isupper() and not letters.isupper() and not word.key.startswith("i'")


def slot_for(mention: Mention, sentence: Sentence, *, alone: bool) -> Slot:
    """The slot that the words around it name, or the one that was asked for, or the only one that it can be for."""
    asked, span, side = sentence.turn.asked, mention.span, side_of(mention, sentence)
    slots = list(mention.readings)
    if mention.shape == "money":
        slots = [slot for slot in slots if topic_of(slot).is_money] or [slot for slot in slots if slot is asked]
    fitting = [slot for slot in slots if side is None or topic_of(slot).side in (None, side)]
    sided = [slot for slot in fitting if side and topic_of(slot).side == side]
    if (len(slots) > 1 or mention.shape == "choice") and (owned := _of_its_owner(fitting, mention, sentence)):
        if owned is not asked or (sided and owned not in sided):
            raise Unsure("whose it is does not settle what it is for")
        return owned
    if len(named := [slot for slot in fitting if _is_named(slot, mention, sentence)]) == 1:
        return named[0]
    if mention.shape == "number" and sentence.key(span.start - 1) in english.PREPOSITIONS - {"for", "of", "with"}:
        raise Unsure("the number may be a time or a day")
    if len(sided) == 1 and (sided[0] is asked or not alone):
        return sided[0]
    if asked and asked in (sided or fitting):
        return asked
    is_source = side == "from" and mention.shape == "choice" and not alone
    if len(slots) == 1 and fitting and (is_source or not side) and _speaks_for_itself(slots[0], mention, sentence):
        return slots[0]
    raise Unsure("no one slot is meant")


def side_of(mention: Mention, sentence: Sentence) -> str | None:
    """Whether the sentence has something come "from" it, or go "to" it."""
    at = mention.span.start - 1
    while sentence.key(at) in english.DETERMINERS:
        at -= 2 if sentence.key(at) == "'s" else 1
    if (sentence.key(at - 1), sentence.key(at)) == ("out", "of"):
        return "from"
    is_given = mention.shape == "name" and sentence.key(at) in ("give", "send", "pay")
    return "to" if is_given else _SIDES.get(sentence.key(at))


def _of_its_owner(slots: list[Slot], mention: Mention, sentence: Sentence) -> Slot | None:
    """The user's "my" and "her" tell "seat" from "passenger seat"."""
    before = sentence.key(mention.span.start - 1)
    is_theirs = before in english.OTHERS or sentence.before(mention.span.start, english.DETERMINERS) in ("him", "them")
    owners = {topic_of(slot).is_someones for slot in mention.readings}
    if not is_theirs and not (before in english.OWN and len(owners) > 1):
        return None
    if len(owned := [slot for slot in slots if topic_of(slot).is_someones == is_theirs]) != 1:
        raise Unsure("no one slot is its owner's")
    return owned[0]


def _is_named(slot: Slot, mention: Mention, sentence: Sentence) -> bool:
    """As in "3 nights", or "the price is 40"."""
    topic, after = topic_of(slot), stem(sentence.key(mention.span.stop))
    if mention.shape == "number" and (after in topic.words or (topic.counts_people and after in ("peopl", "person"))):
        return True
    return stem(sentence.before(mention.span.start, english.listed("is was of : number"))) in topic.label


def _speaks_for_itself(slot: Slot, mention: Mention, sentence: Sentence) -> bool:
    if mention.shape == "name":
        return topic_of(slot).names != "person" and not topic_of(slot).side
    if mention.shape == "date":
        return len(mention.span) > 1 or not sentence.text(mention.span).isalpha()  # "today" is said of anything
    return mention.shape != "number"
