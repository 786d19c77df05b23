"""Pairs the steps of two bodies so that few edits lead from one to the other.

Pairings are grown from several starts, and each region takes the one with the fewest edits there;
labels and then names only break ties. What is left around the edits is then grown again.
"""

from collections.abc import Callable, Hashable

from nnefkit.outline.steps import Body, Step
from nnefkit.review.match.cost import DOUBTFUL, NONE, Pair, Pairing
from nnefkit.review.match.hashes import GraphHashes, grouped, sides
from nnefkit.review.match.search import Matcher, SearchOptions

_RETRIES = [
    (1, SearchOptions(past_gaps=False)),
    (4, SearchOptions(cautious=False)),
    (8, SearchOptions(past_gaps=False)),
    (8, SearchOptions()),
    (2, SearchOptions(cautious=False)),
]
"""How far from the edits pairs are undone, and how they are sought again."""


def match(old_body: Body, new_body: Body) -> Pairing:
    old, new = sides(old_body, new_body)
    ports = _alike(old, new, lambda step, kind: step.port and (step.role, step.port))
    names = _alike(old, new, lambda step, kind: (step.name, kind) if step.targets else None)
    labels = _alike(old, new, lambda step, kind: step.stored and step.stored.path)

    has_common_names = not set(names) <= set(ports)
    best = _grown(old, new, ports + names, SearchOptions(anchored=not has_common_names))
    if has_common_names and not best.is_minimal():
        best = best.merged(_grown(old, new, ports, SearchOptions(anchored=True)))
    if best.cost[1] and labels:
        best = best.merged(_grown(old, new, ports + labels, SearchOptions()))
    if not best.is_minimal():
        best = best.merged(_grown(old, new, ports, SearchOptions(cautious=False)))
    for radius, options in _RETRIES:
        if not best.is_minimal():
            best = best.merged(_grown(old, new, ports + _far_from_edits(best, radius), options))
    return best


def _alike(old: GraphHashes, new: GraphHashes, key: Callable[[Step, int], Hashable]) -> list[Pair]:
    """The steps with equal keys, in the order of the text. A false key is none."""
    keyed = (
        [(k, n) for n, step in enumerate(side.steps) if (k := key(step, side.kind[n]))]
        for side in (old, new)
    )
    return [pair for group in grouped(*keyed) for pair in zip(*group, strict=False)]


def _grown(
    old: GraphHashes, new: GraphHashes, seeds: list[Pair], options: SearchOptions
) -> Pairing:
    matcher = Matcher(old, new, seeds)
    matcher.grow(options)
    if _drop_strays(matcher):
        matcher.grow(SearchOptions(past_gaps=False))
        _drop_strays(matcher)
    return Pairing(old, new, matcher.forward, matcher.backward)


def _far_from_edits(pairing: Pairing, radius: int) -> list[Pair]:
    old, new, backward = pairing.old, pairing.new, pairing.backward
    near = {a for a, cost in enumerate(pairing.costs) if cost[0] >= DOUBTFUL}
    for b in [b for b, a in enumerate(backward) if a == NONE]:
        near.update(backward[n] for _, n in new.sources[b] + new.readers[b] if backward[n] != NONE)
    rim = set(near)
    for _ in range(radius):
        rim = {n for a in rim for _, n in old.sources[a] + old.readers[a]} - near
        near |= rim
    for a in reversed(range(len(old.steps))):
        if old.is_constant[a] and all(reader in near for _, reader in old.readers[a]):
            near.add(a)
    return [(a, b) for a, b in pairing.pairs() if a not in near]


def _drop_strays(matcher: Matcher) -> bool:
    """Undo pairs that only look alike: one step was removed here, and its like added there."""
    old, new, forward, backward = matcher.old, matcher.new, matcher.forward, matcher.backward
    dropped = False
    for a, b in reversed(matcher.pairs()):
        if old.steps[a].role in ("input", "output"):
            continue
        if old.is_constant[a]:
            is_stray = (
                bool(old.readers[a] and new.readers[b])
                and all(forward[n] == NONE for _, n in old.readers[a] + old.sources[a])
                and all(backward[n] == NONE for _, n in new.readers[b] + new.sources[b])
                and not _holds_same_values(old.steps[a], new.steps[b])
            )
        else:
            above, against_above, below, against_below = matcher.evidence(a, b)
            is_stray = not (above or below) and against_above > 0 and against_below > 0
        if is_stray:
            forward[a] = backward[b] = NONE
            dropped = True
    return dropped


def _holds_same_values(a: Step, b: Step) -> bool:
    return bool(
        a.stored and b.stored and a.stored.weight and a.stored.fingerprint == b.stored.fingerprint
    )
