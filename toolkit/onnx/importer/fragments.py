"""The fragments that an imported text defines, so that a layer norm or a GELU is one call."""

from inspect import cleandoc
from typing import Annotated, ClassVar

import numpy as np

from nnefkit.grammar.edits import INDENT
from nnefkit.nnef.facts import FLOAT32, INT32, Fact, broadcast, require_axes, require_float
from nnefkit.nnef.graph import Graph
from nnefkit.registry.annotations import IntegerFact, Of
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.tract_core.quantized import QuantizedEinsum
from nnefkit.registry.tract_core.types import datum_type

Gain = Annotated[Fact, Of(default=1.0)]
Offset = Annotated[Fact, Of(default=0.0)]
ZeroPoint = Annotated[Fact, Of("integer", default=0)]


class Fragment(Primitive):
    """A call of a fragment. It exists only until the text is written, so it has no kernel."""

    body: ClassVar[str]

    def definition(self) -> str:
        statements = [INDENT + line for line in cleandoc(self.body).splitlines()]
        return "\n".join([f"# {self.signature.doc}", str(self.signature), "{", *statements, "}"])


def definitions(graph: Graph) -> list[str]:
    """The text of each fragment that a graph calls."""
    called = {node.op.name: node.op for node in graph.all_nodes()}
    return [op.definition() for _, op in sorted(called.items()) if isinstance(op, Fragment)]


@primitive()
class OnFloats(Fragment):
    """A function of each item."""

    def infer(self, x: Fact) -> Fact:
        require_float(x, "x")
        return x


@primitive()
class Normalization(Fragment):
    axes: tuple[int, ...]
    epsilon: float = 1e-5

    def infer(self, x: Fact, scale: Gain, bias: Offset) -> Fact:
        require_float(x, "x")
        require_axes(self.axes, x.rank)
        return x.with_shape(broadcast(x.shape, scale.shape, bias.shape))


@primitive("layer_norm", "y")
class LayerNorm(Normalization):
    """Gives x a mean of 0 and a variance of 1 over the axes, then scales and shifts it."""

    body = """
        centered = sub(x, mean_reduce(x, axes = axes));
        variance = mean_reduce(sqr(centered), axes = axes);
        y = add(mul(mul(centered, rsqrt(add(variance, epsilon))), scale), bias);
    """


@primitive("rms_norm", "y")
class RmsNorm(Fragment):
    """Divides x by its root mean square over the axes, then scales it."""

    axes: tuple[int, ...]
    epsilon: float = 1e-5
    body = "y = mul(mul(x, rsqrt(add(mean_reduce(sqr(x), axes = axes), epsilon))), scale);"

    def infer(self, x: Fact, scale: Gain) -> Fact:
        require_float(x, "x")
        require_axes(self.axes, x.rank)
        return x.with_shape(broadcast(x.shape, scale.shape))


@primitive("gelu_erf", "y")
class GeluErf(OnFloats):
    """The exact GELU. The standard `gelu` is an approximation."""

    body = "y = mul(mul(x, 0.5), add(tract_core_erf(mul(x, 0.70710677)), 1.0));"


@primitive("precise_sigmoid", "y")
class PreciseSigmoid(OnFloats):
    """The sigmoid. tract's own errs by up to 5e-7, which drowns a small probability."""

    body = "y = recip(add(exp(neg(x)), 1.0));"


@primitive("hard_sigmoid", "y")
class HardSigmoid(OnFloats):
    """alpha * x + beta, limited to the range from 0 to 1."""

    alpha: float = 0.2
    beta: float = 0.5
    body = "y = min(max(add(mul(x, alpha), beta), 0.0), 1.0);"


@primitive("mish", "y")
class Mish(OnFloats):
    """x * tanh(softplus(x))."""

    body = "y = mul(x, tanh(softplus(x)));"


@primitive("log1p", "y")
class Log1p(OnFloats):
    """log(1 + x). Near 0, a factor makes up for the digits that the sum loses."""

    body = """
        sum = add(x, 1.0);
        kept = sub(sum, 1.0);
        near_zero = select(eq(kept, 0.0), x, mul(log(sum), div(x, kept)));
        y = select(lt(abs(x), 0.5), near_zero, log(sum));
    """


