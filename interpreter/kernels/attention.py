"""Attention, on a few queries at a time, so that their scores never leave the cache.

Scores are held as [keys, queries]: every pass then runs along queries, without a horizontal sum.
"""

from functools import cache
from math import e, log2, prod

import numpy as np
from attrs import frozen
from numpy.lib.introspect import opt_func_info

from nnefkit.interpreter.kernels import blas
from nnefkit.interpreter.kernels.memory import contiguous, copied, empty, spans
from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.interpreter.program import shape_of
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.operation import Operation

_MOST_SCORES = 1 << 17
_LEAST_TOTAL, _GREATEST_TOTAL = 2.0**-40, 2.0**120


@frozen
class Attention(Operation):
    """softmax(q @ k' * scale + mask) @ v in float32, on [..., length, width].

    `k` and `v` may have fewer heads than `q`. The mask, if any, has the rank of `q`. A query that
    sees no key gives NaN, or zeros with `blind_is_zero`.
    """

    name = "attention"
    scale: float
    blind_is_zero: bool = False


def attention(site: Site, op: Attention) -> Kernel:
    inputs, shape = site.node.inputs, shape_of(site.node.output)
    heads, (queries, width), keys = prod(shape[:-2]), shape[-2:], shape_of(inputs[1])[-2]
    sharing = heads // prod(shape_of(inputs[1])[:-2])
    is_long = queries * keys > _MOST_SCORES
    head_spans = list(spans(heads, _MOST_SCORES // (queries * keys) if sharing == 1 else 1))
    length = blas.PANEL_WIDTH * (1 if blas.tiles_pay() else 4) if is_long else queries
    query_spans = [slice(start, start + length) for start in range(0, queries, length)]
    if masked := len(inputs) > 3:
        stack = shape_of(inputs[3])[:-2]
        mask_of = np.broadcast_to(np.arange(prod(stack)).reshape(stack), shape[:-2]).ravel()

    def run(q: Array, k: Array, v: Array, mask: Array | None = None) -> Array:
        q, k, v = (array.reshape(-1, *array.shape[-2:]) for array in (q, k, v))
        out, blocks = empty((heads, width, queries)), _Blocks(op, keys, masked)
        if mask is not None:
            mask = mask.reshape(-1, *mask.shape[-2:]).mT
            if len(mask) < heads and mask.strides[-1] != mask.itemsize:
                mask = contiguous(mask)
        for group in head_spans:
            theirs = slice(group.start // sharing, (group.stop - 1) // sharing + 1)
            k_rows, v_columns = k[theirs], v[theirs].mT
            if is_long:
                k_rows, v_columns = contiguous(k_rows), contiguous(v_columns)
            for span in query_spans:
                added = None
                if mask is not None:
                    added = mask[..., span] if mask.shape[-1] > 1 else mask
                    added = added[mask_of[group]] if len(mask) > 1 else added
                blocks.attend(q[group, span].mT, k_rows, v_columns, added, out[group, :, span])
        return out.mT.reshape(shape)

    return Kernel(run, inputs)


class _Blocks:
    """Attention, computed block by block.

    Subtracting the largest score only keeps powers in range, so it waits until needed.
    """

    def __init__(self, op: Attention, keys: int, masked: bool) -> None:
        self.op = op
        self.ones = np.ones((2, keys), FLOAT32)  # for a single row, BLAS would wake its threads
        self.in_base_two = not masked and _exp2_is_fastest()
        self.shifting = False

    def attend(self, q: Array, k: Array, v: Array, mask: Array | None, out: Array) -> None:
        """`q`, `v` and the result are [heads, width, length]; `k` is [heads, length, width]."""
        if not self.shifting:
            factor, power = (log2(e), np.exp2) if self.in_base_two else (1.0, np.exp)
            powers = self._scores(q, k, mask, factor)
            totals = (self.ones @ power(powers, powers))[:, :1]
            if totals.min() >= _LEAST_TOTAL and totals.max() <= _GREATEST_TOTAL:
                mixed = _product(v, powers)
                if np.isfinite(mixed).all():
                    np.divide(mixed, totals, out)
                    return
            self.shifting = True
        powers = self._scores(q, k, mask, 1.0)
        lowest = np.finfo(FLOAT32).min if self.op.blind_is_zero else -np.inf
        powers -= powers.max(1, keepdims=True, initial=lowest)
        totals = (self.ones @ np.exp(powers, powers))[:, :1]
        powers /= np.where(totals == 0, 1, totals)
        out[...] = _product(v, powers)

    def _scores(self, q: Array, k: Array, mask: Array | None, factor: float) -> Array:
        scaled = copied(q)
        scaled *= self.op.scale * factor
        scores = _product(k, scaled)
        if mask is not None:
            scores += mask
        return scores


def _product(left: Array, right: Array) -> Array:
    out = empty((len(right), left.shape[1], right.shape[2]))
    if right.shape[2] <= blas.PANEL_WIDTH and left.flags.c_contiguous and blas.tiles_pay():
        blas.multiply_tiles(left, right[:, None], out)
    else:
        np.matmul(left, right, out=out)
    return out


@cache
def _exp2_is_fastest() -> bool:
    """numpy vectorises `exp2` only for AVX-512, where it beats `exp`."""
    loops = opt_func_info("^exp2$", "float32").get("exp2", {})
    return any(not loop["current"].startswith("baseline") for loop in loops.values())
