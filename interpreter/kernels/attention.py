"""Attention, on a few queries at a time, so that their scores never leave the cache.

Scores are held as [keys, queries]: every pass then runs along queries, without a horizontal sum.
"""

from functools import partial
from math import prod

import numpy as np
from attrs import frozen
from numpy.lib.stride_tricks import sliding_window_view

from nnefkit.interpreter import threads
from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.kernels import blas
from nnefkit.interpreter.kernels.elementwise import Scaling
from nnefkit.interpreter.kernels.memory import contiguous, copied, empty, spans
from nnefkit.interpreter.kernels.reductions import subtract_largest, totals_of
from nnefkit.interpreter.plan import Function, Kernel, PerShape, Site
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.operation import Operation

Ints = tuple[int, ...]
FEWEST_QUERIES = 8
_MOST_SCORES, _FEWEST_SCORES_SHARED = 1 << 17, 1 << 16
_LOWEST = float(np.finfo(FLOAT32).min)


@frozen
class Attention(Operation):
    """softmax(scaling((q * query_scale) @ k') + mask) @ v in float32, on [..., length, width].

    A scale stays where the model has it: on the queries, it would round scores that are exact.
    `k` and `v` may have fewer heads than `q`. The mask, if any, has the rank of `q`. A query that
    sees no key gives NaN, or zeros with `blind_is_zero`.
    """

    name = "attention"
    query_scale: float = 1.0
    scaling: Scaling | None = None
    is_causal: bool = False
    blind_is_zero: bool = False


def attention(site: Site, op: Attention) -> Kernel:
    inputs = site.node.inputs

    def for_shapes(binding: Binding) -> Function:
        q, k, v, *mask = map(binding.shape, inputs)
        run = _in_blocks(op, (*q[:-1], v[-1]), k, mask[0][:-2] if mask else ())
        return partial(run, mask=_causal_mask(q[-2], k[-2])) if op.is_causal else run

    return Kernel(PerShape(for_shapes), inputs)


def _causal_mask(queries: int, keys: int) -> Array:
    """It depends only on the distance from key to query, so it is a view of one line."""
    line = np.zeros(queries + keys - 1, FLOAT32)
    line[: queries - 1] = -np.inf
    return sliding_window_view(line, queries)[::-1].T


def _in_blocks(op: Attention, shape: Ints, k_shape: Ints, masks: Ints) -> Function:
    """`shape` is the result's, and `masks` that of the mask without its last two axes."""
    heads, (queries, width), keys = prod(shape[:-2]), shape[-2:], k_shape[-2]
    sharing = heads // prod(k_shape[:-2])
    is_long = queries * keys > _MOST_SCORES
    most_heads = _MOST_SCORES // (queries * keys) if sharing == 1 else 1
    most_shares = max(heads * queries * keys // _FEWEST_SCORES_SHARED, 1)
    mask_of = np.broadcast_to(np.arange(prod(masks)).reshape(masks), shape[:-2]).ravel()

    def run(q: Array, k: Array, v: Array, mask: Array | None = None) -> Array:
        q, k, v = (array.reshape(-1, *array.shape[-2:]) for array in (q, k, v))
        out = empty((heads, width, queries))
        if mask is not None:
            mask = mask.reshape(-1, *mask.shape[-2:]).mT
            if len(mask) < heads and mask.strides[-1] != mask.itemsize:
                mask = contiguous(mask)

        def attend(part: tuple[slice, list[slice]]) -> None:
            group, query_spans = part
            theirs = slice(group.start // sharing, (group.stop - 1) // sharing + 1)
            k_rows, v_columns = k[theirs], v[theirs].mT
            if is_long:
                k_rows, v_columns = contiguous(k_rows), contiguous(v_columns)
            for span in query_spans:
                added = None
                if mask is not None:
                    added = mask[..., span] if mask.shape[-1] > 1 else mask
                    added = added[mask_of[group]] if len(mask) > 1 else added
                _attend(op, q[group, span].mT, k_rows, v_columns, added, out[group, :, span])

        shares = min(threads.count(), most_shares)
        # Threads get longer blocks: between short calls, they would wait for Python's lock.
        panels = 1 if shares == 1 and blas.tiles_pay() else 4
        length = panels * blas.PANEL_WIDTH if is_long else queries
        query_spans = [slice(start, start + length) for start in range(0, queries, length)]
        groups = list(spans(heads, most_heads, shares))
        cuts = 1 if len(groups) % shares == 0 else min(shares, len(query_spans))
        parts = [(group, query_spans[cut::cuts]) for group in groups for cut in range(cuts)]
        threads.for_each(attend, parts, shares)
        return out.mT.reshape(shape)

    return run


def _attend(op: Attention, q: Array, k: Array, v: Array, mask: Array | None, out: Array) -> None:
    """`q`, `v` and the result are [heads, width, length]; `k` is [heads, length, width]."""
    q = copied(q)
    if op.query_scale != 1:
        q *= op.query_scale
    scores = _product(k, q)
    if op.scaling:
        op.scaling[0](scores, op.scaling[1], scores)
    if mask is not None:
        scores += mask
    subtract_largest(scores, scores, _LOWEST if op.blind_is_zero else -np.inf)
    powers = np.exp(scores, scores)
    totals = totals_of(powers)[:, None]
    if op.blind_is_zero:
        np.maximum(totals, 1, out=totals)  # any other total holds the largest power, which is 1
    mixed = _product(v, powers)
    if np.isfinite(mixed).all():
        np.divide(mixed, totals, out)
    else:  # the sum of the values may overflow where their mean does not
        out[...] = _product(v, np.divide(powers, totals, powers))


def _product(left: Array, right: Array) -> Array:
    out = empty((len(right), left.shape[1], right.shape[2]))
    if right.shape[2] <= blas.PANEL_WIDTH and left.flags.c_contiguous and blas.tiles_pay():
        blas.multiply_tiles(left, right[:, None], out)
    else:
        np.matmul(left, right, out=out)
    return out
