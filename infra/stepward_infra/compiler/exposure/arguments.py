"""Which of a tool's arguments its caller is free to choose, and which keys it can get round by spelling."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypedDict

from stepward.invariants import After, Invariant, Tally
from stepward.shapes.tree import MAPPINGS
from stepward_infra.compiler.invariants.types import Type, at, flat, parts


class Tie(TypedDict):
    """What an `After` asks of an argument. `path` is the evidence's argument for "same", and else in its result."""

    invariant: str
    how: Literal["equal", "same", "at_most"]
    evidence: str
    path: str
    #: A person can let a breach through.
    asks: bool


class Argument(TypedDict):
    name: str
    #: Whether nothing but its type, or a cap, limits the caller's choice.
    free: bool
    ties: list[Tie]


class FreeKey(TypedDict):
    invariant: str
    argument: str


def leaves(types: list[Type], path: str = "", above: tuple[int, ...] = ()) -> Iterator[str]:
    """The path of each argument, or of each field of one that has only declared fields."""
    held = [each for each in flat(types) if each.kind != "null"]
    names = dict.fromkeys(name for each in held for name in each.fields())
    if path and (not held or any(not each.fields() or each.others() or id(each.node) in above for each in held)):
        yield path
        return
    for name in names:
        below = f"{path}.{name}" if path else name
        yield from leaves(at(types, name), below, (*above, *(id(each.node) for each in held)))


def argument(path: str, invariants: Sequence[Invariant]) -> Argument:
    ties = [tie for each in invariants if isinstance(each, After) for tie in _ties(path, each)]
    return Argument(name=path, free=all(tie["asks"] or tie["how"] == "at_most" for tie in ties), ties=ties)


def _ties(path: str, after: After) -> Iterator[Tie]:
    """Without `returned`, `same` asks only that the caller has tried its choice on the evidence's tool first."""
    options: dict[Literal["equal", "same", "at_most"], dict[str, str]]
    options = {"equal": after.equal, "same": after.same if after.returned else {}, "at_most": after.at_most}
    for how, pairs in options.items():
        for ours, theirs in pairs.items():
            if f"{path}.".startswith(f"{ours}."):
                found = f"{theirs}{path.removeprefix(ours)}".lstrip(".")
                yield Tie(invariant=after.name, how=how, evidence=after.evidence, path=found, asks=after.asks)


def free_keys(types: list[Type], invariants: Sequence[Invariant]) -> Iterator[FreeKey]:
    for tally in (each for each in invariants if isinstance(each, Tally) and not isinstance(each.per, str)):
        for key in tally.per:
            spelt = (_is_free_text(types, path, invariants) for path in leaves(at(types, key), key))
            if _holds_a_list(types, key) or any(spelt):
                yield FreeKey(invariant=tally.name, argument=key)


def _holds_a_list(types: list[Type], key: str) -> bool:
    """A list makes another key once an item is moved, added or left out, however well each item is tied."""
    found = at(types, key)
    return any(each.varies_in_length for each in parts(found)) or any(each.times != 1 for each in found)


def _is_free_text(types: list[Type], path: str, invariants: Sequence[Invariant]) -> bool:
    """A check that `same` passes may itself ignore case or spaces, so only `equal` fixes a spelling."""
    if any(tie["how"] == "equal" and not tie["asks"] for tie in argument(path, invariants)["ties"]):
        return False
    return any(
        each.is_free_text or each.has_optional_zone or (each.others() and each.node["type"] not in MAPPINGS)
        for each in parts(at(types, path))
    )
