"""Hashes under a secret of the deployment's, for what must be recognised after it has been deleted."""

import hmac
import secrets

from stepward.storage.aws import Aws, Table

#: How the secret's partition key begins, which is what IAM tests.
OWNER = "hashing"


class Hashing:
    def __init__(self, aws: Aws) -> None:
        self._table = Table(aws, aws.settings.vault_table, "vault")
        self._secret = b""

    def of(self, text: str) -> str:
        self._secret = self._secret or self._read_secret()
        return hmac.digest(self._secret, text.encode(), "sha256").hex()[:32]

    def _read_secret(self) -> bytes:
        """Whoever needs it first makes it. It never changes."""
        where = {"pk": f"{OWNER}#invariants", "sk": "key"}
        while not (item := self._table.get(**where)):
            self._table.put({**where, "secret": secrets.token_bytes(32)}, "attribute_not_exists(pk)")
        return bytes(item["secret"])
