"""What a sentence model can tell about words that code does not know. Each judgement may be "unsure".

The examples here are model-written, and belong to no trade. The thresholds suit all-MiniLM-L6-v2.
"""

import re
from collections.abc import Mapping
from functools import cache, cached_property, lru_cache
from typing import Any, TypeVar

from stepward.slots import english
from stepward.slots.encoder import Encoder, ModelFiles, encoder_of

#: What a capitalised word can be. Slots take only the kinds in `_NAMES`.
_KINDS = {
    "person": """James, Olivia, Mohammed, Priya, Wei, Carlos, Fatima, Yuki, Kwame, Arjun, Joe, Sue, Ivan, Chloe, Omar,
        Mei Ling, Lakshmi, Hiroshi, Ngozi, Lars, Giulia, Dmitri, Aisha, Tim, Kate, Jorge, Minh, Deepak, Zhang, Noah,
        Hannah, Tariq, Ben, Lucy, Sipho, Jin, Anna Novak, David Cohen, Sarah Jones, Luis Ortega, Patel, Murphy,
        Karim, Samira, Nadia, Idris, Anand, Divya, Shreyas, Madhav, Yichen, Jiahui, Haruto, Seojun, Adebayo, Marek""",
    "town": """Manchester, Chicago, Lyon, Mumbai, San Diego, Toronto, Nairobi, Osaka, Portland, Swindon, London, Berlin,
        Sydney, Madrid, Los Angeles, Oakland, Bristol, Dallas, Cape Town, Glasgow, Milan, Shanghai, Derby, Palo Alto""",
    "street": """High Street, Park Avenue, Station Road, Church Lane, Elm Drive, Sunset Boulevard, Victoria Road,
        Queens Way, Maple Close, King Street""",
    "country": "France, Brazil, Japan, Kenya, Canada, India, Spain, Poland, Mexico, Australia, Egypt, United States",
    "region": "Texas, California, Yorkshire, Bavaria, Ontario, Europe, Asia, Downtown",
    "company": "Amazon, Toyota, Starbucks, Hilton Hotel, Acme Ltd, Visa, Google, Walmart, Uber, Ikea, Spotify, Lidl",
    "time": "Monday, Friday, Sunday, March, June, October, Tomorrow, Christmas, Noon, Tonight",
    "nation": "Spanish, Korean, American, Greek, English, Thai",
    "relation": "Mum, Father, Brother, Wife, Friend, Landlord, Boss, Colleague, Neighbour, Son, Aunt, Buddy",
    "thing": """Table, Manager, Cash, Assistant, Support, Menu, Pizza, Blue, Office, Airport, Secret, Human, Charity,
        Mr, Doctor, Beach, Station, Agent, Teacher, Curry, Local, Online, Cheapest, Usual, Default, Unknown, Urgent,
        Someone, Myself, Everyone, Anybody, Nowhere, Here, Test""",
    "remark": """Help, Cancel, Goodbye, Whatever, Skip, Sorry, Undo, Repeat, Hmm, Lol, Nah, Idk, Bonjour, Danke,
        Correct, Done, Forget, Pass, Qwerty, Continue, Cheers, Hola, Grazie, Adios, Ciao, Wow, Nice, Indeed, Quit,
        Ready""",
}
#: To do any of these with a value is not to choose it.
_CONTRARY = """cancel avoid remove skip close stop add subtract double reduce increase compare explain ask call speak
    lose forget block wait change owe receive have leave consider earn save keep contact visit sell"""
_AVERSE = "hate dislike avoid quit stopped cancelled refuse unlike hardly rarely forgot skip exclude"
_SAME_AVERSION = 0.55
#: A name's least score, and its least lead: for a word in mid-sentence, and for one that any writer would capitalise.
_PROPER, _OPENING = (0.25, 0.05), (0.4, 0.3)
#: By this much, a kind of name that no slot takes must lead before it counts. People are named after towns.
_OTHER_NAME = 0.3
_NAMES = ("person", "town", "street", "country")
_FRAME = "It is {}."
_SAME_VERB, _VERB_MARGIN = 0.65, 0.05

_Key = TypeVar("_Key")


class Senses:
    def __init__(self, encode: Encoder) -> None:
        self._encode = encode
        #: Only for the author's words and our own: a user's are never kept.
        self._vector = lru_cache(maxsize=4096)(lambda text: encode([text])[0])

    def likeness(self, said: str, texts: Mapping[Any, str]) -> dict[Any, float]:
        """The cosine between what a user said and each of the texts, or the nearest example that the text lists."""
        vector = self._encode([said])[0]
        return {key: max(float(self._vector(each) @ vector) for each in _parts(text)) for key, text in texts.items()}

    def kind_of(self, name: str, wanted: set[str], is_proper: bool = False) -> str | None:
        """Which of the wanted kinds it is, if any."""
        scores = dict(zip(_KINDS, self._encode([_FRAME.format(name)])[0] @ self._kinds, strict=True))
        scores |= {kind: scores[kind] - _OTHER_NAME for kind in _NAMES if kind not in wanted}
        scores |= {"remark": 0.0} if is_proper else {}  # rare names resemble them, but they have no capital there
        best = clear_best(scores, *(_PROPER if is_proper else _OPENING))
        return best if best in wanted else None

    @cached_property
    def _kinds(self) -> Any:
        """A ridge regression from vectors to kinds, fitted to the examples."""
        import numpy as np

        groups = ([_FRAME.format(each.strip()) for each in examples.split(",")] for examples in _KINDS.values())
        batches = [self._encode(group) for group in groups]
        vectors = np.concatenate(batches)
        wanted = np.repeat(np.eye(len(batches)), [len(each) for each in batches], axis=0)
        return vectors.T @ np.linalg.solve(vectors @ vectors.T + 0.5 * np.eye(len(vectors)), wanted)

    def is_request(self, verb: str) -> bool:
        """Whether it is nearer to "choose" and "send" than to "avoid" and "add"."""
        vector = self._encode([f"to {verb}"])[0]
        like, unlike = (float((each @ vector).max()) for each in self._verbs)
        return like >= max(_SAME_VERB, unlike + _VERB_MARGIN)

    def is_contrary(self, word: str) -> bool:
        """Whether it is close to "hate", "avoid" or "quit", and so could turn a sentence round."""
        return max(self.likeness(word, {each: each for each in _AVERSE.split()}).values()) >= _SAME_AVERSION

    @cached_property
    def _verbs(self) -> list[Any]:
        groups = sorted(english.REQUESTS), _CONTRARY.split()
        return [self._encode([f"to {verb}" for verb in verbs]) for verbs in groups]


def _parts(text: str) -> list[str]:
    listed = re.split(r", such as |: ", text, maxsplit=1)[1:]
    return [text, *(each for examples in listed for each in re.split(r",? or |, ", examples.rstrip(".?"))[:10])]


def clear_best(scores: Mapping[_Key, float], least: float, margin: float) -> _Key | None:
    """The key with the highest score, if that is high enough and far enough ahead. Otherwise None."""
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    return best if scores[best] >= max([least, *(scores[each] + margin for each in others)]) else None


@cache
def senses_of(files: ModelFiles) -> Senses:
    return Senses(encoder_of(files))
