"""tract's activations and normalizations, as compounds of standard operations.

Those named `tract_transformers_*` here began in that registry, and keep the name as an alias.
"""

import math
from typing import Any

import numpy as np

from nnefkit.grammar.errors import require
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import FLOAT32, Array, Fact, require_axes, require_float, widened
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard import activations as standard
from nnefkit.registry.standard.binary import ADD, DIV, MAX, MIN, MUL, SUB
from nnefkit.registry.standard.reductions import MaxReduce, MeanReduce, SumReduce
from nnefkit.registry.standard.unary import EXP, LOG, RSQRT, SIGMOID, SQR, TANH
from nnefkit.registry.tract_core.operands import require_shape
from nnefkit.registry.tract_core.types import datum_type

GELU_SLOPE = math.sqrt(2 / math.pi)
GELU_BEND = 0.044715


@primitive("tract_core_silu", "y")
class TractSilu(Primitive):
    """x * sigmoid(x)."""

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        return g.apply(MUL, x, g.apply(SIGMOID, x))


@primitive("tract_transformers_silu")
class OlderSilu(TractSilu):
    """An older name of `tract_core_silu`."""


@primitive("tract_core_hard_swish", "y")
class HardSwish(Primitive):
    """x * (x + 3) / 6, the second factor limited to the range from 0 to 1."""

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        require_float(x.fact, "x")
        gate = g.apply(MIN, g.apply(MAX, g.apply(ADD, x, 3.0), 0.0), 6.0)
        return g.apply(MUL, x, g.apply(DIV, gate, 6.0))


@primitive("tract_core_gelu_approx")
class GeluApprox(Primitive):
    """x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))); with `fast_impl`, x^2."""

    fast_impl: bool

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        x = emit.cast_wide(g, input)
        power = g.apply(SQR, x) if self.fast_impl else g.apply(MUL, g.apply(SQR, x), x)
        bent = g.apply(ADD, x, g.apply(MUL, power, GELU_BEND))
        gate = g.apply(ADD, g.apply(TANH, g.apply(MUL, bent, GELU_SLOPE)), 1.0)
        return emit.cast(g, g.apply(MUL, g.apply(MUL, x, 0.5), gate), input.fact.dtype)


@primitive("tract_transformers_gelu_approx")
class OlderGeluApprox(GeluApprox):
    """An older name of `tract_core_gelu_approx`."""


@primitive("tract_core_softmax")
class TractSoftmax(Primitive):
    """The standard `softmax`. `exp` once chose an approximation, and now means nothing."""

    axes: tuple[int, ...]
    exp: str | None = None

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        return g.apply(standard.Softmax(axes=self.axes), x)


@primitive("tract_core_log_softmax")
class LogSoftmax(Primitive):
    """The logarithm of `softmax`, in a form that stays finite where that underflows."""

    axes: tuple[int, ...]

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        wide = emit.cast_wide(g, x)
        shifted = g.apply(SUB, wide, g.apply(MaxReduce(axes=self.axes), wide))
        total = g.apply(SumReduce(axes=self.axes), g.apply(EXP, shifted))
        return emit.cast(g, g.apply(SUB, shifted, g.apply(LOG, total)), x.fact.dtype)


@primitive("tract_core_rms_norm")
class RmsNorm(Primitive):
    """The input over the root of `eps` plus its mean square along an axis."""

    axis: int
    eps: float = 1e-6

    def infer(self, input: Fact) -> Fact:
        require_axes([self.axis], input.rank, "axis")
        require_float(input, "input")
        return input

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        x = emit.cast_wide(g, input)
        power = g.apply(ADD, g.apply(MeanReduce(axes=(self.axis,)), g.apply(SQR, x)), self.eps)
        return emit.cast(g, g.apply(MUL, x, g.apply(RSQRT, power)), input.fact.dtype)

    def run(self, input: Array) -> Any:
        x = widened(input)
        power = np.square(x).sum(self.axis, keepdims=True) / x.shape[self.axis] + self.eps
        return (x / np.sqrt(power)).astype(input.dtype, copy=False)


@primitive("tract_transformers_rms_norm")
class OlderRmsNorm(RmsNorm):
    """An older name of `tract_core_rms_norm`."""


@primitive("tract_core_scaled_rms_norm")
class ScaledRmsNorm(Primitive):
    """`tract_core_rms_norm`, times a `scale` for each position on the axis, in float32.

    The normalized items are rounded to `scale_dt` first, if given. The result's type is `out_dt`,
    or else the input's.
    """

    axis: int
    eps: float = 1e-6
    out_dt: str = ""
    scale_dt: str = ""

    def expand(self, g: Builder, input: Tensor, scale: Tensor) -> Tensor:
        require_float(input.fact, "input")
        normal = g.apply(RmsNorm(axis=self.axis, eps=self.eps), emit.cast(g, input, FLOAT32))
        require_shape(scale.fact, (input.fact.shape[self.axis],), "scale")
        if self.scale_dt:
            normal = emit.cast(g, emit.cast(g, normal, datum_type(self.scale_dt).dtype), FLOAT32)
        scaled = g.apply(MUL, normal, emit.to_rank(g, emit.cast(g, scale, FLOAT32), self.axis + 1))
        return emit.cast(g, scaled, (datum_type(self.out_dt) if self.out_dt else input.fact).dtype)


@primitive("tract_core_clamped_swiglu")
class ClampedSwiglu(Primitive):
    """(u + 1) * g * sigmoid(alpha * g) in float32; g = min(gate, limit), u = `up` within ±limit."""

    alpha: float
    limit: float

    def expand(self, g: Builder, gate: Tensor, up: Tensor) -> Tensor:
        require(self.limit > 0, "'limit' must be positive", "argument")
        require_float(gate.fact, "gate")
        require_shape(up.fact, gate.fact.shape, "up")
        gate, up = (
            g.apply(MIN, emit.cast(g, tensor, FLOAT32), self.limit) for tensor in (gate, up)
        )
        gated = g.apply(MUL, gate, g.apply(SIGMOID, g.apply(MUL, gate, self.alpha)))
        return g.apply(MUL, g.apply(ADD, g.apply(MAX, up, -self.limit), 1.0), gated)


OPERATIONS: list[Entry] = [
    *(TractSilu, HardSwish, GeluApprox, ClampedSwiglu, TractSoftmax, LogSoftmax),
    *(RmsNorm, ScaledRmsNorm),
    *(OlderSilu, OlderGeluApprox, OlderRmsNorm),
]
