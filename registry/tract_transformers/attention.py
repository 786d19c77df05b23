"""Attention, and the pieces of it that tract names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import BOOL, FLOAT32, Array, DType, Fact, require_float, require_room
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.standard.binary import ADD, LE, LT, MUL, Select
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import MaxReduce
from nnefkit.registry.standard.shapes import Reshape, Tile, Unsqueeze
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.standard.unary import NEG, RSQRT
from nnefkit.registry.tract_core import types
from nnefkit.registry.tract_core.arrays import Range
from nnefkit.registry.tract_core.operands import in_first_type, require_broadcast

_LOWEST = float(np.finfo(np.float32).min)


def check_attention(q: Fact, k: Fact, v: Fact) -> Fact:
    """The result's fact, for operands of the shape [batch, heads, length, width]."""
    for fact, name in zip((q, k, v), "qkv", strict=True):
        require_float(fact, name)
    operands = f"q, k and v are {q}, {k} and {v}"
    require(q.rank == k.rank == v.rank in (3, 4), f"the ranks must all be 3 or 4, but {operands}")
    pairs = [(q.shape[0], k.shape[0]), (q.shape[-1], k.shape[-1])]
    pairs += zip(k.shape[:-1], v.shape[:-1], strict=True)
    require(not any(dims.differ(*pair) for pair in pairs), f"the shapes disagree: {operands}")
    if q.rank == 4 and (k.shape[1] == 0 or dims.differ(q.shape[1] % k.shape[1], 0)):
        raise Error(f"the heads of q must be a multiple of those of k, but {operands}", "shape")
    return q.with_extent(q.rank - 1, v.shape[-1])


