"""The builder that rules add to. It folds constants, and keeps them out of the graph."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from attrs import define, field

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder, Names
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import HIGHEST_RANK, INT32, INT64, Array, DType, Fact, broadcast, settled
from nnefkit.nnef.graph import Node, Origin, ancestors, as_results, flat, map_operands
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Measure, Operation
from nnefkit.nnef.values import Tensor, Value, literal_fact
from nnefkit.registry import emit
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.tract_core.arrays import Broadcast, Range
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_core.types import ShapeOf

LARGEST_INLINED = 32
"""A result of up to this many known items replaces the nodes that compute it."""


@define
class Module(Origin):
    """The origin of an imported node: its place in the source framework's tree of modules."""

    path: tuple[str, ...] = ()


@define
class Shared:
    """What the builders of a model's graph and of its loops' bodies have in common."""

    inputs: list[Tensor] = field(factory=list)
    producers: dict[Tensor, Node] = field(factory=dict)
    constants: set[Tensor] = field(factory=set)
    labels: dict[Tensor, str] = field(factory=dict)
    """For a constant that holds an initializer's items, in any layout, that one's name."""
    rearranged: dict[Tensor, Node] = field(factory=dict)
    """For a constant that holds another's items, the node that was folded."""
    stored_types: dict[Tensor, int] = field(factory=dict)
    """ONNX's type of each initializer, which may be narrower than its array's."""
    measured: dict[str, Tensor] = field(factory=dict)
    extents: dict[Dim, None] = field(factory=dict)
    """The symbolic extents that the model has asked for. None of them is negative."""
    counts: dict[Tensor, str] = field(factory=dict)
    """For a mask, the symbol that counts its items that are not zero."""
    symbols: Names = field(factory=Names)


