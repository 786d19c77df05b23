"""The bytes that a run holds besides the weights: activations, and state between runs."""

from collections import Counter
from functools import reduce

from nnefkit.grammar.limits import LimitError
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.operation import Nested, Stateful
from nnefkit.nnef.values import Tensor
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.standard.sources import Copy


def peak_bytes(graph: Graph) -> Dim:
    """The most bytes of activations that are alive at once, with the nodes in their written order.

    A tensor lives from its node to its last reader. A reshape shares its operand's memory.
    """
    return _peak(graph, counts_inputs=True)


def state_bytes(graph: Graph) -> Dim:
    """The bytes that one run hands to the next, without the counters of frames."""
    total: Dim = 0
    for node in _needed(graph):
        op = unwrapped(node.op)
        operands, results = ([t.fact for t in tensors] for tensors in (node.inputs, node.outputs))
        if op.assigns:
            total += _size(results[0])
        elif isinstance(op, Stateful):
            total += sum(map(_size, op.carried(operands, results)))
        if isinstance(op, Nested):
            total += state_bytes(op.body)
    return total


def _size(fact: Fact) -> Dim:
    return dims.volume(fact.shape) * fact.dtype.itemsize


def _needed(graph: Graph) -> list[Node]:
    return needed_nodes(graph.nodes, graph.outputs)


def _peak(graph: Graph, counts_inputs: bool) -> Dim:
    nodes = [node for node in _needed(graph) if not node.op.is_input]
    owners = {tensor: tensor for tensor in graph.inputs if counts_inputs}
    for node in nodes:
        op = unwrapped(node.op)
        if not (op.is_reshape or isinstance(op, Copy)):
            owners |= {tensor: tensor for tensor in node.outputs if _is_activation(tensor)}
        elif node.inputs[0] in owners:
            owners[node.output] = owners[node.inputs[0]]
    read = [*(tensor for node in nodes for tensor in node.inputs), *graph.outputs]
    readers = Counter(owners[tensor] for tensor in read if tensor in owners)
    alive: Dim = sum(_size(tensor.fact) for tensor in graph.inputs if counts_inputs)
    peaks = [alive]
    for node in nodes:
        new = [tensor for tensor in node.outputs if owners.get(tensor) is tensor]
        alive += sum(_size(tensor.fact) for tensor in new)
        peaks = _largest(peaks, alive + _inside(node))
        old = [owners[tensor] for tensor in node.inputs if tensor in owners]
        readers.subtract(old)
        alive -= sum(_size(t.fact) for t in dict.fromkeys([*old, *new]) if not readers[t])
    try:
        return reduce(dims.maximum, peaks)
    except LimitError:  # many strides on a symbolic image make the formula too long to be of use
        return dims.UNKNOWN


def _inside(node: Node) -> Dim:
    """What a body needs beside the node's own tensors. A submodel's results are the node's."""
    if not isinstance(node.op, Nested):
        return 0
    inner = _peak(node.op.body, counts_inputs=False)
    shared = 0 if node.op.body_is_fragment else sum(_size(t.fact) for t in node.outputs)
    return dims.maximum(inner - shared, 0)


def _is_activation(tensor: Tensor) -> bool:
    """A constant of a fixed shape is computed once, and belongs with the weights."""
    return not tensor.fact.constant or dims.concrete(tensor.fact.shape) is None


def _largest(peaks: list[Dim], size: Dim) -> list[Dim]:
    """With symbols, several moments may each be the peak for some values."""
    if any(dims.at_least(peak, size) or peak == dims.UNKNOWN for peak in peaks):
        return peaks
    return [*(peak for peak in peaks if not dims.at_least(size, peak)), size]
