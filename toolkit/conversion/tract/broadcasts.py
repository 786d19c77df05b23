"""Where two unequal symbolic extents meet, tract keeps both and nnefkit picks one.

A printed statement has its shapes in nnefkit's terms, and tract refuses a reshape whose volumes it
cannot prove equal. A slice of the whole axis tells it which extent was picked.
"""

from functools import cached_property

from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import Binary, Select
from nnefkit.registry.standard.shapes import Reshape
from nnefkit.registry.standard.slicing import Slice


@rule("anchor-broadcast", Binary, Select)
def anchor(g: Converter, op: Operation, *operands: Tensor) -> Tensor | None:
    whole = _whole_slice(g.node)
    readers = g.source.consumers[g.visited.output] if op is g.visited.op else []
    if not whole or [reader.op for reader in readers] == [whole] or not g.spells_out_symbols:
        return None
    return g.keep(whole, [g.keep(op, operands).output]).output


def anchored(graph: Graph) -> Graph:
    """The graph with those slices, for a text in which every statement is printed anew."""
    if not any(isinstance(n.op, Binary | Select) and _whole_slice(n) for n in graph.own_nodes()):
        return graph
    return _Printing(graph, [anchor]).run()


class _Printing(Converter):
    target = TRACT

    @cached_property
    def spells_out_symbols(self) -> bool:
        return any(isinstance(node.op, Reshape) and node.op.symbols() for node in self.source.nodes)


def _whole_slice(node: Node) -> Slice | None:
    shapes, result = [tensor.fact.shape for tensor in node.inputs], node.output.fact.shape
    axes = tuple(
        axis
        for axis, extent in enumerate(result)
        if len(met := {shape[axis] for shape in shapes if axis < len(shape)} - {1}) > 1
        and extent in met - {dims.UNKNOWN}
    )
    ends = tuple(result[axis] for axis in axes)
    return Slice(dialect=TRACT, axes=axes, begin=(0,) * len(axes), end=ends) if axes else None
