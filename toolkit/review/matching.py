"""Pairs the steps of two bodies so that as few edits as possible lead from one to the other.

Pairings are grown from several starts. The one with the fewest edits wins; labels and then names
only break ties.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from attrs import frozen

from nnefkit.review.contexts import Side, grouped, sides
from nnefkit.review.growth import NONE, Growth, Pair
from nnefkit.review.steps import Body, Step

_MOST_ROOTS = 4


@frozen
class Pairing:
    """For each step of the old body its partner in the new one, or NONE; and the reverse."""

    forward: list[int]
    backward: list[int]


def match(old_body: Body, new_body: Body) -> Pairing:
    old, new = sides(old_body, new_body)
    best: tuple[tuple[float, int, int], Growth] | None = None
    for seeds, anchored in _starts(old, new):
        growth = Growth(old, new, seeds)
        growth.grow(anchored)
        _drop_strays(growth)
        cost = _cost(growth)
        if best is None or cost < best[0]:
            best = cost, growth
        if not any(cost[:2]):
            break
    assert best is not None
    return Pairing(best[1].forward, best[1].backward)


def _starts(old: Side, new: Side) -> Iterator[tuple[list[Pair], bool]]:
    def alike(key: Callable[[Step], str | None]) -> list[Pair]:
        keyed = (
            [((key(s), side.kind[n]), n) for n, s in enumerate(side.steps) if key(s) is not None]
            for side in (old, new)
        )
        return [pair for group in grouped(*keyed) for pair in zip(*group, strict=False)]

    ports = [
        pair
        for group in grouped(
            *([((s.role, s.port), n) for n, s in enumerate(x.steps) if s.port] for x in (old, new))
        )
        for pair in zip(*group, strict=False)
    ]
    names = alike(lambda step: step.name if step.targets else None)
    labels = alike(lambda step: step.stored.path if step.stored else None)
    if not set(names) <= set(ports):
        yield ports + names, False
    yield ports, True
    if not set(labels) <= set(names):
        yield ports + labels, False
    yield ports, False


def _drop_strays(growth: Growth) -> None:
    """Undo pairs that only look alike: one step was removed here, and its like added there."""
    old, new, forward, backward = growth.old, growth.new, growth.forward, growth.backward
    for a, b in reversed(growth.pairs()):
        if old.steps[a].role in ("input", "output"):
            continue
        above, against_above, below, against_below = growth.evidence(a, b)
        is_misplaced = not (above or below) and against_above and against_below
        is_adrift = (
            old.is_constant[a]
            and (old.readers[a] or new.readers[b])
            and not any(forward[n] != NONE for _, n in old.readers[a] + old.sources[a])
            and not any(backward[n] != NONE for _, n in new.readers[b] + new.sources[b])
            and not _holds_same_values(old.steps[a], new.steps[b])
        )
        if is_misplaced and not old.is_constant[a] or is_adrift:
            forward[a] = backward[b] = NONE


def _holds_same_values(a: Step, b: Step) -> bool:
    return bool(a.stored and b.stored and a.stored.weight and a.stored.digest == b.stored.digest)


def _cost(growth: Growth) -> tuple[float, int, int]:
    """About how many edits a pairing implies; then how many labels and names it changes."""
    old, new, forward, backward = growth.old, growth.new, growth.forward, growth.backward
    old_roots = _roots(old, forward, lambda a: forward[a])
    new_roots = _roots(new, backward, lambda b: b)
    tally = Counter[str]()
    for a, b in growth.pairs():
        mine, theirs = old.steps[a], new.steps[b]
        if old.kind[a] != new.kind[b]:
            tally["replaced"] += 1
        elif old.label[a] != new.label[b]:
            tally["changed"] += 1
        elif mine.stored and theirs.stored and mine.stored.digest != theirs.stored.digest:
            tally["retrained" if old.label[a] != old.setting[a] else "changed"] += 1
        if mine.stored and theirs.stored:
            tally["labels"] += mine.stored.path != theirs.stored.path
        tally["names"] += mine.name != theirs.name
        wiring, others = set(), dict(new.sources[b])
        for (slot, source), ref, other_ref in zip(
            old.sources[a], mine.refs, theirs.refs, strict=False
        ):
            other = others.get(slot, NONE)
            if other == NONE or forward[source] == other and ref.result == other_ref.result:
                continue
            if forward[source] != NONE and backward[other] != NONE:
                wiring.add("rewired")
            elif set(old_roots.get(source, [forward[source]])).isdisjoint(
                new_roots.get(other, [other])
            ):
                wiring.add("diverted")
        tally.update(wiring)
    prices = {"replaced": 1.25, "changed": 1, "rewired": 1, "diverted": 0.5, "retrained": 0.25}
    edits = forward.count(NONE) + backward.count(NONE)
    return (
        edits + sum(tally[kind] * prices[kind] for kind in prices),
        tally["labels"],
        tally["names"],
    )


def _roots(side: Side, partners: list[int], as_new: Callable[[int], int]) -> dict[int, list[int]]:
    """For each unpaired step, a few of the paired ones that it is computed from."""
    roots: dict[int, list[int]] = {}
    for step, partner in enumerate(partners):
        if partner == NONE:
            found = [r for _, n in side.sources[step] for r in roots.get(n, [as_new(n)])]
            roots[step] = list(dict.fromkeys(found))[:_MOST_ROOTS]
    return roots
