"""Computes the tensors that are the same in every run, for passes that need their items."""

from collections.abc import Mapping

import numpy as np

from nnefkit.interpreter.runner import Runner
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, Node, Origin, ancestors
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Literal
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.sources import Variable

MOST_ITEMS = 2**25
"""A constant is not computed if a step would grow it past this size."""


def constant_value(
    tensor: Tensor, producers: Mapping[Tensor, Node], library: Library
) -> Array | None:
    """The items of a tensor; None if they depend on an input, a symbol, state or a missing file."""

    def producer(wanted: Tensor) -> Node | None:
        """A known content stands for its producer, which may read an input's shape."""
        node = producers.get(wanted)
        if node is None or wanted.fact.value is not None and node.inputs and len(node.outputs) == 1:
            return literals.setdefault(wanted, Node(Literal(wanted.fact), (), (wanted,), Origin()))
        return node

    value, literals = tensor.fact.value, dict[Tensor, Node]()
    if not tensor.fact.constant or value is not None:
        return None if value is None or value.dtype == object else value
    nodes = ancestors(tensor, producer)
    if not all(map(_can_run, nodes)):
        return None
    with np.errstate(all="ignore"):
        graph = Graph("", (), (tensor,), nodes, library)
        return Runner(graph, reference=True).run_arrays([], {})[0]


def _can_run(node: Node) -> bool:
    op = node.op
    if isinstance(op, Variable):
        return op.weight is not None and not op.may_change
    if isinstance(op, Literal) and op.fact.value is None:
        return False
    before, after = (
        max((dims.known_volume(tensor.fact.shape) or 0 for tensor in tensors), default=0)
        for tensors in (node.inputs, node.outputs)
    )
    return not op.symbols() and after <= max(before, MOST_ITEMS)
