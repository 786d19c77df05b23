"""Writes 8-bit layers as tract has them: `tract_core_qconv` and `tract_core_einsum_q` on codes.

A layer hands 8-bit codes straight to the next ones, through a relu too. For any other reader it
gives its 32-bit sums as floats, which are neither rounded again nor clipped.
"""

from typing import Any

import numpy as np

from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, INT32, Array, Fact, Quantization
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Node, map_operands
from nnefkit.nnef.values import Tensor
from nnefkit.quantization.int8 import Int8Plan, constant_bias
from nnefkit.quantization.retyper import Retyper
from nnefkit.quantization.weights import Use
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Relu
from nnefkit.registry.standard.binary import ADD, MUL
from nnefkit.registry.standard.convolution import Conv
from nnefkit.registry.standard.sources import Copy
from nnefkit.registry.standard.window_kernels import along
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_core.quantized import QuantizedConv, QuantizedEinsum
from nnefkit.registry.tract_core.types import (
    QuantizedCast,
    TypedCast,
    full_type_name,
    quantized_type,
)


class TractInt8Retyper(Retyper[Int8Plan]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._codes: dict[Tensor, Tensor] = {}
        self._scale_tensors: dict[Tensor, Tensor] = {}
        self._fused: set[Node] = set()

    def _results(self, node: Node) -> Tensor | tuple[Tensor, ...]:
        if len(node.outputs) == 1 and node.output in self.plan.codes:
            codes = self.plan.codes[node.output].items
            return self.stored(node, Weight.of(codes), generic="integer")
        if node in self._fused:
            return self.apply(Copy(), *self.operands(node))
        use = self.plan.uses.get(node)
        if use is None:
            return self.unchanged(node, self.operands(node))
        if use.is_embedding:
            return self._embedding(use)
        return self._on_codes(use) if self._has_kernel(use) else self._on_floats(use)

    def _has_kernel(self, use: Use) -> bool:
        """Whether tract can compute a layer on codes."""
        op = use.node.op
        if not isinstance(op, Conv):
            return use.subscripts is not None
        amounts = [amount for pair in op.padding for amount in pair]
        is_padded_plainly = op.border == "constant" and not any(map(dims.negative, amounts))
        has_bias = constant_bias(use, self.plan.wiring) is not None
        return is_padded_plainly and has_bias and use.weights.fact.rank > 2

    def _embedding(self, use: Use) -> Tensor:
        table, indices = self.operands(use.node)
        rows, scales = (
            self.apply(TractGather(axis=0), t, indices) for t in (table, self._scales(use))
        )
        scales = emit.unsqueeze(self, scales, scales.fact.rank)
        return self.apply(MUL, emit.cast(self, rows, FLOAT32), scales)

    def _on_floats(self, use: Use) -> Tensor:
        """Only the file is small: the weights become floats when the model is loaded."""
        scales = along(self.plan.scales(use), use.channel or 0, use.weights.fact.rank)
        codes = emit.cast(self, self.current(use.weights), FLOAT32)
        weights = self.apply(MUL, codes, self._constant(scales, "scale"))
        operands = map_operands(
            lambda t: weights if t is use.weights else self.current(t), use.node.operands
        )
        return self.add(use.node.op, operands).output

    def _on_codes(self, use: Use) -> Tensor:
        op, weights, input = use.node.op, self.current(use.weights), self._activation(use)
        levels, scales = self.plan.quantization(use.activation), self.plan.scales(use)
        bias = constant_bias(use, self.plan.wiring)
        adds_later = use.bias is not None and bias is None
        result = None if adds_later else self._codes_for_readers(use.node)
        like = result or quantized_type("i32", 0, levels.scale * float(scales.max()))
        assert like.quantization
        of_weights = [self.tensor(0), self._scales(use)]
        of_input, of_result = self._parameters(levels), self._parameters(like.quantization)
        sums = emit.cast(self, self.tensor(0), INT32)
        if bias is not None and bias.any():
            units = np.float64(levels.scale) * scales
            rounded = np.rint(bias / units).astype(INT32)
            sums = self._constant(rounded.reshape(()) if use.channel is None else rounded, "bias")
        if isinstance(op, Conv):
            groups = op.groups or dims.known(input.fact.shape[1:2])[0]
            conv = QuantizedConv(**op.geometry(), groups=groups, output_dt=full_type_name(like))
            codes = self.apply(conv, input, weights, sums, *of_weights, *of_input, *of_result)
        else:
            codes = self._product(
                use, like, [weights, input], [sums, *of_weights, *of_input, *of_result]
            )
        if result:
            return codes
        floats = self.apply(TypedCast(to="f32"), codes)
        return (
            self.apply(ADD, floats, self.current(use.bias)) if use.bias and adds_later else floats
        )

    def _product(
        self, use: Use, like: Fact, inputs: list[Tensor], parameters: list[Tensor]
    ) -> Tensor:
        assert use.subscripts
        own, other = use.subscripts.inputs[use.index], use.subscripts.inputs[1 - use.index]
        channel = "" if use.channel is None else own[use.channel]
        terms = [own, other, *(channel if tensor.fact.rank else "" for tensor in parameters)]
        expr = f"{','.join(terms)}->{use.subscripts.output}"
        op = QuantizedEinsum(expr=expr, acc="i32", output=full_type_name(like))
        return self.apply(op, inputs, *parameters)

    def _codes_for_readers(self, node: Node) -> Fact | None:
        """The type in which the next layers take a result, if they alone read it.

        The lowest code after a relu stands for zero, so saturating does the relu's work.
        """
        wiring, result = self.plan.wiring, node.output
        reader, *others = wiring.consumers[result] or [node]
        is_fused = isinstance(reader.op, Relu) and not others and result not in wiring.outputs
        result = reader.output if is_fused else result
        if not self.plan.is_read_as_codes(result):
            return None
        if not all(self._has_kernel(self.plan.uses[n]) for n in wiring.consumers[result]):
            return None
        self._fused |= {reader} if is_fused else set()
        return self._type_of(result)

    def _activation(self, use: Use) -> Tensor:
        old, new = use.activation, self.current(use.activation)
        if new.fact.quantization:
            return new
        if old not in self._codes:
            self._codes[old] = self.apply(QuantizedCast(to=full_type_name(self._type_of(old))), new)
            self._codes[old].name = f"{new.name}_int8"
        return self._codes[old]

    def _type_of(self, activation: Tensor) -> Fact:
        levels = self.plan.quantization(activation)
        return quantized_type("i8", levels.zero_point, levels.scale)

    def _scales(self, use: Use) -> Tensor:
        root, scales = use.source.root, self.plan.scales(use)
        if root not in self._scale_tensors:
            is_single = use.channel is None
            tensor = self._constant(scales.reshape(()) if is_single else scales, "scale")
            self._scale_tensors[root] = tensor
        return self._scale_tensors[root]

    def _parameters(self, levels: Quantization) -> list[Tensor]:
        return [self.tensor(levels.zero_point), self.tensor(levels.scale)]

    def _constant(self, items: Array, role: str) -> Tensor:
        tensor = self.variable(items, f"{self.stem}_{role}")
        tensor.name = f"{self.stem}_{role}"
        return tensor