@primitive("expm1", "y")
class Expm1(OnFloats):
    """exp(x) - 1. Near 0, a factor makes up for the digits that the power loses."""

    body = """
        power = exp(x);
        rest = sub(power, 1.0);
        near_zero = select(eq(rest, 0.0), x, mul(rest, div(x, log(power))));
        y = select(lt(abs(x), 0.5), near_zero, rest);
    """


@primitive("remainder", "z")
class Remainder(Fragment):
    """x less a multiple of y, for magnitudes in f64. It is exact while x / y is below 2^26."""

    # Halves of y, of 26 bits each, have exact products with the quotient.
    body = """
        spread = add(mul(y, 134217728.0), y);
        high = sub(spread, sub(spread, y));
        quotient = floor(div(x, y));
        rest = sub(sub(x, mul(quotient, high)), mul(quotient, sub(y, high)));
        z = select(lt(x, y), x, select(lt(rest, 0.0), add(rest, y), rest));
    """

    def infer(self, x: Fact, y: Fact) -> Fact:
        return x.with_shape(broadcast(x.shape, y.shape))


@primitive("quantize_linear", "codes")
class QuantizeLinear(Fragment):
    """The nearest codes in the integer type `to`, with halves going to the even one."""

    to: str
    body = """
        steps = tract_core_round_even(div(x, scale));
        codes = tract_core_cast(add(steps, tract_core_cast(zero_point, to = 'f32')), to = to);
    """

    def infer(self, x: Fact, scale: Fact, zero_point: ZeroPoint) -> IntegerFact:
        return datum_type(self.to).with_shape(broadcast(x.shape, scale.shape, zero_point.shape))


@primitive("dequantize_linear", "y")
class DequantizeLinear(Fragment):
    """The numbers that codes stand for."""

    body = """
        steps = sub(tract_core_cast(codes, to = 'f32'), tract_core_cast(zero_point, to = 'f32'));
        y = mul(steps, scale);
    """

    def infer(self, codes: IntegerFact, scale: Fact, zero_point: ZeroPoint) -> Fact:
        return Fact(FLOAT32, broadcast(codes.shape, scale.shape, zero_point.shape))


@primitive("matmul_integer", "c")
class MatMulInteger(Fragment):
    """The product of codes less their zero points, in i32. `expr` is that of the einsum."""

    expr: str
    body = """
        a0 = tract_core_cast(a_zero_point, to = 'i32');
        b0 = tract_core_cast(b_zero_point, to = 'i32');
        zero = tract_core_cast(0, to = 'i32');
        c = tract_core_einsum_q(
            [a, b], expr = expr, acc = 'i32', output = 'i32', bias = zero,
            a0 = a0, a_scale = 1.0, b0 = b0, b_scale = 1.0, c0 = zero, c_scale = 1.0
        );
    """

    def infer(
        self, a: IntegerFact, b: IntegerFact, a_zero_point: ZeroPoint, b_zero_point: ZeroPoint
    ) -> IntegerFact:
        zero, one = Fact(INT32, ()), Fact(FLOAT32, ())
        einsum = QuantizedEinsum(expr=self.expr, acc="i32", output="i32")
        return einsum.infer([a, b], zero, a_zero_point, one, b_zero_point, one, zero, one)


@primitive("dynamic_quantize_linear", "codes", "scale", "zero_point")
class DynamicQuantizeLinear(Fragment):
    """Codes in u8, with the scale and the zero point that fit x's range. `axes` lists all."""

    axes: tuple[int, ...]
    body = """
        low = min(squeeze(min_reduce(x, axes = axes), axes = axes), 0.0);
        high = max(squeeze(max_reduce(x, axes = axes), axes = axes), 0.0);
        scale = select(eq(high, low), 1.0, div(sub(high, low), 255.0));
        shift = tract_core_round_even(div(neg(low), scale));
        zero_point = tract_core_cast(shift, to = 'u8');
        codes = tract_core_cast(add(tract_core_round_even(div(x, scale)), shift), to = 'u8');
    """

    def infer(self, x: Fact) -> tuple[IntegerFact, Fact, IntegerFact]:
        require_float(x, "x")
        byte = Fact(np.dtype(np.uint8), ())
        return byte.with_shape(x.shape), Fact(FLOAT32, ()), byte
