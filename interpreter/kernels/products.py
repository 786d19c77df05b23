"""`matmul`."""

from collections.abc import Callable
from math import prod

import numpy as np

from nnefkit.interpreter.kernels import blas
from nnefkit.interpreter.kernels.memory import empty, packed
from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.interpreter.program import shape_of
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.registry.standard.products import MatMul

_MOST_ROWS_TURNED = 256
_FEWEST_WEIGHTS_TURNED = 1 << 16


def matmul(site: Site, op: MatMul) -> Kernel | None:
    a, b = site.node.inputs
    shape = shape_of(site.node.output)
    if a.fact.dtype != FLOAT32:
        return None
    if prod(shape_of(b)[:-2]) > 1 or op.transposeA or b not in site.constants:
        return Kernel(_general(op, shape, shape_of(b)), [a, b])
    weights = site.constants[b].reshape(shape_of(b)[-2:])
    weights = weights.T if op.transposeB else weights
    rows, (depth, columns) = prod(shape[:-1]), weights.shape

    if weights.size < _FEWEST_WEIGHTS_TURNED:
        weights = packed(weights)
    elif 1 < rows <= _MOST_ROWS_TURNED:
        # Turned about, the few rows are what gets copied, and the weights stream from the file.
        turned = weights.T if weights.T.flags.c_contiguous else packed(weights.T)

        def few_rows(x: Array) -> Array:
            out = empty((columns, rows))
            blas.multiply_weights(turned, x.reshape(rows, depth).T, out)
            return out.T.reshape(shape)

        return Kernel(few_rows, [a])

    def one_row(x: Array) -> Array:
        return x.dot(weights)  # type: ignore[no-any-return]

    def small(x: Array) -> Array:
        return x.reshape(rows, depth).dot(weights).reshape(shape)  # type: ignore[no-any-return]

    def many_rows(x: Array) -> Array:
        out = empty((rows, columns))
        np.matmul(x.reshape(rows, depth), weights, out=out)
        return out.reshape(shape)

    if rows * weights.size > blas.MOST_PRODUCTS:
        return Kernel(many_rows, [a])
    return Kernel(one_row if len(shape) == 2 else small, [a])


def _general(op: MatMul, shape: tuple[int, ...], right: tuple[int, ...]) -> Callable[..., Array]:
    transpose_a, transpose_b = op.transposeA, op.transposeB
    is_one_product = prod(right[:-2]) == 1 and prod(shape[:-2]) > 1 and not transpose_a

    def product(a: Array, b: Array) -> Array:
        a, b, out = a.mT if transpose_a else a, b.mT if transpose_b else b, empty(shape)
        if is_one_product:
            rows = out.reshape(-1, shape[-1])
            np.matmul(a.reshape(len(rows), -1), b.reshape(b.shape[-2:]), out=rows)
        else:
            np.matmul(a, b, out=out)
        return out

    return product
