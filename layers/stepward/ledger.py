"""Records and their hash chain: all that is needed to verify a ledger, offline."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast

import rfc8785

from stepward.errors import FormatError
from stepward.formats import Json, upcast

if TYPE_CHECKING:
    from stepward.journal.facts import Fact

GENESIS = "0" * 64


class Record(TypedDict):
    """`docs/ledger.md` says what each field holds."""

    v: int
    run_id: str
    seq: int
    at: str
    type: str
    actor: str
    stage: str
    branch: str
    step: int
    epoch: int
    body: str
    snapshot: NotRequired[str]
    prev: str
    hash: str


def sha256(data: str | bytes) -> str:
    return hashlib.sha256(data.encode(errors="surrogatepass") if isinstance(data, str) else data).hexdigest()


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def canonical(value: Json) -> bytes:
    """The RFC 8785 form. A record holds only strings and small integers: its body is text, where anything fits."""
    return rfc8785.dumps(value)


def record_hash(record: Mapping[str, Any]) -> str:
    return sha256(canonical({key: value for key, value in record.items() if key != "hash"}))


def check_link(record: Mapping[str, Any], run_id: str, seq: int, prev: str) -> Record:
    """Raise `FormatError` unless `record` is the untouched successor of the record whose hash is `prev`."""
    upcast("record", record)
    if record.get("seq") != seq:
        raise FormatError(f"record {seq} is missing or out of order")
    if record.get("run_id") != run_id:
        raise FormatError(f"record {seq} belongs to another run")
    try:
        intact = record.get("hash") == record_hash(record)
    except rfc8785.CanonicalizationError:
        intact = False
    if not intact:
        raise FormatError(f"record {seq} does not match its hash")
    if record.get("prev") != prev:
        raise FormatError(f"record {seq} does not follow the record before it")
    return cast(Record, record)


def verified(records: Iterable[Mapping[str, Any]]) -> Iterator[Record]:
    """Yield a run's records from its first, and raise `FormatError` at the first bad one."""
    run_id, prev = "", GENESIS
    for seq, record in enumerate(records):
        run_id = run_id or record.get("run_id", "")
        yield check_link(record, run_id, seq, prev)
        prev = record["hash"]


def facts_of(record: Mapping[str, Any]) -> list["Fact"]:
    """What a record says happened, in order and in the current format."""
    facts: list[Fact] = json.loads(upcast("record", record)["body"])
    return facts


def flattened(facts: Iterable["Fact"]) -> Iterator["Fact"]:
    """The facts, with those that a fork inherited in place of their wrapper."""
    for fact in facts:
        yield from fact["facts"] if fact["type"] == "inherited" else (fact,)
