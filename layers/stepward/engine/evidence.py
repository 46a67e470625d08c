"""Holding a call to an `After`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from functools import cached_property

from stepward.engine.arguments import Candidate
from stepward.engine.step import Step
from stepward.errors import InvalidValue
from stepward.formats import Json, dumps
from stepward.invariants import After
from stepward.journal.facts import Fact
from stepward.journal.fold import apply
from stepward.journal.history import excerpt
from stepward.journal.invariants import Attests, Evidence, Ran, Rests, Shown
from stepward.journal.state import Run, count_call
from stepward.shapes.exact import as_number, digest, matches, written, written_pairs
from stepward.shapes.values import canonical
from stepward.values.paths import items_of
from stepward.values.plain import EXACT, total
from stepward.values.visible import duration

#: The facts of a run's records, through this `seq`.
History = Callable[[str, int], list[Fact]]

_SHOWN_CHARS = 1000


def attests(step: Step, afters: Sequence[After], candidate: Candidate) -> Iterator[Attests]:
    """What a call is to be evidence for. One that lacks a `same` argument is evidence for nothing."""
    for after in afters:
        if after.evidence == candidate.call["name"] and not step.manifest.tools.keys().isdisjoint(after.tools):
            with suppress(InvalidValue):
                key = _key(after, candidate.whole(after.same.values()))
                yield Attests(invariant=after.name, key=key, paths=after.paths)


def _key(after: After, theirs: Json) -> str:
    """A deploy that changes what the invariant reads, or counts, makes old evidence worthless."""
    return digest([after.name, after.evidence, after.same, after.paths, after.at_most, theirs])


class EvidenceCheck:
    """Checks the calls of one batch in order, counting each as run for those after it."""

    def __init__(self, step: Step, history: History) -> None:
        self._step, self._history = step, history
        #: By key: the calls that rest on it and have not finished.
        self._unfinished: dict[str, Ran] = {}
        for call in (call for lane in step.run.lanes.values() for call in lane.calls_in("dispatched", "unknown")):
            for rests in call.get("evidence", ()):
                count_call(self._unfinished, rests["key"], rests["amounts"])

    def check(self, after: After, candidate: Candidate, judged_at: float) -> tuple[Rests, list[str]]:
        """What the call rests on, and each way in which it breaches the invariant."""
        ours = candidate.whole(after.same)
        theirs = {other: ours[name] for name, other in after.same.items()}
        wanted = {name: candidate.each(name) for name in after.equal}
        amounts = {name: str(candidate.amount(name)) for name in after.at_most}
        rests = Rests(invariant=after.name, key=_key(after, theirs), amounts=amounts)
        subject = f"{after.evidence}({written_pairs(theirs)})" if theirs else after.evidence
        evidence = self._latest(after.name, rests["key"])
        count_call(self._unfinished, rests["key"], amounts)
        if evidence is None:
            return rests, [f"call {subject} first, and wait for its result"]
        if evidence["values"] is None:
            return rests, [f"the latest call of {subject} gave no result to go by"]
        rests["on"] = _shown(after, theirs, evidence, evidence["values"])
        counts = [evidence["used"], self._unfinished[rests["key"]]]
        room = _room(after, rests, counts, evidence["values"])
        if room:
            rests["on"]["left"] = {name: written(max(Decimal(0), left)) for name, left in room.items()}
        breaches = [
            *_stale(after, subject, judged_at - evidence["at"]),
            *_different(after, subject, wanted, evidence["values"]),
            *_used_up(after, subject, rests, counts, room),
        ]
        return rests, breaches

    def _latest(self, invariant: str, key: str) -> Evidence | None:
        run = self._step.run
        if key not in run.evidence.get(invariant, {}) and invariant in run.evidence_dropped:
            run = self._unabridged
        return run.evidence.get(invariant, {}).get(key)

    @cached_property
    def _unabridged(self) -> Run:
        """The run's state keeps only recent evidence, so that its size is flat. The journal has the rest."""
        run, draft = Run(self._step.run.run_id, evidence_kept=None), self._step.draft
        for fact in (*self._history(run.run_id, draft.seq - 1), *deepcopy(draft.facts)):
            apply(run, fact)
        return run


def _stale(after: After, subject: str, age: float) -> Iterator[str]:
    if after.within is not None and age > after.within:
        yield f"the latest call of {subject} is more than {duration(after.within)} old"


def _different(after: After, subject: str, wanted: Json, values: Json) -> Iterator[str]:
    for path, value in after.returned.items():
        if not values[path] or not all(matches(value, each) for each in values[path]):
            yield f"{subject} did not return {written(value)}{_at(path)}"
    for name, path in after.equal.items():
        offered = items_of(values[path])
        if strays := [value for value in wanted[name] if not any(matches(value, each) for each in offered)]:
            yield f"{name} {written(strays[0])} is not what {subject} returned{_at(path)}"


def _room(after: After, rests: Rests, counts: list[Ran], values: Json) -> dict[str, Decimal]:
    """What the evidence leaves for this call, by each `at_most` argument that it bounds. `counts` include the call."""
    room = {}
    for name, path in after.at_most.items():
        if bounds := [number for number in map(as_number, items_of(values[path])) if number is not None]:
            spent = total(*(each["totals"].get(name, "0") for each in counts))
            room[name] = EXACT.subtract(total(max(bounds), rests["amounts"][name]), spent)
    return room


def _used_up(after: After, subject: str, rests: Rests, counts: list[Ran], room: dict[str, Decimal]) -> Iterator[str]:
    """`counts` include the call itself."""
    if after.uses is not None and sum(each["count"] for each in counts) > after.uses:
        yield f"each result of {subject} is good for {after.uses} call{'s' * (after.uses > 1)}, and this is one more"
    for name, path in after.at_most.items():
        if name not in room:
            yield f"{subject} returned no number{_at(path)}"
        elif (amount := Decimal(rests["amounts"][name])) > room[name]:
            left = written(max(Decimal(0), room[name]))
            yield f"{name} {written(amount)} is more than the {left} left of what {subject} returned{_at(path)}"


def _at(path: str) -> str:
    return f" at {path}" if path else ""


def _shown(after: After, theirs: Json, evidence: Evidence, values: Json) -> Shown:
    result = {path: _short(found[0] if len(found) == 1 else found) for path, found in values.items()}
    args = {name: _short(value) for name, value in canonical(theirs)[0].items()}
    return Shown(call_id=evidence["call_id"], name=after.evidence, args=args, result=result, at=evidence["at"])


def _short(value: object) -> object:
    return value if len(dumps(value)) <= _SHOWN_CHARS else excerpt(value, _SHOWN_CHARS)
