"""The vault table: a wrapped key for each family of runs, and the ciphertexts under it. Both are outside the chain.

A value has an item of its own, under its token, so that finding it costs the same however many there are. Values that
come in great numbers at once are packed, as all were in the first release. Packs are searched newest first, and a value
that is used gets its own item. Both kinds of item have one shape, since that release's Lambdas read them all.
"""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from stepward.errors import Refusal
from stepward.formats import dumps
from stepward.ledger import sha256, timestamp
from stepward.storage.aws import Aws, Table
from stepward.vault.detectors import TOKEN
from stepward.vault.sealer import Sealer

#: More values than this are packed when they are stored, and are looked up by reading all that the family has.
_MANY = 100
#: The first look-up reads so many, which is all that most runs have.
_FIRST_PAGE = 32
#: A reader that may write gives so many of the values that it finds in packs an item of their own.
_UNPACKED = 8
#: Packs sort before this: the first release's by a hash, and then the others by their time.
_SINGLE = "token#"
_PACK_CHARS = 100_000
_VALUE_CHARS = 250_000
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")


def is_depositable(ciphertexts: Mapping[str, str]) -> bool:
    return all(
        TOKEN.fullmatch(token) and _BASE64.fullmatch(ciphertext) and len(token) + len(ciphertext) <= _VALUE_CHARS
        for token, ciphertext in ciphertexts.items()
    )


def unwrap(aws: Aws, root: str, wrapped: bytes) -> bytes:
    key: bytes = aws.client("kms").decrypt(CiphertextBlob=wrapped, EncryptionContext={"stepward": root})["Plaintext"]
    return key


class Vault:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self.table = Table(aws, aws.settings.vault_table, "vault")

    def create(self, root: str, detectors: list[Any]) -> Sealer:
        """Give a new run its key. Of two starts with one idempotency key, the second takes the first one's."""
        request = {"KeyId": self._aws.settings.key_id, "KeySpec": "AES_256", "EncryptionContext": {"stepward": root}}
        key = self._aws.client("kms").generate_data_key(**request)
        item = {"pk": f"key#{root}", "sk": "key", "wrapped_key": key["CiphertextBlob"]}
        if self.table.put(item, "attribute_not_exists(pk)"):
            return Sealer(lambda: key["Plaintext"], detectors, {})
        return self.sealer(root, detectors)

    def wrapped_key(self, root: str) -> bytes:
        item = self.table.get(pk=f"key#{root}", sk="key")
        if item is None:
            raise Refusal(410, "erased", "this run's personal data has been erased")
        return bytes(item["wrapped_key"])

    def sealer(self, root: str, detectors: list[Any]) -> Sealer:
        return Sealer(lambda: unwrap(self._aws, root, self.wrapped_key(root)), detectors, _Ciphertexts(self, root))

    def ciphertexts(self, root: str) -> Mapping[str, str]:
        """For a Lambda that may write to the vault."""
        return _Ciphertexts(self, root, unpacks=_UNPACKED)

    def deposit(self, root: str, fresh: Mapping[str, str]) -> None:
        now = timestamp(self._aws.now())
        singles = ((f"{_SINGLE}{token}", {token: ciphertext}) for token, ciphertext in fresh.items())
        packs = ((f"pack#{now}#{sha256(''.join(pack))[:32]}", pack) for pack in _packs(fresh))
        for name, values in singles if len(fresh) <= _MANY else packs:
            item = {"pk": f"values#{root}", "sk": name, "ciphertexts": dumps(values)}
            self.table.put(item, "attribute_not_exists(pk)")

    def deposit_unknown(self, root: str, offered: Mapping[str, str]) -> None:
        """A token that the vault has already keeps its value."""
        known = _Ciphertexts(self, root)
        self.deposit(root, {token: ciphertext for token, ciphertext in offered.items() if token not in known})

    def erase(self, root: str) -> None:
        self.table.delete({"pk": f"key#{root}", "sk": "key"})
        for item in self.table.query("pk = :pk", {"pk": f"values#{root}"}):
            self.table.delete({"pk": item["pk"], "sk": item["sk"]})


def _packs(values: Mapping[str, str]) -> Iterator[dict[str, str]]:
    pack, size = dict[str, str](), 0
    for token, ciphertext in values.items():
        if pack and size + len(token) + len(ciphertext) > _PACK_CHARS:
            yield pack
            pack, size = {}, 0
        pack[token], size = ciphertext, size + len(token) + len(ciphertext)
    yield pack


class _Ciphertexts(Mapping[str, str]):
    """Read as they are needed."""

    def __init__(self, vault: Vault, root: str, unpacks: int = 0) -> None:
        self._vault, self._root, self._unpacks = vault, root, unpacks
        self._singles: dict[str, str] = {}
        self._has_all_singles = False
        self._lookups = 0
        self._packed: dict[str, str] = {}
        self._packs = self._items("<", _SINGLE, page=2)

    def __getitem__(self, token: str) -> str:
        if token not in self._singles and not self._has_all_singles:
            self._look_up(token)
        if token in self._singles:
            return self._singles[token]
        while token not in self._packed and (pack := next(self._packs, None)) is not None:
            self._packed.update(pack)
        ciphertext = self._packed[token]
        if self._unpacks:
            self._unpacks, self._singles[token] = self._unpacks - 1, ciphertext
            self._vault.deposit(self._root, {token: ciphertext})
        return ciphertext

    def _look_up(self, token: str) -> None:
        self._lookups += 1
        if self._lookups > _MANY:
            self._singles, self._has_all_singles = dict(self._read(">", _SINGLE)), True
            return
        if self._lookups == 1:
            self._singles = dict(islice(self._read(">", _SINGLE, _FIRST_PAGE), _FIRST_PAGE))
            self._has_all_singles = len(self._singles) < _FIRST_PAGE
        if token not in self._singles and not self._has_all_singles and TOKEN.fullmatch(token) and len(token) < 200:
            self._singles.update(self._read("=", f"{_SINGLE}{token}"))

    def _items(self, test: str, name: str, page: int = 0) -> Iterator[dict[str, str]]:
        values = {"pk": f"values#{self._root}", "sk": name}
        for item in self._vault.table.query(f"pk = :pk AND sk {test} :sk", values, newest_first=True, page=page):
            yield json.loads(item["ciphertexts"])

    def _read(self, test: str, name: str, page: int = 0) -> Iterator[tuple[str, str]]:
        return (pair for item in self._items(test, name, page) for pair in item.items())

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self._read("<", "~")))

    def __len__(self) -> int:
        return sum(1 for _ in self)
