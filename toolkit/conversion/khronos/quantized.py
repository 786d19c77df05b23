"""tract's quantized tensors as plain integers, their codes, with each rounding written out."""

from math import prod
from typing import Any

import numpy as np

from nnefkit.conversion.converter import rule
from nnefkit.conversion.khronos.general import LACKS, ToKhronos
from nnefkit.conversion.khronos.integers import as_scalars, bounds_of, require_exact, saturated
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.graph_quant.wrappers import QuantizedInput
from nnefkit.registry.standard.binary import ADD, DIV, MUL, SUB
from nnefkit.registry.standard.convolution import Conv
from nnefkit.registry.tract_core.einsum import Einsum, Subscripts, parse_subscripts
from nnefkit.registry.tract_core.elementwise import ROUND_EVEN
from nnefkit.registry.tract_core.quantized import QuantizedConv, QuantizedEinsum
from nnefkit.registry.tract_core.types import QuantizedCast, TypedExternal, datum_type_name

_NO_CODES = "Khronos's NNEF has no quantized types"


@rule("codes-input", QuantizedInput, TypedExternal, purpose=_NO_CODES)
def codes_input(g: ToKhronos, op: Operation) -> Tensor | None:
    fact = g.node.output.fact
    if not fact.quantization:
        return None
    return g.apply(TypedExternal(datum_type=datum_type_name(fact), shape=fact.shape))


@rule("quantized-cast", QuantizedCast, purpose=_NO_CODES)
def quantized_cast(g: ToKhronos, op: QuantizedCast, input: Tensor) -> Tensor:
    source, quantization, dtype = op.source, op.target.quantization, op.target.dtype
    real, is_real = emit.cast(g, input, FLOAT32), input.fact.dtype.kind == "f"
    if source and quantization and input.fact.dtype == dtype and dtype.itemsize == 1:
        ratio = float(np.float32(source.scale) / np.float32(quantization.scale))
        steps = g.apply(MUL, g.apply(SUB, real, float(source.zero_point)), ratio)
        return saturated(
            g, g.apply(ADD, g.apply(ROUND_EVEN, steps), float(quantization.zero_point)), dtype
        )
    if source and (quantization or dtype.kind == "f"):
        real = g.apply(MUL, g.apply(SUB, real, float(source.zero_point)), source.scale)
    elif not is_real:
        return emit.cast(g, input, dtype) if dtype.itemsize >= 4 else saturated(g, real, dtype)
    if quantization:
        codes = g.apply(ADD, g.apply(DIV, real, quantization.scale), float(quantization.zero_point))
        real = g.apply(ROUND_EVEN, codes)
    return emit.cast(g, real, dtype)


def _centred(g: ToKhronos, codes: Tensor, zero_point: Tensor) -> Tensor:
    return g.apply(SUB, as_scalars(g, codes), emit.cast(g, zero_point, FLOAT32))


def _rescaled(g: ToKhronos, total: Tensor, terms: int, *parameters: Tensor) -> Tensor:
    """The result's codes. Rescaling to 8 bits hides the error of a long sum, but 32 bits do not."""
    dtype, (a, b, *_) = g.node.output.fact.dtype, g.node.inputs
    if dtype.itemsize > 1:
        widths = [high - low for low, high in (bounds_of(g, a), bounds_of(g, b))]
        require_exact(g, (0, terms * prod(widths)))
    a_scale, b_scale, c0, c_scale = (emit.cast(g, tensor, FLOAT32) for tensor in parameters)
    factor = g.apply(DIV, g.apply(MUL, a_scale, b_scale), c_scale)
    return saturated(g, g.apply(ADD, g.apply(ROUND_EVEN, g.apply(MUL, total, factor)), c0), dtype)


@rule("quantized-conv", QuantizedConv, purpose=LACKS)
def conv(g: ToKhronos, op: QuantizedConv, input: Tensor, filter: Tensor, *others: Tensor) -> Any:
    bias, a0, a_scale, b0, b_scale, c0, c_scale = (
        g.reshape(tensor, (1, prod(g.fixed(tensor.fact.shape)))) for tensor in others
    )
    operands = _centred(g, input, b0), _centred(g, filter, emit.transpose(g, a0, (1, 0)))
    total = g.apply(Conv(**op.geometry(), groups=op.groups), *operands, emit.cast(g, bias, FLOAT32))
    return _rescaled(g, total, prod(g.fixed(filter.fact.shape[1:])), a_scale, b_scale, c0, c_scale)


@rule("quantized-einsum", QuantizedEinsum, purpose=LACKS)
def einsum(g: ToKhronos, op: QuantizedEinsum, inputs: list[Tensor], *others: Tensor) -> Tensor:
    subscripts = parse_subscripts(op.expr)
    (a, b, *letters), c = subscripts.inputs, subscripts.output
    bias, a0, a_scale, b0, b_scale, c0, c_scale = (
        g.apply(Einsum(expr=f"{own}->{frame}", acc="f32"), [emit.cast(g, tensor, FLOAT32)])
        for tensor, own, frame in zip(others, letters, (c, a, c, b, c, c, c), strict=True)
    )
    product = Subscripts((a, b), c)
    operands = [_centred(g, inputs[0], a0), _centred(g, inputs[1], b0)]
    total = g.apply(ADD, g.apply(Einsum(expr=str(product), acc="f32"), operands), bias)
    extents = product.extents([tensor.fact.shape for tensor in inputs])
    terms = prod(g.fixed([extent for letter, extent in extents.items() if letter not in c]))
    return _rescaled(g, total, terms, a_scale, b_scale, c0, c_scale)


RULES = [codes_input, quantized_cast, conv, einsum]
