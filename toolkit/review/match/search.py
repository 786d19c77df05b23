"""Grows a pairing of steps along the edges of two graphs, the best-founded pair first."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from heapq import heappop, heappush
from itertools import product

from attrs import frozen

from nnefkit.review.match.cost import NONE, Pair
from nnefkit.review.match.hashes import RADIUS, Edge, GraphHashes, grouped

Key = Callable[[GraphHashes, int], Hashable]

# These bound the work for one pair, which keeps the whole near-linear.
_NEIGHBOURS = 8
_LOOKAHEAD = 48
_SWEEPS = 3
_SMALL_GROUP = 9
# The score of equal steps with one common neighbour. Before anything weaker is believed, the
# search looks past steps that may have been added or removed.
_SURE = 5.0
_DOUBT = 3

_KEYS: list[Key] = [
    lambda side, n: (side.layer[n], side.above[RADIUS][n], side.below[RADIUS][n]),
    lambda side, n: (side.layer[n], side.below[RADIUS][n]),
    lambda side, n: (side.layer[n], side.above[RADIUS - 1][n], side.below[RADIUS - 1][n]),
    lambda side, n: (side.layer[n], side.above[0][n], side.below[0][n]),
    lambda side, n: side.layer[n],
    lambda side, n: side.below[RADIUS - 1][n],
    lambda side, n: side.below[0][n],
    lambda side, n: side.setting[n],
    lambda side, n: side.kind[n],
    lambda side, n: None,
]
_ANCHORS: list[Key] = [lambda side, n: (side.layer[n], side.above[RADIUS][n]), *_KEYS[1:5]]


@frozen
class SearchOptions:
    anchored: bool = False
    """Start also from steps that are unique on both sides."""
    past_gaps: bool = True
    """Look past steps that may have been added or removed."""
    cautious: bool = True
    """Do so before believing that one operation has replaced another."""
    allows: Callable[[int, int], bool] | None = None
    """Make only the pairs that this accepts."""


class Matcher:
    """A search that extends a pairing along the edges.

    `forward` and `backward` give each step's partner, or NONE.
    """

    def __init__(self, old: GraphHashes, new: GraphHashes, seeds: Iterable[Pair]) -> None:
        self.old, self.new = old, new
        self.forward, self.backward = [NONE] * len(old.steps), [NONE] * len(new.steps)
        self._heap: list[tuple[float, int, int, int]] = []
        self._proposals = 0
        self._options = SearchOptions()
        self._unique: set[Pair] = set()
        self._frontier: list[Pair] = []
        self._ties: deque[Pair] = deque()
        for a, b in seeds:
            if self._are_free(a, b):
                self.forward[a], self.backward[b] = b, a

    def pairs(self) -> list[Pair]:
        return [(a, b) for a, b in enumerate(self.forward) if b != NONE]

    def grow(self, options: SearchOptions) -> None:
        self._options = options
        if NONE not in self.forward or NONE not in self.backward:
            return
        self.old.survey()
        self.new.survey()
        if options.anchored:
            groups = self._groups(lambda side, n: side.layer[n], *self._free())
            self._unique = {(x[0], y[0]) for x, y in groups if len(x) == len(y) == 1}
        for key in _ANCHORS if options.anchored else ():
            for olds, news in self._groups(key, *self._free()):
                if len(olds) == len(news) == 1:
                    self._propose(olds[0], news[0])
        for _ in range(_SWEEPS):
            free = self.forward.count(NONE)
            for a in self._beside_free():
                self._spread(a, self.forward[a])
            self._settle()
            self._tie_unread()
            self._settle()
            if self.forward.count(NONE) in (free, 0):
                break

    def evidence(self, a: int, b: int) -> tuple[int, int, int, int]:
        """How many sources agree with a pair and contradict it; then the same for readers."""
        forward, backward = self.forward, self.backward
        agreeing = contradicting = 0
        theirs = dict(self.new.sources[b][:_NEIGHBOURS])
        for slot, source in self.old.sources[a][:_NEIGHBOURS]:
            other = theirs.get(slot, NONE)
            if other == NONE:
                continue
            if forward[source] == other:
                agreeing += 1
            elif forward[source] != NONE and backward[other] != NONE:
                contradicting += 1
        mine = {
            (slot, forward[reader])
            for slot, reader in self.old.readers[a][:_NEIGHBOURS]
            if forward[reader] != NONE
        }
        others = {edge for edge in self.new.readers[b][:_NEIGHBOURS] if backward[edge[1]] != NONE}
        common = len(mine & others)
        return agreeing, contradicting, common, min(len(mine), len(others)) - common

    def _score(self, a: int, b: int) -> float:
        old, new = self.old, self.new
        above, against_above, below, against_below = self.evidence(a, b)
        balance = above + below - against_above - against_below
        if old.kind[a] != new.kind[b] and balance <= 0:
            return -1.0
        score = 2.0 * balance + _SURE * ((a, b) in self._unique)
        if old.setting[a] == new.setting[b]:
            score += 3 + (old.label[a] == new.label[b]) + (old.layer[a] == new.layer[b])
        elif old.kind[a] == new.kind[b]:
            score += 1
        else:
            score -= 1.5
        if old.sources[a]:
            score += 0.75 * sum([x[a] == y[b] for x, y in zip(old.above, new.above, strict=True)])
        score += 0.75 * sum([x[a] == y[b] for x, y in zip(old.below, new.below, strict=True)])
        is_doubtful = (
            self._options.cautious and old.kind[a] != new.kind[b] and not (above and below)
        )
        return score / _DOUBT if is_doubtful else score

    def _propose(self, a: int, b: int) -> None:
        if not self._are_free(a, b):
            return
        mine, theirs = self.old.steps[a], self.new.steps[b]
        if mine.role != theirs.role and {mine.role, theirs.role} != {"call", "variable"}:
            return
        if self._options.allows and not self._options.allows(a, b):
            return
        self._proposals += 1
        heappush(self._heap, (-self._rank(a, b), self._proposals, a, b))

    def _rank(self, a: int, b: int) -> float:
        return self._score(a, b) + 0.1 * (self.old.steps[a].name == self.new.steps[b].name)

    def _settle(self) -> None:
        heap = self._heap
        while heap or self._frontier or self._ties:
            if self._frontier and (not heap or -heap[0][0] < _SURE):
                frontier, self._frontier = self._frontier, []
                for pair in frontier if self._options.past_gaps else ():
                    self._look_past(*pair)
            elif self._ties and (not heap or -heap[0][0] < 1):
                self._propose(*self._ties.popleft())
            elif heap:
                promised, turn, a, b = heappop(heap)
                if not self._are_free(a, b):
                    continue
                rank = self._rank(a, b)
                if rank < -promised:
                    heappush(heap, (-rank, turn, a, b))
                elif rank > 0:
                    self.forward[a], self.backward[b] = b, a
                    self._spread(a, b)

    def _spread(self, a: int, b: int) -> None:
        """Propose the neighbours of a pair."""
        is_open = False
        theirs = dict(self.new.sources[b])
        for slot, source in self.old.sources[a]:
            if self._are_free(source, theirs.get(slot, NONE)):
                self._propose(source, theirs[slot])
                is_open = True
        if len(self.old.sources[a]) != len(theirs):
            self._sort_out(self.old.sources[a], self.new.sources[b], by_slot=False)
        if self._sort_out(self.old.readers[a], self.new.readers[b], by_slot=True) or is_open:
            self._frontier.append((a, b))

    def _sort_out(self, old: Sequence[Edge], new: Sequence[Edge], by_slot: bool) -> bool:
        """Propose the most alike of two sets of neighbours. False if either has none free."""
        olds = {n: slot for slot, n in old if self.forward[n] == NONE}
        news = {n: slot for slot, n in new if self.backward[n] == NONE}
        if not olds or not news:
            return False
        if len(olds) == len(news) == 1:
            self._propose(*olds, *news)
            return True
        for key in _KEYS:
            for with_slot in (True, False) if by_slot else (False,):
                for mine, theirs in grouped(
                    (((key(self.old, n), with_slot and slot), n) for n, slot in olds.items()),
                    (((key(self.new, n), with_slot and slot), n) for n, slot in news.items()),
                ):
                    self._offer(mine, theirs)
                    for members, pool in ((mine, olds), (theirs, news)):
                        for n in members:
                            del pool[n]
                if not olds or not news:
                    return True
        return True

    def _offer(self, olds: list[int], news: list[int]) -> None:
        """Steps that nothing here tells apart wait, for their other neighbours may."""
        if len(olds) == len(news) == 1:
            self._propose(olds[0], news[0])
            return
        names = {self.new.steps[b].name: b for b in news}
        self._ties += [(a, names[n]) for a in olds if (n := self.old.steps[a].name) in names]
        is_small = len(olds) * len(news) <= _SMALL_GROUP
        self._ties += product(olds, news) if is_small else zip(olds, news, strict=False)

    def _look_past(self, a: int, b: int) -> None:
        """Propose each free neighbour with its like a few free steps further on the other side."""
        old, new = self.old, self.new
        for mine, theirs in ((old.sources, new.sources), (old.readers, new.readers)):
            near_old, far_old = _reach(mine, a, self.forward)
            near_new, far_new = _reach(theirs, b, self.backward) if near_old else ([], [])
            for mine_are, theirs_are in zip(old.grades, new.grades, strict=True):
                # Only the nearest: among repeated steps, a further one would skip good partners.
                nearest_old = {mine_are[x]: x for x in reversed(far_old)}
                nearest_new = {theirs_are[y]: y for y in reversed(far_new)}
                for x in near_old:
                    self._propose(x, nearest_new.get(mine_are[x], NONE))
                for y in near_new:
                    self._propose(nearest_old.get(theirs_are[y], NONE), y)

    def _tie_unread(self) -> None:
        """Steps that nothing reads may have no paired neighbour to be found from."""
        olds, news = self._free()
        self._sort_out(
            [(0, a) for a in olds if not self.old.readers[a]],
            [(0, b) for b in news if not self.new.readers[b]],
            by_slot=False,
        )
        for mine, theirs in self._groups(lambda side, n: side.layer[n], olds, news):
            if self.old.is_constant[mine[0]]:
                self._ties += zip(
                    [a for a in mine if not self.old.readers[a]], theirs, strict=False
                )
                self._ties += zip(
                    mine, [b for b in theirs if not self.new.readers[b]], strict=False
                )

    def _groups(
        self, key: Key, olds: Iterable[int], news: Iterable[int]
    ) -> list[tuple[list[int], list[int]]]:
        return grouped(((key(self.old, a), a) for a in olds), ((key(self.new, b), b) for b in news))

    def _beside_free(self) -> list[int]:
        sources, readers = self.old.sources, self.old.readers
        near = {n for a in self._free()[0] for _, n in sources[a] + readers[a]}
        return sorted(n for n in near if self.forward[n] != NONE)

    def _free(self) -> tuple[list[int], list[int]]:
        return (
            [a for a, b in enumerate(self.forward) if b == NONE],
            [b for b, a in enumerate(self.backward) if a == NONE],
        )

    def _are_free(self, a: int, b: int) -> bool:
        return NONE not in (a, b) and self.forward[a] == NONE and self.backward[b] == NONE


def _reach(edges: list[list[Edge]], start: int, partners: list[int]) -> tuple[list[int], list[int]]:
    """The free neighbours of a step, and the free steps nearest to it, those included."""
    near = [n for _, n in edges[start] if partners[n] == NONE][:_NEIGHBOURS]
    found, seen = list(near), set(near)
    for step in found:
        if len(found) >= _LOOKAHEAD:
            break
        for _, n in edges[step][:_NEIGHBOURS]:
            if partners[n] == NONE and n not in seen:
                seen.add(n)
                found.append(n)
    return near, found