def attend(q: Array, k: Array, v: Array, scale: float | None, mask: Array | None) -> Array:
    """Attention in the operands' type. A mask is added to the scores, or says which ones count."""
    require_room((*q.shape[:-1], k.shape[-2]), q.dtype)
    rows = (q.shape[1] // k.shape[1] if q.ndim == 4 else 1) * q.shape[-2]
    scaled = q * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    # Heads that share their keys are stacked as further rows, so no key is copied.
    grouped = scaled.reshape(*k.shape[:-2], rows, q.shape[-1]) @ k.mT
    scores = grouped.reshape(*q.shape[:-1], k.shape[-2])
    if mask is not None:
        scores += np.where(mask, 0, -np.inf).astype(q.dtype) if mask.dtype == BOOL else mask
    scores -= scores.max(-1, keepdims=True, initial=np.finfo(q.dtype).min)
    totals = np.exp(scores, out=scores).sum(-1, keepdims=True)
    mixed: Array = (scores.reshape(grouped.shape) @ v).reshape(*q.shape[:-1], v.shape[-1])
    return mixed / np.where(totals == 0, 1, totals)


def causal_mask(queries: int, keys: int) -> Array:
    """The last query sees every key, and each earlier one a key less."""
    require_room((queries, keys), BOOL)
    return np.tri(queries, keys, keys - queries, bool)


@primitive("tract_transformers_sdpa")
class Sdpa(Primitive):
    """softmax(q @ k' * scale + mask) @ v, on [batch, heads, length, width] or without the heads.

    `scale` defaults to 1 / sqrt(width). Several heads of q may share one of k and v. The mask
    aligns from the right. With `is_causal`, the last query sees every key. A query that sees no
    key gives zeros. Sums are at least float32, and the result has the type of q.
    """

    scale: float | None = None
    datum_type: str
    acc_datum_type: str
    is_causal: bool

    def infer(self, q: Fact, k: Fact, v: Fact, mask: Fact | None) -> Fact:
        require_float(types.datum_type(self.datum_type), "datum_type")
        require_float(types.datum_type(self.acc_datum_type), "acc_datum_type")
        result = check_attention(q, k, v)
        if mask:
            require(not self.is_causal, "it takes a mask or 'is_causal', not both", "argument")
            require(mask.dtype.kind in "fb", f"a mask holds floats or logicals: {mask}", "type")
            require_broadcast(mask, (*q.shape[:-1], k.shape[-2]), "mask")
        return result

    def run(self, q: Array, k: Array, v: Array, mask: Array | None) -> Array:
        wide = self._wide(q.dtype)
        given = causal_mask(q.shape[-2], k.shape[-2]) if self.is_causal else mask
        queries, keys, values = (array.astype(wide, copy=False) for array in (q, k, v))
        result = attend(queries, keys, values, self.scale, given)
        return result.astype(q.dtype, copy=False)

    def expand(self, g: Builder, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        narrow, wide, last = q.fact.dtype, self._wide(q.fact.dtype), q.fact.rank - 1
        q, k, v = (emit.cast(g, tensor, wide) for tensor in (q, k, v))
        k, v = (_with_heads_of(g, tensor, q.fact) for tensor in (k, v))
        scores = g.apply(MUL, g.apply(MatMul(transposeB=True), q, k), self._scale(g, q.fact))
        queries, keys = scores.fact.shape[-2:]
        may_see_none = mask is not None or self.is_causal and not dims.at_least(keys, queries)
        if self.is_causal:
            mask = _causal_mask(g, queries, keys)
        masked = _masked(g, scores, mask)
        weights = g.apply(Softmax(axes=(last,)), masked)
        if may_see_none:
            blind = g.apply(LT, g.apply(MaxReduce(axes=(last,)), masked), _LOWEST)
            weights = g.apply(Select(), blind, 0.0, weights)
        return emit.cast(g, g.apply(MatMul(), weights, v), narrow)

    def _wide(self, dtype: DType) -> DType:
        return np.result_type(FLOAT32, dtype, types.datum_type(self.acc_datum_type).dtype)

    def _scale(self, g: Builder, q: Fact) -> Any:
        width = q.shape[-1]
        if self.scale is None and not isinstance(width, int):
            return g.apply(RSQRT, emit.cast(g, g.tensor(width), q.dtype))
        return max(dims.known([width])[0], 1) ** -0.5 if self.scale is None else self.scale

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        queries, keys, values = (fact.shape for fact in operands[:3])
        return dims.volume(results[0].shape[:-1]) * keys[-2] * (queries[-1] + values[-1])


def _with_heads_of(g: Builder, shared: Tensor, q: Fact) -> Tensor:
    if q.rank == 3 or shared.fact.shape[1] == q.shape[1]:
        return shared
    repeats = (1, 1, q.shape[1] // shared.fact.shape[1], 1, 1)
    copies = g.apply(Tile(repeats=repeats), g.apply(Unsqueeze(axes=(2,)), shared))
    return g.apply(Reshape.merging(1, 2, q.shape[1]), copies)


def _causal_mask(g: Builder, queries: Dim, keys: Dim) -> Tensor:
    key = g.apply(Unsqueeze(axes=(0,)), g.apply(Range(), 0, keys, 1))
    newest = g.apply(Unsqueeze(axes=(1,)), g.apply(Range(), keys - queries, keys, 1))
    return g.apply(LE, key, newest)


def _masked(g: Builder, scores: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return scores
    mask = emit.to_rank(g, mask, scores.fact.rank)
    if mask.fact.dtype == BOOL:
        return g.apply(Select(), mask, scores, float("-inf"))
    return g.apply(ADD, scores, emit.cast(g, mask, scores.fact.dtype))


@primitive("tract_transformers_scaled_masked_softmax")
class ScaledMaskedSoftmax(Primitive):
    """softmax(input * scale + mask) on the last axis. The mask aligns from the right.

    A logical mask says which items count; `post_softmax_mask` then zeroes the others, even in a
    row where none counts.
    """

    scale: float
    post_softmax_mask: bool = False

    def expand(self, g: Builder, input: Tensor, mask: Tensor) -> Tensor:
        rank, kind = input.fact.rank, mask.fact.dtype.kind
        require_broadcast(mask.fact, input.fact.shape, "mask")
        kinds, noun = ("b", "logicals") if self.post_softmax_mask else ("fb", "floats or logicals")
        require(kind in kinds, f"the mask must hold {noun}, but is {mask.fact}", "type")
        scores = _masked(g, g.apply(MUL, input, self.scale), mask)
        weights = g.apply(Softmax(axes=(rank - 1,)), scores)
        if self.post_softmax_mask:
            return g.apply(Select(), emit.to_rank(g, mask, rank), weights, 0.0)
        return weights


@primitive("tract_transformers_apply_rope")
class ApplyRope(Primitive):
    """Rotary embedding: input * cos + [-b, a] * sin, where a and b halve the last axis."""

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        return in_first_type(facts)

    def expand(self, g: Builder, input: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        shape, last = input.fact.shape, input.fact.rank - 1
        require_float(input.fact, "input")
        even = last >= 0 and shape[last] != 0 and not dims.differ(shape[last] % 2, 0)
        require(even, f"the last axis of {input.fact} cannot be halved")
        require_broadcast(cos.fact, shape, "cos")
        require_broadcast(sin.fact, shape, "sin")
        a, b = (
            g.apply(Slice(axes=(last,), begin=(begin,), end=(end,), dialect=g.dialect), input)
            for begin, end in ((0, shape[last] // 2), (shape[last] // 2, shape[last]))
        )
        turned = g.apply(Concat(axis=last), [g.apply(NEG, b), a])
        cos, sin = (emit.to_rank(g, table, last + 1) for table in (cos, sin))
        return g.apply(ADD, g.apply(MUL, input, cos), g.apply(MUL, turned, sin))


OPERATIONS: list[Entry] = [Sdpa, ScaledMaskedSoftmax, ApplyRope]
