"""Hashes under a secret of the deployment's, for what must be recognised after it has been deleted."""

import hmac
import secrets
from functools import cached_property

from stepward.storage.aws import Aws, Table

#: How the secret's partition key begins, which is what IAM tests.
OWNER = "hashing"


class Hashing:
    def __init__(self, aws: Aws) -> None:
        self._table = Table(aws, aws.settings.vault_table, "vault")

    def of(self, text: str) -> str:
        return hmac.digest(self._secret, text.encode(), "sha256").hex()[:32]

    @cached_property
    def _secret(self) -> bytes:
        """Whoever needs it first makes it. It never changes."""
        where = {"pk": f"{OWNER}#invariants", "sk": "key"}
        while not (item := self._table.get(**where)):
            self._table.put({**where, "secret": secrets.token_bytes(32)}, "attribute_not_exists(pk)")
        return bytes(item["secret"])
