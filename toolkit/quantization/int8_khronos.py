"""Writes 8-bit layers as the specification has them: entries in `graph.quant`."""

from typing import Any

from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Node, map_operands
from nnefkit.nnef.library import QuantEntry
from nnefkit.nnef.values import Tensor
from nnefkit.quantization.int8 import Codes, Int8Plan
from nnefkit.quantization.retyper import Retyper
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.standard.quantization import ZeroPointLinearQuantize
from nnefkit.registry.standard.sources import Copy


def _entry(zero_point: int, scale: Any, symmetric: bool) -> QuantEntry:
    arguments = {"zero_point": zero_point, "scale": scale, "bits": 8, "signed": True}
    return QuantEntry(ZeroPointLinearQuantize.name, arguments | {"symmetric": symmetric})


class KhronosInt8Retyper(Retyper[Int8Plan]):
    """An activation gets the entry itself, unless others read it too; then a copy does."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._rounded: dict[Tensor, Tensor] = {}

    def _results(self, node: Node) -> Tensor | tuple[Tensor, ...]:
        plan = self.plan
        if len(node.outputs) == 1 and node.output in plan.codes:
            return self._weights(node, plan.codes[node.output])
        operands, use = self.operands(node), plan.uses.get(node)
        if use and not use.is_embedding:
            old, rounded = use.activation, self._activation(use.activation)
            operands = map_operands(
                lambda t: rounded if t is old else self.current(t), node.operands
            )
        results = self.unchanged(node, operands)
        # An entry names a tensor of the graph's body, and an input with one would change its type.
        is_named = len(results) == 1 and node.output.given and node.origin.caller is None
        can_carry = is_named and not node.op.is_input and not isinstance(node.op, Quantized)
        if can_carry and plan.is_read_as_codes(node.output):
            self._rounded[node.output] = self._with_range(results[0], node.output)
            return self._rounded[node.output]
        return results

    def _weights(self, node: Node, codes: Codes) -> Tensor:
        file = Weight.of(codes.items, quantized=True)
        variable = self.stored(node, file, generic="scalar", holds_codes=True)
        scales = codes.scales
        while scales.ndim and scales.shape[-1] == 1:  # NNEF broadcasts from the left
            scales = scales[..., 0]
        shortest = scales.astype(str).astype(float)  # the digits of a float32, and no more
        return self.library.quantize(self, variable, _entry(0, shortest.tolist(), symmetric=True))

    def _activation(self, old: Tensor) -> Tensor:
        if old not in self._rounded:
            self._rounded[old] = self._with_range(self.apply(Copy(), self.current(old)), old)
            self._rounded[old].name = f"{old.name}_int8"
        return self._rounded[old]

    def _with_range(self, new: Tensor, old: Tensor) -> Tensor:
        levels = self.plan.quantization(old)
        entry = _entry(levels.zero_point, levels.scale, symmetric=False)
        return self.library.quantize(self, new, entry)
