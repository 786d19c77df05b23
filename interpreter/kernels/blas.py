"""Matrix products, cut into the tiles that numpy's BLAS multiplies fastest.

At every call, BLAS copies both operands into its own layout; with few rows or columns that takes
as long as the arithmetic. With AVX-512, OpenBLAS multiplies small matrices where they lie. So the
right operand is kept as narrow panels, and one batched `np.matmul` runs over all the tiles.
"""

from functools import cache

import numpy as np

from nnefkit.interpreter.kernels.memory import copied, empty, packed, spans
from nnefkit.nnef.facts import Array

MOST_PRODUCTS = 1_000_000
"""OpenBLAS's bound on rows * depth * columns for a small matrix."""
PANEL_WIDTH = 64
_ROWS_IN_REGISTERS = 6
_SMALL_MATRIX_CORES = ("SkylakeX", "Cooperlake", "SapphireRapids")


@cache
def tiles_pay() -> bool:
    """Small matrices run on one thread, so they lose where BLAS may use several."""
    # Only a plan with a large product waits for this import.
    from threadpoolctl import threadpool_info  # type: ignore[import-untyped]

    libraries = [found for found in threadpool_info() if found["user_api"] == "blas"]
    libraries = [found for found in libraries if "numpy" in found["filepath"]] or libraries
    return bool(libraries) and all(
        found.get("architecture") in _SMALL_MATRIX_CORES and found["num_threads"] == 1
        for found in libraries
    )


class Panels:
    """The right operand [..., depth, columns] of products, in the layout that suits this BLAS.

    A product sums over at most `most_depth` at a time. A `constant` one is kept by a plan.
    """

    def __init__(self, matrix: Array, most_depth: int = 512, constant: bool = True) -> None:
        *stack, depth, columns = matrix.shape
        keep = packed if constant else copied
        self._parts: list[tuple[slice, slice, Array]] = []
        self._kept: list[Array] = []
        if not tiles_pay():
            self._kept.append(keep(matrix) if constant else matrix)
            return
        whole = columns - columns % PANEL_WIDTH
        for start, stop in ((0, whole), (whole, columns)):
            if width := min(stop - start, PANEL_WIDTH):
                panels = matrix[..., start:stop].reshape(*stack, depth, -1, width)
                self._kept.append(panels := keep(panels.swapaxes(-2, -3)))
                for span in spans(depth, most_depth):
                    self._parts.append((span, slice(start, stop), panels[..., span, :]))

    def multiply(self, left: Array, out: Array) -> None:
        """Set `out` to `left @ self`. The items of a row of either must be adjacent."""
        if not self._parts:
            np.matmul(left, self._kept[0], out=out)
        for span, columns, panels in self._parts:
            target = out[..., columns]
            if span.start:
                multiply_tiles(left[..., span], panels, more := empty(target.shape))
                target += more
            else:
                multiply_tiles(left[..., span], panels, target)


def multiply_tiles(left: Array, panels: Array, out: Array) -> None:
    """As `Panels.multiply`, for panels [..., count, depth, width]."""
    *stack, rows, depth = left.shape
    count, _, width = panels.shape[-3:]
    height = MOST_PRODUCTS // (depth * width)
    whole = 0
    if rows > height:
        height = max(height // _ROWS_IN_REGISTERS, 1) * _ROWS_IN_REGISTERS
        whole = rows - rows % height
    if whole:
        tiles = out[..., :whole, :].reshape(*stack, -1, height, count, width)
        np.matmul(
            left[..., :whole, :].reshape(*stack, 1, -1, height, depth),
            panels[..., None, :, :],
            out=tiles.swapaxes(-2, -3).swapaxes(-3, -4),
        )
    if whole < rows:
        tiles = out[..., whole:, :].reshape(*stack, -1, count, width)
        np.matmul(left[..., None, whole:, :], panels, out=tiles.swapaxes(-2, -3))
