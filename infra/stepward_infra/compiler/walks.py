"""The one search of a graph that the readers and the checks share. Each prover keeps its own."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def reachable(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> list[T]:
    """`starts` and all that `following` leads to from them, once each and nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:  # grows as it is walked
        fresh = [each for each in dict.fromkeys(following(node)) if each not in seen]
        seen.update(fresh)
        found += fresh
    return found
