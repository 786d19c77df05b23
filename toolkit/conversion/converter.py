"""What conversion rules are made of: how one is declared, and the steps that it builds with."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.facts import BOOL, FLOAT32, INT32, Array, Dialect, DType, Fact
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Literal, Operation
from nnefkit.nnef.rewriting import Legalizer, Rule
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.shapes import Reshape, Squeeze, Tile, Transpose, Unsqueeze
from nnefkit.registry.standard.slicing import Gather, Pad, Slice
from nnefkit.registry.standard.sources import Variable
from nnefkit.registry.tract_core.operands import cast

MOST_ITEMS_WRITTEN = 32
"""A longer constant goes into a tensor file."""
MOST_TABLE_ITEMS = 2**25
"""The size up to which a table of indices, weights or flags may stand in for an operation."""
LONGEST_LABEL = 200
PEERS: dict[Dialect, str] = {"tract": "tract", "khronos": "Khronos's NNEF"}


def rule(
    name: str, *roots: str | type[Operation], purpose: str = ""
) -> Callable[[Callable[..., Any]], Rule]:
    """Declare `function(g, op, *operands)` as a rule; it returns None where it does not apply.

    `purpose` is what `check --target` reports; `{op}` in it stands for the operation that was
    written. A rule without one changes nothing that the peer would notice.
    """

    def declare(function: Callable[..., Any]) -> Rule:
        return Rule(name, roots, lambda g, node: function(g, node.op, *node.operands), purpose)

    return declare


class Converter(Legalizer):
    """The steps below build standard operations, which the rules then fit to the target."""

    target: ClassVar[Dialect]

    def refusal(self, reason: str) -> Error:
        what = self.visited.op.name
        return Error(f"{what} cannot be converted to {PEERS[self.target]}: {reason}", "conversion")

    def fixed(self, shape: Sequence[Dim]) -> tuple[int, ...]:
        """The extents as numbers, for a rule that cannot do with symbols and may tabulate them."""
        if (extents := dims.concrete(shape)) is not None:
            self.require_table(max(extents, default=0))
            return extents
        if symbols := sorted(dims.symbols_in(shape)):
            raise self.refusal(
                f"it needs a value for {', '.join(symbols)}; give one with --set {symbols[0]}=N"
            )
        raise self.refusal("a shape depends on the values of an input")

    def require_table(self, *extents: Dim) -> None:
        if dims.at_least(dims.volume(extents), MOST_TABLE_ITEMS + 1):
            raise self.refusal(f"it would take a table of {dims.show(extents)} items")

    @cached_property
    def spells_out_symbols(self) -> bool:
        """Whether the text of a reshape names a symbol, where an exporter would read a shape."""
        return any(
            not node.origin.span
            or node.op.symbols() & set(re.findall(r"\w+", node.origin.span.text))
            for node in self.source.nodes
            if isinstance(node.op, Reshape) and node.op.symbols()
        )

    def is_shared(self, tensor: Tensor) -> bool:
        """Whether a new tensor stands for one of the source's that several nodes read."""
        old = self.source.tensors.get(tensor.name)
        readers = self.source.consumers[old] if old and self.copies.get(old) is tensor else []
        return len(set(readers)) > 1

    def fresh_label(self, label: str) -> str:
        return self._labels.fresh(re.sub(r"[^a-z0-9]", "_", label.lower())[:LONGEST_LABEL])

    def content(self, tensor: Tensor) -> Array | None:
        """The items of a tensor that is the same in every run; None for any other."""
        if not tensor.fact.constant or tensor.fact.value is not None:
            value = tensor.fact.value
            return None if value is None or value.dtype == object else value
        nodes, pending = dict[Node, None](), [(tensor, False)]
        while pending:
            wanted, is_ready = pending.pop()
            node = self._origin_of(wanted)
            if node.op.symbols() or isinstance(node.op, Variable) and node.op.may_change:
                return None
            if not isinstance(node.op, Variable) and _grows_too_much(node):
                return None
            if is_ready:
                nodes[node] = None
            elif node not in nodes:
                pending += [(wanted, True), *((input, False) for input in node.inputs)]
        graph = Graph("", (), (tensor,), list(nodes), self.library)
        with np.errstate(all="ignore"):
            return Runner(graph, reference=True).run_arrays([], {})[0]

    def _origin_of(self, tensor: Tensor) -> Node:
        """A known content stands for its producer, which may read an input's shape."""
        node = self.producers.get(tensor)
        is_known = tensor.fact.value is not None
        if node is None or is_known and node.inputs and len(node.outputs) == 1:
            node = self.producers[tensor] = Node(Literal(tensor.fact), (), (tensor,), self.origin)
        return node

    def constant(self, items: Any, dtype: DType | None = None) -> Tensor:
        """A tensor of given items: written out if they are few and can be, else stored."""
        array = np.asarray(items, dtype)
        spelt_in_tract = array.dtype in (FLOAT32, BOOL) or array.dtype == INT32 and array.ndim > 0
        is_short = 0 < array.size <= MOST_ITEMS_WRITTEN and not (array != array).any()
        if is_short and (spelt_in_tract or self.target == "khronos") or array.dtype.kind == "U":
            return self.apply(Literal(Fact(array.dtype, array.shape, constant=True, value=array)))
        return self.variable(array)

    def along(self, items: Any, axis: int, dtype: DType = FLOAT32) -> Tensor:
        """A constant whose axes start at `axis` when it is broadcast."""
        self.require_table(len(items) if isinstance(items, range) else 0)
        array = np.asarray(items, dtype)
        return self.constant(array.reshape((1,) * axis + array.shape))

    def beside(self, items: Array, tensor: Tensor, dtype: DType | None = None) -> Tensor:
        """A constant that broadcasts against a tensor as the items do in numpy: from the right."""
        missing = tensor.fact.rank - items.ndim if items.ndim else 0
        return self.along(items, missing, dtype or tensor.fact.dtype)

    def number(self, value: float, like: Tensor) -> Tensor:
        """A single number in the type of a tensor."""
        dtype = like.fact.dtype
        if dtype in (FLOAT32, BOOL) or self.target == "khronos":
            return self.constant(value, dtype)
        if dtype.kind == "f" and dtype.itemsize > FLOAT32.itemsize:  # literals are float32
            return self.constant(value, dtype)
        return cast(self, self.tensor(float(value)), dtype)

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        return cast(self, tensor, dtype)

    def reshape(self, tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
        if tuple(shape) == tensor.fact.shape:
            return tensor
        if 0 in shape:
            raise self.refusal(f"it would have to reshape an empty tensor to {dims.show(shape)}")
        return self.apply(Reshape(shape=tuple(shape)), tensor)

    def merge_axes(self, tensor: Tensor, start: int, count: int, *extents: Dim) -> Tensor:
        """With `count` axes from `start` reshaped to the extents, or else to a single axis."""
        shape = extents or (dims.volume(tensor.fact.shape[start : start + count]),)
        return self.apply(Reshape(shape=shape, axis_start=start, axis_count=count), tensor)

    def transpose(self, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        if list(axes) == list(range(len(axes))):
            return tensor
        whole = (*axes, *range(len(axes), tensor.fact.rank))
        return self.apply(Transpose(axes=whole), tensor)

    def move_axis(self, tensor: Tensor, source: int, target: int) -> Tensor:
        order = list(range(tensor.fact.rank))
        order.insert(target % len(order), order.pop(source))
        return self.transpose(tensor, order)

    def unsqueeze(self, tensor: Tensor, *axes: int) -> Tensor:
        return self.apply(Unsqueeze(axes=axes), tensor) if axes else tensor

    def squeeze(self, tensor: Tensor, *axes: int) -> Tensor:
        return self.apply(Squeeze(axes=axes), tensor) if axes else tensor

    def stretch(self, tensor: Tensor, shape: Shape) -> Tensor:
        """A tensor broadcast to a shape, its axes aligned from the left."""
        tensor = self.unsqueeze(tensor, *range(tensor.fact.rank, len(shape)))
        pairs = zip(tensor.fact.shape, shape, strict=True)
        repeats = tuple(new if old == 1 else 1 for old, new in pairs)
        return tensor if set(repeats) <= {1} else self.apply(Tile(repeats=repeats), tensor)

    def part(self, tensor: Tensor, axis: int, begin: Dim, end: Dim, step: int = 1) -> Tensor:
        """The items from `begin` up to `end`; with a negative step, from the last of them down."""
        if (begin, end, step) == (0, tensor.fact.shape[axis], 1):
            return tensor
        stride = (step,) * (step != 1)
        op = Slice(dialect="tract", axes=(axis,), begin=(begin,), end=(end,), stride=stride)
        return self.apply(op, tensor)

    def take(self, tensor: Tensor, axis: int, indices: Any) -> Tensor:
        return self.apply(Gather(axis=axis), tensor, self.constant(indices, INT32))

    def pad(
        self,
        tensor: Tensor,
        padding: Sequence[tuple[Dim, Dim]],
        border: Any = "constant",
        value: float = 0.0,
    ) -> Tensor:
        if all(pair == (0, 0) for pair in padding):
            return tensor
        return self.apply(Pad(padding=tuple(padding), border=border, value=value), tensor)

    def pad_axis(
        self, tensor: Tensor, axis: int, amounts: tuple[int, int], *filling: Any
    ) -> Tensor:
        padding = [amounts if other == axis else (0, 0) for other in range(tensor.fact.rank)]
        return self.pad(tensor, padding, *filling)


def _grows_too_much(node: Node) -> bool:
    before, after = (
        max((dims.known_volume(tensor.fact.shape) or 0 for tensor in tensors), default=0)
        for tensors in (node.inputs, node.outputs)
    )
    return after > max(before, MOST_TABLE_ITEMS)
