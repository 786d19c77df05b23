"""Products and convolutions on quantized integers, with their zero points and scales as operands.

Each sums products of codes less their zero points, adds a bias in the units of that sum, and
rescales the total. Sums are taken in float64, which holds them exactly and has BLAS.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import FLOAT32, FLOAT64, Array, Fact
from nnefkit.nnef.values import Tensor
from nnefkit.registry.annotations import IntegerFact, Of
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.convolution import Conv, FilterAttributes, filter_cost
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.window_kernels import along
from nnefkit.registry.standard.windows import Window, Windowed
from nnefkit.registry.tract_core.einsum import Subscripts, matrix_subscripts, parse_subscripts
from nnefkit.registry.tract_core.operands import require_numbers
from nnefkit.registry.tract_core.types import datum_type, datum_type_name, quantized_type, saturated

Bias = Annotated[Fact, Of(default=0)]
ZeroPoint = Annotated[Fact, Of("integer", default=0)]
Scale = Annotated[Fact, Of(default=1.0)]
BiasTensor = Annotated[Tensor, Of(default=0)]
ZeroPointTensor = Annotated[Tensor, Of("integer", default=0)]
ScaleTensor = Annotated[Tensor, Of(default=1.0)]
_PARAMETERS = ("a0", "a_scale", "b0", "b_scale", "c0", "c_scale")


def _require_codes(**facts: Fact) -> None:
    for name, fact in facts.items():
        require(fact.dtype.kind in "iu", f"'{name}' must hold integers, but is {fact}", "type")


def _require_numbers(names: Sequence[str], facts: Sequence[Fact]) -> None:
    for name, fact in zip(names, facts, strict=True):
        require_numbers(fact, name)


def _code_type(name: str) -> Fact:
    fact = datum_type(name)
    require(fact.dtype.kind in "iu", f"the result must be of an integer type, not '{name}'", "type")
    return fact


def rescaling_factor(a_scale: Array, b_scale: Array, c_scale: Array) -> Array:
    """`a * b / c` as tract rounds it, in the type in which tract multiplies the sums by it.

    One code that is off moves many in later layers, so this follows even the order that tract's
    optimizer gives the terms, which depends on the number of channels.
    """
    scales = (scale.astype(FLOAT32) for scale in (a_scale, b_scale))
    (few, many), c = sorted(scales, key=np.size), c_scale.astype(FLOAT32)
    factor = many * few / c
    if np.unique(factor).size == 1:
        return np.asarray(factor, FLOAT64)
    if many.size >= 16:
        factor = many * (few * (1 / c)) if many.size < 32 else many * few * (1 / c)
    return np.asarray(factor)


def _rescaled(total: Array, a_scale: Array, b_scale: Array, c0: Array, c_scale: Array) -> Any:
    """The result's codes. Halves go to even, as in tract."""
    factor = rescaling_factor(a_scale, b_scale, c_scale)
    return np.rint(total.astype(factor.dtype) * factor).astype(FLOAT64) + c0


@primitive("tract_core_qconv")
class QuantizedConv(FilterAttributes, Windowed):
    """`conv` on codes.

    The zero points and scales are `a` for the filter, `b` for the input, `c` for the result. `a`,
    `c` and the bias may differ by output channel. Without `output_dt`, the result has the input's
    type, and if that is quantized, the parameters `c`.
    """

    handles_quantized = True
    parameter_order = (
        *("input", "filter", "bias", "groups", "dilation", "stride", "padding", "border"),
        *(*_PARAMETERS, "output_dt"),
    )
    groups: int = 0
    output_dt: str = ""

    def windows(self, input: Fact | Array, *others: Any) -> list[Window]:
        return self._conv().windows(input, *others)

    def infer(
        self,
        input: Fact,
        filter: Fact,
        bias: Bias,
        a0: ZeroPoint,
        a_scale: Scale,
        b0: ZeroPoint,
        b_scale: Scale,
        c0: ZeroPoint,
        c_scale: Scale,
    ) -> Fact:
        _require_codes(input=input, filter=filter)
        parameters = a0, a_scale, b0, b_scale, c0, c_scale
        _require_numbers(("bias", *_PARAMETERS), (bias, *parameters))
        shape = self._conv().infer(input, filter, bias).shape
        for name, fact in zip(_PARAMETERS, parameters, strict=True):
            counts = {1} if name.startswith("b") else {1, shape[1]}
            if all(dims.differ(dims.volume(fact.shape), count) for count in counts):
                wanted = " or ".join(sorted(map(str, counts)))
                raise Error(f"'{name}' needs {wanted} items, but is {fact}", "shape")
        if self.output_dt:
            return _code_type(self.output_dt).with_shape(shape)
        if not input.quantization:
            return input.with_shape(shape)
        if c0.value is None or c_scale.value is None or c0.value.size * c_scale.value.size != 1:
            raise Error("without 'output_dt', 'c0' and 'c_scale' must be single constants", "type")
        require(c0.value.dtype != object, "'c0' cannot depend on a symbol", "symbol")
        quantization = int(c0.value.item()), c_scale.value.item()
        return quantized_type(datum_type_name(input), *quantization).with_shape(shape)

    def run(self, input: Array, filter: Array, bias: Array, *parameters: Array) -> Array:
        a0, a_scale, b0, b_scale, c0, c_scale = (part.reshape(-1) for part in parameters)
        weights = filter.astype(np.float64) - along(a0, 0, filter.ndim)
        total = self._conv().run(input.astype(np.float64) - b0[0], weights, bias.astype(np.float64))
        by_channel = (along(items, 1, total.ndim) for items in (a_scale, b_scale, c0, c_scale))
        dtype = datum_type(self.output_dt).dtype if self.output_dt else input.dtype
        return saturated(_rescaled(total, *by_channel), dtype)

    def _conv(self) -> Conv:
        return Conv(**self.geometry(), groups=self.groups)

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return filter_cost(results[0], operands[1])


