"""Personal data by declaration: each `Vaulted` field becomes a token, and so does a mention of its value beside it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence, ValuesView
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import islice, zip_longest
from typing import Any

from stepward import limits
from stepward.definition.manifest import Marks
from stepward.errors import FormatError, InvalidValue
from stepward.formats import dumps
from stepward.values.plain import plain
from stepward.vault.detectors import TOKEN
from stepward.vault.marks import at_marks, marked, marks_of
from stepward.vault.sealer import Sealer
from stepward.vault.spellings import mentions, skeleton
from stepward.vault.vocabulary import Vocabulary

#: How a Decimal, a date or a time is stored. Code reads these, and one may equal a declared value by chance.
_FIGURE = re.compile(r"-?[0-9]+(\.[0-9]+)?|[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9:.+Z-]+)?")
_of_class: Callable[[Any], Marks | None] = lru_cache(maxsize=256)(marks_of)


def vaulted(data: Any, marks: Marks, sealer: Sealer) -> Any:
    data = at_marks(data, marks, partial(_token, sealer))
    return _without_mentions(data, sealer, lambda text, _: text in marks["choices"])


def opened(data: Any, marks: Marks, sealer: Sealer) -> Any:
    return at_marks(data, marks, lambda text: TOKEN.sub(lambda token: sealer.open(token[0]), text))


def in_result(result: object, marks: Marks | None, sealer: Sealer, words: Callable[[], Vocabulary]) -> Any:
    """A tool's result as JSON data. An instance declares its own fields, whatever the tool is annotated with."""
    token = partial(_token, sealer)

    def by_class(value: Any, data: Any) -> Any:
        if not isinstance(data, dict | list):
            return data
        if isinstance(data, dict):
            held = value.values() if isinstance(value, Mapping) else (getattr(value, key, None) for key in data)
            data = {key: by_class(each, data[key]) for key, each in zip_longest(data, held) if key in data}
        elif isinstance(value, Sequence | ValuesView) and len(value) == len(data):
            data = list(map(by_class, value, data))
        return at_marks(data, own, token) if (own := _of_class(type(value))) else data

    @cache
    def samples() -> list[str]:
        """Declared values that are themselves written in the tool's code. No user has chosen those."""
        return [skeleton(value) for value in sealer.declared if words().is_literal(value)]

    def is_fixed(text: str, label: str) -> bool:
        return words().has_value(text, label) and not any(each in skeleton(text) for each in samples())

    data = by_class(result, plain(result))
    data = at_marks(data, marks, token) if marks else data
    return _without_mentions(data, sealer, is_fixed)


def in_text(text: str, state: Any, marks: Marks | None, sealer: Sealer, remembered: Iterable[str] = ()) -> str:
    """What a person has written, without the declared values of the run's state and of its latest results."""
    if not TOKEN.sub("", text).strip():
        return text
    in_state = TOKEN.findall(dumps(marked(state, marks))) if marks else []
    for token in (*list(dict.fromkeys(in_state))[: limits.VAULTED_REMEMBERED], *remembered):
        with suppress(InvalidValue, FormatError):  # it has been erased, or is damaged
            sealer.declared[sealer.peek(token)] = token
    return sealer.mentions().mentioned(text) if sealer.declared else text


def remembered(sealer: Sealer) -> list[str]:
    """The tokens that `in_text` is to be given."""
    tokens = (token for value, token in sealer.declared.items() if TOKEN.fullmatch(token) and any(mentions(value)))
    return list(islice(tokens, limits.VAULTED_REMEMBERED))


def _token(sealer: Sealer, value: Any) -> str:
    """Tokens that it holds already are left as they are, with the spaces between them."""
    text = value if isinstance(value, str) else dumps(value)
    if not TOKEN.search(text):
        return sealer.declare(text)
    parts = re.split(f"({TOKEN.pattern})", text)
    return "".join(part if n % 2 or not part.strip(" ,") else sealer.declare(part) for n, part in enumerate(parts))


def _without_mentions(data: Any, sealer: Sealer, is_fixed: Callable[[str, str], bool]) -> Any:
    """Keys, numbers and the author's own words stay: a customer called "Denied" must not change a verdict."""
    if not sealer.declared:
        return data
    scanner = sealer.mentions()

    def visit(value: Any, label: str) -> Any:
        if isinstance(value, list):
            return [visit(item, label) for item in value]
        if isinstance(value, dict):
            return {key: visit(item, key) for key, item in value.items()}
        if not isinstance(value, str) or TOKEN.fullmatch(value) or _FIGURE.fullmatch(value):
            return value
        hidden = scanner.mentioned(value, label)
        return value if hidden == value or is_fixed(value, label) else hidden

    return visit(data, "")
