"""Activations that the specification lacks, as compounds of its element-wise operations."""

from math import inf

from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import require_float
from nnefkit.nnef.values import Tensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.activations import Softplus
from nnefkit.registry.standard.binary import ADD, DIV, GT, LT, MAX, MIN, MUL, SUB, Select
from nnefkit.registry.standard.sources import Copy
from nnefkit.registry.standard.unary import ABS, NEG, TANH


@primitive("clip", "y")
class Clip(Primitive):
    """min(max(x, low), high). Where low > high, the result is high."""

    low: float = -inf
    high: float = inf

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        # Khronos's parser has no literal for an infinite bound.
        y = x if self.low == -inf else g.apply(MAX, x, self.low)
        y = y if self.high == inf else g.apply(MIN, y, self.high)
        return g.apply(Copy(), x) if y is x else y


@primitive("softsign", "y")
class Softsign(Primitive):
    """x / (1 + |x|)."""

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        require_float(x.fact, "x")
        return g.apply(DIV, x, g.apply(ADD, g.apply(ABS, x), 1.0))


@primitive("hard_sigmoid", "y")
class HardSigmoid(Primitive):
    """alpha * x + beta, limited to the range from 0 to 1."""

    alpha: float = 0.2
    beta: float = 0.5

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        require_float(x.fact, "x")
        line = g.apply(ADD, g.apply(MUL, x, self.alpha), self.beta)
        return g.apply(MIN, g.apply(MAX, line, 0.0), 1.0)


@primitive("parametric_softplus", "y")
class ParametricSoftplus(Primitive):
    """alpha * log(1 + exp(beta * x)), in a form that overflows only where the result does."""

    alpha: float
    beta: float

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        ramp = g.apply(MUL, g.apply(MAX if self.beta > 0 else MIN, x, 0.0), self.alpha * self.beta)
        bend = g.apply(Softplus(), g.apply(NEG, g.apply(ABS, g.apply(MUL, x, self.beta))))
        return g.apply(ADD, ramp, g.apply(MUL, bend, self.alpha))


@primitive("scaled_tanh", "y")
class ScaledTanh(Primitive):
    """alpha * tanh(beta * x)."""

    alpha: float
    beta: float

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        return g.apply(MUL, g.apply(TANH, g.apply(MUL, x, self.beta)), self.alpha)


@primitive("shrink", "y")
class Shrink(Primitive):
    """x + bias if x < -lambda, else x - bias if x > lambda, else 0."""

    bias: float = 0.0
    lambda_: float = 0.5

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        require_float(x.fact, "x")
        upper = g.apply(Select(), g.apply(GT, x, self.lambda_), g.apply(SUB, x, self.bias), 0.0)
        return g.apply(Select(), g.apply(LT, x, -self.lambda_), g.apply(ADD, x, self.bias), upper)


@primitive("threshold_relu", "y")
class ThresholdRelu(Primitive):
    """x if x > alpha, else 0."""

    alpha: float = 1.0

    def expand(self, g: Builder, x: Tensor) -> Tensor:
        return g.apply(Select(), g.apply(GT, x, self.alpha), x, 0.0)


OPERATIONS: list[Entry] = [
    *(Clip, Softsign, HardSigmoid, ParametricSoftplus, ScaledTanh, Shrink, ThresholdRelu)
]
