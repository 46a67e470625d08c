"""Scrubs a tool's result of the secrets that the tool was given, without letting a secret change what it means.

A user chooses a secret. Were it replaced wherever it stands, "error" would take that key out of a check's verdict.
"""

import re
from collections.abc import Callable
from typing import Any

from stepward.errors import InvalidValue
from stepward.vault.sealer import Sealer
from stepward.vault.vocabulary import Vocabulary

#: A result that is one word, such as "denied", is a verdict wherever it came from.
VERDICT = re.compile(r"[A-Za-z_-]+")


def scrubbed(data: Any, sealed: Any, sealer: Sealer, words: Callable[[], Vocabulary]) -> Any:
    """`sealed`, which is `data` with tokens in it, but with all that the tool's author fixed put back.

    Raises:
        InvalidValue: A secret is in a key, a number, a choice or a verdict, which can be neither kept nor replaced.
    """

    def mend(clear: Any, hidden: Any, label: str) -> Any:
        if clear == hidden:
            return hidden
        if isinstance(clear, list):
            return [mend(*pair, label) for pair in zip(clear, hidden, strict=True)]
        if isinstance(clear, dict):
            pairs = zip(clear.items(), hidden.items(), strict=True)
            return {key(name, new): mend(old, item, name) for (name, old), (new, item) in pairs}
        (masked,) = sealer.mask({label: clear}).values()
        if masked != clear:  # a detector replaces it, whatever the user typed
            return hidden
        if not words().has_value(clear, label):
            if not isinstance(clear, str):
                raise _clash("a number")
            is_echo = len(clear) > 1 and words().was_given(clear)  # equal single characters are always one object
            if clear is data and VERDICT.fullmatch(clear) and not is_echo:
                raise _clash("the one word")
            return hidden
        if words().was_given(clear):
            raise _clash("a choice")
        return clear

    def key(clear: str, hidden: str) -> str:
        if clear == hidden or sealer.mask(clear) != clear:
            return hidden
        if words().has_key(clear) and not words().was_given(clear):
            return clear
        raise _clash("a key")

    return mend(data, sealed, "")


def _clash(part: str) -> InvalidValue:
    return InvalidValue(f"{part} in it matches a Detokenise argument, and a token there would change its meaning")
