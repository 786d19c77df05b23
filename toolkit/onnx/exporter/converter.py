"""The rewriter that lowers a graph to ONNX's operators, and the steps that its rules build with."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from attrs import evolve

from nnefkit.conversion.converter import Converter, rule
from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import INT64, Array, DType, Fact, convert, settled
from nnefkit.nnef.graph import Graph, Node, flat, live_nodes, map_operands, needed_nodes
from nnefkit.nnef.operation import Literal, Measure, Operation
from nnefkit.nnef.rewriting import Rule
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.kernel_types import COMPARISONS, kernel_type
from nnefkit.onnx.exporter.operators import Initializer, Operator
from nnefkit.registry import emit
from nnefkit.registry.tract_core.types import ShapeOf


def lowering(*roots: str | type[Operation]) -> Callable[[Callable[..., Any]], Rule]:
    """Declare `function(g, op, *operands)` as a rule; it returns None where it does not apply."""
    return lambda function: rule(function.__name__, *roots)(function)


class ToOnnx(Converter):
    """A rewriter whose rules build ONNX's operators, or simpler operations that have rules.

    Every constant is a `Literal`, every change of type is a cast, and codes are plain integers.
    An extent that only the data decides gets a symbol, so rules see no unknown one.
    """

    target = TRACT  # rules build with its operations

    def __init__(self, source: Graph, rules: Sequence[Rule]) -> None:
        super().__init__(source, rules, source.library.in_dialect(TRACT))
        self.measured: set[str] = set()

    def add(
        self, op: Operation, operands: Sequence[Any], conversions: Sequence[Fact] | None = None
    ) -> Node:
        operands = map_operands(self.current, operands)
        if wanted := conversions or op.conversions([tensor.fact for tensor in flat(operands)]):
            operands = emit.cast_operands(self, operands, wanted)
        if isinstance(op, Measure):
            self.measured.add(op.symbol)
        return super().add(op, operands)

    def _checked(self, rule: Rule, node: Node, results: Sequence[Any]) -> tuple[Tensor, ...]:
        """A rule may leave its results in the wider type that it computed in."""
        pairs = zip(super()._checked(rule, node, results), node.outputs, strict=True)
        return tuple(emit.cast(self, new, old.fact.dtype) for new, old in pairs)

    def result(self, assertions: Any = None) -> Graph:
        source = self.source
        inputs, outputs = (tuple(map(self.current, ts)) for ts in (source.inputs, source.outputs))
        return evolve(source, inputs=inputs, outputs=outputs, nodes=live_nodes(self.nodes, outputs))

    def refusal(self, reason: str) -> Error:
        return Error(f"{self.visited.op.name} cannot be exported to ONNX: {reason}", "conversion")

    def fixed(self, shape: Sequence[Dim]) -> tuple[int, ...]:
        return super().fixed([dims.UNKNOWN] if self.depends_on_data(*shape) else shape)

    def depends_on_data(self, *extents: Dim) -> bool:
        return not self.measured.isdisjoint(dims.symbols_in(extents))

    def onnx(self, op_type: str, *operands: Any, like: Fact | None = None, **fields: Any) -> Tensor:
        """An operator with one result, which is that of the node in hand unless `like` is given."""
        return self.onnx_all(op_type, operands, [like or self.node.output.fact], **fields)[0]

    def onnx_all(
        self, op_type: str, operands: Sequence[Any], results: Sequence[Fact], **attributes: Any
    ) -> list[Tensor]:
        """An operator, between casts if runtimes have no kernel for its operands' type."""
        first = int(op_type == "Where")
        dtype = operands[first].fact.dtype if operands else INT64
        wide = kernel_type(op_type, dtype)
        facts = [Fact(fact.dtype, fact.shape) for fact in results]
        if wide != dtype:
            data = [t and self._cast_if(t, dtype, wide) for t in operands[first:]]
            operands = [*operands[:first], *data]
            if facts[0].dtype == dtype and op_type not in COMPARISONS:
                facts[0] = Fact(wide, facts[0].shape)
        given = {name: value for name, value in attributes.items() if value is not None}
        outputs = self.keep(Operator(op_type, given, tuple(facts)), operands).outputs
        for tensor in outputs:
            self._name_extents(tensor)
        return [emit.cast(self, t, fact.dtype) for t, fact in zip(outputs, results, strict=True)]

    def _cast_if(self, tensor: Tensor, old: DType, new: DType) -> Tensor:
        return emit.cast(self, tensor, new) if tensor.fact.dtype == old else tensor

    def _name_extents(self, tensor: Tensor) -> None:
        """Measure the extents that no symbol known so far gives."""
        for axis, extent in enumerate(tensor.fact.shape):
            if isinstance(extent, int):
                continue
            if extent == dims.UNKNOWN:
                name = f"extent {len(self.measured)}"
                tensor.fact = tensor.fact.with_extent(axis, dims.symbol(name))
            else:
                new = dims.symbols_in([extent]) - self.input_symbols - self.measured
                if len(new) != 1 or dims.symbol(name := new.pop()) != extent:
                    continue
            shape = Operator("Shape", {}, (ShapeOf().infer(tensor.fact),))
            self.add(Measure(name, (axis,)), self.keep(shape, [tensor]).outputs)

    def constant(self, items: Any, dtype: DType | None = None, label: str = "") -> Tensor:
        """The items may be dimensions. With a label, they are a weight of that name."""
        array = np.asarray(items, dtype)
        return self.literal(Fact(array.dtype, array.shape, constant=True, value=array), label)

    def literal(self, fact: Fact, label: str = "") -> Tensor:
        fact = Fact(fact.dtype, fact.shape, constant=True, value=fact.value)
        return self.keep(Initializer(fact, label) if label else Literal(fact), ()).output

    def integers(self, items: Dim | Sequence[Dim]) -> Tensor:
        """One dimension, or a vector of them, as int64."""
        value = settled(np.array(items, object), INT64)
        return self.literal(Fact(INT64, value.shape, value=value))

    def number(self, value: float, like: Tensor) -> Tensor:
        with np.errstate(all="ignore"):
            return self.constant(convert(np.array(value), like.fact.dtype))

    def content(self, tensor: Tensor) -> Array | None:
        value = tensor.fact.value
        return None if value is None or value.dtype == object else value

    def scalar(self, tensor: Tensor) -> Any:
        """The only item of a constant; None for any other tensor."""
        value = self.content(tensor)
        return value.item() if value is not None and value.size == 1 else None

    def label_of(self, tensor: Tensor) -> str:
        op = self.producers[tensor].op if tensor in self.producers else None
        return op.label if isinstance(op, Initializer) else ""

    def reshape(self, tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
        """Unlike NNEF's, it reads an extent of 0 as empty."""
        old, new = tensor.fact.shape, tuple(shape)
        if old == new:
            return tensor
        content, extents = self.content(tensor), dims.concrete(new)
        if content is not None and extents is not None:
            return self.constant(content.reshape(extents), label=self.label_of(tensor))
        # Where it can be, the target is a constant, for which runtimes plan best.
        symbolic = [axis for axis, extent in enumerate(new) if not isinstance(extent, int)]
        is_kept = all(old[axis : axis + 1] == new[axis : axis + 1] for axis in symbolic)
        allow_zero = 0 in new or not is_kept and len(symbolic) > 1
        stand_in = 0 if is_kept else -1
        target = [d if allow_zero or isinstance(d, int) else stand_in for d in new]
        like = tensor.fact.with_shape(new)
        return self.onnx(
            "Reshape", tensor, self.integers(target), like=like, allowzero=allow_zero or None
        )

    def filled(self, shape: Sequence[Dim], item: Tensor) -> Tensor:
        return self.onnx("Expand", item, self.integers(shape), like=item.fact.with_shape(shape))

    def without_leading_ones(self, tensor: Tensor, least_rank: int = 0) -> Tensor:
        """A constant without the axes that ONNX's broadcasting adds. Runtimes fuse such ones."""
        shape = tensor.fact.shape
        while self.content(tensor) is not None and len(shape) > least_rank and shape[0] == 1:
            shape = shape[1:]
        return self.reshape(tensor, shape)

    def aligned(self, *operands: Tensor) -> list[Tensor]:
        """The operands in shapes that ONNX broadcasts from the right as NNEF does from the left."""
        rank = max(tensor.fact.rank for tensor in operands)
        wide = [
            emit.unsqueeze(self, t, *range(t.fact.rank, rank)) if t.fact.rank else t
            for t in operands
        ]
        lean = [self.without_leading_ones(tensor) for tensor in wide]
        return lean if any(tensor.fact.rank == rank for tensor in lean) else wide

    def inlined(self, body: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The results of a loop's body, lowered in place under its own names."""
        copies, outer = dict(zip(body.inputs, inputs, strict=True)), (self.origin, self.stem)
        for node in needed_nodes(body.nodes, body.outputs):
            self.origin = node.origin
            self.stem = next((tensor.name for tensor in node.outputs if tensor.name), self.stem)
            first = len(self.nodes)
            self.inline([node], copies)
            fresh = {tensor for new in self.nodes[first:] for tensor in new.outputs}
            for tensor in node.outputs:
                if copies[tensor] in fresh:
                    copies[tensor].name = tensor.name
        self.origin, self.stem = outer
        return [copies[tensor] for tensor in body.outputs]

    @contextmanager
    def subgraph(self) -> Iterator[list[Node]]:
        """New nodes go to the list that it gives, and not into the graph."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer
