"""`OnnxExtractor`: the local extractor, with a sentence model for the words that it does not know."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from stepward.errors import DefinitionError
from stepward.slots import english, mentions, sentences
from stepward.slots.answers import bare_answer
from stepward.slots.encoder import MINILM, MINILM_SHA256, ModelFiles
from stepward.slots.english import PAUSES, PLAIN, POLITE, STOPS, listed
from stepward.slots.form import Slot
from stepward.slots.mentions import Sentence, Unsure
from stepward.slots.senses import Senses, clear_best, senses_of
from stepward.slots.topics import topic_of
from stepward.slots.turn import LONGEST, Extraction, Turn

_NAMED: ContextVar[set[ModelFiles] | None] = ContextVar("sentence_models", default=None)

# The least cosine, and the least lead over whatever else could be meant.
_DIGRESSION = 0.35, 0.15
_MEANING = 0.38, 0.2
#: Far higher, since "retirement" is close to "savings", and "big" to "small".
_SYNONYM = 0.8, 0.2
_SAME_NOUN = 0.6
#: For each word of a reply that means a choice. "Happy holidays" has the topic, and says something else of it.
_ON_TOPIC = 0.3
#: That carry meaning, in a reply that picks a choice by its description.
_MOST_WORDS = 6
#: What users say in any conversation, and no description covers.
_ASIDES = ("Why do you need that?", "What do you mean?", "I want to cancel.", "Are you a human?", "I have no idea.")
_WISH = re.compile(r"(?:i|we)(?:'d| would)? (?:want|need|like)\b|(?:tell|show|give|get) me\b")


class OnnxExtractor:
    """An `extractor=` that also reads names, picks choices and digressions by their descriptions, and knows more verbs.

    It needs the extra `stepward[onnx]`. Make it at the top level of a module, so that synth ships its model.

    Args:
        model: A name on the Hugging Face hub.
        folder: Holds the model's files, so that nothing is fetched. It is relative to the project.
        sha256: Of `onnx/model_quantized.onnx` followed by `tokenizer.json`. By default, of the default model's.

    Raises:
        DefinitionError: The extra or the model is missing, or the model is not the one that is pinned.

    Example:
        @stage(collect=Claim, digressions=["faq"], extractor=OnnxExtractor())
    """

    def __init__(
        self, model: str = MINILM, *, folder: str | os.PathLike[str] | None = None, sha256: str = MINILM_SHA256
    ) -> None:
        if not (isinstance(sha256, str) and re.fullmatch("[0-9a-f]{64}", sha256)):
            raise DefinitionError("OnnxExtractor: `sha256` is 64 hexadecimal digits, in lower case")
        if not (isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", model)):
            raise DefinitionError('OnnxExtractor: `model` is a name on the hub, such as "owner/name"; or pass folder=')
        self._files = ModelFiles(model if folder is None else _project_root() / folder, sha256)
        if (named := _NAMED.get()) is not None:
            named.add(self._files)
            self._files.folder()
            if sha256 != MINILM_SHA256:
                _check_scale(senses_of(self._files))

    def __call__(self, turn: Turn) -> Extraction | None:
        if len(turn.message) > LONGEST:
            return None
        return bare_answer(turn) or sentences.read(turn) or _Reader(senses_of(self._files)).read(turn)


@contextmanager
def models_named() -> Iterator[set[ModelFiles]]:
    """For the compiler. Each extractor that is made inside checks its model, and lists it for synth to ship."""
    named = set[ModelFiles]()
    token = _NAMED.set(named)
    try:
        yield named
    finally:
        _NAMED.reset(token)


def _project_root() -> Path:
    workflows = getattr(sys.modules.get("state_machines"), "__path__", None)
    return Path(next(iter(workflows))).parent if workflows else Path.cwd()


def _check_scale(senses: Senses) -> None:
    """Some models put all sentences close together, and would pass every threshold."""
    found = senses.likeness("Where is my parcel?", {"near": "Track a package.", "far": "The cat is asleep."})
    if found["far"] > 0.25 or found["near"] < 0.35:
        raise DefinitionError(
            f"OnnxExtractor: this model scores like sentences {found['near']:.2f} and unlike ones {found['far']:.2f}, "
            f"and the thresholds need over 0.35 and under 0.25; use a model such as {MINILM}"
        )


class _Reader:
    def __init__(self, senses: Senses) -> None:
        self._senses = senses

    def read(self, turn: Turn) -> Extraction | None:
        """An answer, a digression, or an answer and then a digression."""
        if found := self._answer(turn):
            return found
        *earlier, last = re.split(r"(?<=[.!;])\s+", turn.message.strip())
        if not (intent := self._digression(replace(turn, message=last))):
            return None
        first = replace(turn, message=" ".join(earlier))
        if all(word.key in POLITE | PAUSES for word in english.words_of(first.message)):
            return Extraction(intent=intent)
        found = bare_answer(first) or self._answer(first)
        return replace(found, intent=intent) if found and not found.intent else None

    def _answer(self, turn: Turn) -> Extraction | None:
        found = sentences.read(turn, self._senses.kind_of, self._vouch) or self._choice(turn)
        if found and turn.intents and max(self._senses.likeness(turn.message, _intents(turn)).values()) > 0.5:
            return None
        return found

    def _vouch(self, sentence: Sentence, index: int, filled: list[Slot]) -> bool:
        """For a verb that asks, a relation before a person's name, or another word for one of the form's."""
        key, before, after = (sentence.key(index + offset) for offset in (0, -1, 1))
        if not (key.isascii() and key.isalpha()):
            return False
        opens = sentence.before(index, POLITE) in PAUSES
        if opens or (before in english.BEFORE_VERB | {"you"} and sentence.words[index].text.islower()):
            is_order = not re.search("[^e]ed$", key) and after not in PAUSES | english.AUXILIARIES
            return is_order and self._senses.is_request(key)
        if before in english.OWN and after not in PLAIN and sentence.words[index + 1].text.istitle():
            others = (slot for slot in sentence.turn.slots.values() if slot not in filled)
            is_asked_for = any(word.startswith("relation") for slot in others for word in topic_of(slot).words)
            return not is_asked_for and bool(self._senses.kind_of(key, {"relation"}))
        if before not in listed("the some") or after not in english.PREPOSITIONS:
            return False
        if any(slot.kind == "number" for slot in filled):  # "the deposit of 50" is not the price
            return False
        slots = sentence.turn.slots.values()
        scores = self._senses.likeness(key, {word: word for slot in slots for word in _nouns(slot)})
        best = max(scores, key=scores.__getitem__, default="")
        is_free = all(slot in filled or slot.kind == "number" for slot in slots if best in _nouns(slot, label=True))
        return scores.get(best, 0) >= _SAME_NOUN and is_free and any(best in _nouns(slot) for slot in filled)

    def _choice(self, turn: Turn) -> Extraction | None:
        """A reply that names no choice, but means one."""
        slot, sentence = turn.asked, Sentence(turn)
        keys = [word.key for word in sentence.words]
        if not slot or slot.kind != "choice" or not _is_one_thought(sentence) or _is_question(keys):
            return None
        content = [key for key in keys if key not in PLAIN]
        if not 0 < len(content) <= (_MOST_WORDS if slot.meanings else 1) or any(map(english.doubts, keys)):
            return None
        if _is_remark(keys, content) or (
            topic_of(slot).is_means and not sentences.leads_to_means(sentence, keys.index(content[0]))
        ):
            return None
        texts: dict[object, str] = {words: f"{words}: {slot.meanings[words]}" for words in slot.meanings}
        texts = (texts or {words: words for words in slot.choices}) | _elsewhere(turn, slot)
        said, bar = (turn.message, _MEANING) if slot.meanings else (content[0], _SYNONYM)
        best = clear_best(self._senses.likeness(said, texts), *bar)
        if not isinstance(best, str) or any(self._strays(key, best, texts, turn) for key in content):
            return None
        return Extraction({slot.name: slot.choices[best]})

    def _strays(self, key: str, best: str, texts: dict[object, str], turn: Turn) -> bool:
        """Whether one word turns the reply round, or has more to do with something else."""
        if self._senses.is_contrary(key):
            return True
        scores = self._senses.likeness(key, texts)
        is_name = self._senses.kind_of(key, {kind for slot in turn.slots.values() if (kind := topic_of(slot).names)})
        return bool(is_name) or scores[best] < _ON_TOPIC or max(scores.values()) > max(scores[best] + 0.1, 0.35)

    def _digression(self, turn: Turn) -> str | None:
        sentence = Sentence(turn)
        keys = [word.key for word in sentence.words]
        while keys and keys[0] in POLITE | PAUSES:
            del keys[0]
        takes_prose = turn.asked is not None and turn.asked.kind in ("text", "other")
        wishes = _WISH.match(" ".join(keys)) and turn.asked and not takes_prose
        if not turn.intents or not (_opens_question(keys) or wishes) or any(map(english.negates, keys)):
            return None
        if not _is_one_thought(sentence):
            return None
        best = clear_best(self._senses.likeness(turn.message, _elsewhere(turn, None)), *_DIGRESSION)
        return next((name for name in turn.intents if best == ("intent", name)), None)


def _intents(turn: Turn) -> dict[object, str]:
    return {("intent", name): about or name.replace("_", " ") for name, about in turn.intents.items()}


def _elsewhere(turn: Turn, but: Slot | None) -> dict[object, str]:
    """All that a message could be about, except for one slot."""
    texts: dict[object, str] = {("aside", text): text for text in _ASIDES}
    for slot in (slot for slot in turn.slots.values() if slot is not but):
        texts["slot", slot.name] = slot.description or slot.label
        texts |= {(slot.name, words): slot.meanings.get(words, words) for words in list(slot.choices)[:20]}
    return texts | _intents(turn)


def _nouns(slot: Slot, *, label: bool = False) -> list[str]:
    keys = re.findall(r"[a-z]+", (slot.label if label else f"{slot.label} {slot.description}").casefold())
    return [key for key in keys if english.stem(key) in topic_of(slot).words]


def _is_one_thought(sentence: Sentence) -> bool:
    """One clause, with nothing in it that could be a value."""
    words = [word for word in sentence.words if word.key not in POLITE - {"and"}]
    while words and words[0].key in PAUSES | {"and"}:
        del words[0]
    while words and words[-1].key in PAUSES:
        del words[-1]
    if not all(re.fullmatch(r"[A-Za-z'-]+", word.text) for word in words) or any(
        w.key in ("and", "but") for w in words
    ):
        return False
    if any(word.text.istitle() and word.text != "I" and word.key not in PLAIN for word in words[1:]):
        return False
    try:
        return not any(mentions.find(sentence, None))
    except Unsure:
        return False


def _is_remark(keys: list[str], content: list[str]) -> bool:
    """It likes or lacks the thing, or tells of it, as "I need a holiday" and "my family is here" do."""
    wishes = any(key in english.WISHES and after not in ("to", "it") for key, after in pairwise(keys))
    return wishes or not english.AUXILIARIES.isdisjoint(keys[keys.index(content[0]) + 1 :])


def _opens_question(keys: list[str]) -> bool:
    return bool(keys) and keys[0] in english.ASKING | english.AUXILIARIES


def _is_question(keys: list[str]) -> bool:
    return "?" in keys or _opens_question([key for key in keys if key not in POLITE | STOPS | {","}])
