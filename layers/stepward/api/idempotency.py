"""Idempotency keys: what each names, and how a repeat is told from another request."""

import json
import secrets
from typing import Any

from stepward import ledger
from stepward.api.callers import Caller
from stepward.errors import BadInput
from stepward.formats import dumps
from stepward.vault.sealer import Sealer


def new_run_id(identity: str, key: str | None) -> str:
    """One caller's idempotency key always names the same run, and never another caller's."""
    return "r" + (ledger.sha256(dumps([identity, key]))[:26] if key else secrets.token_hex(13))


def key_hash(caller: Caller, key: str) -> str:
    """How a run remembers the idempotency key of a message or a signal."""
    return ledger.sha256(dumps([caller.principal, key]))[:16]


def fingerprint(sealer: Sealer, request: Any) -> str:
    return sealer.mac(json.dumps(request, sort_keys=True))


def require_same_request(stored: str, sent: str) -> None:
    if stored != sent:
        raise BadInput("idempotency_key_reused", "this Idempotency-Key was first used with another request")
