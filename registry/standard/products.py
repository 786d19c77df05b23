"""Matrix products."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Array, Fact, broadcast, widened
from nnefkit.nnef.values import Tensor
from nnefkit.registry.annotations import Of
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.binary import ADD, common_type


def product(a: Array, b: Array) -> Array:
    """`a @ b` through BLAS, which has no float16."""
    return np.asarray(np.matmul(widened(a), widened(b)), a.dtype)


@primitive("matmul", "C")
class MatMul(Primitive):
    """The product over the last two axes; the axes before them broadcast."""

    is_product = True
    transposeA: bool = False
    transposeB: bool = False

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        a, b = facts
        if a.dtype == b.dtype:
            return None
        # tract computes in A's type, but in the other's beside block-quantized weights.
        return [a if a.dtype.kind == b.dtype.kind and not a.constant else common_type(a, b)] * 2

    def infer(self, A: Fact, B: Fact) -> Fact:
        if A.rank != B.rank or A.rank < 2:
            raise Error(f"the ranks must be equal and at least 2, but it gets {A} and {B}", "shape")
        require(A.dtype.kind in "fiu", "it takes numbers", "type")
        rows, inner = A.shape[:-3:-1] if self.transposeA else A.shape[-2:]
        other, columns = B.shape[:-3:-1] if self.transposeB else B.shape[-2:]
        if dims.differ(inner, other):
            raise Error(f"the inner extents of {A} and {B} differ: {inner} and {other}", "shape")
        return A.with_shape((*broadcast(A.shape[:-2], B.shape[:-2]), rows, columns))

    def run(self, A: Array, B: Array) -> Array:
        return product(A.mT if self.transposeA else A, B.mT if self.transposeB else B)

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return dims.volume(results[0].shape) * operands[0].shape[-2 if self.transposeA else -1]


@primitive("linear")
class Linear(Primitive):
    """The input times the transposed filter, plus a bias of shape [1, N]."""

    is_product = True

    def expand(
        self, g: Builder, input: Tensor, filter: Tensor, bias: Annotated[Tensor, Of(default=0.0)]
    ) -> Tensor:
        return g.apply(ADD, g.apply(MatMul(transposeB=True), input, filter), bias)

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return MatMul().multiply_adds(operands, results)


OPERATIONS: list[Entry] = [MatMul, Linear]
