"""The most that the calls of a tool can add up to. Only a `Limit` or a `OncePer` that nobody can waive is a bound."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Literal, TypedDict

from stepward.invariants import Tally
from stepward.values.plain import EXACT, decimal_text
from stepward_infra.compiler.invariants.types import Type, at, flat

Unbounded = Literal["unbounded"]


class Ceiling(TypedDict):
    invariant: str
    #: A decimal.
    most: str
    #: A scope, or the arguments that make a key.
    per: str | list[str]
    #: Seconds, or None for ever.
    within: float | None
    #: The argument's declared maximum, where `most` is that times a number of calls.
    each_call: str | None
    #: The other tools that draw on the same sum.
    shared_with: list[str]
    #: A person can let a breach through.
    asks: bool


class Most(TypedDict):
    #: The argument that is summed, or None for the number of calls.
    of: str | None
    in_a_run: Ceiling | Unbounded
    #: However many runs are started.
    in_a_window: list[Ceiling] | Unbounded
    #: Those that bound neither: they ask a person, or hold for one key, or for one run in one window.
    other_ceilings: list[Ceiling]
    #: A ceiling rests on the argument's maximum, and nothing stops an amount far below zero.
    may_be_negative: bool


def most(tool: str, types: list[Type], path: str | None, tallies: Sequence[Tally]) -> Most:
    amounts = flat(at(types, path)) if path else []
    ceilings = list(_ceilings(tool, path, _largest(amounts), tallies))
    firm = [each for each in ceilings if not each["asks"] and isinstance(each["per"], str)]
    in_a_run = [each for each in firm if each["within"] is None]
    in_a_window = [each for each in firm if each["per"] != "run"]
    is_signed = not all(each.has_floor for each in amounts) and all(
        each.of[tool] != path or each.asks for each in tallies
    )
    return Most(
        of=path,
        in_a_run=min(in_a_run, key=lambda each: Decimal(each["most"])) if in_a_run else "unbounded",
        in_a_window=in_a_window or "unbounded",
        other_ceilings=[each for each in ceilings if each not in (*in_a_run, *in_a_window)],
        may_be_negative=is_signed and any(each["each_call"] is not None for each in ceilings),
    )


def _largest(amounts: list[Type]) -> Decimal | None:
    """The most that one call can hold. An amount that may be None has no most: a tool may take that to mean all."""
    known = [each.most for each in amounts if each.most is not None]
    return max(known) if known and len(known) == len(amounts) else None


def _ceilings(tool: str, path: str | None, largest: Decimal | None, tallies: Sequence[Tally]) -> Iterator[Ceiling]:
    for tally in tallies:
        summed, calls = tally.of[tool], Decimal(int(tally.most))
        if summed == path:
            ceiling, each_call = tally.most if path else calls, None
        elif summed is None and largest is not None:
            ceiling, each_call = EXACT.multiply(calls, largest), decimal_text(largest)
        else:
            continue
        yield Ceiling(
            invariant=tally.name,
            most=decimal_text(ceiling),
            per=tally.per if isinstance(tally.per, str) else list(tally.per),
            within=tally.within,
            each_call=each_call,
            shared_with=[other for other in tally.tools if other != tool],
            asks=tally.asks,
        )
