"""Tells which stored tensor of one model became which of the other, by their values alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import prod

import numpy as np

from nnefkit.arrays.statistics import Stored
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files.tensor_file import Weight

_FEWEST_ITEMS, _SAMPLED = 8, 128
# Chance gives a full sample a correlation of about 0.1, and a short one far more.
_LEAST_CORRELATION, _LEAST_IN_FULL_SAMPLE = 0.9, 0.55
# A tensor is compared with those about as far into the text, which keeps the work linear.
_BLOCK = 256


def match_by_values(old: Sequence[Stored], new: Sequence[Stored]) -> dict[Stored, str]:
    """A common key for tensors that are the same on both sides, or retrained but still alike."""
    shared = {stored.fingerprint for stored in old} & {stored.fingerprint for stored in new}
    similar = {
        stored: stored.fingerprint for stored in (*old, *new) if stored.fingerprint in shared
    }
    by_shape: dict[tuple[int, ...], tuple[dict[Stored, Weight], ...]] = defaultdict(
        lambda: ({}, {})
    )
    for side, tensors in enumerate((old, new)):
        for stored in tensors:
            if (
                stored.weight
                and stored not in similar
                and prod(stored.weight.shape) >= _FEWEST_ITEMS
            ):
                by_shape[stored.weight.shape][side][stored] = stored.weight
    for mine, theirs in filter(all, by_shape.values()):
        olds, news = list(mine), list(theirs)
        samples = (_samples(side.values()) for side in (mine, theirs))
        for _, a, b in sorted(_likest(*samples), reverse=True):
            if news[b] not in similar:
                similar[olds[a]] = similar[news[b]] = olds[a].fingerprint
    return similar


def _likest(old: Array, new: Array) -> Iterator[tuple[float, int, int]]:
    """For each old sample that is like some new one: their correlation, and both their places."""
    least = _LEAST_IN_FULL_SAMPLE if old.shape[1] == _SAMPLED else _LEAST_CORRELATION
    for start in range(0, len(old), _BLOCK):
        middle = start * len(new) // len(old)
        first = max(middle - _BLOCK, 0)
        correlations = old[start : start + _BLOCK] @ new[first : middle + 2 * _BLOCK].T
        for row, column in enumerate(correlations.argmax(axis=1).tolist()):
            if correlations[row, column] >= least:
                yield float(correlations[row, column]), start + row, first + column


def _samples(weights: Iterable[Weight]) -> Array:
    """A row for each tensor: its first few items, with mean 0 and norm 1."""
    with np.errstate(all="ignore"):
        rows = np.stack([weight.first_items(_SAMPLED).astype(np.float64) for weight in weights])
        rows -= rows.mean(axis=1, keepdims=True)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        return np.nan_to_num(rows, posinf=0, neginf=0)
