"""Pairs each numbered layer with one layer, whole, where that makes the report no longer.

Layers look alike, so half of one and half of the next make as good a partner as a whole one.
"""

from collections import Counter

from nnefkit.layers import Layer, numbered_layers
from nnefkit.outline.steps import Body
from nnefkit.review.match.cost import NONE, Pair, Pairing

# A tensor that is recognised by its values says more than many look-alike steps.
_VOTES_PER_ITEM = 100


class Borders:
    """Which layer became which: the one with which most of its steps are paired."""

    def __init__(self, old: Body, new: Body, pairing: Pairing) -> None:
        self._bodies = old, new
        self._old, self._new = ([numbered_layers(x) for x in b.layers] for b in (old, new))
        self._forward: dict[Layer, Layer] = {}
        votes = Counter(dict.fromkeys(pairing.pairs(), 1))
        for a, b in pairing.recognised.items():
            votes[a, b] += _VOTES_PER_ITEM * old.steps[a].item_count
        for depth in range(max(map(len, self._old), default=0)):
            tally: Counter[tuple[Layer, Layer]] = Counter()
            for (a, b), count in votes.items():
                mine, theirs = self._old[a], self._new[b]
                if min(len(mine), len(theirs)) > depth and self._agree(a, b, depth):
                    tally[mine[depth], theirs[depth]] += count
            taken: set[Layer] = set()
            for (before, after), _ in tally.most_common():
                if before not in self._forward and after not in taken:
                    self._forward[before] = after
                    taken.add(after)

    def allows(self, a: int, b: int) -> bool:
        return self._agree(a, b, None)

    def variables(self) -> list[Pair]:
        """Those that have the same label within layers that are partners."""
        old, new = self._bodies
        olds = {}
        for a, (step, layers) in enumerate(zip(old.steps, self._old, strict=True)):
            if step.label and layers and (partner := self._forward.get(layers[0])):
                olds[partner, old.layers[a][len(layers[0]) :], _last_word(step.label)] = a
        keys = (
            ((layers[0], new.layers[b][len(layers[0]) :], _last_word(step.label)), b)
            for b, (step, layers) in enumerate(zip(new.steps, self._new, strict=True))
            if step.label and layers
        )
        return [(olds[key], b) for key, b in keys if key in olds and self.allows(olds[key], b)]

    def _agree(self, a: int, b: int, depth: int | None) -> bool:
        pairs = zip(self._old[a][:depth], self._new[b], strict=False)
        return all(self._forward.get(mine) == theirs for mine, theirs in pairs)


def may_cross_borders(pairing: Pairing) -> bool:
    """Only whole steps that come or go let a pairing slide from one layer into the next."""
    return NONE in pairing.forward or NONE in pairing.backward


def _last_word(label: str) -> str:
    return label.replace("/", ".").rpartition(".")[2]
