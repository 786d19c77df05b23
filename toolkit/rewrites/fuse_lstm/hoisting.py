"""Finds the input product that an exporter moved out of the loop, so that it can go back in."""

from collections.abc import Iterator
from itertools import islice, product

from nnefkit.nnef import dims
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.rewriting import Declined
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.joining import Concat, Stack
from nnefkit.registry.standard.products import Linear
from nnefkit.registry.standard.shapes import Transpose
from nnefkit.rewrites.fuse_lstm.gates import Feed, Gate, read_gate
from nnefkit.rewrites.fuse_lstm.layouts import Layout, Rows, layouts_of
from nnefkit.rewrites.fuse_lstm.products import PRODUCTS
from nnefkit.rewrites.fuse_lstm.tracing import CUTS, Trace

MOST_NODES = 256
MOST_READINGS = 16
_MOVES = (*CUTS, Transpose, Concat, Stack)


def hoisted(graph: Graph, feed: Feed, layout: Layout, rows: Rows) -> tuple[Gate, Trace] | None:
    """A feed without a matrix, from a tensor of the graph, as products and biases if it is such."""
    nodes, roots = _upstream(graph, feed.tensor, rows)
    choices = [list(islice(layouts_of(root.fact.shape, rows), MOST_READINGS)) for root in roots]
    for layouts in islice(product(*choices), MOST_READINGS):
        trace = Trace(graph.library, rows, feed.tensor.fact.dtype)
        for root, root_layout in zip(roots, layouts, strict=True):
            trace.give(root, root_layout)
        trace.follow(nodes)
        try:
            traced = trace[feed.tensor]
            gate = read_gate(trace, traced.items.ravel()[feed.features], "")
        except Declined:
            continue
        if traced.layout == layout and gate.feeds and all(part.matrix for part in gate.feeds):
            return gate, trace
    return None


def _upstream(graph: Graph, tensor: Tensor, rows: Rows) -> tuple[list[Node], list[Tensor]]:
    """The nodes back to the nearest products, in order, and the tensors that those multiply.

    This is a guess, which the trace then checks: whatever else it meets must be fixed.
    """
    nodes: dict[Node, None] = {}
    roots: dict[Tensor, None] = {}
    pending: list[Tensor | Node] = [tensor]
    while pending and len(nodes) + len(pending) < MOST_NODES:
        item = pending.pop()
        if isinstance(item, Node):
            nodes[item] = None
        elif (node := graph.producers.get(item)) in nodes:
            continue
        elif node and isinstance(node.op, (*PRODUCTS, Linear)):
            data = max(node.inputs, key=lambda t: (_has_rows(t, rows), not t.fact.constant))
            *moved, root = _origins(graph, data, rows)
            roots[root] = None
            pending += [node, *(graph.producers[t] for t in moved)]
        elif node and (node.op.name in ("add", "sub") or _only_moves(node.op)):
            varying = (t for t in node.inputs if _has_rows(t, rows) and not t.fact.constant)
            pending += [node, *varying]
    return ([], []) if pending else (list(nodes), list(roots))


def _has_rows(tensor: Tensor, rows: Rows) -> bool:
    volumes = dims.volume(tensor.fact.shape), dims.volume(rows.values())
    return dims.exact_quotient(*volumes) is not None


def _origins(graph: Graph, tensor: Tensor, rows: Rows) -> list[Tensor]:
    """The tensor and those it was rearranged from, back to the first with each row axis apart."""
    chain = list(islice(_rearranged_from(graph, tensor), MOST_NODES))
    while len(chain) > 1 and next(layouts_of(chain[-1].fact.shape, rows), None) is None:
        chain.pop()
    return chain


def _rearranged_from(graph: Graph, tensor: Tensor) -> Iterator[Tensor]:
    yield tensor
    while (node := graph.producers.get(tensor)) and (
        node.op.keeps_order or isinstance(node.op, Transpose)
    ):
        if node.inputs[0].fact.dtype != tensor.fact.dtype:
            return
        tensor = node.inputs[0]
        yield tensor


def _only_moves(op: Operation) -> bool:
    return op.keeps_order or isinstance(op, _MOVES)
