"""Finds known values in text, in time that grows with the text and not with how many there are.

Each spelling of a value is filed under its skeleton: its letters and digits, in one case. The text's own skeleton says
which spellings may be where, and only those patterns are compiled and tried, only there.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate

from stepward.vault.spellings import Spelling, skeleton

#: So many characters of a skeleton are compared, and so many of those say which lengths to look for.
_ANCHOR_CHARS = 48
_HEAD_CHARS = 3
#: Up to this many anchors, a search for each is quicker than a look at each place.
_FEW = 32


class Known:
    def __init__(self, spellings: Iterable[tuple[Spelling, str]]) -> None:
        """Each spelling comes with its value's token."""
        self._spellings = list(spellings)
        self._patterns: dict[str, re.Pattern[str]] = {}
        self._filed: defaultdict[str, list[int]] = defaultdict(list)
        for index, (spelling, _) in enumerate(self._spellings):
            for anchor in {each[:_ANCHOR_CHARS] for each in spelling.anchors}:
                self._filed[anchor].append(index)
        #: Those with no letter or digit.
        self._bare = self._filed.pop("", [])

    def finds(self, text: str) -> Iterator[tuple[int, int, str]]:
        """(start, end, token), for folded text. Of two values that are spelt alike, the first comes first."""
        for index in self._bare:
            spelling, token = self._spellings[index]
            yield from ((*match.span(), token) for match in self._compiled(spelling).finditer(text))
        if not (hits := sorted(self._hits(skeleton(text)))):
            return
        words = [word.span() for word in re.finditer(r"[^\W_]+", text)]
        firsts = [0, *accumulate(end - start for start, end in words)]
        ends: dict[int, int] = {}
        for index, place in hits:
            word = bisect_right(firsts, place) - 1
            at, (spelling, token) = words[word][0] + place - firsts[word], self._spellings[index]
            for start in range(max(ends.get(index, 0), at - spelling.lead), at + 1):
                if match := self._compiled(spelling).match(text, start):
                    ends[index] = match.end()
                    yield start, match.end(), token
                    break

    def _hits(self, bones: str) -> Iterator[tuple[int, int]]:
        """(spelling, place in the skeleton)"""
        if len(self._filed) <= _FEW:
            for anchor, indexes in self._filed.items():
                place = -1
                while (place := bones.find(anchor, place + 1)) >= 0:
                    yield from ((index, place) for index in indexes)
            return
        for size, lengths in self._lengths.items():
            for place in range(len(bones)):
                for length in lengths.get(bones[place : place + size], ()):
                    if (anchor := bones[place : place + length]) in self._filed and len(anchor) == length:
                        yield from ((index, place) for index in self._filed[anchor])

    @cached_property
    def _lengths(self) -> dict[int, dict[str, set[int]]]:
        """By the size of a head, and then by the head: the lengths of the anchors that begin with it."""
        lengths: dict[int, dict[str, set[int]]] = {}
        for anchor in self._filed:
            head = anchor[:_HEAD_CHARS]
            lengths.setdefault(len(head), {}).setdefault(head, set()).add(len(anchor))
        return lengths

    def _compiled(self, spelling: Spelling) -> re.Pattern[str]:
        if spelling.pattern not in self._patterns:
            self._patterns[spelling.pattern] = re.compile(spelling.pattern, re.I)
        return self._patterns[spelling.pattern]
