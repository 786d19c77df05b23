"""A pairing of two bodies' steps, what it costs in edits, and the best parts of two of them."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property

from attrs import define

from nnefkit.review.match.hashes import GraphHashes, grouped

NONE = -1
Pair = tuple[int, int]
Cost = tuple[float, int, int]
"""About how many edits a pairing implies; then how many labels, and how many names, it changes."""

_FREE: Cost = (0, 0, 0)
_UNPAIRED: Cost = (1, 0, 0)
# Other pairs may well do without an edit that costs this much. New values are there to stay.
DOUBTFUL = 0.5
_REPLACED, _DIVERTED, _RETRAINED, _NEW_VALUES = 1.25, DOUBTFUL, 0.125, 0.375
_MOST_ROOTS = 4
# Parting a tensor of this many items from its own values is as bad as this many edits.
_FEWEST_TELLING, _PARTED = 128, 4


@define(eq=False, slots=False)
class Pairing:
    """A pairing of two bodies' steps.

    It gives each old step its partner among the new ones, or NONE; and the reverse.
    """

    old: GraphHashes
    new: GraphHashes
    forward: list[int]
    backward: list[int]

    def pairs(self) -> list[Pair]:
        return [(a, b) for a, b in enumerate(self.forward) if b != NONE]

    @cached_property
    def cost(self) -> Cost:
        return _total([*self.costs, (self.backward.count(NONE), 0, 0)])

    @cached_property
    def costs(self) -> list[Cost]:
        """That of each old step, with its partner."""
        roots = (
            _roots(self.old, self.forward, self.forward.__getitem__),
            _roots(self.new, self.backward, lambda b: b),
        )
        return [
            _UNPAIRED if b == NONE else self._of_pair(a, b, *roots)
            for a, b in enumerate(self.forward)
        ]

    @cached_property
    def recognised(self) -> dict[int, int]:
        """The old variables whose values are like those of just one new one, with that one."""
        labels = (
            [(label, n) for n, label in enumerate(side.label) if label != side.setting[n]]
            for side in (self.old, self.new)
        )
        return {x[0]: y[0] for x, y in grouped(*labels) if len(x) == len(y) == 1}

    def is_minimal(self) -> bool:
        """Whether it has no more edits than the steps that only one side has make necessary."""
        mine, theirs = Counter(self.old.label), Counter(self.new.label)
        unavoidable = max((mine - theirs).total(), (theirs - mine).total())
        edits = sum(int(cost[0] + DOUBTFUL) for cost in self.costs)
        return edits + self.backward.count(NONE) <= unavoidable

    def merged(self, other: "Pairing", unless_longer: bool = False) -> "Pairing":
        """In each region where the two disagree, the cheaper one's pairs.

        With `unless_longer`, the other's, wherever they make for no more edits.
        """
        forward, backward = list(self.forward), list(self.backward)
        for olds, news in self._disagreements(other):
            if (
                other._length(olds, news) <= self._length(olds, news)
                if unless_longer
                else other._of_region(olds, news) < self._of_region(olds, news)
            ):
                for a in olds:
                    forward[a] = other.forward[a]
                for b in news:
                    backward[b] = other.backward[b]
        if forward == self.forward:
            return self
        return other if forward == other.forward else Pairing(self.old, self.new, forward, backward)

    def _length(self, olds: set[int], news: set[int]) -> int:
        """New values do not count: a fresh layer's zeros equal an old one's by mere chance."""
        # Nor does reading an added step, which is part of that step's change.
        changes = sum(int(self.costs[a][0]) for a in olds)
        parted = [a for a in olds if self.recognised.get(a, self.forward[a]) != self.forward[a]]
        changes += _PARTED * sum(self.old.steps[a].item_count >= _FEWEST_TELLING for a in parted)
        return changes + sum(self.backward[b] == NONE for b in news)

    def _of_region(self, olds: set[int], news: set[int]) -> Cost:
        return _total(
            [*(self.costs[a] for a in olds), *(_UNPAIRED for b in news if self.backward[b] == NONE)]
        )

    def _disagreements(self, other: "Pairing") -> Iterable[tuple[set[int], set[int]]]:
        """A region holds the readers of its steps too, since their costs depend on it."""
        sides, partners = (self.old, self.new), [(p.forward, p.backward) for p in (self, other)]
        differing = [
            {n for n, (x, y) in enumerate(zip(*rows, strict=True)) if x != y}
            for rows in zip(*partners, strict=True)
        ]
        seen: set[tuple[int, int]] = set()
        for start in [(0, a) for a in sorted(differing[0])]:
            region: tuple[set[int], set[int]] = set(), set()
            pending = [start]
            while pending:
                side, step = place = pending.pop()
                if step == NONE or place in seen:
                    continue
                seen.add(place)
                region[side].add(step)
                pending += [(1 - side, rows[side][step]) for rows in partners]
                pending += [(side, n) for _, n in sides[side].sources[step] if n in differing[side]]
                if step in differing[side]:
                    pending += [(side, n) for _, n in sides[side].readers[step]]
            if region[0]:
                yield region

    def _of_pair(
        self, a: int, b: int, old_roots: dict[int, list[int]], new_roots: dict[int, list[int]]
    ) -> Cost:
        old, new, forward = self.old, self.new, self.forward
        mine, theirs = old.steps[a], new.steps[b]
        edits: float = _REPLACED if old.kind[a] != new.kind[b] else old.label[a] != new.label[b]
        relabelled = False
        if mine.stored and theirs.stored:
            relabelled = mine.stored.path != theirs.stored.path
            if not edits and mine.stored.fingerprint != theirs.stored.fingerprint:
                edits = _RETRAINED if old.label[a] != old.setting[a] else _NEW_VALUES
        wiring, others = 0.0, dict(new.sources[b])
        for slot, source in old.sources[a]:
            other = others.get(slot, NONE)
            if other == NONE or forward[source] == other:
                continue
            if forward[source] != NONE and self.backward[other] != NONE:
                wiring = 1
            elif set(old_roots.get(source, [forward[source]])).isdisjoint(
                new_roots.get(other, [other])
            ):
                wiring = max(wiring, _DIVERTED)
        if not wiring and old.results[a] != new.results[b]:
            wiring = len(old.results[a]) == len(new.results[b])
        cost = edits + wiring, relabelled, mine.name != theirs.name
        return cost if any(cost) else _FREE


def _total(costs: list[Cost]) -> Cost:
    return sum(c[0] for c in costs), sum(c[1] for c in costs), sum(c[2] for c in costs)


def _roots(
    side: GraphHashes, partners: list[int], as_new: Callable[[int], int]
) -> dict[int, list[int]]:
    """For each unpaired step, a few of the paired ones that it is computed from."""
    roots: dict[int, list[int]] = {}
    for step, partner in enumerate(partners):
        if partner == NONE:
            found = [r for _, n in side.sources[step] for r in roots.get(n, [as_new(n)])]
            roots[step] = list(dict.fromkeys(found))[:_MOST_ROOTS]
    return roots
