"""Holding a call to a `OncePer` or a `Limit`. This only checks: the reservation is made when its grant is opened."""

from collections.abc import Callable
from decimal import Decimal

from stepward.engine.arguments import Candidate
from stepward.errors import InvalidValue
from stepward.formats import Json, dumps
from stepward.invariants import OncePer, Tally
from stepward.journal.invariants import Reservation
from stepward.journal.state import Run
from stepward.shapes.exact import digest, written, written_pairs
from stepward.shapes.values import canonical
from stepward.values.plain import EXACT, total
from stepward.values.visible import duration
from stepward.vault.detectors import TOKEN

#: The sum that all runs have reserved under a key, in its window.
Used = Callable[[Reservation], Decimal]


class TallyCheck:
    """Checks the calls of one batch in order, counting each as run for those after it."""

    def __init__(self, run: Run, used: Used) -> None:
        self._run, self._used = run, used
        self._sums: dict[tuple[str, str], Decimal] = {}

    def check(self, tally: Tally, candidate: Candidate) -> tuple[Reservation, list[str]]:
        """What the call would reserve, and its breach, if it has one."""
        argument, key, once = tally.of[candidate.call["name"]], self._key(tally, candidate), isinstance(tally, OncePer)
        scope = "once" if once else tally.per if isinstance(tally.per, str) else "arguments"
        amount = Decimal(1) if argument is None else candidate.amount(argument)
        reservation = Reservation(
            invariant=tally.name,
            scope=scope,
            key=digest([scope, key]),
            per={name: written(value) for name, value in key.items()},
            amount=str(amount),
            most=str(tally.most),
            within=tally.within,
        )
        if self._run.tenant and scope != "deployment":
            reservation["tenant"] = self._run.tenant
        place = tally.name, reservation["key"]
        used = self._sums[place] if place in self._sums else self._used(reservation)
        self._sums[place] = total(used, amount)
        if self._sums[place] <= tally.most:
            return reservation, []
        # An approval is for this duplicate, and not for one more. Past a limit, it is for this call's whole amount.
        reservation["most"] = str(self._sums[place]) if once else None
        return reservation, [_repeated(key, used) if once else _over(tally, argument, amount, used)]

    def _key(self, tally: Tally, candidate: Candidate) -> Json:
        if isinstance(tally.per, str):
            whose = {"run": self._run.root, "principal": self._run.principal, "tenant": self._run.tenant}
            return {tally.per: whose[tally.per]} if tally.per in whose else {}
        key = candidate.whole(tally.per)
        for name, value in key.items():
            if TOKEN.search(dumps(canonical(value)[0])):
                raise InvalidValue(f"{name} holds a vault token, which cannot be compared with those of other runs")
        return key


def _repeated(key: Json, used: Decimal) -> str:
    return f"there {'has been a call' if used == 1 else f'have been {used} calls'} with {written_pairs(key)} already"


def _over(tally: Tally, argument: str | None, amount: Decimal, used: Decimal) -> str:
    """What is left of a limit that callers share would tell one of them about the others."""
    per = tally.per if isinstance(tally.per, str) else " and ".join(tally.per)
    limit = f"{written(tally.most)} for each {per}{f' in {duration(tally.within)}' if tally.within else ''}"
    if argument is None:
        return f"another call would pass the limit of {limit}"
    room = f"{written(used)} used" if used > tally.most else f"{written(EXACT.subtract(tally.most, used))} left"
    left = f" ({room})" if tally.per in ("run", "principal") else ""
    return f"{argument} {written(amount)} would pass the limit of {limit}{left}"
