"""Matrix products, cut into the tiles that numpy's BLAS multiplies fastest.

At every call, BLAS copies both operands into its own layout; with few rows or columns that takes
as long as the arithmetic. With AVX-512, OpenBLAS multiplies small matrices where they lie. So the
right operand is kept as narrow panels, and one batched `np.matmul` runs over all the tiles.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from nnefkit.interpreter.kernels.memory import contiguous, empty, packed, spans
from nnefkit.nnef.facts import Array

Part = tuple[slice, slice, Array]
"""A range of depths, one of columns, and their panels [..., count, depth, width]."""
MOST_PRODUCTS = 1_000_000
"""OpenBLAS's bound on rows * depth * columns for a small matrix."""
PANEL_WIDTH = 64
_FEWEST_ROWS = 8
_DEEPEST = 1600
_MOST_THREADS = 2
_MOST_CACHED = 1 << 17  # items of the panels that one pass over the left operand meets
_MOST_COLD_PRODUCTS = 200_000
_SMALL_MATRIX_CORES = ("SkylakeX", "Cooperlake", "SapphireRapids")


@cache
def tiles_pay() -> bool:
    """Small matrices run on one thread: a little slower than two, which stall on a busy core."""
    # Only a plan with a large product waits for this import.
    from threadpoolctl import threadpool_info  # type: ignore[import-untyped]

    libraries = [found for found in threadpool_info() if found["user_api"] == "blas"]
    libraries = [found for found in libraries if "numpy" in found["filepath"]] or libraries
    return bool(libraries) and all(
        found.get("architecture") in _SMALL_MATRIX_CORES and found["num_threads"] <= _MOST_THREADS
        for found in libraries
    )


class Panels:
    """A constant right operand [..., depth, columns], in the layout that suits this BLAS."""

    def __init__(self, matrix: Array) -> None:
        self._kept: list[Array] = []  # for other plans to find
        self._parts = _parts_of(matrix, self._keep) if tiles_pay() else []
        if not self._parts:
            self._keep(matrix)

    def multiply(self, left: Array, out: Array, left_is_cold: bool = False) -> None:
        """Set `out` to `left @ self`. The items of a row of either must be adjacent."""
        if self._parts:
            _multiply_parts(left, self._parts, out, left_is_cold)
        else:
            np.matmul(left, self._kept[0], out=out)

    def _keep(self, array: Array) -> Array:
        self._kept.append(packed(array))
        return self._kept[-1]


def multiply_weights(weights: Array, right: Array, out: Array) -> None:
    """Set `out` to `weights @ right`, reading the row-major weights once, where they lie."""
    if right.shape[1] > 1 and tiles_pay():
        _multiply_parts(weights, _parts_of(right, contiguous), out, left_is_cold=True)
    else:
        np.matmul(weights, right, out=out)


def fastest_width(columns: int) -> int:
    """A panel of 16, 32 or 64 columns takes less time than a somewhat narrower one."""
    step = 1 if columns <= 8 or not tiles_pay() else 16 if columns <= 16 else 32
    return columns + -columns % step


def _parts_of(matrix: Array, keep: Callable[[Array], Array]) -> list[Part]:
    *stack, depth, columns = matrix.shape
    whole, depths = columns - columns % PANEL_WIDTH, list(spans(depth, _DEEPEST))
    parts: list[Part] = []
    for start, stop in ((0, whole), (whole, columns)):
        if width := min(stop - start, PANEL_WIDTH):
            panels = keep(
                matrix[..., start:stop].reshape(*stack, depth, -1, width).swapaxes(-2, -3)
            )
            for some in spans((stop - start) // width, _MOST_CACHED // (depths[0].stop * width)):
                theirs = slice(start + some.start * width, start + some.stop * width)
                parts += [(span, theirs, panels[..., some, span, :]) for span in depths]
    return parts


def _multiply_parts(left: Array, parts: list[Part], out: Array, left_is_cold: bool) -> None:
    for span, columns, panels in parts:
        target = out[..., columns]
        more = empty(target.shape) if span.start else target
        multiply_tiles(left[..., span], panels, more, left_is_cold)
        if span.start:
            target += more


def multiply_tiles(left: Array, panels: Array, out: Array, left_is_cold: bool = False) -> None:
    """Set `out` to `left` times some panels that fit the cache together."""
    *stack, rows, depth = left.shape
    count, _, width = panels.shape[-3:]
    most = _MOST_COLD_PRODUCTS if left_is_cold else MOST_PRODUCTS
    height = max(most // (depth * width * _FEWEST_ROWS), 1) * _FEWEST_ROWS
    whole = rows - rows % height if rows > height else 0
    if whole:
        tiles, results = left[..., :whole, :], out[..., :whole, :]
        if left_is_cold:
            # A tile of rows that lie far apart: each goes on where the last tile's ended, and
            # the processor prefetches such long runs, but not rows that are read side by side.
            tiles = tiles.reshape(*stack, height, -1, depth).swapaxes(-2, -3)
            results = results.reshape(*stack, height, -1, count, width).swapaxes(-3, -4)
        else:
            tiles = tiles.reshape(*stack, -1, height, depth)
            results = results.reshape(*stack, -1, height, count, width)
        np.matmul(tiles[..., None, :, :], panels[..., None, :, :, :], out=results.swapaxes(-2, -3))
    if whole < rows:
        results = out[..., whole:, :].reshape(*stack, -1, count, width)
        np.matmul(left[..., None, whole:, :], panels, out=results.swapaxes(-2, -3))
