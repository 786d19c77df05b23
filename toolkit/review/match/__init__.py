"""Pairs the steps of two bodies so that few edits lead from one to the other.

Pairings are grown from several starts, and each region takes the one with the fewest edits there;
labels and then names only break ties. What is left around the edits is then grown again.
Last, pairs are moved to follow the borders of layers, where that costs nothing.
"""

from collections.abc import Callable, Hashable

from nnefkit.outline.steps import Body, Step
from nnefkit.review.match.borders import Borders, may_cross_borders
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
    if seeds := _readers_of_same_weights(best, labels) + _survivors(best):
        best = _grown(old, new, ports + seeds + _unaffected(best, seeds), SearchOptions())
    if may_cross_borders(best):
        borders = Borders(old_body, new_body, best)
        within = [pair for pair in best.pairs() if borders.allows(*pair)]
        if len(within) < len(best.pairs()):
            seeds = ports + borders.variables() + within
            whole = _grown(old, new, seeds, SearchOptions(allows=borders.allows))
            # A statement after the last layer may be counted to it, on one side to another one.
            whole = _grown(old, new, whole.pairs(), SearchOptions())
            best = best.merged(whole, unless_longer=True)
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
        matcher.grow(SearchOptions(past_gaps=False, allows=options.allows))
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


def _survivors(pairing: Pairing) -> list[Pair]:
    """Truer pairs for steps that seem to be replaced by the like of their unpaired neighbour.

    `conv, norm -> conv` has lost its norm, though `norm -> conv` might save an edit of weights.
    """
    old, new, found = pairing.old, pairing.new, []
    for a, b in pairing.pairs():
        if old.kind[a] == new.kind[b] or old.is_constant[a] or new.is_constant[b]:
            continue
        found += [
            (x, b) for x in _free_beside(old, pairing.forward, a) if old.kind[x] == new.kind[b]
        ][:1]
        found += [
            (a, y) for y in _free_beside(new, pairing.backward, b) if new.kind[y] == old.kind[a]
        ][:1]
    return found


def _readers_of_same_weights(pairing: Pairing, labels: list[Pair]) -> list[Pair]:
    """Truer pairs for replaced steps whose variables kept their labels and shapes.

    In `conv, norm -> cast, qconv`, the filter shows that the `conv` became the `qconv`.
    """
    old, new, forward, backward = pairing.old, pairing.new, pairing.forward, pairing.backward
    old_readers, new_readers, found = _sole_readers(old), _sole_readers(new), []
    for mine, theirs in labels:
        a, b = old_readers[mine], new_readers[theirs]
        if NONE in (a, b) or forward[a] == b:
            continue
        rivals = [pair for pair in ((a, forward[a]), (backward[b], b)) if NONE not in pair]
        are_replaced = rivals and all(old.kind[x] != new.kind[y] for x, y in rivals)
        if are_replaced and _stored_shape(old.steps[mine]) == _stored_shape(new.steps[theirs]):
            found += [(mine, theirs), (a, b)]
    return found


def _stored_shape(step: Step) -> tuple[int, ...] | None:
    return step.stored.weight.shape if step.stored and step.stored.weight else None


def _sole_readers(side: GraphHashes) -> list[int]:
    """For each constant, the step that applies it to an input, or NONE unless there is just one."""
    found = [NONE] * len(side.steps)
    for step in reversed(range(len(found))):
        if len(side.readers[step]) == 1:
            _, reader = side.readers[step][0]
            found[step] = found[reader] if side.is_constant[reader] else reader
    return found


def _free_beside(side: GraphHashes, partners: list[int], step: int) -> list[int]:
    edges = side.sources[step] + side.readers[step]
    return [n for _, n in edges if partners[n] == NONE and not side.is_constant[n]]


def _unaffected(pairing: Pairing, seeds: list[Pair]) -> list[Pair]:
    """All pairs but those of the seeds' steps, and of the constants that those read."""
    undone = []
    for side, hashes in enumerate((pairing.old, pairing.new)):
        steps = [seed[side] for seed in seeds]
        seen = set(steps)
        for step in steps:
            constants = {n for _, n in hashes.sources[step] if hashes.is_constant[n]} - seen
            steps += constants
            seen |= constants
        undone.append(seen)
    return [(a, b) for a, b in pairing.pairs() if a not in undone[0] and b not in undone[1]]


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
            ) or _are_unrelated(matcher, a, b)
        else:
            above, against_above, below, against_below = matcher.evidence(a, b)
            is_stray = not (above or below) and against_above > 0 and against_below > 0
        if is_stray:
            forward[a] = backward[b] = NONE
            dropped = True
    return dropped


def _are_unrelated(matcher: Matcher, a: int, b: int) -> bool:
    """Whether two variables share neither a reader, nor a label, nor like values."""
    old, new = matcher.old, matcher.new
    mine, theirs = old.steps[a].stored, new.steps[b].stored
    if not (mine and mine.weight and theirs and theirs.weight and old.readers[a]):
        return False
    is_alike = old.label[a] == new.label[b] != old.setting[a]
    readers = {matcher.forward[n] for _, n in old.readers[a]}
    shares_reader = any(n in readers for _, n in new.readers[b])
    return not (is_alike or shares_reader or mine.path == theirs.path)


def _holds_same_values(a: Step, b: Step) -> bool:
    return bool(
        a.stored and b.stored and a.stored.weight and a.stored.fingerprint == b.stored.fingerprint
    )
