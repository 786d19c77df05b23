"""Rebuilds a graph in float16, with casts around the nodes that stay float32."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from attrs import evolve, frozen

from nnefkit.nnef.facts import FLOAT16, FLOAT32, DType, Fact
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Node, map_operands
from nnefkit.nnef.values import Tensor
from nnefkit.quantization.float16_range import in_float16, passes_on
from nnefkit.quantization.retyper import Retyper
from nnefkit.quantization.wiring import Wiring, is_constant
from nnefkit.registry import emit
from nnefkit.registry.tract_core.scan import Scan, State
from nnefkit.registry.tract_core.types import datum_type_name


@frozen(slots=False)
class Float16Plan:
    """The nodes that compute in float16. Weights and states follow their readers."""

    wiring: Wiring
    nodes: set[Node]

    @cached_property
    def weights(self) -> set[Tensor]:
        # A constant whose content is known while loading may also serve as an attribute.
        operands = [t for node in self.nodes for t in node.inputs if t.fact.constant]
        roots = {self.wiring.source(tensor, _moves_constant).root for tensor in operands}
        stored = [t for t in roots if t.fact.value is None and self.wiring.is_weight(t)]
        chosen = [root for root in stored if self._all_read_float16(root, _moves_constant)]
        return {alias for root in chosen for alias in self.wiring.aliases(root)}

    def state_type(self, parameter: Tensor, result: Tensor) -> DType:
        producer = self.wiring.producers.get(self.wiring.source(result, passes_on).root)
        is_half = producer in self.nodes and self._all_read_float16(parameter, passes_on)
        return FLOAT16 if is_half and parameter.fact.dtype == FLOAT32 else parameter.fact.dtype

    def _all_read_float16(self, tensor: Tensor, through: Callable[[Node], bool]) -> bool:
        return all(reader in self.nodes for reader, _ in self.wiring.readers(tensor, through))


def _moves_constant(node: Node) -> bool:
    return node.op.moves_data and is_constant(node) and not getattr(node.op, "datum_type", None)


class Float16Retyper(Retyper[Float16Plan]):
    """`required` gives the types that some results must have: those of outputs and of states."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.required = {tensor: tensor.fact.dtype for tensor in self.source.outputs}
        self._casts: dict[tuple[Tensor, DType], Tensor] = {}

    def _results(self, node: Node) -> list[Tensor]:
        results = []
        for old, new in zip(node.outputs, self._computed(node), strict=True):
            typed = emit.cast(self, new, self.required.get(old, new.fact.dtype))
            self._casts[typed, new.fact.dtype] = new
            results.append(typed)
        return results

    def _computed(self, node: Node) -> Sequence[Tensor]:
        if len(node.outputs) == 1 and node.output in self.plan.weights:
            items = self.plan.wiring.value(node.output)
            if items is not None:
                return [self.stored(node, Weight.of(items.astype(FLOAT16)))]
        if isinstance(node.op, Scan):
            return self._scan(node, node.op)
        if node in self.plan.nodes:
            return self._in_float16(node)
        if passes_on(node) or _moves_constant(node):
            return self.add(node.op, self.operands(node)).outputs
        operands = map_operands(lambda old: self._as(old, old.fact.dtype), node.operands)
        return self.add(node.op, operands, node.conversions).outputs

    def _in_float16(self, node: Node) -> Sequence[Tensor]:
        op, wiring = in_float16(node.op), self.plan.wiring
        types = iter(node.conversions or [tensor.fact for tensor in node.inputs])
        # Where a lone number takes the type of the other operands, the statement keeps its text.
        facts = [t.fact if _is_number(t) else _halved(t.fact) for t in node.inputs]
        converts = op.conversions(facts) or not op.implements("run")

        def operand(old: Tensor) -> Tensor:
            is_float = next(types).dtype == FLOAT32
            if not is_float or _is_number(old) and converts or wiring.is_in_blocks(old):
                return self._as(old, old.fact.dtype)
            return self._as(old, FLOAT16)

        return self.add(op, map_operands(operand, node.operands)).outputs

    def _scan(self, node: Node, op: Scan) -> Sequence[Tensor]:
        operands, required = [], {}
        for old, parameter, port in zip(node.inputs, op.body.inputs, op.ports, strict=True):
            if isinstance(port, State):
                result = op.body.outputs[port.result]
                required[result] = self.plan.state_type(parameter, result)
                operands.append(self._as(old, required[result]))
            else:
                operands.append(self.current(old))
        inner = self.for_body(op, operands)
        inner.required = required
        return self.scan(op, operands, inner)

    def _as(self, old: Tensor, dtype: DType) -> Tensor:
        """The copy of a tensor in a type. All readers share one cast."""
        new = self.current(old)
        if new.fact.dtype != dtype and (new, dtype) not in self._casts:
            cast = self._casts[new, dtype] = emit.cast(self, new, dtype)
            cast.name = f"{new.name or self.stem}_{datum_type_name(cast.fact)}"
        return new if new.fact.dtype == dtype else self._casts[new, dtype]


def _is_number(tensor: Tensor) -> bool:
    fact = tensor.fact
    return fact.dtype == FLOAT32 and fact.value is not None and not fact.rank


def _halved(fact: Fact) -> Fact:
    return evolve(fact, dtype=FLOAT16) if fact.dtype == FLOAT32 else fact
