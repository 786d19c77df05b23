"""Brings a graph down to operations that have kernels."""

from collections.abc import Callable, Iterable, Iterator

from nnefkit.grammar.errors import Error
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.graph import Graph, Node, as_results, map_operands
from nnefkit.nnef.operation import Convert, Measure, Operation, Stateful
from nnefkit.nnef.values import Tensor


def lower(
    graph: Graph, expands: Callable[[Node], bool] = lambda node: False
) -> tuple[list[Node], list[Tensor]]:
    """The nodes and outputs, once compounds without a kernel and changes of type are spelt out.

    `expands` picks compounds to spell out though they have a kernel.
    """
    builder, results = Builder(graph.library), dict[Tensor, Tensor]()

    def current(tensor: Tensor) -> Tensor:
        return results.get(tensor, tensor)

    def lowered(nodes: Iterable[Node]) -> Iterator[Node]:
        for node in nodes:
            op, operands = node.op, map_operands(current, node.operands)
            builder.origin, builder.nodes = node.origin, []
            if node.conversions:
                operands = _converted(builder, node, operands)
                yield from builder.nodes
            if _has_kernel(op) and not expands(node):
                yield Node(op, operands, node.outputs, node.origin)
                continue
            builder.nodes = []
            try:
                outputs = as_results(op.expand(builder, *operands))
            except Error as error:
                raise node.origin.locate(error) from None
            yield from lowered(builder.nodes)
            results.update(zip(node.outputs, map(current, outputs), strict=True))

    return list(lowered(graph.nodes)), [current(tensor) for tensor in graph.outputs]


def _has_kernel(op: Operation) -> bool:
    return op.implements("run") or op.is_input or isinstance(op, Stateful | Measure)


def _converted(builder: Builder, node: Node, operands: tuple[object, ...]) -> tuple[object, ...]:
    types = iter(node.conversions or ())

    def converted(tensor: Tensor) -> Tensor:
        dtype = next(types).dtype
        return tensor if dtype == tensor.fact.dtype else builder.apply(Convert(dtype), tensor)

    return map_operands(converted, operands)
