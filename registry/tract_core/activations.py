"""tract's activations and normalizations, as compounds of standard operations.

Those named `tract_transformers_*` here began in that registry, and keep the name as an alias.
"""

import math
from typing import Any

import numpy as np

from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Array, Fact, require_axes, require_float, widened
from nnefkit.nnef.values import Tensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard import activations as standard
from nnefkit.registry.standard.binary import ADD, DIV, MAX, MIN, MUL, SUB
from nnefkit.registry.standard.reductions import MaxReduce, MeanReduce, SumReduce
from nnefkit.registry.standard.unary import EXP, LOG, RSQRT, SIGMOID, SQR, TANH
from nnefkit.registry.tract_core.operands import cast, cast_wide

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

    fast_impl: bool = False

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        x = cast_wide(g, input)
        power = g.apply(SQR, x) if self.fast_impl else g.apply(MUL, g.apply(SQR, x), x)
        bent = g.apply(ADD, x, g.apply(MUL, power, GELU_BEND))
        gate = g.apply(ADD, g.apply(TANH, g.apply(MUL, bent, GELU_SLOPE)), 1.0)
        return cast(g, g.apply(MUL, g.apply(MUL, x, 0.5), gate), input.fact.dtype)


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
        wide = cast_wide(g, x)
        shifted = g.apply(SUB, wide, g.apply(MaxReduce(axes=self.axes), wide))
        total = g.apply(SumReduce(axes=self.axes), g.apply(EXP, shifted))
        return cast(g, g.apply(SUB, shifted, g.apply(LOG, total)), x.fact.dtype)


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
        x = cast_wide(g, input)
        power = g.apply(ADD, g.apply(MeanReduce(axes=(self.axis,)), g.apply(SQR, x)), self.eps)
        return cast(g, g.apply(MUL, x, g.apply(RSQRT, power)), input.fact.dtype)

    def run(self, input: Array) -> Any:
        x = widened(input)
        power = np.square(x).sum(self.axis, keepdims=True) / x.shape[self.axis] + self.eps
        return (x / np.sqrt(power)).astype(input.dtype, copy=False)


@primitive("tract_transformers_rms_norm")
class OlderRmsNorm(RmsNorm):
    """An older name of `tract_core_rms_norm`."""


OPERATIONS: list[Entry] = [
    *(TractSilu, HardSwish, GeluApprox, TractSoftmax, LogSoftmax, RmsNorm),
    *(OlderSilu, OlderGeluApprox, OlderRmsNorm),
]
