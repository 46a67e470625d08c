"""Briefs: showing a run without reading all of its large records.

A body that goes to S3 has a brief beside it. That holds the facts which a run's JSON shows, with an excerpt of each
long value and where in the body the whole is. A brief is outside the chain, so it is only shown: nothing is decided
from it.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypedDict, cast

from stepward import ledger
from stepward.errors import FormatError
from stepward.formats import FORMAT, Json, dumps, upcast
from stepward.journal.facts import Fact
from stepward.journal.fold import shown_in
from stepward.limits import WINDOW
from stepward.storage.aws import Aws
from stepward.views.sizes import LONG_BYTES, Unread, as_excerpt, sent_bytes

_MAY_BE_LONG = ("text", "name", "args", "data")
_SHORT = ("type", "branch", "files", "n", "call_id", "status", "handoff", "unstored", "tries")


class Cut(TypedDict):
    """A value of the brief's fact at `index`: its size in an answer, and its bytes in the body."""

    index: int
    name: str
    size: int
    start: int
    end: int
    sha256: str


class _Stored(Unread):
    key: str
    cut: Cut


class Briefs:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    def put(self, body_key: str, body: str, facts: Iterable[Fact]) -> None:
        self._aws.put_object(f"{body_key}.brief", dumps(_brief(body, facts)).encode())

    def facts(self, body_key: str) -> list[Fact] | None:
        """None if the record was written by a release that left no brief."""
        data = self._aws.find_object(f"{body_key}.brief")
        try:
            return None if data is None else _facts(body_key, upcast("brief", json.loads(data)))
        except (ValueError, LookupError, TypeError, AttributeError):
            return None  # the body itself can still be read, and checked

    @staticmethod
    def facts_from(body_key: str, record: ledger.Record) -> list[Fact]:
        return _facts(body_key, _brief(record["body"], ledger.facts_of(record)))

    def read(self, values: Sequence[_Stored]) -> list[Any]:
        """The whole of each. Those that lie close together take one request."""
        found: dict[tuple[str, int], Any] = {}
        for group in _neighbours(values):
            key, first = group[0].key, group[0].cut["start"]
            data, _ = self._aws.get_range(key, first, max(each.cut["end"] for each in group) - first)
            for cut in (each.cut for each in group):
                text = data[cut["start"] - first : cut["end"] - first]
                if ledger.sha256(text) != cut["sha256"]:
                    raise FormatError(f"the object {key} does not match its hash")
                found[key, cut["start"]] = json.loads(text)
        return [found[each.key, each.cut["start"]] for each in values]


def shown(facts: Iterable[Fact]) -> list[Fact]:
    """What a run's JSON needs of a record. A fork's first has all its past, of which the oldest can never be shown."""
    kept, counts = list[Any](), Counter[str]()
    for fact in reversed(list(ledger.flattened(facts))):
        if (array := shown_in(fact)) and counts[array] < 2 * WINDOW:  # a call may have two results
            counts[array] += 1
            kept.append({name: value for name, value in fact.items() if name in (*_SHORT, *_MAY_BE_LONG)})
            if fact["type"] == "model_response":
                kept[-1]["calls"] = [{"name": "", "args": None}]  # only that it made some
    return kept[::-1]


def _brief(body: str, facts: Iterable[Fact]) -> Json:
    raw, kept, cuts, floor = body.encode(), cast(list[Json], shown(facts)), list[Cut](), 0
    for index, fact in enumerate(kept):
        starts = []
        for name in _MAY_BE_LONG:
            if (size := sent_bytes(value := fact.get(name))) > LONG_BYTES and (found := _located(value, raw, floor)):
                start, text = found
                where = {"start": start, "end": start + len(text), "sha256": ledger.sha256(text)}
                cuts.append(cast(Cut, {"index": index, "name": name, "size": size, **where}))
                fact[name] = as_excerpt(value)
                starts.append(start)
        floor = min(starts, default=floor)
    return {"v": FORMAT, "facts": kept, "cuts": cuts}


def _located(value: Any, raw: bytes, floor: int) -> tuple[int, bytes] | None:
    """A fact that has a lone surrogate anywhere is written all in ASCII."""
    for ascii_only in (False, True):
        text = json.dumps(value, separators=(",", ":"), ensure_ascii=ascii_only).encode(errors="surrogatepass")
        if (start := raw.find(text, floor)) >= 0:
            return start, text
    return None


def _facts(body_key: str, brief: Json) -> list[Fact]:
    for cut in brief["cuts"]:
        fact = brief["facts"][cut["index"]]
        fact[cut["name"]] = value = _Stored(fact[cut["name"]])
        value.size, value.key, value.cut = cut["size"], body_key, cut
    return cast(list[Fact], brief["facts"])


def _neighbours(values: Iterable[_Stored]) -> Iterator[list[_Stored]]:
    group: list[_Stored] = []
    for each in sorted(values, key=lambda each: (each.key, each.cut["start"])):
        if group and (each.key != group[-1].key or each.cut["start"] - group[-1].cut["end"] > LONG_BYTES):
            yield group
            group = []
        group.append(each)
    if group:
        yield group
