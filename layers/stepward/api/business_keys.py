"""A business key names the one run of a workflow that is about some thing, such as an invoice."""

import unicodedata

from stepward import ledger, limits
from stepward.formats import dumps
from stepward.journal.state import Run
from stepward.storage.aws import Aws
from stepward.storage.family import Family
from stepward.storage.journal import Journal


def normalised(key: str) -> str:
    """Two spellings that differ only in surrounding space or in Unicode form must not pay an invoice twice."""
    key = unicodedata.normalize("NFC", key.strip())
    if not key:
        raise ValueError("must not be blank")
    if len(key) > limits.KEY_CHARS:
        raise ValueError(f"may be {limits.KEY_CHARS} characters at most")
    if not key.isprintable():
        raise ValueError("must hold no control or invisible characters, and no space but the plain one")
    return key


def run_id_of(workflow: str, key: str, tenant: str = "") -> str:
    """What is hashed is an object. For an idempotency key it is an array, so none of those can name this run."""
    named = {"workflow": workflow, "key": normalised(key)} | ({"tenant": tenant} if tenant else {})
    return "r" + ledger.sha256(dumps(named))[:26]


def runs_with(aws: Aws, journal: Journal, workflow: str, key: str, tenant: str) -> list[Run]:
    """The run that has the key, and its forks. They come from the journal, so none is missed."""
    members = Family(aws, run_id_of(workflow, key, tenant)).members()
    return [run for member in members if (run := journal.load(member)).exists]
