"""Reads `matmul` and `tract_core_einsum` as one thing: a row's features times a matrix."""

from attrs import frozen

from nnefkit.nnef.graph import Node
from nnefkit.nnef.rewriting import Declined
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.tract_core.einsum import Einsum, product_subscripts
from nnefkit.rewrites.fuse_lstm.layouts import Layout, MixedRows

PRODUCTS = (MatMul, Einsum)


@frozen
class Matrix:
    """The tensor with its axes in `order`. The first `summed` of them make the matrix's rows."""

    tensor: Tensor
    order: tuple[int, ...]
    summed: int


def as_product(node: Node, data: int, layout: Layout) -> tuple[Matrix, Layout]:
    """Given which operand varies: the matrix that its features meet, and the result's layout."""
    subscripts, weights = product_subscripts(node.op, node.output.fact.rank), node.inputs[1 - data]
    assert subscripts
    ours = _long_axes(subscripts.inputs[data], node.inputs[data])
    theirs = _long_axes(subscripts.inputs[1 - data], weights)
    rows = {letter: layout[axis] for letter, axis in ours.items() if layout[axis]}
    summed = [letter for letter in ours if letter not in rows]
    kept = [letter for letter in subscripts.output if letter in theirs]
    if (
        any(letter in theirs or letter not in subscripts.output for letter in rows)
        or any(letter in subscripts.output for letter in summed)
        or sorted(theirs) != sorted(summed + kept)
    ):
        raise MixedRows
    for letter in summed:
        if weights.fact.shape[theirs[letter]] != node.inputs[data].fact.shape[ours[letter]]:
            raise Declined(f"the shape of the weights, {weights.fact}, depends on a symbol")
    order = [theirs[letter] for letter in summed + kept]
    order += [axis for axis in range(weights.fact.rank) if axis not in order]
    result = tuple(rows.get(letter, ()) for letter in subscripts.output)
    return Matrix(weights, tuple(order), len(summed)), result


def _long_axes(letters: str, tensor: Tensor) -> dict[str, int]:
    """The axis of each letter, leaving out those of extent 1."""
    axes = [axis for axis, extent in enumerate(tensor.fact.shape) if extent != 1]
    found = {letters[axis]: axis for axis in axes}
    if len(found) != len(axes):
        raise Declined("one of its products takes a diagonal")
    return found