class FromOnnx(Builder):
    """A builder in which a constant is a tensor that has a value and no producer.

    Rules may thus reshape weights freely. `finishing` stores those that the graph reads in the end.
    """

    def __init__(self, library: Library, shared: Shared | None = None) -> None:
        super().__init__(library)
        self.shared = shared or Shared()
        self.producers = self.shared.producers
        self.origin = Module()
        self._small_constants: dict[object, Tensor] = {}
        self._known_nodes: dict[object, Node] = {}
        self._own_nodes: set[Node] = set()
        self._known_measures: dict[object, Dim] = {}

    def body_builder(self) -> "FromOnnx":
        """A builder for a loop's body, whose nodes may read this one's tensors."""
        body = FromOnnx(self.library, self.shared)
        body.origin = self.origin
        return body

    def constant(self, items: Any, dtype: DType | None = None, label: str | None = None) -> Tensor:
        """`items` may hold `Dim`s."""
        array = np.asarray(items)
        dtype = dtype or (INT64 if array.dtype == object else array.dtype)
        with np.errstate(all="ignore"):
            array = (
                settled(array, dtype) if array.dtype == object else array.astype(dtype, copy=False)
            )
        return self._constant(Fact(dtype, array.shape, constant=True, value=array), label)

    def tensor(self, value: Value) -> Tensor:
        """A plain value is written as it is, so it has the type that NNEF gives such a literal."""
        if type(value) is Tensor:
            return value
        fact = literal_fact(value, self.dialect)
        assert fact is not None
        return self._constant(fact)

    def is_constant(self, tensor: Tensor) -> bool:
        return tensor in self.shared.constants

    def has_built(self, node: Node) -> bool:
        """Whether a node is this builder's own, and not one of an outer graph."""
        return node in self._own_nodes

    def has_one_reader(self, tensor: Tensor) -> bool:
        """For `patterns`. Later nodes may read any tensor."""
        return False

    def add(
        self, op: Operation, operands: Sequence[Any], conversions: Sequence[Fact] | None = None
    ) -> Node:
        key = (op, *(tuple(o) if type(o) is list else o for o in operands))
        if op.is_pure and operands and key in self._known_nodes:
            return self._known_nodes[key]
        node = super().add(op, operands, conversions)
        if values := self._values_of(node):
            self.nodes.pop()
            first = node.inputs[0]
            label = self.shared.labels.get(first) if op.moves_data else None
            pairs = zip(values, node.outputs, strict=True)
            node.outputs = tuple(self.constant(value, t.fact.dtype, label) for value, t in pairs)
            if label:
                self.shared.rearranged.update(dict.fromkeys(node.outputs, node))
        else:
            self.producers.update(dict.fromkeys(node.outputs, node))
            self._own_nodes.add(node)
        self._known_nodes[key] = node
        return node

    def elementwise(self, op: Operation | str, *operands: Tensor | Dim | float) -> Tensor:
        """Apply an operation with numpy's broadcasting. Numbers take the last tensor's type."""
        dtype = [x for x in operands if isinstance(x, Tensor)][-1].fact.dtype
        tensors = [x if isinstance(x, Tensor) else self.constant(x, dtype) for x in operands]
        op = self.operation(op) if isinstance(op, str) else op
        return self.apply(op, *self._with_equal_extents(self.aligned(*tensors)))

    def operation(self, name: str) -> Operation:
        """An operation that has no attributes, or has defaults for all."""
        found: Any = self.library.find(name)
        op: Operation = found() if isinstance(found, type) else found
        return op

    def aligned(self, *tensors: Tensor) -> list[Tensor]:
        """The tensors in ranks at which NNEF, aligning from the left, broadcasts as numpy does."""
        rank = max(tensor.fact.rank for tensor in tensors)
        singles = [self.is_constant(t) and dims.volume(t.fact.shape) == 1 for t in tensors]
        pairs = list(zip(tensors, singles, strict=True))
        if any(tensor.fact.rank == rank and not single for tensor, single in pairs):
            tensors = tuple(self.scalar(tensor) if single else tensor for tensor, single in pairs)
        return [emit.to_rank(self, t, rank) if t.fact.rank else t for t in tensors]

    def scalar(self, tensor: Tensor) -> Tensor:
        """A tensor of one item, without its axes."""
        return emit.squeeze(self, tensor, *range(tensor.fact.rank))

    def broadcast_to(self, tensor: Tensor, shape: dims.Shape) -> Tensor:
        """Axes align from the right."""
        if self.shape(tensor) == shape[len(shape) - tensor.fact.rank :] and set(
            shape[: len(shape) - tensor.fact.rank]
        ) <= {1}:
            return emit.to_rank(self, tensor, len(shape))
        return self.apply(Broadcast(shape=shape), tensor)

    def arange(self, count: Dim) -> Tensor:
        return self.apply(Range(), 0, count, 1)

    def positions(self, tensor: Tensor, axis: int) -> Tensor:
        """The indices along an axis, shaped to broadcast against the tensor."""
        others = (other for other in range(tensor.fact.rank) if other != axis)
        return emit.unsqueeze(self, self.arange(self.shape(tensor)[axis]), *others)

    def as_index(self, tensor: Tensor) -> Tensor:
        """For an operand that takes any type of integer: a constant is then written uncast."""
        value = tensor.fact.value
        if value is None or not 0 < value.size <= LARGEST_INLINED or tensor.fact.dtype.kind != "i":
            return tensor
        return self.tensor(value.tolist())

    def measure(self, tensor: Tensor, index: tuple[int, ...]) -> Dim:
        if (tensor, index) not in self._known_measures:
            name = f"measured {len(self.shared.measured)}"
            self.shared.measured[name] = tensor
            self.add(Measure(name, index), (tensor,))
            self._known_measures[tensor, index] = dims.symbol(name)
        return self._known_measures[tensor, index]

    def shape(self, tensor: Tensor) -> dims.Shape:
        """A shape that can be written: an extent that depends on data is measured at each run."""
        return tuple(
            self.measure(self.apply(ShapeOf(), tensor), (axis,)) if dim == dims.UNKNOWN else dim
            for axis, dim in enumerate(tensor.fact.shape)
        )

    def items(self, tensor: Tensor) -> list[Dim | Tensor]:
        """The items of a short vector of integers. One that only a run tells is a scalar tensor."""
        if tensor.fact.value is not None:
            return list(tensor.fact.value.ravel().tolist())
        node = self.producers.get(tensor)
        if node and isinstance(node.op, Concat) and tensor.fact.rank == 1:
            return [item for part in node.inputs for item in self.items(part)]
        if node and node.op.keeps_order and node.inputs[0].fact.dtype in (INT32, INT64):
            return self.items(node.inputs[0])
        (count,) = self.fixed([dims.volume(self.shape(tensor))], "the number of extents")
        require(count <= 2 * HIGHEST_RANK, f"{tensor.fact} is too long for a list of extents")
        if count == 1:
            return [self.scalar(tensor)]
        vector = emit.reshape(self, tensor, [count])
        return [self.apply(TractGather(axis=0), vector, index) for index in range(count)]

    def extents(self, tensor: Tensor) -> list[Dim]:
        """`items`, for an attribute: those that only a run tells are measured."""
        return [self.measure(x, ()) if isinstance(x, Tensor) else x for x in self.items(tensor)]

    def value(self, tensor: Tensor, what: str) -> Array:
        """The items of a tensor that NNEF takes as an attribute."""
        value = tensor.fact.value
        if value is None or value.dtype == object:
            raise self.needs_value(what, tensor)
        return value

    def fixed(self, extents: Iterable[Dim], what: str) -> tuple[int, ...]:
        extents = tuple(extents)
        known = dims.concrete(extents)
        if known is None:
            raise self.needs_value(what, dims=extents)
        return known

    def needs_value(self, what: str, *tensors: Tensor, dims: Iterable[Dim] = ()) -> Error:
        """The error for something that depends on an input. It says what the caller can fix."""
        return Error(f"{what} must be known at import; {self.advice(tensors, dims)}", "symbol")

    def advice(self, tensors: Iterable[Tensor], extents: Iterable[Dim] = ()) -> str:
        sources, extents = set(tensors), list(extents)
        sources |= {
            t for name, t in self.shared.measured.items() if name in dims.symbols_in(extents)
        }
        for tensor in list(sources):
            sources.update(t for node in ancestors(tensor, self.producers.get) for t in node.inputs)
        for tensor in sources:
            if tensor.fact.value is not None and tensor.fact.value.dtype == object:
                extents += tensor.fact.value.ravel().tolist()
        symbols, options = dims.symbols_in(extents), []
        for tensor in self.shared.inputs:
            if tensor in sources:
                options.append(f"--constant {tensor.name}=VALUE")
            elif symbols & dims.symbols_in(tensor.fact.shape):
                shape = ",".join(
                    str(n) if isinstance(n, int) else f"<{n}>" for n in tensor.fact.shape
                )
                options.append(f"--shape {tensor.name}={shape}")
        if not options:
            return "it depends on values that only a run computes"
        return f"give {' '.join(options)} (in Python, shapes= and constants=)"

    def _with_equal_extents(self, tensors: list[Tensor]) -> list[Tensor]:
        """Where `S` meets `2 * ((S + 1) / 2)`, tract must be told which the result has."""
        shape = broadcast(*(tensor.fact.shape for tensor in tensors))
        written = {extent for tensor in tensors for extent in tensor.fact.shape} - {dims.UNKNOWN}

        def stretched(tensor: Tensor) -> Tensor:
            pairs = zip(tensor.fact.shape, shape, strict=False)
            new = tuple(
                b if isinstance(a, dims.Symbolic) and b in written and not isinstance(b, int) else a
                for a, b in pairs
            )
            return (
                tensor
                if new == tensor.fact.shape or dims.UNKNOWN in new
                else self.broadcast_to(tensor, new)
            )

        return list(map(stretched, tensors))

    def _constant(self, fact: Fact, label: str | None = None) -> Tensor:
        tensor = Tensor("", fact)
        assert fact.value is not None
        if label:
            self.shared.labels[tensor] = label
        elif fact.value.size <= LARGEST_INLINED:
            items = tuple(fact.value.flat) if fact.value.dtype == object else fact.value.tobytes()
            tensor = self._small_constants.setdefault((fact, items), tensor)
        self.shared.constants.add(tensor)
        return tensor

    def _values_of(self, node: Node) -> Sequence[Array]:
        """The results of a node that need not stay in the graph; none for one that must."""
        inputs, facts = node.inputs, [tensor.fact for tensor in node.outputs]
        if not inputs or not facts:
            return ()
        values = [f.value for f in facts if f.value is not None and f.value.size <= LARGEST_INLINED]
        if len(values) == len(facts):
            return values
        if not node.op.moves_data or node.op.symbols() or not all(map(self.is_constant, inputs)):
            return ()
        arrays = map_operands(lambda tensor: tensor.fact.value, node.operands)
        grows = any(dims.negative(arrays[0].size - dims.volume(fact.shape)) for fact in facts)
        if grows or any(array.dtype == object for array in flat(arrays)):
            return ()
        return as_results(node.op.run(*arrays))
