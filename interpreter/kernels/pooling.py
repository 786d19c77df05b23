"""Pools and padding that keep their operand's order in memory."""

from math import prod
from typing import Any

import numpy as np

from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.kernels.memory import copied, layout_of
from nnefkit.interpreter.plan import Function, Kernel, PerShape, Site
from nnefkit.interpreter.program import may_be_large
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, Array, Fact
from nnefkit.registry.standard.pooling import Box
from nnefkit.registry.standard.sampling import MaxPool
from nnefkit.registry.standard.slicing import Pad
from nnefkit.registry.standard.window_kernels import acting, inside_counts
from nnefkit.registry.standard.windows import Window

_MOST_CELLS = 16
Ints = tuple[int, ...]
Cell = tuple[slice, slice]
"""For one cell of a window: the positions at which it lies on the axis, and its items there."""


def max_pool(site: Site, op: MaxPool) -> Kernel | None:
    windows = op.windows(site.node.inputs[0].fact)
    if op.effective_border != "ignore" and any(w.before or w.after for w in windows):
        return None
    return _pool(site, op, np.maximum)


def box(site: Site, op: Box) -> Kernel | None:
    return _pool(site, op, np.add) if op.border in ("constant", "ignore") else None


def pad(site: Site, op: Pad) -> Kernel | None:
    is_fast = _is_worthwhile(site) and not op.symbols()

    def run(x: Array) -> Array:
        layout = layout_of(x.strides)
        turned = op.changed(padding=tuple(op.padding[axis] for axis in layout.order))
        return turned.run(x.transpose(layout.order)).transpose(layout.back)

    return Kernel(run, site.node.inputs, fresh=False) if is_fast else None


def _is_worthwhile(site: Site) -> bool:
    (input,) = site.node.inputs
    return input.fact.dtype == FLOAT32 and may_be_large(input.fact.shape)


def _pool(site: Site, op: Box | MaxPool, combine: np.ufunc) -> Kernel | None:
    (input,), output = site.node.inputs, site.node.output
    if not _is_worthwhile(site) or max(op.size, default=0) > _MOST_CELLS:
        return None

    def for_shapes(binding: Binding) -> Function:
        return _by_axes(op, combine, binding.shape(input), binding.shape(output))

    return Kernel(PerShape(for_shapes), [input])


def _by_axes(op: Box | MaxPool, combine: np.ufunc, source: Ints, shape: Ints) -> Function:
    """One axis at a time, leaving out the cells that lie on the border."""
    windows, divisor = op.windows(Fact(FLOAT32, source)), None
    passes = [(axis, _cells(w, source[axis], shape[axis])) for axis, w in acting(windows)]
    has_gaps = any(cells[0][0] != slice(0, shape[axis]) for axis, cells in passes)
    if not passes or has_gaps or not may_be_large(source):
        return lambda x: copied(op.run(x))
    if isinstance(op, Box) and op.normalize:
        counts = inside_counts(windows, source) if op.border == "ignore" else prod(op.size)
        divisor = np.asarray(counts, FLOAT32)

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

    return run


def _cells(window: Window, extent: int, count: int) -> list[Cell]:
    """The cell that lies on the axis most often comes first."""
    (before,), stride, cells = dims.known([window.before]), window.stride, []
    for offset in range(-before, window.span - before, window.dilation):
        first, end = max(-(offset // stride), 0), min(-((offset - extent) // stride), count)
        if first < end:
            items = slice(first * stride + offset, (end - 1) * stride + offset + 1, stride)
            cells.append((slice(first, end), items))
    return sorted(cells, key=lambda cell: cell[0].start - cell[0].stop) or [(slice(0), slice(0))]
