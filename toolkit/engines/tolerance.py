"""How far another runtime's numbers may lie from nnefkit's."""

import numpy as np
from attrs import frozen

from nnefkit.arrays.compare import Verdict, compare
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph

RTOL = 1e-3
"""Right float32 runs of a deep transformer lie some 4e-4 of a typical value apart."""
HALF_RTOL = 2e-2
LEAST_ATOL = 1e-6
"""tract's sigmoid and tanh err by half of this, however small their result."""


@frozen
class Tolerance:
    """Floats agree within `atol + rtol * |expected|`, and all else must be equal.

    A sum errs in proportion to its terms, not to its result. So unless `atol` is given, it is
    `rtol` times a tensor's typical magnitude. An `atol` of 1 or more holds for integers too.
    """

    rtol: float
    atol: float | None = None

    @staticmethod
    def of(graph: Graph, rtol: float | None = None, atol: float | None = None) -> "Tolerance":
        """Without `rtol`, that of the least precise floats that the model computes."""
        facts = [tensor.fact for node in graph.all_nodes() for tensor in node.outputs]
        has_halves = any(fact.dtype == np.float16 and not fact.constant for fact in facts)
        return Tolerance((HALF_RTOL if has_halves else RTOL) if rtol is None else rtol, atol)

    def compare(self, actual: Array, expected: Array) -> Verdict:
        atol = self.atol
        if atol is None:
            atol = max(LEAST_ATOL, self.rtol * _typical(expected))
        elif atol >= 1 and actual.dtype.kind in "iu":
            actual = actual.astype(np.float64)
        return compare(actual, expected, self.rtol, atol)


def _typical(array: Array) -> float:
    """The median magnitude. A mask's -1e38 is no measure of the values beside it."""
    if array.dtype.kind != "f":
        return 0.0
    sizes = np.abs(array[array != 0])
    sizes = sizes[sizes < np.sqrt(np.finfo(array.dtype).max)]
    return float(np.median(sizes)) if sizes.size else 0.0
