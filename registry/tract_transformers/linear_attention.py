"""The two steps of a gated delta network. Each takes its state and gives the next."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Array, Fact, require_float, widened
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.unary import sigmoid
from nnefkit.registry.tract_core.operands import require_shape, require_volume

NORM_EPSILON = 1e-6


@primitive("tract_transformers_causal_conv1d_update", "output", "final_state")
class CausalConv1dUpdate(Primitive):
    """SiLU of a causal convolution of each channel of [batch, channels, time] with its `weight`.

    The state, [batch, channels, taps], holds the frames before the input.
    """

    time_axis: ClassVar[int] = 2

    def infer(self, input: Fact, weight: Fact, initial_state: Fact) -> tuple[Fact, Fact]:
        require_float(input, "input")
        require(input.rank == 3, f"the input must be [batch, channels, time], but is {input}")
        require(weight.rank and weight.shape[-1] != 0, f"'weight' has no taps: it is {weight}")
        (batch, channels, _), taps = input.shape, weight.shape[-1]
        require_volume(weight, channels * taps, "weight")
        require_shape(initial_state, (batch, channels, taps), "initial_state")
        return input, initial_state

    def run(self, input: Array, weight: Array, initial_state: Array) -> tuple[Array, Array]:
        (_, channels, time), taps = input.shape, weight.shape[-1]
        frames = widened(np.concatenate([initial_state, input], 2))
        columns = widened(weight).reshape(channels, taps, 1)
        total: Any = sum(frames[..., i + 1 : i + 1 + time] * columns[:, i] for i in range(taps))
        output = (total * sigmoid(total)).astype(input.dtype)
        return output, frames[..., time:].astype(initial_state.dtype)

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return dims.volume(operands[0].shape) * operands[1].shape[-1]


@primitive("tract_qwen35_causal_conv1d_update")
class OlderCausalConv1dUpdate(CausalConv1dUpdate):
    """An older name of `tract_transformers_causal_conv1d_update`."""


@primitive("tract_transformers_gdn_recurrent", "output", "final_state")
class GdnRecurrent(Primitive):
    """The gated delta rule on [batch, time, heads, width]. Heads of `value` may share a key.

    With q and k of length 1, each step makes the state S = S * exp(log_decay), then adds
    k' * beta * (v - k @ S), and gives q @ S / sqrt(width). S is [batch, heads, width, width].
    """

    time_axis: ClassVar[int] = 1

    def infer(
        self, query: Fact, key: Fact, value: Fact, log_decay: Fact, beta: Fact, initial_state: Fact
    ) -> tuple[Fact, Fact]:
        require_float(query, "query")
        if not query.rank == value.rank == 4 or query.shape[2] == 0:
            raise Error(f"{query} and {value} must be [batch, time, heads, width]", "shape")
        (batch, time, key_heads, width), heads = query.shape, value.shape[2]
        shared = not dims.differ(heads % key_heads, 0)
        require(shared, f"the {heads} heads of 'value' are no multiple of the {key_heads} of 'key'")
        require_shape(key, query.shape, "key")
        require_shape(value, (batch, time, heads, width), "value")
        require_volume(log_decay, batch * time * heads, "log_decay")
        require_volume(beta, batch * time * heads, "beta")
        require_shape(initial_state, (batch, heads, width, width), "initial_state")
        return query.with_shape(value.shape), initial_state

    def run(
        self, query: Array, key: Array, value: Array, log_decay: Array, beta: Array, state: Array
    ) -> tuple[Array, Array]:
        batch, time, heads, width = value.shape
        q, k = (_unit(x).repeat(heads // x.shape[2], 2)[..., None, :] for x in (query, key))
        v, memory = widened(value)[..., None, :], widened(state)
        decay, rate = (widened(x).reshape(batch, time, heads, 1, 1) for x in (log_decay, beta))
        output = np.empty(v.shape, query.dtype)
        for t in range(time):
            memory = memory * np.exp(decay[:, t])
            memory = memory + k[:, t].mT * (rate[:, t] * (v[:, t] - k[:, t] @ memory))
            output[:, t] = q[:, t] @ memory / width**0.5
        return output.reshape(value.shape), memory.astype(state.dtype, copy=False)

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        """A step reads the state by the key, adds an outer product, and reads it by the query."""
        return 3 * dims.volume(results[0].shape) * results[0].shape[-1]


def _unit(rows: Array) -> Any:
    wide = widened(rows)
    return wide / np.sqrt(np.square(wide).sum(-1, keepdims=True) + NORM_EPSILON)


@primitive("tract_qwen35_gdn_recurrent")
class OlderGdnRecurrent(GdnRecurrent):
    """An older name of `tract_transformers_gdn_recurrent`."""


OPERATIONS: list[Entry] = [
    *(CausalConv1dUpdate, GdnRecurrent, OlderCausalConv1dUpdate, OlderGdnRecurrent)
]
