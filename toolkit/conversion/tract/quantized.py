"""Operations on quantized tensors, of which tract computes only some, and in set types."""

from typing import Any

import numpy as np

from nnefkit.conversion.common import expanded
from nnefkit.conversion.converter import Converter, rule
from nnefkit.conversion.tract.windows import qconv_geometry
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, INT32, INT64
from nnefkit.nnef.graph import flat
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.standard.activations import Clamp, Relu
from nnefkit.registry.standard.binary import MAX, MIN, POW, Binary, Select
from nnefkit.registry.standard.convolution import Conv
from nnefkit.registry.standard.joining import Join
from nnefkit.registry.standard.pooling import AvgPool, Box
from nnefkit.registry.standard.products import Linear, MatMul
from nnefkit.registry.standard.reductions import MaxReduce, MinReduce, SumReduce
from nnefkit.registry.standard.sampling import MaxPool
from nnefkit.registry.standard.slicing import Pad
from nnefkit.registry.standard.sources import Variable
from nnefkit.registry.standard.unary import Unary
from nnefkit.registry.tract_core.quantized import QuantizedConv, QuantizedEinsum, QuantizedMatMul
from nnefkit.registry.tract_core.types import QuantizedCast, TypedCast

# Unary functions that tract builds from others, lacks, or confuses with another.
_WRONG_ON_CODES = ("ceil", "sqr", "square", "rsqr", "log2", "rcp")


@rule("on-codes", Quantized, purpose="tract refuses or miscomputes {op} on these quantized types")
def on_codes(g: Converter, op: Quantized, *operands: Any) -> Any:
    """The expansion computes in float32 between casts, and the other rules then get to see it."""
    if op.is_input or isinstance(op.op, Variable):
        return None
    before = len(g.outcomes)
    is_right = _is_right_on_codes(g, op, flat(operands))
    results = op.expand(g, *operands)
    # Those two rules only complete the calls that tract would build for itself.
    outcomes = [
        o for o in g.outcomes[before:] if o.rule not in (operand_types.name, qconv_geometry.name)
    ]
    is_changed = any(outcome.purpose for outcome in outcomes)
    return None if is_right and not is_changed else results


def _is_right_on_codes(g: Converter, wrapper: Quantized, operands: list[Tensor]) -> bool:
    op, facts = wrapper.op, [tensor.fact for tensor in operands]
    if not any(fact.quantization for fact in facts):
        return not isinstance(op, Unary)  # it would take the entry to mean an operand of codes
    are_codes = all(fact.dtype.kind in "iu" for fact in facts[:2])
    if isinstance(op, Conv):
        bias = g.content(operands[2]) if facts[2].dtype.kind == "f" else np.zeros(())
        return are_codes and bias is not None and not bias.any()
    if isinstance(op, MatMul):
        return are_codes and not any(wrapper.entries)  # with an entry it rescales twice
    if isinstance(op, Binary | Select):
        first, second = facts[-2:]
        is_same = (first.dtype, first.quantization) == (second.dtype, second.quantization)
        takes_constant = isinstance(op, Binary) and second.constant and second.dtype.kind == "f"
        return op != POW and (is_same or takes_constant)
    if isinstance(op, Pad):
        quantization = facts[0].quantization
        return op.border != "constant" or not (op.value or quantization and quantization.zero_point)
    if isinstance(op, Unary):
        return op.name not in _WRONG_ON_CODES
    if isinstance(op, SumReduce):
        return not op.normalize
    is_native = isinstance(op, Box | AvgPool | MaxPool | MaxReduce | MinReduce | Join | TypedCast)
    return is_native or op.moves_data or isinstance(op, Relu | Clamp | Linear | QuantizedCast)


@rule("wide-codes", QuantizedCast, purpose="tract cannot cast int64 to a quantized type")
def wide_codes(g: Converter, op: QuantizedCast, input: Tensor) -> Tensor | None:
    if input.fact.dtype != INT64 or input.fact.tdim or not op.target.quantization:
        return None
    limits = np.iinfo(op.target.dtype)
    low, high = (g.constant([limit], INT64) for limit in (limits.min, limits.max))
    codes = g.reshape(g.apply(MIN, g.apply(MAX, input, low), high), input.fact.shape)
    return g.apply(op, emit.cast(g, codes, op.target.dtype))


old_product = rule("quantized-matmul", QuantizedMatMul, purpose="tract cannot load {op}")(expanded)


@rule(
    "quantized-operands",
    *(QuantizedConv, QuantizedEinsum),
    purpose="tract needs {op}'s bias as a vector of int32, and its scales as floats",
)
def operand_types(g: Converter, op: Operation, *operands: Any) -> Tensor | None:
    *codes, bias, a0, a_scale, b0, b_scale, c0, c_scale = operands
    if isinstance(op, QuantizedConv) and bias.fact.rank > 1:
        bias = g.reshape(bias, (dims.volume(bias.fact.shape),))
    typed = [*codes, _int32(g, bias, "bias")]
    for zero_point, scale in ((a0, a_scale), (b0, b_scale), (c0, c_scale)):
        is_whole = zero_point.fact.dtype.kind in "iu"
        typed += [zero_point if is_whole else _int32(g, zero_point, "zero point")]
        typed += [emit.cast(g, scale, FLOAT32)]
    if all(new is old for new, old in zip(typed, operands, strict=True)):
        return None
    return g.apply(op, *typed)


def _int32(g: Converter, tensor: Tensor, role: str) -> Tensor:
    if not np.can_cast(tensor.fact.dtype, INT32):
        items = g.content(tensor)
        if items is None or not np.array_equal(items, np.clip(np.rint(items), -(2**31), 2**31 - 1)):
            raise g.refusal(f"its {role} may hold numbers that int32 does not")
    return emit.cast(g, tensor, INT32)


RULES = [on_codes, wide_codes, old_product, operand_types]
