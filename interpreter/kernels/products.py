"""`matmul`."""

from collections.abc import Callable
from math import prod
from operator import methodcaller

import numpy as np

from nnefkit.interpreter.kernels import blas
from nnefkit.interpreter.kernels.memory import contiguous, empty, packed
from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.interpreter.program import shape_of
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.registry.standard.products import MatMul

Product = Callable[..., Array]
_SMALL_WEIGHTS, _CACHED_WEIGHTS = 1 << 16, 1 << 19
_FEW_ROWS, _MOST_ROWS_TURNED = 8, 256


def matmul(site: Site, op: MatMul) -> Kernel | None:
    a, b = site.node.inputs
    shape = shape_of(site.node.output)
    if a.fact.dtype != FLOAT32:
        return None
    if prod(shape_of(b)[:-2]) > 1 or op.transposeA or b not in site.constants:
        return Kernel(_general(op, shape, shape_of(b)), [a, b])
    weights = site.constants[b].reshape(shape_of(b)[-2:])
    weights, rows = weights.T if op.transposeB else weights, prod(shape[:-1])
    # A recurrent layer finds its weights in the cache, where their layout sets the speed.
    is_recurrent = rows <= _FEW_ROWS and weights.size <= _CACHED_WEIGHTS
    if weights.size < _SMALL_WEIGHTS or is_recurrent and rows == 1:
        method = _whole(packed(weights), shape)
    elif is_recurrent:
        method = _by_panels(weights, shape)
    elif 1 < rows <= _MOST_ROWS_TURNED:
        method = _turned(weights, shape)
    else:
        method = _whole(weights, shape)
    return Kernel(method, [a])


def _whole(weights: Array, shape: tuple[int, ...]) -> Product:
    rows, (depth, columns) = prod(shape[:-1]), weights.shape

    def large(x: Array) -> Array:
        out = empty((rows, columns))
        np.matmul(x.reshape(rows, depth), weights, out=out)
        return out.reshape(shape)

    if rows * weights.size > blas.MOST_PRODUCTS:
        return large
    if len(shape) == 2:
        return methodcaller("dot", weights)
    return lambda x: x.reshape(rows, depth).dot(weights).reshape(shape)


def _by_panels(weights: Array, shape: tuple[int, ...]) -> Product:
    rows, panels = prod(shape[:-1]), blas.Panels(weights)

    def product(x: Array) -> Array:
        panels.multiply(contiguous(x).reshape(rows, -1), out := empty((rows, shape[-1])))
        return out.reshape(shape)

    return product


def _turned(weights: Array, shape: tuple[int, ...]) -> Product:
    """The transposed product: the rows are what gets copied, and the weights stream past them."""
    rows, (depth, columns) = prod(shape[:-1]), weights.shape
    turned = weights.T if weights.T.flags.c_contiguous else packed(weights.T)
    width = blas.fastest_width(rows)

    def product(x: Array) -> Array:
        right, out = x.reshape(rows, depth).T, empty((columns, width))
        if width > rows:
            wider = empty((depth, width))
            wider[:, :rows], wider[:, rows:] = right, 0
            right = wider
        blas.multiply_weights(turned, right, out)
        return contiguous(out[:, :rows]).T.reshape(shape)

    return product


def _general(op: MatMul, shape: tuple[int, ...], right: tuple[int, ...]) -> Product:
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
