"""Caches of keys and values, which grow from one run of a session to the next."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from attrs import field, frozen

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Shape, Symbolic
from nnefkit.nnef.facts import (
    FLOAT32,
    Array,
    Fact,
    require_axes,
    require_float,
    require_room,
    shapes_differ,
)
from nnefkit.nnef.operation import Stateful
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.tract_core import types
from nnefkit.registry.tract_transformers.attention import attend, check_attention

TOKEN_AXIS = 2
# The first tokens draw most of the attention, so a quantized cache keeps them exact.
EXACT_TOKENS = 4
KEY_BLOCK = 32
BYTE_CODES = 255


def _require_same_but_for(past: Array, new: Array, axis: int) -> None:
    others = [(*array.shape[:axis], *array.shape[axis + 1 :]) for array in (past, new)]
    if others[0] != others[1]:
        message = f"the cache holds {dims.show(past.shape)}, so {dims.show(new.shape)} cannot join"
        raise Error(message, "shape")


def _appended(past: Array, new: Array, axis: int) -> Array:
    _require_same_but_for(past, new, axis)
    require_room([past.size + new.size], new.dtype)
    return np.concatenate([past, new], axis)


def _emptied(tokens: Array, axis: int) -> Array:
    return tokens.take([], axis)


def _codes(items: Array, low: Array, scale: Array, highest: int) -> Any:
    return np.floor((items - low) / scale + 0.5).clip(0, highest)


def _rounded(items: Array, axis: int, highest: int) -> Array:
    """The items rounded to even levels from their least to their greatest along an axis."""
    if not items.size:
        return items
    low, high = items.min(axis, keepdims=True), items.max(axis, keepdims=True)
    scale = np.where(high > low, (high - low) / highest, 1)
    rounded: Array = low + _codes(items, low, scale, highest) * scale
    return rounded


@primitive()
class Cache(Primitive, Stateful[Array]):
    runs_unbound = True
    declaring = ("past_sequence_shape", "input_sequence_shape")
    name_: str
    axis: int
    datum_type: str
    past_sequence_shape: Shape
    input_sequence_shape: Shape

    def infer(self, input: Fact) -> Fact:
        require_axes([self.axis], input.rank, "axis")
        past, new = self.past_sequence_shape, self.input_sequence_shape
        dtype = types.datum_type(self.datum_type).dtype
        if input.dtype != dtype or shapes_differ(input.shape, new):
            message = f"the input must be {self.datum_type}{dims.show(new)}, but is {input}"
            raise Error(message, "shape")
        require(len(past) == len(new), "the two shapes differ in rank")
        return input.with_extent(self.axis, past[self.axis] + input.shape[self.axis])

    def carried_symbols(self, carry: Array | None) -> Mapping[str, int]:
        past = self.past_sequence_shape[self.axis]
        held = 0 if carry is None else carry.shape[self.axis]
        solution = dims.solve(past, held) if isinstance(past, Symbolic) else None
        name, value = solution or ("", None)
        return {} if value is None else {name: value}

    def carried(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Sequence[Fact]:
        return results

    def start(self, input: Array) -> Array:
        return _emptied(input, self.axis)

    def grown(self, carry: Array, input: Array) -> Array:
        past, held = self.past_sequence_shape[self.axis], carry.shape[self.axis]
        if dims.differ(past, held):
            raise Error(f"the model counts on {past} tokens, but the cache holds {held}", "symbol")
        return _appended(carry, input, self.axis)


@primitive("tract_transformers_dyn_kv_cache")
class DynKvCache(Cache):
    """All the inputs of a session so far, joined along an axis.

    The symbol on that axis of `past_sequence_shape` takes the length that the cache had.
    """

    def step(self, carry: Array, input: Array) -> tuple[Array, Array]:
        tokens = self.grown(carry, input)
        return tokens, tokens


@primitive("tract_transformers_quantized_dyn_kv_cache")
class QuantizedDynKvCache(Cache):
    """`tract_transformers_dyn_kv_cache` on [batch, heads, tokens, width], rounded to 4 or 8 bits.

    The first 4 tokens stay exact. Each later one has its own scale; with `per_channel`, each
    channel has one for every full block of 32 tokens.
    """

    parameter_order = (
        *("input", "name", "axis", "bits", "per_channel", "datum_type"),
        *("past_sequence_shape", "input_sequence_shape"),
    )
    bits: int
    per_channel: int

    def infer(self, input: Fact) -> Fact:
        require_float(input, "input")
        require(self.bits in (4, 8), "'bits' is 4 or 8", "argument")
        _require_token_axis(input, self.axis)
        return super().infer(input)

    def step(self, carry: Array, input: Array) -> tuple[Array, Array]:
        tokens, highest = self.grown(carry, input.astype(FLOAT32)), 2**self.bits - 1
        block = KEY_BLOCK if self.per_channel else 1
        done, due = (
            EXACT_TOKENS + max(array.shape[TOKEN_AXIS] - EXACT_TOKENS, 0) // block * block
            for array in (carry, tokens)
        )
        ready = tokens[:, :, done:due]
        blocks = ready.reshape(*ready.shape[:2], (due - done) // block, block, ready.shape[3])
        ready[...] = _rounded(blocks, 3 if self.per_channel else 4, highest).reshape(ready.shape)
        return tokens, tokens.astype(input.dtype, copy=False)


def _require_token_axis(fact: Fact, axis: int) -> None:
    valid = fact.rank == 4 and axis == TOKEN_AXIS
    require(valid, f"it takes [batch, heads, tokens, width] and axis = 2, not {fact} and {axis}")


@frozen
class Memory:
    """The cached keys and values.

    `low` and `scale` quantize each channel, where `keys` holds codes.
    """

    keys: Array
    values: Array
    low: Array = field(factory=lambda: np.full((1, 1, 1, 1), np.inf, FLOAT32))
    scale: Array = field(factory=lambda: np.ones((1, 1, 1, 1), FLOAT32))


@primitive()
class CachedAttention(Primitive, Stateful[Memory]):
    axis: int
    scale: float | None = None

    def infer(self, q: Fact, k: Fact, v: Fact) -> Fact:
        _require_token_axis(q, self.axis)
        return check_attention(q, k, v)

    def carried(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Sequence[Fact]:
        return [fact.with_extent(TOKEN_AXIS, self.most_tokens()) for fact in operands[1:]]

    def most_tokens(self) -> dims.Dim:
        return dims.UNKNOWN

    def start(self, q: Array, k: Array, v: Array) -> Memory:
        return Memory(*(_emptied(array, TOKEN_AXIS).astype(FLOAT32) for array in (k, v)))

    def attended(self, q: Array, keys: Array, values: Array) -> Array:
        return attend(q.astype(FLOAT32), keys, values, self.scale, None).astype(q.dtype)


@primitive("tract_transformers_window_kv_sdpa")
class WindowKvSdpa(CachedAttention):
    """Attention, without a mask, over the last `window` keys and values of a session."""

    parameter_order = ("q", "k", "v", "axis", "window", "scale")
    window: int

    def most_tokens(self) -> int:
        return self.window

    def infer(self, q: Fact, k: Fact, v: Fact) -> Fact:
        require(self.window > 0, "'window' must be positive", "argument")
        return super().infer(q, k, v)

    def step(self, carry: Memory, q: Array, k: Array, v: Array) -> tuple[Memory, Array]:
        keys, values = (
            _appended(past, new.astype(FLOAT32), TOKEN_AXIS)[:, :, -self.window :]
            for past, new in ((carry.keys, k), (carry.values, v))
        )
        return Memory(keys, values), self.attended(q, keys, values)


@primitive("tract_transformers_quantized_kv_sdpa")
class QuantizedKvSdpa(CachedAttention):
    """Attention, without a mask, over all keys and values of a session, each kept in a byte.

    This is as coarse as tract's: a channel of the keys has steps of at least 1 from its least
    item so far, and older codes are read on the newest scale. Each value has its own scale.
    """

    def step(self, carry: Memory, q: Array, k: Array, v: Array) -> tuple[Memory, Array]:
        values = _appended(carry.values, _rounded(v.astype(FLOAT32), 3, BYTE_CODES), TOKEN_AXIS)
        k, low, scale = k.astype(FLOAT32), carry.low, carry.scale
        _require_same_but_for(carry.keys, k, TOKEN_AXIS)
        lows = np.fmin(low, np.fmin.accumulate(k, TOKEN_AXIS))
        scales = np.fmax(scale, np.fmax.accumulate((k - lows) / BYTE_CODES, TOKEN_AXIS))
        codes = _appended(carry.keys, _codes(k, lows, scales, BYTE_CODES), TOKEN_AXIS)
        if k.shape[TOKEN_AXIS]:
            low, scale = lows[:, :, -1:], scales[:, :, -1:]
        return Memory(codes, values, low, scale), self.attended(q, low + codes * scale, values)


OPERATIONS: list[Entry] = [DynKvCache, QuantizedDynKvCache, WindowKvSdpa, QuantizedKvSdpa]
