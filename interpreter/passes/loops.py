"""Takes the product of a scan's input and constant weights out of the loop, as one product."""

from math import prod

import numpy as np

from nnefkit.interpreter.passes.simplify import reshaped, transposed
from nnefkit.interpreter.program import Program, shape_of
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import ADD
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.tract_core.scan import Scan, Scanned

_FEWEST_STEPS = 4
_MOST_ITEMS_HOISTED = 1 << 25


def hoist_products(outer: Program, scan: Node, body: Program) -> None:
    """Gives the scan and its body one more input for each product. Call it within a rewrite."""
    assert isinstance(scan.op, Scan)
    scanned = {
        parameter: (tensor, port)
        for parameter, tensor, port in zip(body.inputs, scan.inputs, scan.op.ports, strict=True)
        if isinstance(port, Scanned) and abs(port.step) == 1
    }
    room = _MOST_ITEMS_HOISTED

    def source_of(tensor: Tensor) -> tuple[Tensor, Scanned] | None:
        while (node := body.producers.get(tensor)) and node.op.is_reshape:
            tensor = node.inputs[0]
        found = scanned.get(tensor)
        return found if found and shape_of(found[0])[found[1].axis] >= _FEWEST_STEPS else None

    def hoisted(x: Tensor, weights: Array) -> Tensor:
        (whole, port), (*rows, depth) = source_of(x) or (), shape_of(x)  # type: ignore[misc]
        order = sorted(range(whole.fact.rank), key=lambda axis: axis != port.axis)
        steps, shape = shape_of(whole)[port.axis], (*rows, weights.shape[1])
        items = reshaped(outer, transposed(outer, whole, order), (steps * prod(rows), depth))
        product = outer.apply(
            MatMul(), (steps * prod(rows), shape[-1]), items, outer.constant(weights)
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
        nonlocal room
        op, (x, weights) = node.op, node.inputs
        if type(op) is not MatMul or op.transposeA or x.fact.dtype != FLOAT32:
            return None
        if weights not in body.constants or prod(shape_of(weights)[:-2]) > 1:
            return None
        matrix = body.constants[weights].reshape(shape_of(weights)[-2:])
        matrix = matrix.T if op.transposeB else matrix
        joint, parts = body.producers.get(x), [x]
        if joint and joint.op == Concat(axis=x.fact.rank - 1) and body.has_one_reader(x):
            parts = joint.inputs
        sources = [source for part in parts if (source := source_of(part))]
        items = sum(prod(shape_of(node.output)) * shape_of(t)[port.axis] for t, port in sources)
        if not 0 < items <= room or any(0 in shape_of(part) for part in parts):
            return None
        room -= items
        total, shape = None, shape_of(node.output)
        cuts = np.cumsum([shape_of(part)[-1] for part in parts[:-1]], dtype=int)
        for part, rows in zip(parts, np.split(matrix, cuts), strict=True):
            if source_of(part):
                term = hoisted(part, rows)
            else:
                stacked = body.constant(rows[(None,) * (len(shape) - 2)])
                term = body.apply(MatMul(), shape, part, stacked)
            total = body.apply(ADD, shape, total, term) if total else term
        return total

    body.rewrite({MatMul.name: [hoist]})
