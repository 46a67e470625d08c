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

#: Plain words that together are no answer. Each value stands as `_`.
_IDIOMS = re.compile(
    r"""(?:^|(?<=\s))(?:
        (?:thanks|thank\ you)\ for | (?:was|were)\ going | was\ to | i\ wish\ (?!to\b)\S+ | now\ and\ then
        | (?:i'll|i\ will|go)\ (?:check|look|see) | (?:check|look|see)\ (?:and|then|now)  # no answer yet
        | (?<!would\ )(?<!'d\ )(?<!\bi\ )(?<!\bwe\ )like  # "it's like 50"
        | (?:i|we)\ (?:just\ )?(?:like|love)(?!\ to\b)  # a taste, and no choice
        | you(?:\ would)?\ (?:want|need|like|prefer) | (?:get|take)\ it\ for
        | _\ is\ (?:on\ |in\ )?(?:my|our)\ _ | from\ you | and\ (?:then\ )?(?:some|that)(?=\ [.!]|$)
        | (?:me|i|you)\ and | (?:and|with)\ (?:me|i|you|him|her|them|us)(?=\ [.!,]|$)  # one more to count
        | (?:to|for|from|with|and|give|send|pay|is|it's)\ will  # a name
        | (?:and|to|from|of|a|the|my|'s)(?=\ [.!]|$)  # cut short
    )(?=\s|$)""",
    re.VERBOSE,
)
_ASKS_NICELY = re.compile(
    r"(?:can|could) you (?=.*\b(?:it|him|her|them|me|us|my|please)\b)|(?:will|would) you please\b"
)
_ECHOES = listed("i i'm we we're it it's there they am is are was were do does did have has had a an the any")
#: "Thanks Alexa" and "with Greg" answer nothing.
_NEVER_BEFORE_NAME = english.DETERMINERS | listed("hi hello thanks thank you with via on")
_OBJECTS = english.DETERMINERS | {"now", "it"}
#: All that may lead to the way in which something is done. To buy, need or pay a card is not to pay with it.
_BEFORE_MEANS = PAUSES | POLITE | listed("with by via from in on use using choose select pick try prefer be is it it's")
_BEFORE_RECEIVER = listed("in on for send pay give")
#: With a day, each of these may say when the user will answer: "I'll choose tomorrow".
_PUTTING_OFF = (english.REQUESTS - listed("go going make")) | {"do", "in"}
_I_AM = listed("i'm am we're")
_PAST = re.compile(r"(?i)\b(?:was|were|did|had|happened)\b")
_AGREEING = listed("yes yeah yep sure ok okay")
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
            if not answer and not turn.values.keys().isdisjoint(more):
                raise Unsure('its "no" may only begin a correction')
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
    if any(map(english.negates, question)) or "or" in question or "?" in (sentence.key(1), sentence.key(end)):
        raise Unsure("yes and no could mean the same")
    if answer is False and any(word.key in _AGREEING for word in sentence.words):
        raise Unsure("it takes its no back")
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
        if _is_idle(sentence, index, found):
            continue
        if english.doubts(key) or _tells_of_the_past(sentence, index):
            raise Unsure(f"{key!r} casts doubt")
        if key in PLAIN or (known.get(stem(key)) and (key not in english.LOOKS or index - 1 in taken)):
            continue
        if stem(key) in known or key in english.LOOKS or not (vouch and vouch(sentence, index, list(placed))):
            raise Unsure(f"{key!r} is not accounted for")
    return {slot.name: mention.readings[slot] for slot, mention in placed.items()}


def _tells_of_the_past(sentence: Sentence, index: int) -> bool:
    """As in "I booked 3 nights", where the form asks what to book."""
    key, slots = sentence.key(index), sentence.turn.slots.values()
    if key in ("was", "were") and sentence.key(index - 1) in ("i", "we"):
        return not any(_PAST.search(slot.description) for slot in slots) and any(each.description for each in slots)
    is_past = key.endswith("ed") and key not in PLAIN and sentence.key(index - 1) in ("i", "we", "you")
    return is_past and not any(key in slot.description.casefold() for slot in slots)


