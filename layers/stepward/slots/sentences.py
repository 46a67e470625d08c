"""Values inside sentences. Code is sure only when it can account for every word.

A word is accounted for if it is part of a value, is plain English, or is the form's own. So a negation, a hedge or a
second value that nobody thought of sends the message to the model, simply by being there.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from stepward.slots import english, mentions, reading
from stepward.slots.answers import bare_answer
from stepward.slots.english import AUXILIARIES, PAUSES, PLAIN, POLITE, listed, stem, stems
from stepward.slots.form import Slot
from stepward.slots.mentions import Mention, Namer, Sentence, Unsure
from stepward.slots.topics import topic_of
from stepward.slots.turn import LONGEST, Extraction, Turn

#: Whether a word that code does not know changes nothing, given the slots that the message fills.
Vouch = Callable[[Sentence, int, list[Slot]], bool]

#: Plain words that together are no answer.
_IDIOMS = re.compile(
    r"\b(?:thanks|thank you) for\b|\b(?:was|were) going\b"
    r"|\bi(?: need to| want to go) (?:check|look|see) (?:and|then|now)\b"
    r"|\b(?:i'll|i will) (?:go )?(?:check|look|see)\b|\b(?:is|it's|was|that's|be) like\b"
    r"|^like\b|\bwas to\b|\bi wish (?!to\b)|\byou(?: would)? (?:want|need|like|prefer)\b|\b(?:get|take) it for\b"
)
_ASKS_NICELY = re.compile(r"(?:can|could) you (?=.*\b(?:it|them|me|my|please)\b)|(?:will|would) you please\b")
_ECHOES = listed("i i'm we we're it it's there they am is are was were do does did have has had a an the any")
_ANYONE = listed("anyone anybody anything any")


def local_extractor(turn: Turn) -> Extraction | None:
    """The extractor that a stage has unless it names another. None leaves the message to the model."""
    return bare_answer(turn) or read(turn)


def read(turn: Turn, namer: Namer | None = None, vouch: Vouch | None = None) -> Extraction | None:
    """`namer` and `vouch` know words that code does not."""
    if len(turn.message) > LONGEST:
        return None
    try:
        if turn.asked and turn.asked.kind == "yes_no":
            answer, rest = _yes_or_no(turn.asked, Sentence(turn))
            more = _values(Sentence(replace(turn, message=rest, asked=None)), namer, vouch) if rest else {}
            return Extraction({turn.asked.name: answer, **more})
        return Extraction(_values(Sentence(turn), namer, vouch))
    except Unsure:
        return None


def _yes_or_no(slot: Slot, sentence: Sentence) -> tuple[bool, str]:
    """The answer, which the question's own words may repeat, and what is left of the message."""
    question, first = [each.key for each in english.words_of(slot.description)], sentence.key(0)
    answer = reading.yes_or_no(first) if sentence.key(1) in PAUSES | _ECHOES | {"nobody", "nothing"} else None
    start = 0 if answer is None else 2 if sentence.key(1) in PAUSES else 1
    end = next(at for at in range(start, start + len(sentence.words) + 1) if sentence.key(at) in PAUSES | {"and"})
    echo = re.sub(r"\bno[ -]one\b", "nobody", " ".join(map(sentence.key, range(start, end)))).split()
    denials = [key for key in echo if english.negates(key)]
    said = {stem(key) for key in echo if key not in denials and key not in _ECHOES | POLITE}
    if any(map(english.negates, question)) or "or" in question or sentence.key(end) == "?":
        raise Unsure("yes and no could mean the same")
    if answer is None:
        whole = (
            echo and echo[0] in ("nobody", "nothing") and said == stems(slot.description) - _stems(_ANYONE | _ECHOES)
        )
        if not (whole and len(denials) == 1 and _ANYONE.intersection(question)):
            raise Unsure("it is neither yes nor no")
        answer = False
    elif not said <= topic_of(slot).words | set(map(stem, question)):
        end = start - 1  # no echo, so it has to be read as the rest is
    elif (echo and echo[0] in AUXILIARIES) or (len(denials) != (0 if answer else 1) and not POLITE.issuperset(echo)):
        raise Unsure("it says both yes and no")
    rest = [word for word in sentence.words[end + 1 :] if word.key not in POLITE | PAUSES - {"?"} | {"you"}]
    return answer, sentence.turn.message[sentence.words[end].end :] if rest else ""


def _stems(keys: frozenset[str]) -> set[str]:
    return set(map(stem, keys))


