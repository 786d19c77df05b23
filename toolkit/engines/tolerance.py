"""How far another runtime's numbers may lie from nnefkit's."""

from collections.abc import Iterable

import numpy as np
from attrs import frozen

from nnefkit.arrays.compare import Verdict, compare
from nnefkit.arrays.statistics import Distance, distance
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph

RTOL = 1e-3
"""Right float32 runs of a deep transformer lie some 4e-4 of a typical value apart."""
HALF_RTOL = 2e-2
MOST_INT8_RTOL = 5e-2
LEAST_ATOL = 1e-6
"""tract's sigmoid and tanh err by half of this, however small their result."""


@frozen
class Tolerance:
    """Floats agree within `atol + rtol * |expected|`, and all else must be equal.

    A sum errs in proportion to its terms, not to its result. So unless `atol` is given, it is
    `rtol` times a tensor's typical magnitude. An `atol` of 1 or more holds for integers too.

    In float16, a loud passage leaves errors that are large beside the quiet one after it, and with
    8-bit codes a float's last bit can move a code. So there, `by_norm`, a tensor also agrees if its
    relative error as a whole is within `rtol`, and no item errs by over `rtol` times the largest.
    """

    rtol: float
    atol: float | None = None
    by_norm: bool = False

    @staticmethod
    def of(graph: Graph, rtol: float | None = None, atol: float | None = None) -> "Tolerance":
        """Without `rtol`, that of the least precise floats that the model computes."""
        facts = [tensor.fact for node in graph.all_nodes() for tensor in node.outputs]
        has_halves = any(fact.dtype == np.float16 and not fact.constant for fact in facts)
        has_codes = any(fact.quantization for fact in facts)
        usual = HALF_RTOL if has_halves else RTOL
        return Tolerance(usual if rtol is None else rtol, atol, by_norm=has_halves or has_codes)

    def compare(self, actual: Array, expected: Array) -> Verdict:
        atol = self.atol
        if atol is None:
            measure = np.max if self._agrees_by_norm(actual, expected) else np.median
            sizes = _magnitudes(expected)
            atol = max(LEAST_ATOL, self.rtol * float(measure(sizes)) if sizes.size else 0)
        elif atol >= 1 and actual.dtype.kind in "iu":
            actual = actual.astype(np.float64)
        return compare(actual, expected, self.rtol, atol)

    def _agrees_by_norm(self, actual: Array, expected: Array) -> bool:
        if not self.by_norm or actual.shape != expected.shape or expected.dtype.kind != "f":
            return False
        counted = _is_ordinary(expected)
        relative = distance(expected[counted], actual[counted]).relative
        return relative is not None and relative <= self.rtol


def after_int8(errors: Iterable[Distance]) -> float:
    """The `rtol` for a model whose outputs have these errors from quantization.

    Once one code has moved, later layers round independently, and each run has its own error.
    """
    largest = max((error.relative or 0.0 for error in errors), default=0.0)
    return min(max(2 * largest, RTOL), MOST_INT8_RTOL)


def _is_ordinary(array: Array) -> Array:
    """A mask's -1e38 is no measure of the values beside it."""
    return np.asarray(np.abs(array) < np.sqrt(np.finfo(array.dtype).max))


def _magnitudes(array: Array) -> Array:
    if array.dtype.kind != "f":
        return np.empty(0)
    return np.asarray(np.abs(array[_is_ordinary(array) & (array != 0)]))
