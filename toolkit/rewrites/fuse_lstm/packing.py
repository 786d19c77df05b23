"""Packs the weights of a recognized LSTM as `block_lstm` takes them."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from nnefkit.interpreter.constants import constant_value
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, Fact, require_room
from nnefkit.nnef.graph import Node, ancestors
from nnefkit.nnef.rewriting import Rewriter
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.sources import Variable
from nnefkit.registry.standard.unary import NEG
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.rewrites.fuse_lstm.gates import Feed, Vector
from nnefkit.rewrites.fuse_lstm.layouts import transposed
from nnefkit.rewrites.fuse_lstm.products import Matrix


class Packer:
    """A builder of an LSTM's packed weights.

    It builds weights in the graph around the loop, where they may be known only at run time.
    `outside` gives the body's parameters in that graph, and `makers` the other fixed tensors.
    """

    def __init__(self, g: Rewriter, outside: Mapping[Tensor, Tensor], like: Fact) -> None:
        self.g, self.like = g, like
        self.makers: dict[Tensor, Node] = {}
        self._copies = dict(outside)
        self._matrices: dict[Matrix, Tensor] = {}

    def vector(self, terms: Sequence[Vector], cell: int) -> Tensor:
        """The sum of some vectors."""
        parts = []
        for term in terms:
            tensor = self._fixed(term.tensor)
            flat = emit.reshape_fewest_axes(self.g, tensor, (dims.volume(tensor.fact.shape),))
            items = self.take(flat, term.places, 0)
            parts.append(self.g.apply(NEG, items) if term.negated else items)
        return self._sum(parts, (cell,))

    def block(self, feeds: Sequence[Feed], features: Array, cell: int) -> Tensor:
        """The weights from some sorted features of one tensor to one gate."""
        parts = []
        for feed in feeds:
            if feed.matrix is None or feed.rows is None or feed.columns is None:
                parts.append(self._selection(features, feed.features))
                continue
            columns = self.take(self._matrix(feed.matrix), feed.columns, 1)
            order = np.argsort(feed.features)
            if np.array_equal(feed.features[order], features):
                parts.append(self.take(columns, feed.rows[order], 0))
            else:
                selection = self._selection(features, feed.features)
                parts.append(self.g.apply(MatMul(), selection, self.take(columns, feed.rows, 0)))
        return self._sum(parts, (len(features), cell))

    def take(self, tensor: Tensor, places: Array, axis: int) -> Tensor:
        first, count = int(places[0]), len(places)
        if not np.array_equal(places, np.arange(first, first + count)):
            indices = self.g.variable(places.astype(np.int64), f"{self.g.stem}_places")
            return self.g.apply(TractGather(axis=axis), tensor, indices)
        return emit.slice_axis(self.g, tensor, axis, first, first + count)

    def stored(self, tensor: Tensor, role: str) -> Tensor:
        """The tensor as one variable, if it can be computed now."""
        node = self.g.producers.get(tensor)
        is_stored = node is not None and isinstance(node.op, Variable)
        content = None if is_stored else constant_value(tensor, self.g.producers, self.g.library)
        if content is None:
            return tensor
        variable = self.g.variable(content, f"{self.g.stem}_{role}")
        variable.name = f"{self.g.stem}_{role}"
        return variable

    def _sum(self, parts: list[Tensor], shape: tuple[int, ...]) -> Tensor:
        if not parts:
            return emit.zeros(self.g, self.like.with_shape(shape))
        return reduce(lambda a, b: self.g.apply(ADD, a, b), parts)

    def _selection(self, features: Array, chosen: Array) -> Tensor:
        """The matrix of zeros and ones that picks `chosen` from `features`."""
        require_room([len(features), len(chosen)], self.like.dtype)
        ones = np.equal.outer(features, chosen).astype(self.like.dtype)
        return self.g.variable(ones, f"{self.g.stem}_selection")

    def _matrix(self, matrix: Matrix) -> Tensor:
        if matrix not in self._matrices:
            extents = [matrix.tensor.fact.shape[axis] for axis in matrix.order]
            shape = dims.volume(extents[: matrix.summed]), dims.volume(extents[matrix.summed :])
            ordered = transposed(self.g, self._fixed(matrix.tensor), matrix.order)
            self._matrices[matrix] = emit.reshape_fewest_axes(self.g, ordered, shape)
        return self._matrices[matrix]

    def _fixed(self, tensor: Tensor) -> Tensor:
        """A fixed tensor in the new graph. What the body computed it by is moved out there."""
        copies = self._copies

        def maker(wanted: Tensor) -> Node | None:
            if wanted in self.g.copies:
                copies[wanted] = self.g.copies[wanted]
            return None if wanted in copies else self.makers[wanted]

        self.g.inline(ancestors(tensor, maker), copies)
        return emit.cast(self.g, copies[tensor], self.like.dtype)
