"""The state of caches of keys and values."""

from typing import Any

from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Clamp
from nnefkit.registry.standard.binary import ADD, AND, DIV, GE, GT, LT, MUL, SUB
from nnefkit.registry.standard.reductions import MaxReduce, MinReduce
from nnefkit.registry.standard.unary import FLOOR
from nnefkit.registry.tract_transformers.attention import Sdpa
from nnefkit.registry.tract_transformers.caches import (
    EXACT_TOKENS,
    KEY_BLOCK,
    TOKEN_AXIS,
    DynKvCache,
    QuantizedDynKvCache,
    WindowKvSdpa,
)
from nnefkit.state.buffers import after_history
from nnefkit.state.exposer import Exposer, exposing, selected


def _past(g: Exposer, new: Tensor, axis: int, length: Dim, name: str = "") -> Tensor:
    """A state that starts empty, and grows."""
    if g.is_in_body and not g.lowers_only:
        raise g.refusal("it grows at each step of a loop, whose states keep their shapes")
    return g.state(new.fact.with_extent(axis, 0 if g.lowers_only else length), name)


@exposing(DynKvCache)
def growing_cache(g: Exposer, op: DynKvCache, input: Tensor) -> Tensor:
    past = _past(g, input, op.axis, op.past_sequence_shape[op.axis])
    tokens = emit.concat(g, [past, input], op.axis)
    g.carry(past, tokens)
    return tokens


def _codes(g: Builder, items: Tensor, low: Tensor, scale: Tensor, highest: int) -> Tensor:
    steps = g.apply(ADD, g.apply(DIV, g.apply(SUB, items, low), scale), 0.5)
    return g.apply(Clamp(), g.apply(FLOOR, steps), 0.0, float(highest))


def _rounded(g: Exposer, items: Tensor, axis: int, highest: int) -> Tensor:
    low, high = (g.apply(extreme(axes=(axis,)), items) for extreme in (MinReduce, MaxReduce))
    step = g.apply(DIV, g.apply(SUB, high, low), float(highest))
    scale = selected(g, g.apply(GT, high, low), step, 1.0)
    return g.apply(ADD, low, g.apply(MUL, _codes(g, items, low, scale, highest), scale))


@exposing(QuantizedDynKvCache)
def rounding_cache(g: Exposer, op: QuantizedDynKvCache, input: Tensor) -> Tensor:
    """All blocks are rounded, and those that this run has filled are taken."""
    new, block = emit.cast(g, input, FLOAT32), KEY_BLOCK if op.per_channel else 1
    past = _past(g, new, TOKEN_AXIS, op.past_sequence_shape[TOKEN_AXIS])
    tokens = emit.concat(g, [past, new], TOKEN_AXIS)
    held, length = (tensor.fact.shape[TOKEN_AXIS] for tensor in (past, tokens))
    lead = -EXACT_TOKENS % block
    count = dims.ceil_divide(lead + length, block)
    after: Any = count * block - lead - length
    whole = emit.pad_axis(g, tokens, TOKEN_AXIS, (lead, after))
    blocks = emit.merge_axes(g, whole, TOKEN_AXIS, 1, count, block)
    rounded = _rounded(g, blocks, 3 if op.per_channel else 4, 2**op.bits - 1)
    merged = emit.merge_axes(g, rounded, TOKEN_AXIS, 2)
    rounded = emit.slice_axis(g, merged, TOKEN_AXIS, lead, lead + length)
    filled = ((lead + n) // block * block - lead for n in (held, length))
    done, due = (dims.maximum(end, EXACT_TOKENS) for end in filled)
    places = g.places(emit.unsqueeze(g, g.integer(0), 0), length, TOKEN_AXIS)
    is_due = g.apply(AND, g.compared(GE, places, done), g.compared(LT, places, due))
    tokens = selected(g, is_due, rounded, tokens)
    g.carry(past, tokens)
    return emit.cast(g, tokens, input.fact.dtype)


@exposing(WindowKvSdpa)
def window_attention(g: Exposer, op: WindowKvSdpa, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    count, windows = k.fact.shape[TOKEN_AXIS], []
    for name, new in (("keys", k), ("values", v)):
        new = emit.cast(g, new, FLOAT32)
        frames = after_history(g, new, TOKEN_AXIS, op.window, f"{g.stem}_{name}")
        windows.append(emit.slice_axis(g, frames, TOKEN_AXIS, count, count + op.window))
    is_filled = g.compared(GE, g.places(g.position(count), op.window, 3), op.window - count)
    attend = Sdpa(scale=op.scale, datum_type="f32", acc_datum_type="f32", is_causal=False)
    result = g.add(attend, [emit.cast(g, q, FLOAT32), *windows, is_filled]).output
    return emit.cast(g, result, q.fact.dtype)


RULES = [growing_cache, rounding_cache, window_attention]
