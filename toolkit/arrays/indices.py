"""Finds the tables that a graph's inputs index, such as embeddings."""

from collections.abc import Iterator

from attrs import frozen

from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Nested
from nnefkit.nnef.values import Tensor
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.standard.binary import ADD, SUB


@frozen
class Lookup:
    """A table of `graph` in which an input, plus `offset`, is an index along `axis`."""

    graph: Graph
    table: Tensor
    axis: int
    offset: int


def lookups(graph: Graph, indices: Tensor, offset: int = 0) -> Iterator[Lookup]:
    """Follows the indices through casts, changes of layout, constant offsets and submodels."""
    pending, seen = [(indices, offset)], {indices}
    for tensor, shift in pending:
        for node in dict.fromkeys(graph.consumers[tensor]):
            op, inputs = unwrapped(node.op), node.inputs
            axis = op.indexed_axis()
            if axis is not None and inputs[1] is tensor:
                yield Lookup(graph, inputs[0], axis, shift)
            elif isinstance(op, Nested):
                for outer, inner in zip(inputs, op.body.inputs, strict=False):
                    if outer is tensor:
                        yield from lookups(op.body, inner, shift)
            elif (step := _offset_added(node, tensor)) is not None:
                pending += [(out, shift + step) for out in node.outputs if out not in seen]
                seen.update(node.outputs)


def _offset_added(node: Node, tensor: Tensor) -> int | None:
    """None if the node's results are no longer the same indices."""
    op, first = unwrapped(node.op), node.operands[0]
    if op.moves_data or op.keeps_order:
        is_moved = first is tensor or isinstance(first, list) and tensor in first
        return 0 if is_moved and node.output.fact.dtype.kind in "iuf" else None
    if op.name == ADD.name or op.name == SUB.name and first is tensor:
        value = node.inputs[first is tensor].fact.value
        if value is not None and value.size == 1 and value.dtype.kind in "iu":
            return int(value.item()) * (1 if op.name == ADD.name else -1)
    return None
