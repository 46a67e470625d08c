"""The vault table: a wrapped key for each family of runs, and the ciphertexts under it. Both are outside the chain."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from stepward.errors import Refusal
from stepward.formats import dumps
from stepward.ledger import sha256
from stepward.storage.aws import Aws, Table
from stepward.vault.detectors import TOKEN
from stepward.vault.sealer import Sealer

_ITEM_CHARS = 100_000
#: One more value of this size still leaves an item under DynamoDB's 400 KB.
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
        return Sealer(lambda: unwrap(self._aws, root, self.wrapped_key(root)), detectors, self.ciphertexts(root))

    def ciphertexts(self, root: str) -> Mapping[str, str]:
        return _Ciphertexts(self.table, root)

    def deposit(self, root: str, fresh: Mapping[str, str]) -> None:
        """Few items for many values, each named by its tokens, so that repeating a deposit adds nothing."""
        batch: dict[str, str] = {}
        size = 0
        for count, (token, ciphertext) in enumerate(fresh.items(), 1):
            batch[token] = ciphertext
            size += len(token) + len(ciphertext)
            if size > _ITEM_CHARS or count == len(fresh):
                item = {"pk": f"values#{root}", "sk": sha256("".join(batch))[:32]}
                self.table.put({**item, "ciphertexts": dumps(batch)}, "attribute_not_exists(pk)")
                batch, size = {}, 0

    def deposit_unknown(self, root: str, offered: Mapping[str, str]) -> None:
        """A token that the vault has already keeps its value."""
        known = self.ciphertexts(root)
        self.deposit(root, {token: ciphertext for token, ciphertext in offered.items() if token not in known})

    def erase(self, root: str) -> None:
        self.table.delete({"pk": f"key#{root}", "sk": "key"})
        for item in self.table.query("pk = :pk", {"pk": f"values#{root}"}):
            self.table.delete({"pk": item["pk"], "sk": item["sk"]})


class _Ciphertexts(Mapping[str, str]):
    """Read when first needed."""

    def __init__(self, table: Table, root: str) -> None:
        self._table, self._root = table, root

    @cached_property
    def _all(self) -> dict[str, str]:
        items = self._table.query("pk = :pk", {"pk": f"values#{self._root}"})
        return {token: value for item in items for token, value in json.loads(item["ciphertexts"]).items()}

    def __getitem__(self, token: str) -> str:
        return self._all[token]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)
