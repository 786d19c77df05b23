"""Normalization by statistics that are given, or taken over windows or whole axes."""

from nnefkit.nnef.builder import Builder
from nnefkit.nnef.values import Tensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.binary import ADD, DIV, MAX, MUL, POW, SUB
from nnefkit.registry.standard.pooling import Box
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.unary import ABS, SQR, SQRT


def _divided(g: Builder, input: Tensor, norm: Tensor, bias: float, epsilon: float) -> Tensor:
    return g.apply(DIV, input, g.apply(MAX, g.apply(ADD, norm, bias), epsilon))


@primitive()
class LocalNormalization(Primitive):
    size: tuple[int, ...]

    def local_mean(self, g: Builder, input: Tensor) -> Tensor:
        return g.apply(Box(size=self.size, normalize=True), input)


@primitive("local_response_normalization")
class LocalResponseNormalization(LocalNormalization):
    """x / (bias + alpha * m) ^ beta, where m is the mean square over a window around x."""

    alpha: float = 1.0
    beta: float = 0.5
    bias: float = 1.0

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        energy = g.apply(MUL, self.local_mean(g, g.apply(SQR, input)), self.alpha)
        return g.apply(DIV, input, g.apply(POW, g.apply(ADD, energy, self.bias), self.beta))


@primitive("local_mean_normalization")
class LocalMeanNormalization(LocalNormalization):
    """Each item less the mean over a window around it."""

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        return g.apply(SUB, input, self.local_mean(g, input))


@primitive("local_variance_normalization")
class LocalVarianceNormalization(LocalNormalization):
    """x / max(r + bias, epsilon), where r is the root mean square over a window around x."""

    bias: float = 0.0
    epsilon: float = 0.0

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        root = g.apply(SQRT, self.local_mean(g, g.apply(SQR, input)))
        return _divided(g, input, root, self.bias, self.epsilon)


@primitive("local_contrast_normalization")
class LocalContrastNormalization(LocalNormalization):
    """`local_mean_normalization`, then `local_variance_normalization`."""

    bias: float = 0.0
    epsilon: float = 0.0

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        scale = LocalVarianceNormalization(size=self.size, bias=self.bias, epsilon=self.epsilon)
        return g.apply(scale, g.apply(LocalMeanNormalization(size=self.size), input))


@primitive()
class AxisNormalization(Primitive):
    axes: tuple[int, ...]
    bias: float = 0.0
    epsilon: float = 0.0


@primitive("l1_normalization")
class L1Normalization(AxisNormalization):
    """x / max(n + bias, epsilon), where n is the sum of magnitudes over the axes."""

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        norm = g.apply(SumReduce(axes=self.axes), g.apply(ABS, input))
        return _divided(g, input, norm, self.bias, self.epsilon)


@primitive("l2_normalization")
class L2Normalization(AxisNormalization):
    """x / max(n + bias, epsilon), where n is the Euclidean length over the axes."""

    def expand(self, g: Builder, input: Tensor) -> Tensor:
        norm = g.apply(SQRT, g.apply(SumReduce(axes=self.axes), g.apply(SQR, input)))
        return _divided(g, input, norm, self.bias, self.epsilon)


@primitive("batch_normalization")
class BatchNormalization(Primitive):
    """(x - mean) * scale / sqrt(variance + epsilon) + offset, with statistics of shape [1, C]."""

    epsilon: float

    def expand(
        self,
        g: Builder,
        input: Tensor,
        mean: Tensor,
        variance: Tensor,
        offset: Tensor,
        scale: Tensor,
    ) -> Tensor:
        gain = g.apply(DIV, scale, g.apply(SQRT, g.apply(ADD, variance, self.epsilon)))
        return g.apply(ADD, g.apply(MUL, g.apply(SUB, input, mean), gain), offset)


OPERATIONS: list[Entry] = [
    *(LocalResponseNormalization, LocalMeanNormalization, LocalVarianceNormalization),
    *(LocalContrastNormalization, L1Normalization, L2Normalization, BatchNormalization),
]
