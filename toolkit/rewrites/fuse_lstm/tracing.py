"""The normal form of a loop's body: what is computed for one row, with the wiring erased.

Every item of a row gets a number. Reshapes, slices and joins only move those numbers, and
arithmetic is a `Step` that makes new ones. So however a body packs and orders its gates, the same
arithmetic gives the same steps. A tensor that is the same for all rows and steps is "fixed".
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.nnef import dims
from nnefkit.nnef.builder import expansion_of
from nnefkit.nnef.facts import Array, DType, aligned
from nnefkit.nnef.graph import Node, as_results
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Literal, Operation
from nnefkit.nnef.rewriting import Declined
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.joining import Concat, Split, Stack, Unstack
from nnefkit.registry.standard.shapes import Tile, Transpose
from nnefkit.registry.standard.slicing import Gather, Slice
from nnefkit.registry.tract_core.arrays import Broadcast, Downsample
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.rewrites.fuse_lstm.layouts import Layout, MixedRows, Rows, after_reshape, features_of
from nnefkit.rewrites.fuse_lstm.products import PRODUCTS, Matrix, as_product

Items = Array
"""The numbers of some items."""

GIVEN, FIXED, PRODUCT = "given", "fixed", "product"
CUTS = (Slice, Split, Unstack, Downsample)
MOST_ITEMS = 1 << 24
_ARITHMETIC = ("add", "sub", "mul", "min", "max", "sigmoid", "tanh")


@frozen(eq=False)
class Step:
    """One step of arithmetic.

    It makes the items from `start` on. `kind` is an operation's name, or one of three others.
    `GIVEN` and `FIXED` items are those of `tensor`. A `PRODUCT` is its operand times `matrix`.
    Elsewhere item k comes from item k of each operand. `name` is what the author called.
    """

    kind: str
    name: str
    start: int
    operands: tuple[Items, ...] = ()
    tensor: Tensor | None = None
    matrix: Matrix | None = None


@frozen(eq=False)
class Traced:
    """A tensor in the normal form.

    `items` has the tensor's shape, with an extent of 1 on the axes that hold rows.
    """

    layout: Layout
    items: Items


class Trace:
    """The normal form of a body.

    Give it the tensors that vary, then `follow` the nodes. `makers` holds the fixed ones.
    """

    def __init__(self, library: Library, rows: Rows, dtype: DType) -> None:
        self.library, self.rows, self.dtype = library, rows, dtype
        self.makers: dict[Tensor, Node] = {}
        self._values: dict[Tensor, Traced | Declined] = {}
        self._steps: list[Step] = []
        self._starts: list[int] = []
        self._known: dict[Any, Items] = {}
        self._count = self._held = 0

    def give(self, tensor: Tensor, layout: Layout | None) -> None:
        name, fact = tensor.name, tensor.fact
        try:
            if layout is None:
                raise MixedRows(f"'{name}' is {fact}, which lacks the batch of the states")
            if fact.dtype != self.dtype or fact.quantization:
                raise Declined(f"'{name}' is {fact}, and the states are {self.dtype}")
            shape = self._features(tensor, layout)
            items = self._new(prod(shape), GIVEN, name, tensor=tensor)
            self._values[tensor] = Traced(layout, items.reshape(shape))
        except Declined as declined:
            self._values[tensor] = declined

    def follow(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._follow(node, node.op.name)

    def __getitem__(self, tensor: Tensor) -> Traced:
        """Declines where the tensor comes from something that the normal form cannot say."""
        value = self._values.get(tensor) or Declined(f"'{tensor.name}' is the same at every step")
        if isinstance(value, Declined):
            raise value.with_traceback(None)
        return value

    def parts(self, items: Items) -> list[tuple[Step, Array, Array]]:
        """Each step that makes some of the items, their places in `items`, and theirs in it."""
        owners = np.searchsorted(self._starts, items, "right") - 1
        groups = [(self._steps[o], np.flatnonzero(owners == o)) for o in np.unique(owners)]
        return [(step, places, items[places] - step.start) for step, places in groups]

    def source(self, items: Items) -> tuple[Step, Array]:
        """The one step that makes all the items, and their places in it."""
        first, last = (bisect_right(self._starts, n) - 1 for n in (items.min(), items.max()))
        if first != last:
            raise Declined("its cells are not all computed alike")
        return self._steps[first], items - self._starts[first]

    def operands(self, items: Items, kind: str) -> list[Items] | None:
        """What the items are computed from, if that is by a step of this kind."""
        step, places = self.source(items)
        return [operand[places] for operand in step.operands] if step.kind == kind else None

    def _follow(self, node: Node, name: str) -> None:
        op = node.op
        if op.is_pure and not any(tensor in self._values for tensor in node.inputs):
            self.makers.update(dict.fromkeys(node.outputs, node))
        elif len(node.outputs) == 1 and node.output.fact.value is not None:  # a shape
            literal = Literal(node.output.fact)
            self.makers[node.output] = Node(literal, (), node.outputs, node.origin)
        else:
            results: Sequence[Traced | Declined]
            try:
                results = self._results(node, name)
            except Declined as declined:
                results = [declined] * len(node.outputs)
            self._values.update(zip(node.outputs, results, strict=True))

    def _results(self, node: Node, name: str) -> Sequence[Traced | Declined]:
        op = node.op
        varying = [self[tensor] for tensor in node.inputs if tensor in self._values]
        if any(tensor.fact.quantization for tensor in (*node.inputs, *node.outputs)):
            raise Declined(f"'{name}' works on quantized tensors")
        if any(tensor.fact.dtype != self.dtype for tensor in node.outputs):
            raise Declined(f"'{name}' gives {node.output.fact.dtype}, not {self.dtype}")
        if op.name in _ARITHMETIC:
            return [self._arithmetic(node, name, varying)]
        if isinstance(op, PRODUCTS):
            return [self._product(node, name)]
        if isinstance(op, Concat | Stack):
            return [self._joined(op, node)]
        if op.keeps_order or isinstance(op, Transpose):
            return [self._rearranged(op, node, varying[0])]
        if isinstance(op, CUTS):
            return self._cut(op, node, varying[0])
        if isinstance(op, Gather | TractGather):
            return [self._gathered(op, node)]
        if op.implements("expand"):
            nodes, results = expansion_of(op, node.operands, self.library)
            for inner in nodes:
                self._follow(inner, name)
            return [self._values.get(result, _foreign(name)) for result in results]
        raise _foreign(name)

    def _arithmetic(self, node: Node, name: str, varying: list[Traced]) -> Traced:
        rank = node.output.fact.rank
        layout = _common(value.layout + ((),) * (rank - len(value.layout)) for value in varying)
        shape = self._features(node.output, layout)
        given = aligned(*(self._items(tensor, layout) for tensor in node.inputs))
        operands = tuple(np.broadcast_to(items, shape).ravel() for items in given)
        # A value that is computed twice is one value.
        key = (node.op.name, *(items.tobytes() for items in operands))
        if key not in self._known:
            self._known[key] = self._new(prod(shape), node.op.name, name, operands)
        return Traced(layout, self._known[key].reshape(shape))

    def _product(self, node: Node, name: str) -> Traced:
        varying = [index for index, tensor in enumerate(node.inputs) if tensor in self._values]
        if len(node.inputs) != 2 or len(varying) != 1:
            raise Declined(f"'{name}' is not a product with fixed weights")
        data = self[node.inputs[varying[0]]]
        matrix, layout = as_product(node, varying[0], data.layout)
        shape = self._features(node.output, layout)
        items = self._new(prod(shape), PRODUCT, name, (data.items.ravel(),), matrix=matrix)
        return Traced(layout, items.reshape(shape))

    def _joined(self, op: Concat | Stack, node: Node) -> Traced:
        layout = _common(self[tensor].layout for tensor in node.inputs if tensor in self._values)
        parts = [self._items(tensor, layout) for tensor in node.inputs]
        if isinstance(op, Stack):
            layout = (*layout[: op.axis], (), *layout[op.axis :])
        if layout[op.axis]:
            raise MixedRows
        self._features(node.output, layout)
        return Traced(layout, op.run(parts))

    def _rearranged(self, op: Operation, node: Node, value: Traced) -> Traced:
        if isinstance(op, Transpose):
            order = op.order(value.items.ndim)
            return Traced(tuple(value.layout[axis] for axis in order), value.items.transpose(order))
        old, new = node.inputs[0].fact.shape, node.output.fact.shape
        layout = after_reshape(old, value.layout, new, self.rows)
        if layout is None:
            raise MixedRows
        return Traced(layout, value.items.reshape(self._features(node.output, layout)))

    def _cut(
        self, op: Slice | Split | Unstack | Downsample, node: Node, value: Traced
    ) -> list[Traced]:
        layout, shape = value.layout, node.inputs[0].fact.shape
        if isinstance(op, Slice):
            items = value.items
            for axis, (first, count, step) in op.ranges(shape).items():
                if layout[axis] and (first, count, step) != (0, shape[axis], 1):
                    raise MixedRows
                if not layout[axis]:
                    count = self._features(node.output, layout)[axis]
                    if not isinstance(first, int):
                        raise Declined("where a slice starts depends on a symbol")
                    items = items.take(first + step * np.arange(count), axis)
            return [Traced(layout, items)]
        if layout[op.axis]:
            raise MixedRows
        if isinstance(op, Unstack):
            layout = layout[: op.axis] + layout[op.axis + 1 :]
        return [Traced(layout, items) for items in as_results(op.run(value.items))]

    def _gathered(self, op: Gather | TractGather, node: Node) -> Traced:
        indices = node.inputs[1].fact.value
        if indices is None or indices.dtype == object:
            raise Declined(f"the indices of '{op.name}' are not known before a run")
        value = self[node.inputs[0]]
        if value.layout[op.axis]:
            raise MixedRows
        layout = (*value.layout[: op.axis], *[()] * indices.ndim, *value.layout[op.axis + 1 :])
        self._features(node.output, layout)
        return Traced(layout, op.run(value.items, indices))

    def _items(self, tensor: Tensor, layout: Layout) -> Items:
        """A tensor's items. A fixed one must be the same for every row of the layout."""
        if tensor in self._values:
            return self[tensor].items
        tensor = self._unstretched(tensor, layout)
        shape, layout = tensor.fact.shape, layout[: tensor.fact.rank]
        if any(held and extent != 1 for extent, held in zip(shape, layout, strict=True)):
            raise MixedRows(f"a bias or weight, {tensor.fact}, differs between the batch's items")
        features = self._features(tensor, layout)
        if tensor not in self._known:
            self._known[tensor] = self._new(prod(features), FIXED, tensor.name, tensor=tensor)
        return self._known[tensor].reshape(features)

    def _unstretched(self, tensor: Tensor, layout: Layout) -> Tensor:
        """Some exporters repeat a bias for each row themselves."""
        node = self.makers.get(tensor)
        if node and isinstance(node.op, Tile | Broadcast):
            row = features_of(tensor.fact.shape, layout[: tensor.fact.rank])
            return node.inputs[0] if node.inputs[0].fact.shape == row else tensor
        return tensor

    def _features(self, tensor: Tensor, layout: Layout) -> tuple[int, ...]:
        """The shape of one row. Whatever holds new items asks, so this bounds their number."""
        shape = features_of(tensor.fact.shape, layout)
        if shape is None or 0 in shape:
            shown = dims.show(tensor.fact.shape)
            raise Declined(
                f"the width of '{tensor.name}', {shown}, is not a known, positive number"
            )
        self._held += prod(shape)
        if self._held > MOST_ITEMS:
            raise Declined(f"one step of one batch item takes over {MOST_ITEMS:,} numbers")
        return shape

    def _new(self, count: int, kind: str, name: str, *more: Any, **fields: Any) -> Items:
        self._steps.append(Step(kind, name, self._count, *more, **fields))
        self._starts.append(self._count)
        self._count += count
        return np.arange(self._count - count, self._count, dtype=np.int32)


def _common(layouts: Iterable[Layout]) -> Layout:
    layout, *others = set(layouts)
    if others:
        raise MixedRows
    return layout


def _foreign(name: str) -> Declined:
    return Declined(f"its body uses '{name}', which is no part of an LSTM")