def _check_mood(sentence: Sentence, taken: set[int]) -> None:
    """A question gives no value, with its mark or without. A polite request does."""
    keys = ["_" if index in taken else word.key for index, word in enumerate(sentence.words)]
    text = " ".join(keys)
    is_remark = not sentence.turn.asked and re.search(r"\w (?:fine|good|great)\b", text)
    if is_remark or _IDIOMS.search(text):
        raise Unsure("it is a figure of speech")
    for clause in re.split(r"(?<=[.!?;]) |(?<=[,:]) (?!please \?)|\band ", text):
        words = clause.split()
        while words and words[0] in POLITE:
            del words[0]
        opens = bool(words) and words[0] in AUXILIARIES and (words[0] != "do" or words[1:2] in (["i"], ["you"], ["we"]))
        if (opens or "?" in words) and not _ASKS_NICELY.match(" ".join(words)):
            raise Unsure("it is a question")


def _check_neighbours(slot: Slot, mention: Mention, sentence: Sentence, taken: set[int]) -> None:
    span, keys = mention.span, [word.key for word in sentence.words]
    after = stem(sentence.key(span.stop))
    is_adjective = span.stop not in taken and sentence.key(span.start - 1) not in english.OWN
    labels = (topic_of(each).label for each in sentence.turn.slots.values())
    if is_adjective and after not in topic_of(slot).words and any(after in each for each in labels):
        raise Unsure("it describes another slot")  # "a small budget"
    if mention.shape in ("money", "name") and re.search(r"\b(?:to|give|send|pay) (?:me|us)\b", " ".join(keys)):
        raise Unsure("it may go the other way")
    if mention.shape in ("number", "money"):
        _check_number(slot, mention, sentence, taken)
    elif mention.shape == "name":
        _check_name(slot, mention, sentence)
    elif mention.shape == "choice":
        _check_choice(slot, mention, sentence)
    elif mention.shape == "date":
        _check_date(slot, mention, sentence)


def leads_to_means(sentence: Sentence, index: int) -> bool:
    return sentence.before(index, english.DETERMINERS) in _BEFORE_MEANS


def _check_choice(slot: Slot, mention: Mention, sentence: Sentence) -> None:
    topic, span = topic_of(slot), mention.span
    before, after = sentence.key(span.start - 1), sentence.key(span.stop)
    if sentence.key(span.start).endswith("ing"):
        is_done = sentence.before(span.start, listed("the some")) == "do"
        if is_done or before in listed("are was were be just") or after in _OBJECTS:
            raise Unsure("the choice may be a verb")
    if before in _I_AM or (sentence.key(span.start - 2), before) == ("we", "are"):
        raise Unsure("it describes the user")
    if mentions.side_of(mention, sentence) == "to" and topic.side != "to":
        raise Unsure("something goes to it, and the slot may be where it comes from")
    if topic.side == "from" and sentence.before(span.start, english.DETERMINERS) in _BEFORE_RECEIVER:
        raise Unsure('it may be where something goes, as in "put it in the red box"')
    if topic.is_means and not leads_to_means(sentence, span.start):
        raise Unsure("it may be what is wanted, and not how")
    is_purpose = before in ("for", "on") and sentence.key(span.start - 2) not in PAUSES | POLITE | {"go"}
    if is_purpose and not (topic.is_means or slot.meanings or stem(after) in topic.words):
        raise Unsure('it may be a reason, as "on business" is')


def _check_date(slot: Slot, mention: Mention, sentence: Sentence) -> None:
    topic, start = topic_of(slot), mention.span.start
    before = sentence.before(start, listed("it"))
    if sentence.text(mention.span).isalpha() and before in _PUTTING_OFF:
        raise Unsure("it may be when the user will see to it")
    verbs = _stems(english.MOVES | {"go", "going"}) - topic.words
    moves = any(stem(word.key) in verbs for word in sentence.words)
    if len(mention.readings) > 1 and (moves or mentions.side_of(mention, sentence) not in (None, topic.side)):
        raise Unsure("the date could be at either end")