def _values(sentence: Sentence, namer: Namer | None, vouch: Vouch | None) -> dict[str, Any]:
    found = list(mentions.find(sentence, namer))
    placed = {mentions.slot_for(each, sentence, alone=len(found) == 1): each for each in found}
    asked = sentence.turn.asked
    if not found or len(placed) < len(found) or (asked and asked not in placed):
        raise Unsure("the question is not answered, or a slot has two values")
    taken = {index for each in found for index in each.span}
    _check_mood(sentence, taken)
    for slot, mention in placed.items():
        _check_neighbours(slot, mention, sentence, taken)
    for one, other in pairwise(found):
        _check_apart(one, other, sentence)
    known = _known_words(sentence.turn, placed)
    for index in (index for index in range(len(sentence.words)) if index not in taken):
        key = sentence.key(index)
        if english.doubts(key) and not (key == "could" and sentence.key(index + 1) == "you"):
            raise Unsure(f"{key!r} casts doubt")
        if key in PLAIN or _is_idle(sentence, index, found) or (key not in english.LOOKS and known.get(stem(key))):
            continue
        if stem(key) in known or key in english.LOOKS or not (vouch and vouch(sentence, index, list(placed))):
            raise Unsure(f"{key!r} is not accounted for")
    return {slot.name: mention.readings[slot] for slot, mention in placed.items()}


def _check_mood(sentence: Sentence, taken: set[int]) -> None:
    """A question gives no value, with its mark or without. A polite request does."""
    keys = ["_" if index in taken else word.key for index, word in enumerate(sentence.words)]
    text = " ".join(keys)
    if _IDIOMS.search(text):
        raise Unsure("it is a figure of speech")
    for clause in re.split(r"(?<=[.!?;]) |(?<=[,:]) (?!please \?)|\band ", text):
        words = clause.split()
        while words and words[0] in POLITE:
            del words[0]
        opens = bool(words) and words[0] in AUXILIARIES and (words[0] != "do" or words[1:2] in (["i"], ["you"], ["we"]))
        if (opens or "?" in words) and not _ASKS_NICELY.match(" ".join(words)):
            raise Unsure("it is a question")


def _check_neighbours(slot: Slot, mention: Mention, sentence: Sentence, taken: set[int]) -> None:
    topic, span = topic_of(slot), mention.span
    before, after = sentence.key(span.start - 1), sentence.key(span.stop)
    if mention.shape in ("number", "money") and span.stop not in taken:
        is_unit = stem(after) in topic.words or (topic.counts_people and after in ("people", "person", "persons"))
        if after not in PLAIN and not is_unit:
            raise Unsure("the number may count something else")
    is_verb = sentence.key(span.start).endswith("ing") and mention.shape == "choice"
    if is_verb and (
        before in listed("i'm am we're are was were be just") or after in english.DETERMINERS | {"now", "it"}
    ):
        raise Unsure("the choice may be a verb")
    if mention.shape == "name":
        speaker = before in ("i'm", "am") or sentence.before(span.start, listed("is 's name")) in english.OWN
        if (speaker and topic.side) or before in english.DETERMINERS or (after == "'s" and topic.names != "person"):
            raise Unsure("the name is of something else")
        if after == "'s" and not topic.side:
            raise Unsure("the name is only the owner's")


def _check_apart(one: Mention, other: Mention, sentence: Sentence) -> None:
    gap = [sentence.key(index) for index in range(one.span.stop, other.span.start)]
    if one.shape in ("number", "money") and not gap and other.shape != "choice":
        raise Unsure("a number runs into the next value")
    if one.shape == other.shape == "name" and gap in (["on"], ["of"], ["the"], ["and"], ["'s"]):
        raise Unsure("two names may be one")


def _known_words(turn: Turn, placed: dict[Slot, Mention]) -> dict[str, bool]:
    """The stems that the form uses, and whether each is harmless in a message that fills these slots.

    One is not if it belongs to a digression, to a yes or no that the message may be giving, or to another slot that
    could hold one of the values.
    """
    topics = {slot: topic_of(slot) for slot in turn.slots.values()}
    known = {word: True for topic in topics.values() for word in topic.words}
    loose = any(each.shape != "choice" for each in placed.values())
    for slot, topic in topics.items():
        only_its = topic.words.difference(*(each.words for other, each in topics.items() if other is not slot))
        is_rival = any(slot in each.readings for each in placed.values()) or (loose and slot.kind == "text")
        if is_rival or slot.kind in ("yes_no", "other"):
            known |= dict.fromkeys(topic.label | only_its if is_rival else topic.words, False)
    known |= dict.fromkeys(stems(" ".join([*turn.intents, *turn.intents.values()]).replace("_", " ")), False)
    return known | {word: True for slot in placed for word in topics[slot].words}


def _is_idle(sentence: Sentence, index: int, found: list[Mention]) -> bool:
    """Words that are harmless only where they stand."""
    key, before = sentence.key(index), sentence.key(index - 1)
    choices = [each.span for each in found if each.shape == "choice"]
    if key in english.LOOKS:  # "show me my gold card" picks that card, unless a digression could be meant
        clause = sentence.around(index, PAUSES)
        own = any(span.start in clause and sentence.key(span.start - 1) in english.OWN for span in choices)
        return own and len(found) == 1 and not sentence.turn.intents
    if key in ("can", "could"):
        return "you" in (before, sentence.key(index + 1))
    if key == "have":
        return before in ("i'll", "we'll", "will")
    if key in ("people", "person", "persons"):
        return any(each.span.stop == index and each.shape == "number" for each in found)
    return key in ("one", "option") and any(span.stop == index for span in choices)
