"""The English that code knows. None of it belongs to one trade: a form brings its own words."""

import re
from dataclasses import dataclass

from stepward.vault.detectors import TOKEN


def listed(text: str) -> frozenset[str]:
    return frozenset(text.split())


STOPS = listed(". ! ? ;")
PAUSES = STOPS | {",", ":"}
POLITE = listed(
    """please pls plz kindly thanks thank thx cheers ok okay yes yeah yep sure well so oh hi hello actually and also
    then now"""
)
OWN = listed("my our")
OTHERS = listed("his her their 's")
DETERMINERS = OWN | OTHERS | listed("a an the this that some")
PREPOSITIONS = listed("to into from for of in on at with via")
#: After one of these comes the verb that says what is wanted.
BEFORE_VERB = listed("to will i'll we'll let's wanna")
WISHES = listed("want wanna need like prefer wish love")
#: To do any of these with a value is to choose it.
REQUESTS = listed("use using choose select pick take go going make put set try give get send book order pay buy")
#: To do these with a value is to ask about it, unless it is the user's own.
LOOKS = listed("see look check know tell show view")
#: Each of these only leads to a "from" or a "to".
MOVES = listed("leave depart travel fly head come drive ride start sent paid")
#: Words that change nothing about a value beside them.
PLAIN = (
    PAUSES
    | POLITE
    | DETERMINERS
    | PREPOSITIONS
    | BEFORE_VERB
    | WISHES
    | REQUESTS
    | listed(
        """i i'd i'm we we'd we're me us you it it's its that's them him is am are was were be would do just exactly
        ahead fine good great"""
    )
)
NEGATIONS = listed(
    """no not never none nobody nothing neither nor without cannot nope nah dont doesnt didnt isnt wasnt werent arent
    wont cant havent hasnt shouldnt wouldnt couldnt"""
)
ASKING = listed("what what's whats why how who who's whom whose where where's when which")
AUXILIARIES = listed("is are was were am do does did can could will would should shall may might must has have had")
#: Each of these can deny, weaken, shift or postpone a value, whoever else uses the word.
DOUBTS = (
    NEGATIONS
    | ASKING
    | listed(
        """or but if unless whether except instead rather than either both other another else any anything same
        maybe perhaps probably possibly might may could should think guess suppose believe unsure about around roughly
        approximately nearly almost up down over under above below between least most more less fewer extra plus minus
        half double twice times each every per off before after until till since by within next last previous first
        already again still yet once later used wrong wait let cancel stop near nearby beside behind opposite outside
        beyond towards"""
    )
)
#: The words of a label that say which end of something its slot is.
SIDES = {
    "from": listed("from origin source departure sender payer start pickup"),
    "to": listed("to destination target arrival recipient receiver payee beneficiary end dropoff"),
}
#: Each can have a capital beside a name, and be no part of it.
NOT_NAMES = listed("monday tuesday wednesday thursday friday saturday sunday today tonight tomorrow lol asap sorry")
MONEY = listed("amount money price cost fee budget pay payment rent salary income value worth estimate total spend tip")
HEADS = listed("people person guest passenger traveller traveler attendee party seat")

_WORD = re.compile(rf"{TOKEN.pattern}|\.{{2,}}|[.,!?;:](?=\s|$)|\S+?(?=[.,!?;:]*(?:\s|$))")
_POSSESSIVE = re.compile(r"(?i)(\w{2,}?)('s|(?<=s)')")


@dataclass(frozen=True)
class Word:
    text: str
    start: int
    end: int

    @property
    def key(self) -> str:
        return "'s" if self.text == "'" else self.text.casefold()


def words_of(text: str) -> list[Word]:
    """Punctuation that ends a clause is a word, and so is a possessive ending."""
    words = []
    for found in _WORD.finditer(text.replace("’", "'")):
        owner = _POSSESSIVE.fullmatch(found[0]) if found[0].casefold() not in PLAIN | DOUBTS else None
        for part in owner.groups() if owner else [found[0]]:
            start = found.start() if found[0].startswith(part) else found.end() - len(part)
            words.append(Word(part, start, start + len(part)))
    return words


def negates(key: str) -> bool:
    return key in NEGATIONS or key.endswith("n't")


def doubts(key: str) -> bool:
    return key in DOUBTS or negates(key)


def stem(key: str) -> str:
    """Enough to match "nights" with "night", and "happened" with "happen"."""
    root = re.sub(r"(?<=\w{3})(?:ing|ed|(?<!s)s)$", "", key)
    return re.sub(r"(?<=\w{3})e$|(?<=(\w))\1$", "", root)


def stems(text: str) -> frozenset[str]:
    """Of the words that carry its meaning."""
    keys = re.findall(r"[^\W\d_]+(?:'\w+)?", text.casefold())
    return frozenset(stem(key.removesuffix("'s")) for key in keys if key not in PLAIN and not doubts(key))
