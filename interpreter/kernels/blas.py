"""Matrix products, cut into the tiles that numpy's BLAS multiplies fastest.

At every call, BLAS copies both operands into its own layout; with few rows or columns that takes
as long as the arithmetic. With AVX-512, OpenBLAS multiplies small matrices where they lie. So the
right operand is kept as narrow panels, and one batched `np.matmul` runs over all the tiles.
"""

from collections.abc import Callable
from functools import cache
from itertools import groupby
from operator import itemgetter

import numpy as np

from nnefkit.interpreter import threads
from nnefkit.interpreter.kernels.memory import contiguous, empty, packed, spans
from nnefkit.nnef.facts import Array

Part = tuple[slice, slice, Array]
"""A range of depths, one of columns, and their panels [..., count, depth, width]."""
MOST_PRODUCTS = 1_000_000
"""OpenBLAS's bound on rows * depth * columns for a small matrix."""
PANEL_WIDTH = 64
FEWEST_PRODUCTS_SHARED = 4_000_000
"""For each thread. Fewer take about as long as waking it does."""
_FEWEST_WEIGHTS_SHARED = 1 << 19  # with few rows, reading the weights takes the time
_FEWEST_ROWS = 8
_DEEPEST = 1600
_MOST_CACHED = 1 << 17  # items of the panels that one pass over the left operand meets
_MOST_COLD_PRODUCTS = 200_000
_MOST_ROWS_COPIED = 512  # of weights in one call, so that the copy BLAS makes stays in the cache
_SMALL_MATRIX_CORES = ("SkylakeX", "Cooperlake", "SapphireRapids")


@cache
def tiles_pay() -> bool:
    cores = [getattr(library, "architecture", None) for library in threads.blas_libraries()]
    return bool(cores) and all(core in _SMALL_MATRIX_CORES for core in cores)


def shares(extent: int, products: int, multiple: int = 1) -> list[slice]:
    """An axis of a result, cut into a share for each thread that so many products keep busy."""
    count = max(min(threads.count(), products // FEWEST_PRODUCTS_SHARED), 1)
    length = -(-extent // (count * multiple)) * multiple
    return [slice(start, start + length) for start in range(0, extent, length)]


def multiply(a: Array, b: Array, out: Array) -> None:
    """`np.matmul` on operands of one rank, over the threads."""
    products = out.size * a.shape[-1]
    if products < 2 * FEWEST_PRODUCTS_SHARED and b.size < _FEWEST_WEIGHTS_SHARED:
        np.matmul(a, b, out=out)
        return
    # Whole matrices of a stack, or else the longer side, so that the least is copied twice.
    stacked = [axis for axis, extent in enumerate(out.shape[:-2]) if extent >= threads.count()]
    axis = (*stacked, out.ndim - 1 - (out.shape[-2] > out.shape[-1]))[0]

    def multiply_share(span: slice) -> None:
        index = (*[slice(None)] * axis, span)
        left = a if axis == out.ndim - 1 or a.shape[axis] == 1 else a[index]
        right = b if axis == out.ndim - 2 or b.shape[axis] == 1 else b[index]
        np.matmul(left, right, out=out[index])

    work = max(products, b.size * 2 * FEWEST_PRODUCTS_SHARED // _FEWEST_WEIGHTS_SHARED)
    threads.for_each(multiply_share, shares(out.shape[axis], work, 1 if stacked else 16))


class Panels:
    """A constant right operand [..., depth, columns], in the layout that suits this BLAS.

    Each of its `strips` holds the parts for one range of columns, which a thread can take alone.
    """

    def __init__(self, matrix: Array) -> None:
        self._kept: list[Array] = []  # for other plans to find
        parts = _parts_of(matrix, self._keep) if tiles_pay() else []
        self.strips = [list(strip) for _, strip in groupby(parts, itemgetter(1))]
        if not parts:
            self._keep(matrix)

    def multiply(self, left: Array, out: Array, left_is_cold: bool = False) -> None:
        """Set `out` to `left @ self`. The items of a row of either must be adjacent."""
        if self.strips:
            threads.for_each(
                lambda strip: _multiply_parts(left, strip, out, left_is_cold),
                self.strips,
                out.size * left.shape[-1] // FEWEST_PRODUCTS_SHARED,
            )
        else:
            multiply(left, self._kept[0], out)

    def _keep(self, array: Array) -> Array:
        self._kept.append(packed(array))
        return self._kept[-1]


def multiply_weights(
    weights: Array, right: Array, out: Array, then: Callable[[slice], None] = lambda rows: None
) -> None:
    """Set `out` to `weights @ right`, reading the row-major weights once, where they lie.

    `then` gets each span of rows, in the thread whose cache holds them.
    """

    def multiply_share(rows: slice) -> None:
        share, results = weights[rows], out[rows]
        if right.shape[1] == 1:
            np.matmul(share, right, out=results)
        elif tiles_pay():
            _multiply_parts(share, _parts_of(right, contiguous), results, True)
        else:
            for some in spans(len(share), _MOST_ROWS_COPIED):
                np.matmul(share[some], right, out=results[some])
        then(rows)

    products = weights.size * max(right.shape[1], 16)
    threads.for_each(multiply_share, shares(len(weights), products, 2 * _FEWEST_ROWS))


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
