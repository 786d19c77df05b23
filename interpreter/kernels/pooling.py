"""Pools and padding that keep their operand's order in memory."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from nnefkit.interpreter.kernels.elementwise import FEWEST_ITEMS
from nnefkit.interpreter.kernels.memory import layout_of
from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.interpreter.program import shape_of
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.registry.standard.pooling import Box
from nnefkit.registry.standard.sampling import MaxPool
from nnefkit.registry.standard.slicing import Pad
from nnefkit.registry.standard.window_kernels import acting, inside_counts
from nnefkit.registry.standard.windows import Window

_MOST_CELLS = 16
Cell = tuple[slice, slice]
"""For one cell of a window: the positions at which it lies on the axis, and its items there."""


def max_pool(site: Site, op: MaxPool) -> Kernel | None:
    windows = op.windows(site.node.inputs[0].fact)
    if op.effective_border != "ignore" and any(w.before or w.after for w in windows):
        return None
    return _pool(site, windows, np.maximum, None)


def box(site: Site, op: Box) -> Kernel | None:
    (input,) = site.node.inputs
    windows = op.windows(input.fact)
    if op.border not in ("constant", "ignore") or not _is_worthwhile(site):
        return None
    counts = inside_counts(windows, shape_of(input)) if op.border == "ignore" else prod(op.size)
    return _pool(site, windows, np.add, np.asarray(counts, FLOAT32) if op.normalize else None)


def pad(site: Site, op: Pad) -> Kernel | None:
    def run(x: Array) -> Array:
        layout = layout_of(x.strides)
        turned = op.changed(padding=tuple(op.padding[axis] for axis in layout.order))
        return turned.run(x.transpose(layout.order)).transpose(layout.back)

    return Kernel(run, site.node.inputs, fresh=False) if _is_worthwhile(site) else None


def _is_worthwhile(site: Site) -> bool:
    (input,) = site.node.inputs
    return input.fact.dtype == FLOAT32 and prod(shape_of(input)) >= FEWEST_ITEMS


def _pool(
    site: Site, windows: Sequence[Window], combine: np.ufunc, divisor: Array | None
) -> Kernel | None:
    """One axis at a time, leaving out the cells that lie on the border."""
    source, shape = shape_of(site.node.inputs[0]), shape_of(site.node.output)
    if not _is_worthwhile(site) or max(window.size for window in windows) > _MOST_CELLS:
        return None
    passes = [(axis, _cells(w, source[axis], shape[axis])) for axis, w in acting(windows)]
    if not passes or any(cells[0][0] != slice(0, shape[axis]) for axis, cells in passes):
        return None

    def run(x: Array) -> Array:
        layout = layout_of(x.strides)
        for axis, cells in passes:
            out = layout.empty((*x.shape[:axis], shape[axis], *x.shape[axis + 1 :]))
            ahead: tuple[Any, ...] = (slice(None),) * axis
            out[...] = x[(*ahead, cells[0][1])]
            for positions, items in cells[1:]:
                results = out[(*ahead, positions)]
                combine(results, x[(*ahead, items)], out=results)
            x = out
        return x if divisor is None else np.divide(x, divisor, x)

    return Kernel(run, site.node.inputs)


def _cells(window: Window, extent: int, count: int) -> list[Cell]:
    """The cell that lies on the axis most often comes first."""
    (before,), stride, cells = dims.known([window.before]), window.stride, []
    for offset in range(-before, window.span - before, window.dilation):
        first, end = max(-(offset // stride), 0), min(-((offset - extent) // stride), count)
        if first < end:
            items = slice(first * stride + offset, (end - 1) * stride + offset + 1, stride)
            cells.append((slice(first, end), items))
    return sorted(cells, key=lambda cell: cell[0].start - cell[0].stop) or [(slice(0), slice(0))]
