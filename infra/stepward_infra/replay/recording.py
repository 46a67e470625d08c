"""A verified ledger, as a replay reads it: the beats to play, the events to expect, and the answers to give."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, cast

from stepward import ledger
from stepward.formats import Json, dumps
from stepward.journal.fold import fold
from stepward.journal.state import Run
from stepward.vault.detectors import TOKEN
from stepward_infra.replay.events import Events

WORKERS = ("model", "stage")


@dataclass(frozen=True)
class Beat:
    """One record, and its time. `turn` is its place in the order of all runs' beats."""

    record: ledger.Record
    facts: list[Json]
    at: float
    turn: float

    def fact(self, *types: str) -> Json:
        """Its first fact of one of these types, or an empty one."""
        return next((fact for fact in self.facts if fact["type"] in types), {})


class Recording:
    def __init__(self, records: Sequence[ledger.Record]) -> None:
        self.records, self.run, self.events = records, Run(records[0]["run_id"]), Events()
        #: Calls that got no further try, whatever their effect, because the run was ending or its execution was lost.
        self.given_up: set[str] = set()
        for record in records:
            fold(self.run, record)
            if self.run.closing or self.run.ending or record["type"] not in ("policy", *WORKERS):
                facts = ledger.facts_of(record)
                self.given_up |= {fact["call_id"] for fact in facts if fact["type"] == "outcome_unknown"}
            list(self.events.read(record))
        self._seqs = {lane: [event.seq for event in events] for lane, events in self.events.lanes.items()}
        self._facts = cast(list[list[Json]], [ledger.facts_of(record) for record in records])
        #: With those that a fork inherited.
        self.facts = cast(list[Json], list(ledger.flattened(cast(Any, (f for each in self._facts for f in each)))))

    def due(self, lane: str, seq: int) -> int:
        """How many events the lane had had, once that record was written."""
        return bisect_right(self._seqs.get(lane, []), seq)

    def beats(self, not_before: float = 0) -> list[Beat]:
        """In the ledger's order, except that a worker comes where it began, which may be before a pause or a cancel."""
        beats, latest, routed = list[Beat](), not_before, dict[str, float]()
        for record, facts in zip(self.records, self._facts, strict=True):
            at, lane = datetime.fromisoformat(record["at"]).timestamp(), record["branch"]
            latest = max(latest, at)  # each writer has its own clock
            turn = max(at, routed.get(lane, 0), routed.get("", 0)) if record["type"] in WORKERS else latest
            if record["type"] == "policy":
                routed[lane] = latest
            beats.append(Beat(record, facts, at, turn))
        return sorted(beats, key=lambda beat: beat.turn)

    @cached_property
    def results(self) -> dict[str, Json]:
        """By call id, what its tool's Lambda left. An operator's resolution is a request."""
        finished = (fact for fact in self.facts if fact["type"] in ("tool_result", "outcome_unknown"))
        from_tools = (fact for fact in finished if "ms" in fact or fact["type"] == "outcome_unknown")
        return {fact["call_id"]: fact for fact in from_tools}

    @cached_property
    def deadlines(self) -> set[float]:
        return {round(fact["until"], 3) for fact in self.facts if fact["type"] == "waiting"}

    @cached_property
    def tokens(self) -> dict[str, str]:
        """Each token of the run's vault, and the type of the fact that first held it. Those it refused are left out."""
        found, calls, forged = dict[str, str](), dict[str, Any](), set[str]()
        for fact in self.facts:
            for token in TOKEN.findall(dumps(fact)):
                found.setdefault(token, fact["type"])
            if fact["type"] in ("model_response", "requested"):
                calls |= {call["id"]: call["args"] for call in fact.get("calls", ())}
            if fact.get("decision") == "invalid" and "does not belong to this run" in fact["reason"]:
                forged.update(TOKEN.findall(dumps(calls.get(fact["call_id"]))))
        used = {token for fact in self.facts if fact["type"] == "decision" for token in fact.get("tokens", ())}
        doubtful = ("model_response", "message")
        return {
            token: first
            for token, first in found.items()
            if token in used or token not in forged or first not in doubtful
        }

    def places(self) -> Iterator[tuple[int, str, int]]:
        """For each record: how many events the run had had, its type, and how many such records came before it."""
        before = Counter[tuple[int, str]]()
        for record in self.records:
            place = sum(self.due(lane, record["seq"]) for lane in self._seqs), record["type"]
            yield *place, before[place]
            before[place] += 1
