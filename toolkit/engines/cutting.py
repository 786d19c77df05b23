"""Cuts out the nodes that a runtime cannot run, so that it still runs those around them."""

from collections.abc import Collection
from functools import partial

from attrs import evolve

from nnefkit.nnef.deserializer.model import elaborate
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.rewriting.copier import Copier
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.sources import External


def without_nodes(
    text: TextModel, graph: Graph, nodes: Collection[Node]
) -> tuple[TextModel, Graph] | None:
    """The model that takes the nodes' results as inputs, and gives their operands as outputs.

    Tensors keep their names. None if nothing is left to compute.
    """
    cut = [node for node in graph.nodes if node in nodes]
    inputs = {*graph.inputs, *(tensor for node in cut for tensor in node.outputs)}
    operands = [tensor for node in cut for tensor in node.inputs if not tensor.fact.constant]
    outputs = [t for t in dict.fromkeys([*graph.outputs, *operands]) if t not in inputs]
    if not outputs:
        return None
    copier = Copier(graph)
    for node in graph.nodes:
        if node in nodes:
            copier.visit(node, partial(_externals, copier, node))
        else:
            copier.copy(node)
    externals = [node.output for node in copier.nodes if node.op.is_input]
    results = [copier.copies[tensor] for tensor in outputs]
    new = evolve(
        graph,
        inputs=tuple(externals),
        outputs=tuple(results),
        nodes=needed_nodes(copier.nodes, [*externals, *results]),
    )
    written = write(text, graph, new)
    return written, elaborate(written).valid_graph()


def _externals(g: Copier, node: Node) -> list[Tensor]:
    return [
        g.apply(External(dialect=g.dialect, generic=tensor.fact.type_name, shape=tensor.fact.shape))
        for tensor in node.outputs
    ]
