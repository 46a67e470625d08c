"""Tokens and ciphertexts under one family's key."""

import base64
import hmac
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from stepward import limits
from stepward.errors import FormatError, InvalidValue
from stepward.vault.detectors import TOKEN, Scanner, category_of
from stepward.vault.spellings import is_short

_TOKEN_CHARS = 40_000


class Sealer:
    """`unwrap` is called, at the cost of a KMS request, only once something is found or opened."""

    def __init__(self, unwrap: Callable[[], bytes], detectors: list[Any], ciphertexts: Mapping[str, str]) -> None:
        self._unwrap = unwrap
        self._detectors = detectors
        self._ciphertexts = ciphertexts
        #: Values that have been opened, with their tokens. They are tokenised again wherever they turn up.
        self._opened: dict[str, str] = {}
        #: The values of `Vaulted` fields, with their tokens.
        self.declared: dict[str, str] = {}
        #: New ciphertexts, by token, for the caller to store before anything that holds the token.
        self.fresh: dict[str, str] = {}

    @cached_property
    def _key(self) -> bytes:
        return self._unwrap()

    def _derive(self, purpose: bytes) -> bytes:
        return hmac.digest(self._key, purpose, "sha256")

    def _cipher(self) -> Any:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # slow to import, and most steps need none

        return AESGCM(self._derive(b"values"))

    def mac(self, text: str) -> str:
        """A hash that cannot be used to guess `text`."""
        return hmac.digest(self._derive(b"requests"), _bytes(text), "sha256").hex()[:32]

    def _name(self, category: str, value: str) -> str:
        digest = hmac.digest(self._derive(b"tokens"), _bytes(f"{category}:{value}"), "sha256")
        return f"<VAULT:{category}_{digest.hex()[:16].upper()}>"

    def token(self, category: str, value: str) -> str:
        token = self._name(category, value)
        if token not in self.fresh:
            nonce = os.urandom(12)
            self.fresh[token] = base64.b64encode(
                nonce + self._cipher().encrypt(nonce, _bytes(value), token.encode())
            ).decode()
        return token

    def _tokens(self, category: str, value: str) -> str:
        """A value that is too long for one item of the vault takes several tokens in a row, which open as one text."""
        starts = range(0, len(value), _TOKEN_CHARS)
        return "".join(self.token(category, value[start : start + _TOKEN_CHARS]) for start in starts)

    def seal(self, data: Any) -> Any:
        """JSON data, with all that is detected replaced by tokens."""
        return Scanner(self._detectors, known=self._opened).data(data, self._tokens)

    def seal_result(self, data: Any) -> Any:
        """`seal`, for data that is mostly about other things: an opened "1" is not looked for in "table 1 of 10"."""
        short = {value: token for value, token in self._opened.items() if value.strip() and is_short(value)}
        known = {value: token for value, token in self._opened.items() if value not in short}
        return Scanner(self._detectors, known, whole=short).data(data, self._tokens)

    def mask(self, data: Any) -> Any:
        """`seal`, by the detectors alone: for data that could match an opened value only by chance."""
        return Scanner(self._detectors).data(data, self._tokens)

    def hide(self, category: str, value: str) -> str:
        """The token of a value that no detector need find. From now on `seal` replaces the value too."""
        self._opened[value] = token = self.token(category, value)
        return token

    def declare(self, value: str) -> str:
        """The token of a `Vaulted` field. It is the one that the value has as a slot, or when a detector finds it."""
        if value not in self.declared:
            if len(self.declared) == limits.VAULTED_VALUES:
                raise InvalidValue(f"it has more than {limits.VAULTED_VALUES} Vaulted values")
            token = self._opened.get(value) or self._detected(value) or self._tokens("SECRET", value)
            self.declared[value] = token
        return self.declared[value]

    def _detected(self, value: str) -> str | None:
        scanner = Scanner(self._detectors)
        is_whole = TOKEN.fullmatch(scanner.text(value, self._name))
        return scanner.text(value, self._tokens) if is_whole else None

    def mentions(self) -> Scanner:
        """Finds the declared values in other text."""
        known = {value: token for value, token in self._opened.items() if value not in self.declared}
        return Scanner(self._detectors, known, declared=self.declared)

    def open(self, token: str) -> str:
        """`peek`, and from now on `seal` replaces the value."""
        self._opened[value := self.peek(token)] = token
        return value

    def peek(self, token: str) -> str:
        """Whoever has the key can encrypt any value under a token's name, so the name itself is checked too.

        Raises:
            InvalidValue: The run has no such token.
            FormatError: What is stored for it is not the value that it was made from.
        """
        from cryptography.exceptions import InvalidTag

        ciphertext = self.fresh.get(token) or self._ciphertexts.get(token)
        if ciphertext is None:
            raise InvalidValue("a vault token does not belong to this run")
        cipher = self._cipher()
        try:
            raw = base64.b64decode(ciphertext)
            value: str = cipher.decrypt(raw[:12], raw[12:], token.encode()).decode(errors="surrogatepass")
        except (InvalidTag, ValueError):
            raise FormatError(f"the vault's value for {token} is damaged") from None
        if not hmac.compare_digest(_bytes(self._name(category_of(token), value)), _bytes(token)):
            raise FormatError(f"the vault's value for {token} has been replaced: it does not match the token")
        return value


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
