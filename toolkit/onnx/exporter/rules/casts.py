"""Changes of type. ONNX leaves a float outside an integer type's range undefined; NNEF does not."""

import numpy as np

from nnefkit.nnef.facts import DType, Fact
from nnefkit.nnef.operation import Convert, Operation
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import GT, Select
from nnefkit.registry.standard.sources import Cast
from nnefkit.registry.tract_core.elementwise import IsNan
from nnefkit.registry.tract_core.types import TypedCast


@lowering(Cast, TypedCast, Convert)
def cast(g: ToOnnx, op: Operation, input: Tensor) -> Tensor:
    old, new = input.fact.dtype, g.node.output.fact.dtype
    if old == new or old.kind == new.kind == "U":
        return input
    if new.kind == "U" and old.kind in "fb":
        raise g.refusal(f"ONNX does not say how {old} is spelt as a string")
    if old.kind == "f" and new.kind in "iu":
        x = emit.cast_wide(g, input)
        return saturated(g, g.apply(Select(), g.apply(IsNan(), x), g.number(0, x), x), new)
    return g.onnx("Cast", input, to=new)


def saturated(g: ToOnnx, x: Tensor, dtype: DType) -> Tensor:
    """Floats that are no NaN, as integers."""
    bounds, real = np.iinfo(dtype), x.fact.dtype.type
    high = real(bounds.max)
    is_exact = int(high) == bounds.max
    high = high if is_exact else np.nextafter(high, real(0))
    inside = g.onnx("Clip", x, g.number(bounds.min, x), g.constant(high), like=x.fact)
    whole = g.onnx("Cast", inside, like=Fact(dtype, x.fact.shape), to=dtype)
    if is_exact:
        return whole
    return g.apply(Select(), g.apply(GT, x, g.constant(high)), g.constant(bounds.max, dtype), whole)


RULES = [cast]
