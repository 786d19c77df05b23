"""Reading an axis between its items, for resizing and for sampling on a grid."""

from math import ceil
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.nnef.facts import FLOAT32, Array, convert

CUBIC_COEFFICIENT = -0.75
# Far past any axis, yet exact as an index.
_FARTHEST = 2.0**40


@frozen
class Taps:
    """The indices of the items that each place mixes, and their weights, along a first axis."""

    indices: Array
    weights: Array

    @staticmethod
    def of_items(places: Array) -> "Taps":
        return Taps(_as_indices(places)[None], np.ones((1, *places.shape), places.dtype))

    @staticmethod
    def around(places: Array, cubic: float | None, narrowing: float = 1.0) -> "Taps":
        """Linear, or cubic with that coefficient. A `narrowing` below 1 widens the footprint."""
        reach, floor = ceil((1 if cubic is None else 2) / narrowing), np.floor(places)
        offsets = np.arange(1 - reach, reach + 1).reshape(-1, *[1] * places.ndim)
        x = np.abs(offsets.astype(places.dtype) - (places - floor)) * narrowing
        if cubic is None:
            weights = np.maximum(1 - x, 0)
        else:
            near = 1 + x * x * ((cubic + 2) * x - (cubic + 3))
            weights = np.where(x <= 1, near, cubic * (x - 1) * np.minimum(x - 2, 0) ** 2)
        taps = Taps(_as_indices(floor) + offsets, weights)
        return taps if narrowing == 1 else taps.normalized()

    def normalized(self) -> "Taps":
        totals = self.weights.sum(0)
        return Taps(self.indices, self.weights / np.where(totals == 0, 1, totals))

    def within(self, extent: int) -> "Taps":
        """Items off the axis count for nothing."""
        return Taps(self.indices, self.weights * ((self.indices >= 0) & (self.indices < extent)))


def _as_indices(places: Array) -> Array:
    return convert(np.clip(places, -_FARTHEST, _FARTHEST), np.dtype(np.intp))


def weighted(items: Array, weights: Array) -> Any:
    """An item of no weight adds nothing, even if it is infinite."""
    return items * weights if weights.all() else np.where(weights == 0, 0, items * weights)


def in_floats(input: Array) -> Array:
    return input.astype(np.promote_types(input.dtype, FLOAT32), copy=False)
