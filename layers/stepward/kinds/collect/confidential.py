"""The reply to a question for a `Vaulted` slot.

Nobody can see that a token is wrong, so nothing here guesses: a reply is the value, or the question is asked again.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto

from stepward.slots import reading
from stepward.slots.answers import bare_answer, trimmed, without_value
from stepward.slots.form import Slot
from stepward.slots.turn import REFUSE, Extraction, Turn
from stepward.vault.detectors import TOKEN, category_of

#: Words of conversation, without apostrophes. A reply that has one is more than a value.
_CHATTER = frozenset(
    """i im id ive ill me my mine you your youre we it its this that thats there they is isnt are was were be do dont
    does doesnt did didnt can cant cannot could would wont should have havent not no nope nah never none nothing n/a
    yes yeah yep ok okay sure fine what whats why how who where when which or but if maybe perhaps probably possibly
    think guess actually sorry pardon please pls thanks thank thx hi hello hey bye goodbye help cancel stop quit exit
    abort skip pass back undo restart repeat again later wait hang hold moment sec minute minutes know dunno idk unsure
    unknown idea forgot forgotten forget remember nevermind whatever refuse decline agent human operator speak talk
    wrong same huh eh hm hmm hmmm um umm uh er erm oh oops lol""".split()  # noqa: SIM905
)
#: With those, the words that a question may have if it is to be shown to a model.
_HARMLESS = frozenset(
    """a an the to for of in on at with about from and so as by will has get give need needed want ask asking mean use
    used see keep kept store stored share shared find tell safe secure necessary required really long much take happens
    else any one fee charge cost number details information data""".split()  # noqa: SIM905
)
#: The words that a name or an address has in lower case.
_PARTICLES = frozenset(
    ("al", "bin", "da", "de", "del", "der", "di", "du", "la", "le", "of", "the", "upon", "van", "von")
)
_QUESTION = re.compile(r"(?i)(?:why|what|how|who|where|when|can|could|do|does|will|is (?:this|that|there))\b.*\?")
_REFUSAL = re.compile(
    r"(?i)(?:no,? )?(?:please )?(?:cancel|stop|quit|(?:i (?:don'?t|do not) want to|i (?:won'?t|will not|refuse to)"
    r"|(?:i'd|i would) (?:rather not|prefer not to)) (?:give|share|tell|provide|say)(?: you)?)"
    r"(?: (?:it|that|this))?(?:,? (?:please|thanks))?[.!]*"
)
#: Beside a detected value, these may be a second try at it, or its security code.
_FIGURES = re.compile(r"(?i)[\d@]|\b(?:zero|two|three|four|five|six|seven|eight|nine)\b")
#: Tokens that can be a part of a longer answer, such as an address. Others are the answer.
_PARTS = ("POSTCODE", "EMAIL", "PHONE")


class Doubt(Enum):
    #: With its tokens in place, the reply holds no secret. The extractor or a model may read it.
    SHOW = auto()
    ASK_AGAIN = auto()


def read(slot: Slot, turn: Turn, mask: Callable[[str], str]) -> Extraction | Doubt:
    """`turn.message` is the reply in the clear. `mask` puts tokens in place of what the detectors find."""
    reply = turn.message
    if reply[:1] in '"“' and reply[-1:] in '"”' and not re.search('["“”]', reply[1:-1]) and reply[1:-1].strip():
        quoted = reply[1:-1].strip()
        return Extraction({slot.name: token if TOKEN.fullmatch(token := mask(quoted)) else quoted})
    masked = replace(turn, message=mask(reply))
    is_text = slot.kind in ("text", "pattern")
    if found := (_exact(slot, reply, masked.message) or without_value(masked)) if is_text else bare_answer(masked):
        return found
    if _REFUSAL.fullmatch(reply.replace("’", "'")):
        return Extraction(intent=REFUSE)
    if _is_harmless_question(masked):
        return Doubt.SHOW
    if not is_text:  # its type turns down whatever is no value, and says why
        return Extraction({slot.name: reply})
    categories = map(category_of, TOKEN.findall(masked.message))
    if any(each not in _PARTS or each.lower() in slot.name.lower() for each in categories):
        return Doubt.ASK_AGAIN if _FIGURES.search(TOKEN.sub(" ", masked.message)) else Doubt.SHOW
    return Extraction({slot.name: reply}) if _stands_alone(reply) else Doubt.ASK_AGAIN


def _exact(slot: Slot, reply: str, masked: str) -> Extraction | None:
    """Polite words are dropped only where a detector or the pattern shows where the value starts and ends."""
    found = {each for each in trimmed(masked) if TOKEN.fullmatch(each)}
    if not found and slot.pattern:
        codes = (each for each in trimmed(reply) if re.search(r"\d", each) and _stands_alone(each))
        spellings = ((each, each.upper(), reading.ascii_digits(each.upper())) for each in codes)
        found = {fit for each in spellings if (fit := next(filter(slot.matches, each), None))}
        found = {reply} if reply in found else found
    return Extraction({slot.name: found.pop()}) if len(found) == 1 else None


def _words(text: str) -> list[str]:
    words = (word.strip(".!?:()") for word in re.split(r"[\s,;]+", re.sub("['’]", "", text)))
    return [word for word in words if word]


def _stands_alone(text: str) -> bool:
    """One word, or several that are written like a name, an address or a code."""
    words = _words(text)
    if text.endswith("?") or not any(map(str.isalnum, text)) or any(word.lower() in _CHATTER for word in words):
        return False
    if len(text.split()) == 1:
        return True
    return not any(word.isalpha() and word.islower() and word not in _PARTICLES for word in words)


def _is_harmless_question(turn: Turn) -> bool:
    """Any word but a common one, or one of the author's own, may be the secret: "Do you mean Featherstone?"."""
    if not _QUESTION.fullmatch(turn.message):
        return False
    authors = " ".join([*turn.intents.values(), *(f"{each.label} {each.description}" for each in turn.slots.values())])
    choices = {word for each in turn.slots.values() if each.vaulted for word in _words(" ".join(each.choices).lower())}
    known = (_CHATTER | _HARMLESS | set(filter(str.isalpha, _words(authors.lower())))) - choices
    return known.issuperset(_words(turn.message.lower()))
