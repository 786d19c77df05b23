"""Operations that round real numbers to those that a few bits can hold. The results stay floats."""

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Fact, broadcast, require_float, shapes_differ
from nnefkit.nnef.values import Tensor
from nnefkit.registry.annotations import IntegerTensor
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.activations import Clamp
from nnefkit.registry.standard.binary import ADD, DIV, MUL, POW, SUB
from nnefkit.registry.standard.sources import Cast
from nnefkit.registry.standard.unary import ABS, CEIL, LOG2, ROUND, SIGN


def code_range(bits: int, signed: bool, symmetric: bool) -> tuple[int, int]:
    """The lowest and the highest code. A symmetric range leaves out the most negative one."""
    require(1 <= bits <= 64, f"'bits' must be from 1 to 64, not {bits}")
    half = 1 << (bits - 1)
    return (symmetric - half, half - 1) if signed else (0, 2 * half - 1)


@primitive(None, "y")
class Quantizer(Primitive):
    bits: int

    def require_operands(self, x: Fact, **ranges: Tensor) -> None:
        require_float(x, "x")
        for name, tensor in ranges.items():
            if shapes_differ(broadcast(x.shape, tensor.fact.shape), x.shape):
                raise Error(f"'{name}' is {tensor.fact}, which does not broadcast to {x}", "shape")

    def codes(self) -> tuple[int, int]:
        """The lowest and the highest code."""
        signed, symmetric = (getattr(self, name, False) for name in ("signed", "symmetric"))
        return code_range(self.bits, signed, symmetric)

    def decode(self, g: Builder, codes: Tensor, *ranges: Tensor) -> Tensor:
        """The numbers that stored codes, given as floats, stand for."""
        raise Error(f"the specification does not say how {self.name} is stored", "unsupported")


@primitive("min_max_linear_quantize")
class MinMaxLinearQuantize(Quantizer):
    """The nearest of evenly spaced levels, of which the first is `min` and the last is `max`."""

    signed: bool
    symmetric: bool

    def expand(self, g: Builder, x: Tensor, min: Tensor, max: Tensor) -> Tensor:
        self.require_operands(x.fact, min=min, max=max)
        above_min, width = g.apply(SUB, g.apply(Clamp(), x, min, max), min), g.apply(SUB, max, min)
        level = g.apply(ROUND, g.apply(MUL, g.apply(DIV, above_min, width), self._steps()))
        return self._value_of(g, level, min, width)

    def decode(self, g: Builder, codes: Tensor, *ranges: Tensor) -> Tensor:
        low, high = ranges
        lowest, _ = self.codes()
        level = g.apply(SUB, codes, float(lowest)) if lowest else codes
        return self._value_of(g, level, low, g.apply(SUB, high, low))

    def _steps(self) -> float:
        lowest, highest = self.codes()
        require(lowest < highest, "one signed, symmetric bit leaves a single level")
        return float(highest - lowest)

    def _value_of(self, g: Builder, level: Tensor, low: Tensor, width: Tensor) -> Tensor:
        return g.apply(ADD, g.apply(MUL, g.apply(DIV, level, self._steps()), width), low)


@primitive("linear_quantize")
class LinearQuantize(Quantizer):
    """The older name of an unsigned `min_max_linear_quantize`."""

    def expand(self, g: Builder, x: Tensor, min: Tensor, max: Tensor) -> Tensor:
        return g.apply(self._unsigned(), x, min, max)

    def decode(self, g: Builder, codes: Tensor, *ranges: Tensor) -> Tensor:
        return self._unsigned().decode(g, codes, *ranges)

    def _unsigned(self) -> MinMaxLinearQuantize:
        return MinMaxLinearQuantize(bits=self.bits, signed=False, symmetric=False)


@primitive("zero_point_linear_quantize")
class ZeroPointLinearQuantize(Quantizer):
    """The nearest (code - zero_point) * scale, among the codes that the bits can hold."""

    signed: bool
    symmetric: bool

    def expand(self, g: Builder, x: Tensor, zero_point: IntegerTensor, scale: Tensor) -> Tensor:
        self.require_operands(x.fact, zero_point=zero_point, scale=scale)
        lowest, highest = self.codes()
        zero = _as_scalar(g, zero_point)
        unbounded = g.apply(ADD, g.apply(ROUND, g.apply(DIV, x, scale)), zero)
        codes = g.apply(Clamp(), unbounded, float(lowest), float(highest))
        return self.decode(g, codes, zero, scale)

    def decode(self, g: Builder, codes: Tensor, *ranges: Tensor) -> Tensor:
        zero_point, scale = ranges
        return g.apply(MUL, g.apply(SUB, codes, _as_scalar(g, zero_point)), scale)


def _as_scalar(g: Builder, tensor: Tensor) -> Tensor:
    if tensor.fact.dtype.kind == "f":
        return tensor
    value = tensor.fact.value
    if value is not None and value.dtype != object and not value.ndim:
        return g.tensor(float(value))
    return g.apply(Cast(dialect=g.dialect, generic="scalar"), tensor)


@primitive("logarithmic_quantize")
class LogarithmicQuantize(Quantizer):
    """The sign times a power of two, out of the 2^bits that end with the first to reach `max`."""

    def expand(self, g: Builder, x: Tensor, max: Tensor) -> Tensor:
        self.require_operands(x.fact, max=max)
        _, steps = self.codes()
        top = g.apply(CEIL, g.apply(LOG2, max))
        exponent = g.apply(LOG2, g.apply(ABS, x))
        exponent = g.apply(Clamp(), exponent, g.apply(SUB, top, float(steps)), top)
        return g.apply(MUL, g.apply(SIGN, x), g.apply(POW, 2.0, g.apply(ROUND, exponent)))


_FAMILIES = (MinMaxLinearQuantize, LinearQuantize, ZeroPointLinearQuantize, LogarithmicQuantize)
QUANTIZERS: dict[str, type[Quantizer]] = {family.name: family for family in _FAMILIES}
OPERATIONS: list[Entry] = [*_FAMILIES]
