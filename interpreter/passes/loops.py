"""Leaves less to do in each step of a scan."""

from collections import Counter
from math import prod

import numpy as np

from nnefkit.interpreter.passes.simplify import reshaped, transposed
from nnefkit.interpreter.program import Program
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import ADD
from nnefkit.registry.standard.joining import Concat, Split
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.standard.unary import SIGMOID
from nnefkit.registry.tract_core.scan import Scan, Scanned

_FEWEST_STEPS = 4
_MOST_ITEMS_HOISTED = 1 << 25


def hoist_products(outer: Program, scan: Node, body: Program) -> None:
    """Takes each product of a scan's input and constant weights out of the loop, as one product.

    The scan and its body get one more input for it. Call this within a rewrite of `outer`.
    """
    assert isinstance(scan.op, Scan)
    scanned = {
        parameter: (tensor, port)
        for parameter, tensor, port in zip(body.inputs, scan.inputs, scan.op.ports, strict=True)
        if isinstance(port, Scanned) and abs(port.step) == 1
    }
    total_items: Dim = 0

    def source_of(tensor: Tensor) -> tuple[Tensor, Scanned] | None:
        while (node := body.producers.get(tensor)) and node.op.is_reshape:
            tensor = node.inputs[0]
        found = scanned.get(tensor)
        steps = found[0].fact.shape[found[1].axis] if found else 0
        return None if dims.at_least(steps, _FEWEST_STEPS) is False else found

    def hoisted(x: Tensor, weights: Array) -> Tensor:
        (whole, port), (*rows, depth) = source_of(x) or (), x.fact.shape  # type: ignore[misc]
        order = sorted(range(whole.fact.rank), key=lambda axis: axis != port.axis)
        steps, shape = whole.fact.shape[port.axis], (*rows, weights.shape[1])
        items = reshaped(outer, transposed(outer, whole, order), (steps * dims.volume(rows), depth))
        product = outer.apply(
            MatMul(), (steps * dims.volume(rows), shape[-1]), items, outer.constant(weights)
        )
        # A step's share of the product takes the shape of the result, if that has an axis to spare.
        chunk = shape if shape[0] == 1 else (1, *shape)
        product = reshaped(outer, product, (steps, *chunk[1:]))
        outer.uses[product] += 1
        scan.operands = ([*scan.inputs, product],)
        scan.op = scan.op.changed(ports=(*scan.op.ports, Scanned(0, port.step)))  # type: ignore[attr-defined]
        body.inputs.append(parameter := Tensor("", x.fact.with_shape(chunk)))
        return reshaped(body, parameter, shape)

    def hoist(_: Program, node: Node) -> Node | Tensor | None:
        nonlocal total_items
        op, (x, weights) = node.op, node.inputs
        if type(op) is not MatMul or op.transposeA or x.fact.dtype != FLOAT32:
            return None
        if weights not in body.constants or dims.volume(weights.fact.shape[:-2]) != 1:
            return None
        matrix = body.constants[weights].reshape(dims.known(weights.fact.shape[-2:]))
        matrix = matrix.T if op.transposeB else matrix
        joint, parts = body.producers.get(x), [x]
        if joint and joint.op == Concat(axis=x.fact.rank - 1) and body.has_one_reader(x):
            parts = joint.inputs
        sources = [source for part in parts if (source := source_of(part))]
        widths = dims.concrete(part.fact.shape[-1] for part in parts)
        if not sources or widths is None or any(0 in part.fact.shape for part in parts):
            return None
        steps = sum(tensor.fact.shape[port.axis] for tensor, port in sources)
        items = total_items + dims.volume(node.output.fact.shape) * steps
        if not outer.assumes(lambda b: b.known([items])[0] <= _MOST_ITEMS_HOISTED, *scan.inputs):
            return None
        total_items = items
        total, shape = None, node.output.fact.shape
        cuts = np.cumsum(widths[:-1], dtype=int)
        for part, rows in zip(parts, np.split(matrix, cuts), strict=True):
            if source_of(part):
                term = hoisted(part, rows)
            else:
                stacked = body.constant(rows[(None,) * (len(shape) - 2)])
                term = body.apply(MatMul(), shape, part, stacked)
            total = body.apply(ADD, shape, total, term) if total else term
        return total

    body.rewrite({MatMul.name: [hoist]})


def join_gates(body: Program) -> None:
    """Takes one sigmoid of a whole tensor, where a cell takes several of most of its parts."""

    def cut_of(node: Node) -> Node | None:
        cut = body.producers.get(node.inputs[0]) if node.op is SIGMOID else None
        is_cut = cut and type(cut.op) in (Slice, Split) and cut not in body.unoptimizable
        return cut if is_cut else None

    gates, items = Counter[Tensor](), Counter[Tensor]()
    for node in body.nodes:
        if cut := cut_of(node):
            gates[cut.inputs[0]] += 1
            items[cut.inputs[0]] += _items_of(node.output)
    sigmoids: dict[Tensor, Tensor] = {}

    def join(_: Program, node: Node) -> Node | None:
        if not (cut := cut_of(node)):
            return None
        (whole,) = cut.inputs
        if gates[whole] < 2 or 2 * items[whole] < _items_of(whole):
            return None
        if whole not in sigmoids:
            sigmoids[whole] = body.apply(SIGMOID, whole.fact.shape, whole)
        parts = [node.output if t is node.inputs[0] else Tensor("", t.fact) for t in cut.outputs]
        return Node(cut.op, (sigmoids[whole],), tuple(parts), node.origin)

    body.rewrite({SIGMOID.name: [join]})


def _items_of(tensor: Tensor) -> int:
    """Symbolic extents, which a tensor shares with its parts, are left out."""
    return prod(extent for extent in tensor.fact.shape if isinstance(extent, int))
