"""What a slot is about, as far as its author's label and description tell."""

import re
from dataclasses import dataclass
from functools import lru_cache

from stepward.slots import english, reading
from stepward.slots.english import listed, stem, stems
from stepward.slots.form import Slot

#: The kinds of proper name, and the words with which a label asks for each.
_NAMED = {
    "person": listed(
        """person recipient receiver payee payer sender beneficiary customer client guest passenger driver patient
        owner holder witness employee applicant surname forename"""
    ),
    "town": listed("town city village"),
    "street": listed("street road"),
    "country": listed("country"),
}
_PLACES = listed("origin destination location place from to")
_NAME_PARTS = listed("first last given family middle surname forename")
_MEANS = re.compile(r"\b(?:method|means|how (?:do|did|will|would|should|shall|to)|(?:pay|paid|paying) (?:with|by))\b")
_EXAMPLES = re.compile(r"(?is)(?:\b(?:such as|like|for example|for instance|e\.g|eg)\b|[:(]).*")


@dataclass(frozen=True)
class Topic:
    #: The stems of its label.
    label: frozenset[str]
    #: With those of its description, but for any that could be values.
    words: frozenset[str]
    #: "from" or "to".
    side: str | None
    is_money: bool
    is_count: bool
    counts_people: bool
    #: It says how something is done, such as paying, and not what is wanted.
    is_means: bool
    #: Its label names a person, as in "passenger seat", so it is not what the user calls "my".
    is_someones: bool
    #: The kind of proper name that fills it, if it is text.
    names: str | None
    #: It takes only one word of a person's name.
    is_name_part: bool


@lru_cache(maxsize=1024)
def topic_of(slot: Slot) -> Topic:
    description = _EXAMPLES.sub("", slot.description)
    label, described = _keys(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", slot.label)), _keys(description)
    offers_values = slot.kind == "text" and "or" in described
    words = stems(" ".join(label if offers_values else label + described))
    return Topic(
        label=stems(" ".join(label)),
        words=words,
        side=_side(label) or _side([key for key in described[:-1] if key not in english.PREPOSITIONS] + described[-1:]),
        is_money=bool(words & set(map(stem, english.MONEY)) or reading.currencies(f"{slot.label} {slot.description}")),
        is_count=bool(re.search(r"\b(?:how many|number of)\b", " ".join(label + described))),
        counts_people=bool(words & set(map(stem, english.HEADS))),
        is_means=bool(_MEANS.search(" ".join(label + described))) or label in (["payment"], ["payment", "type"]),
        is_someones=not _NAMED["person"].isdisjoint(label),
        names=_names(label, described) if slot.kind == "text" and not slot.vaulted else None,
        is_name_part=not _NAME_PARTS.isdisjoint(label + described),
    )


def _keys(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.casefold().replace("'s", ""))


def _side(keys: list[str]) -> str | None:
    sides = [side for side, words in english.SIDES.items() if not words.isdisjoint(keys)]
    return sides[0] if len(sides) == 1 else None


def _names(label: list[str], described: list[str]) -> str | None:
    """A label's last word says what it holds: a "driver name" is a person, and a "driver licence" is not."""
    head, before = label[-1] if label else "", set(label[:-1])
    if head == "name" and before <= _NAME_PARTS | {"full", "your"}:
        owned = "of" in described or (len(described) > 1 and "your" not in described and "who" not in described)
        clues = set(described) if owned and not before else {"person"}
    else:
        clues = before if head == "name" else set(described) - _NAMED["person"] if head in _PLACES else {head}
    kinds = [kind for kind, words in _NAMED.items() if words & clues]
    if head in ("origin", "destination") and not kinds and not described:
        return "town"
    return kinds[0] if len(kinds) == 1 else None
