"""Sequences of operations that tract's optimizer fails on, though it has each of them."""

from collections.abc import Callable, Iterator

import numpy as np

from nnefkit.conversion.converter import Converter, rule
from nnefkit.conversion.tract.windows import debox_as_box
from nnefkit.nnef import dims
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Clamp, LeakyRelu, Relu
from nnefkit.registry.standard.binary import SUB, Binary
from nnefkit.registry.standard.pooling import Debox
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.tract_core.arrays import Downsample, Range

FARTHEST = 32
"""How many nodes before an operation are looked at."""
_MAKE_AXES = (
    "reshape",
    "unsqueeze",
    "stack",
    "tile",
    "tract_core_broadcast",
    "conv",
    "separable_conv",
)


def _before(g: Converter, tensor: Tensor, passes: Callable[[Node], bool]) -> Iterator[Node]:
    """The nodes that lead to a tensor, as far as the optimizer may reach through them."""
    pending, seen = [tensor], set[Node]()
    while pending and len(seen) < FARTHEST:
        if (node := g.producers.get(pending.pop())) and node not in seen:
            seen.add(node)
            yield node
            pending += node.inputs if passes(node) else []


@rule("debox-after-product", Debox, purpose="tract's optimizer fails on debox after a product")
def debox_after_product(g: Converter, op: Debox, input: Tensor) -> Tensor | None:
    """tract fuses arithmetic into a product, and wrongly so the multiplication in its debox."""

    def is_fused(node: Node) -> bool:
        return node.op.moves_data or isinstance(node.op, Binary | Relu | Clamp | LeakyRelu)

    if any(node.op.is_product for node in _before(g, input, is_fused)):
        return debox_as_box(g, op, input)
    return None


@rule(
    "stride-after-reshape", Slice, Downsample, purpose="tract's optimizer may fail on this stride"
)
def stride_after_reshape(g: Converter, op: Slice | Downsample, input: Tensor) -> Tensor | None:
    """tract moves a stride up past whatever only it reads, until it meets an axis that is new."""
    shape = dims.concrete(input.fact.shape)
    strides = op.stride if isinstance(op, Slice) else (op.stride,)
    if set(strides) <= {1} or shape is None or op.symbols() or 0 in g.node.output.fact.shape:
        return None
    if g.is_shared(input):
        return None
    nodes = _before(g, input, lambda node: not any(map(g.is_shared, node.outputs)))
    if not any(n.op.name in _MAKE_AXES and not g.is_shared(n.output) for n in nodes):
        return None
    if isinstance(op, Downsample):
        places = op.changed(axis=0).run(np.arange(*g.fixed([shape[op.axis]])))
        return g.take(input, op.axis, places)
    for axis, numbers in op.ranges(shape).items():
        first, count, step = g.fixed(numbers)
        places = first + step * np.arange(count)
        input = (
            emit.strided_slice(g, input, axis, first, first + count)
            if step == 1
            else g.take(input, axis, places)
        )
    return input


@rule(
    "compared-ranges",
    "lt",
    "le",
    "gt",
    "ge",
    purpose="tract's optimizer misreads this comparison as a mask",
)
def compared_ranges(g: Converter, op: Binary, x: Tensor, y: Tensor) -> Tensor | None:
    """It takes a causal mask of symbolic length for a split of one axis. A `sub` hides that."""

    def counts_positions(tensor: Tensor) -> bool:
        is_open = tensor.fact.constant and dims.concrete(tensor.fact.shape) is None
        return is_open and any(isinstance(n.op, Range) for n in _before(g, tensor, lambda n: True))

    if counts_positions(x) and counts_positions(y) and x.fact.dtype.kind in "if":
        return g.apply(op, g.apply(SUB, x, y), 0.0 if x.fact.dtype.kind == "f" else 0)
    return None


RULES = [debox_after_product, stride_after_reshape, compared_ranges]
