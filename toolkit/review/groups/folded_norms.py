"""Finds norms, scales and shifts that were folded into the weights of the step before them."""

import numpy as np

from nnefkit.nnef.facts import Array
from nnefkit.outline.steps import Step
from nnefkit.review.groups.drafts import Edit
from nnefkit.review.groups.pending import Pending, Side
from nnefkit.review.match.cost import NONE

# How far from 1 rounding to float16 can take the squared cosine of two parallel rows.
_ROUNDING = 1e-5


def find(pending: Pending) -> list[Edit]:
    (old, new), edits = pending.sides, []
    seen = set[int](), set[int]()
    for a in sorted({site[0] for site in pending.left.values()} - {NONE}):
        sources = old.sources(a)
        if not _is_gone(pending, a) or len(sources) != 1 or old.partners[sources[0]] == NONE:
            continue
        host, partner = sources[0], old.partners[sources[0]]
        chain = _chain(pending, host)
        mine, theirs = old.body.steps[host], new.body.steps[partner]
        if not chain or mine.operation != theirs.operation:
            continue
        before, after = old.statics(mine.refs, set()), new.statics(theirs.refs, set())
        is_changed = any(pending.at(new, index, "added", "weights") for index in after)
        if not is_changed or not _is_rescaled(_largest(old, before), _largest(new, after)):
            continue
        refs = [ref for index in (host, *chain) for ref in old.body.steps[index].refs]
        changes = pending.take_steps(old, chain, "removed", "replaced")
        changes += pending.take_steps(old, old.statics(refs, seen[0]))
        changes += pending.take_steps(new, after, "added", "weights")
        aliases = [b for b in new.body.readers[partner] if new.is_alias(b)]
        changes += pending.take_steps(new, aliases)
        operations = ", ".join(old.body.steps[index].op for index in chain)
        text = f"{operations} folded into {theirs.op}"
        edits.append(pending.edit_at(new, partner, text, text, changes))
        edits[-1].counted, edits[-1].is_plain = "{} ", False
    return edits


def _is_gone(pending: Pending, a: int) -> bool:
    """Whether a step with constants of its own was removed, or left just a name behind."""
    old, new = pending.sides
    if old.is_static[a] or len(old.sources(a)) == len(old.body.steps[a].refs):
        return False
    if pending.at(old, a, "replaced"):
        return new.is_alias(old.partners[a])
    return bool(pending.at(old, a, "removed"))


def _chain(pending: Pending, index: int) -> list[int]:
    """The steps that are gone, and through which alone a step's result went."""
    old, chain = pending.old, []
    while len(readers := old.body.readers[index]) == 1 and _is_gone(pending, index := readers[0]):
        if len(old.sources(index)) != 1:
            break
        chain.append(index)
    return chain


def _largest(side: Side, steps: list[int]) -> Step | None:
    variables = [side.body.steps[index] for index in steps if side.body.steps[index].stored]
    return max(variables, key=lambda step: step.item_count, default=None)


def _is_rescaled(old: Step | None, new: Step | None) -> bool:
    """Whether each output channel is a multiple of what it was, unlike after training."""
    if not (old and old.stored and new and new.stored) or old.item_count != new.item_count:
        return False
    if not old.stored.weight or not new.stored.weight:
        return not old.stored.weight and not new.stored.weight
    before, after = old.stored.weight.read().squeeze(), new.stored.weight.read().squeeze()
    if before.shape != after.shape or before.ndim < 2 or not before.size:
        return False
    return any(_rows_are_parallel(before, after, axis) for axis in (0, 1, -1))


def _rows_are_parallel(before: Array, after: Array, axis: int) -> bool:
    a, b = (
        np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1).astype(float) for x in (before, after)
    )
    with np.errstate(all="ignore"):
        ab, aa, bb = (np.einsum("ij,ij->i", x, y) for x, y in ((a, b), (a, a), (b, b)))
        return bool(np.all(ab * ab >= (1 - _ROUNDING) * aa * bb) and np.all(aa[bb > 0] > 0))