@primitive("tract_core_einsum_q")
class QuantizedEinsum(Primitive):
    """`tract_core_einsum` on two tensors of codes, quantized by `a` and `b`; `c` is the result's.

    `expr` names the axes of nine inputs: the two, the bias, and the zero points and scales.
    """

    handles_quantized = True
    is_cheap = False
    parameter_order = ("inputs", "expr", "acc", "output", "bias", *_PARAMETERS)
    expr: str
    acc: str
    output: str = ""

    def infer(
        self,
        inputs: list[Fact],
        bias: Bias,
        a0: IntegerFact,
        a_scale: Fact,
        b0: IntegerFact,
        b_scale: Fact,
        c0: IntegerFact,
        c_scale: Fact,
    ) -> Fact:
        require(len(inputs) == 2, f"it multiplies 2 inputs, not {len(inputs)}")
        require(self.output, "it needs 'output', the result's type", "missing-argument")
        _require_codes(a=inputs[0], b=inputs[1])
        names, facts = ("bias", *_PARAMETERS), (bias, a0, a_scale, b0, b_scale, c0, c_scale)
        _require_numbers(names, facts)
        subscripts = parse_subscripts(self.expr)
        subscripts.extents([fact.shape for fact in (*inputs, *facts)])
        extents = self._product().extents([fact.shape for fact in inputs])
        for name, fact, letters, frame in zip(
            names, facts, subscripts.inputs[2:], self._frames(), strict=True
        ):
            require(len(set(letters)) == len(letters), f"'{name}' repeats an axis", "argument")
            for letter, extent in zip(letters, fact.shape, strict=True):
                if dims.differ(extent, 1) and (letter not in frame or extents[letter] == 1):
                    raise Error(f"'{name}' cannot vary along the axis '{letter}'", "shape")
        return _code_type(self.output).with_shape(extents[letter] for letter in subscripts.output)

    def run(self, inputs: list[Array], *parameters: Array) -> Array:
        letters = parse_subscripts(self.expr).inputs[2:]
        bias, a0, a_scale, b0, b_scale, c0, c_scale = map(
            _laid_out, parameters, letters, self._frames()
        )
        a, b = (codes.astype(np.float64) for codes in inputs)
        total = self._product().contract([a - a0, b - b0]) + bias
        codes = _rescaled(total, a_scale, b_scale, c0, c_scale)
        return saturated(np.asarray(codes), datum_type(self.output).dtype)

    def _product(self) -> Subscripts:
        subscripts = parse_subscripts(self.expr)
        return Subscripts(subscripts.inputs[:2], subscripts.output)

    def _frames(self) -> list[str]:
        """For the bias, each zero point and each scale, the axes of the tensor it applies to."""
        (a, b), c = self._product().inputs, self._product().output
        return [c, a, c, b, c, c, c]

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return parse_subscripts(self.expr).multiply_adds(operands)


def _laid_out(array: Array, letters: str, frame: str) -> Array:
    """An array whose axes have these letters, shaped to broadcast against `frame`."""
    order = sorted(range(array.ndim), key=lambda axis: frame.find(letters[axis]))
    extents = dict(zip(letters, array.shape, strict=True))
    return array.transpose(order).reshape([extents.pop(letter, 1) for letter in frame])


@primitive("tract_core_qmatmul")
class QuantizedMatMul(Primitive):
    """An older form of `tract_core_einsum_q`.

    `axes` places m and k in A, k and n in B, and m and n in the result. Vectors among the other
    operands lie along n for the parameters `b`, and along m otherwise.
    """

    handles_quantized = True
    parameter_order = ("A", "B", "bias", "axes", *_PARAMETERS, "output_type")
    axes: tuple[int, ...]
    output_type: str

    def expand(
        self,
        g: Builder,
        A: Tensor,
        B: Tensor,
        bias: BiasTensor,
        a0: ZeroPointTensor,
        a_scale: ScaleTensor,
        b0: ZeroPointTensor,
        b_scale: ScaleTensor,
        c0: ZeroPointTensor,
        c_scale: ScaleTensor,
    ) -> Tensor:
        product = matrix_subscripts(self.axes, A.fact.rank)
        terms, output = list(product.inputs), product.output
        parameters = (bias, a0, a_scale, b0, b_scale, c0, c_scale)
        for tensor, letter in zip(parameters, "mmmnnmm", strict=True):
            terms.append(output if tensor.fact.rank > 1 else letter * tensor.fact.rank)
        einsum = QuantizedEinsum(
            expr=f"{','.join(terms)}->{output}", acc="i32", output=self.output_type
        )
        return g.apply(einsum, [A, B], *parameters)

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return MatMul().multiply_adds(operands, results)


OPERATIONS: list[Entry] = [QuantizedConv, QuantizedEinsum, QuantizedMatMul]