def _check_number(slot: Slot, mention: Mention, sentence: Sentence, taken: set[int]) -> None:
    topic, span = topic_of(slot), mention.span
    before, after = sentence.key(span.start - 1), sentence.key(span.stop)
    if before in ("some", "oh"):
        raise Unsure("it is not the whole number")
    if after == "us":
        raise Unsure("it may be in US dollars")
    if before == "at" and sentence.key(span.start - 2) in ("is", "was", "it's", "i'm", "we're"):
        raise Unsure("it is where something stands")
    subject = sentence.before(span.start, listed("is was"))
    follows_name = span.start - 1 in taken and sentence.key(span.start - 2) in ("give", "send", "pay")
    is_attached = subject != before or (mention.shape == "number" and not follows_name)
    is_noun = subject not in PLAIN | {"there"} and stem(subject) not in topic.words
    is_counted = stem(after) in topic.words
    if is_noun and not is_counted and is_attached:
        raise Unsure("it is the number of something else")  # "flight 370", or "my limit is 500"
    if is_counted or (topic.counts_people and after in ("people", "person", "persons")):
        return
    is_personal = before in ("me", "us") or (before in ("i'm", "am") and topic.words.isdisjoint(("age", "old")))
    are_people = (sentence.key(span.start - 2), before) == ("we", "are") or before == "we're"
    are_people |= after == "of" and sentence.key(span.stop + 1) == "us"
    if (are_people and not topic.counts_people) or before in english.DETERMINERS - {"a", "an"}:
        raise Unsure("the number may count something else")
    thing = sentence.before(span.start, listed("for"))  # "room 2", or "a room for 2"
    is_of_one = topic.is_count and stem(thing) in topic.label and not thing.endswith("s")
    if is_personal or is_of_one or (span.stop not in taken and after not in PLAIN | {"should"}):
        raise Unsure("the number may count something else")


def _check_name(slot: Slot, mention: Mention, sentence: Sentence) -> None:
    topic, span = topic_of(slot), mention.span
    before, after = sentence.before(span.start, listed(",")), sentence.key(span.stop)
    is_speaker = before in ("i'm", "am") or sentence.before(span.start, listed("is 's name")) in english.OWN | {"this"}
    if (is_speaker and topic.side) or (before in _NEVER_BEFORE_NAME and (before, topic.names) != ("on", "street")):
        raise Unsure("the name is of something else")
    if after in (AUXILIARIES | english.WISHES) - {"is"} or (before == "from" and not topic.side):
        raise Unsure("the sentence tells of the name, and does not give it")
    if before in ("in", "at") and sentence.key(span.start - 2) in _I_AM:
        raise Unsure("it is where the user is now")
    is_object = before not in PLAIN and sentence.key(span.start - 2) not in english.OWN
    is_fetched = before in listed("get put take need me us") or (is_object and stem(before) not in topic.words)
    acts = after == "to" or (after == "is" and sentence.key(span.stop + 1) in ("to", "going"))
    if topic.side == "to" and topic.names == "person" and (is_fetched or acts):
        raise Unsure('it may go the other way, as in "charge Tom" or "Tom is to pay"')
    if after == "'s" and not (topic.side and topic.names == "person"):
        raise Unsure("the name is only the owner's")
    if topic.side and topic.names != "person" and before in ("for", "in", "at", "of"):
        raise Unsure("the place could be at either end")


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
        elif slot.kind == "date":  # "Rome, return"
            known |= dict.fromkeys(topic.label, False)
    known |= dict.fromkeys(stems(" ".join([*turn.intents, *turn.intents.values()]).replace("_", " ")), False)
    return known | {word: True for slot in placed for word in topics[slot].words}


def _is_idle(sentence: Sentence, index: int, found: list[Mention]) -> bool:
    """Words that are harmless only where they stand."""
    before, key, after = (sentence.key(index + offset) for offset in (-1, 0, 1))
    clause = sentence.around(index, PAUSES)
    choices = [each.span for each in found if each.shape == "choice"]
    numbers = [each.span for each in found if each.shape in ("number", "money")]
    if key in english.LOOKS or (key == "about" and sentence.before(index, listed("me")) in ("know", "tell")):
        own = any(span.start in clause and sentence.key(span.start - 1) in english.OWN for span in choices)
        return own and len(found) == 1 and not sentence.turn.intents  # "show me my gold card" picks that card
    if stem(key) in _stems(english.MOVES):
        return after in ("from", "to") and not (key in ("sent", "paid") and before in ("i", "we", "you", "was"))
    return {
        "can": "you" in (before, after),
        "could": after == "you",
        "should": after in ("do", "go") or (after == "be" and sentence.key(index + 2) not in ("in", "on", "at")),
        "needs": (before, after) == ("it", "to"),
        "have": before in ("i'll", "we'll", "will"),
        "out": after == "of" and "take" in map(sentence.key, clause),
        "by": any(span.start == index + 1 for span in choices),
        "total": after == "of" and any(span.start == index + 2 for span in numbers),
        "there": after in ("are", "will") and any(each.shape == "number" for each in found),
        **dict.fromkeys(("people", "person", "persons"), any(span.stop == index for span in numbers)),
        **dict.fromkeys(("one", "option"), any(span.stop == index for span in choices)),
    }.get(key, False)
