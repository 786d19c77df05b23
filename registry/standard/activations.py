"""The specification's activation functions, as compounds of element-wise primitives."""

from typing import Any

import numpy as np

from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Array, Fact, require_axes, require_float, widened
from nnefkit.nnef.values import Tensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.binary import ADD, DIV, LT, MAX, MIN, MUL, SUB, Select
from nnefkit.registry.standard.reductions import MaxReduce, SumReduce
from nnefkit.registry.standard.unary import ABS, EXP, LOG, NEG, SIGMOID, SQR, SQRT


@primitive("relu", "y")
class Relu(Primitive):
    """max(x, 0)."""

    def infer(self, x: Fact) -> Fact:
        return MAX.infer(x, x)

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        return g.apply(MAX, x, 0.0)

    def run(self, x: Array) -> Any:
        return np.fmax(x, x.dtype.type(0))


@primitive("clamp", "y")
class Clamp(Primitive):
    """x, limited to the range from a to b. Where a > b, the result is a."""

    def expand(self, g: Builder, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return g.apply(MAX, g.apply(MIN, x, b), a)


def _below_zero(g: Builder, x: Tensor, negative_side: Tensor) -> Tensor:
    return g.apply(Select(), g.apply(LT, x, 0.0), negative_side, x)


@primitive("prelu", "y")
class Prelu(Primitive):
    """x, times the tensor alpha where it is negative."""

    def expand(self, g: Builder, x: Tensor, alpha: Tensor) -> Tensor:
        return _below_zero(g, x, g.apply(MUL, x, alpha))


@primitive("leaky_relu", "y")
class LeakyRelu(Primitive):
    """x, times alpha where it is negative."""

    alpha: float

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        require_float(x.fact, "x")
        return _below_zero(g, x, g.apply(MUL, x, self.alpha))


@primitive("elu", "y")
class Elu(Primitive):
    """alpha * (exp(x) - 1) where x is negative, else x."""

    alpha: float = 1.0

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        decay = g.apply(SUB, g.apply(EXP, g.apply(MIN, x, 0.0)), 1.0)
        return _below_zero(g, x, g.apply(MUL, decay, self.alpha))


@primitive("selu", "y")
class Selu(Primitive):
    """lambda * elu(x, alpha)."""

    alpha: float = 1.67326319
    lambda_: float = 1.05070102

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        return g.apply(MUL, g.apply(Elu(alpha=self.alpha), x), self.lambda_)


@primitive("gelu", "y")
class Gelu(Primitive):
    """x * sigmoid(1.702 * x), the specification's approximation of GELU."""

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        return g.apply(MUL, x, g.apply(SIGMOID, g.apply(MUL, x, 1.702)))


@primitive("silu", "y")
class Silu(Primitive):
    """x * sigmoid(x)."""

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        return g.apply(MUL, x, g.apply(SIGMOID, x))


@primitive("softplus", "y")
class Softplus(Primitive):
    """log(1 + exp(x)), in a form that does not overflow."""

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        tail = g.apply(EXP, g.apply(NEG, g.apply(ABS, x)))
        return g.apply(ADD, g.apply(MAX, x, 0.0), g.apply(LOG, g.apply(ADD, tail, 1.0)))

    def run(self, x: Array) -> Any:
        return np.logaddexp(x, x.dtype.type(0))


@primitive("softabs", "y")
class Softabs(Primitive):
    """sqrt(x^2 + epsilon).

    The specification lacks it, but both tract and Khronos's tools have it.
    """

    epsilon: float

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        return g.apply(SQRT, g.apply(ADD, g.apply(SQR, x), self.epsilon))


@primitive("softmax", "y")
class Softmax(Primitive):
    """exp(x), divided by its sum over all of the axes together."""

    axes: tuple[int, ...] = (1,)

    def infer(self, x: Fact) -> Fact:
        require_axes(self.axes, x.rank)
        require_float(x, "x")
        return x

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        powers = g.apply(EXP, g.apply(SUB, x, g.apply(MaxReduce(axes=self.axes), x)))
        return g.apply(DIV, powers, g.apply(SumReduce(axes=self.axes), powers))

    def run(self, x: Array) -> Any:
        wide = widened(x)
        powers = np.exp(wide - wide.max(self.axes, keepdims=True, initial=-np.inf))
        return np.divide(powers, powers.sum(self.axes, keepdims=True)).astype(x.dtype, copy=False)


OPERATIONS: list[Entry] = [
    *(Relu, Clamp, Prelu, LeakyRelu, Elu, Selu, Gelu, Silu, Softplus, Softabs, Softmax)
]
