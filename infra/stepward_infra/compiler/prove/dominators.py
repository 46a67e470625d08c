"""Dominators by Lengauer and Tarjan's algorithm, with path compression: O(E log V), and no recursion."""

from collections.abc import Sequence


class Dominators:
    """Node `a` dominates `b` if every path from `root` to `b` includes `a`. Nodes are indexes into `successors`."""

    def __init__(self, successors: Sequence[Sequence[int]], root: int) -> None:
        self._number, parent, predecessors = _search(successors, root)
        immediate = _immediate(parent, predecessors)
        # Give each subtree of the dominator tree a range, so that a query is one comparison. A node's dominator
        # always has the lower number, so neither pass needs the tree's edges.
        count = len(parent)
        self._size, self._start, free = [1] * count, [0] * count, [1] * count
        for node in range(count - 1, 0, -1):
            self._size[immediate[node]] += self._size[node]
        for node in range(1, count):
            self._start[node] = free[immediate[node]]
            free[immediate[node]] += self._size[node]
            free[node] = self._start[node] + 1

    def reaches(self, node: int) -> bool:
        return node in self._number

    def dominates(self, a: int, b: int) -> bool:
        """False if either is out of the root's reach."""
        if a not in self._number or b not in self._number:
            return False
        a, b = self._number[a], self._number[b]
        return self._start[a] <= self._start[b] < self._start[a] + self._size[a]


def _search(successors: Sequence[Sequence[int]], root: int) -> tuple[dict[int, int], list[int], list[list[int]]]:
    """Number the nodes depth first. The parents and predecessors are given by those numbers."""
    number, parent = {root: 0}, [0]
    predecessors: list[list[int]] = [[]]
    stack = [(0, iter(successors[root]))]
    while stack:
        current, rest = stack[-1]
        for node in rest:
            if node in number:
                predecessors[number[node]].append(current)
            else:
                number[node] = len(parent)
                parent.append(current)
                predecessors.append([current])
                stack.append((number[node], iter(successors[node])))
                break
        else:
            stack.pop()
    return number, parent, predecessors


def _immediate(parent: list[int], predecessors: list[list[int]]) -> list[int]:
    count = len(parent)
    semi, label = list(range(count)), list(range(count))
    ancestor, immediate = [-1] * count, [0] * count
    buckets: list[list[int]] = [[] for _ in range(count)]

    def lowest(node: int) -> int:
        """The node with the least semidominator on the forest's path above `node`, which this compresses."""
        path, top = [], node
        while ancestor[top] >= 0 and ancestor[ancestor[top]] >= 0:
            path.append(top)
            top = ancestor[top]
        for each in reversed(path):
            above = ancestor[each]
            if semi[label[above]] < semi[label[each]]:
                label[each] = label[above]
            ancestor[each] = ancestor[above]
        return label[node]

    for node in range(count - 1, 0, -1):
        semi[node] = min(semi[lowest(each)] for each in predecessors[node])
        buckets[semi[node]].append(node)
        ancestor[node] = parent[node]
        while buckets[parent[node]]:
            waiting = buckets[parent[node]].pop()
            low = lowest(waiting)
            immediate[waiting] = low if semi[low] < semi[waiting] else parent[node]
    for node in range(1, count):
        if immediate[node] != semi[node]:
            immediate[node] = immediate[immediate[node]]
    return immediate
