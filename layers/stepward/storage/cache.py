"""A small cache for a warm Lambda."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(dict[K, V]):
    """A dict that forgets its oldest entries, so that a warm Lambda's memory stays flat.

    It keeps `size` at most, and besides the newest no more than `weigh` gives a total of `heaviest` for.
    """

    def __init__(self, size: int, weigh: Callable[[V], int] | None = None, heaviest: int = 0) -> None:
        super().__init__()
        self._size, self._weigh, self._heaviest = size, weigh, heaviest

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        while len(self) > self._size or self._is_heavy():
            del self[next(iter(self))]

    def _is_heavy(self) -> bool:
        return self._weigh is not None and sum(map(self._weigh, list(self.values())[:-1])) > self._heaviest
