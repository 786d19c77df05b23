"""`matmul`, alone or with the steps that follow it."""

from collections.abc import Callable
from functools import cached_property
from math import prod
from operator import methodcaller

from attrs import frozen

from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.kernels import blas
from nnefkit.interpreter.kernels.activations import Activation, apply_passes
from nnefkit.interpreter.kernels.memory import contiguous, empty, packed
from nnefkit.interpreter.plan import Function, Kernel, PerShape, Site
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.operation import Operation
from nnefkit.registry.standard.products import MatMul

SMALL_WEIGHTS, CACHED_WEIGHTS = 1 << 16, 1 << 19
FEW_ROWS, _MOST_ROWS_TURNED = 8, 256
Epilogue = Callable[[Array, slice], None]
"""Changes a contiguous block [rows, columns] of a product, given the span of its columns."""


@frozen(eq=False)
class Linear(Operation):
    """A float32 product with a constant [depth, columns], plus a bias, then maybe an activation."""

    name = "linear"
    matrix: Array
    bias: Array
    activation: Activation | None = None

    def epilogue(self, block: Array, columns: slice) -> None:
        block += self.bias[columns]
        if self.activation:
            apply_passes(self.activation.passes, items := block.ravel("K"), items)


def linear(site: Site, op: Linear) -> Kernel:
    weights, output = Weights(op.matrix), site.node.output

    def for_shapes(binding: Binding) -> Function:
        shape = binding.shape(output)
        rows = prod(shape[:-1])
        if FEW_ROWS < rows <= _MOST_ROWS_TURNED:
            return _turned(weights.turned, shape, op.epilogue)
        product = weights.product((rows, shape[-1]))

        def run(x: Array) -> Array:
            op.epilogue(out := contiguous(product(x.reshape(rows, -1))), slice(None))
            return out.reshape(shape)

        return run

    return Kernel(PerShape(for_shapes), site.node.inputs)


def matmul(site: Site, op: MatMul) -> Kernel | None:
    (a, b), output = site.node.inputs, site.node.output
    if a.fact.dtype != FLOAT32:
        return None
    stack = site.constants.get(b)
    if stack is None or prod(stack.shape[:-2]) > 1 or op.transposeA:

        def general(binding: Binding) -> Function:
            return _general(op, binding.shape(output), binding.shape(b))

        return Kernel(PerShape(general), [a, b])
    matrix = stack.reshape(stack.shape[-2:])
    weights = Weights(matrix.T if op.transposeB else matrix)
    return Kernel(PerShape(lambda binding: weights.product(binding.shape(output))), [a])


class Weights:
    """A constant right operand [depth, columns], in each layout that some number of rows needs."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    def product(self, shape: tuple[int, ...]) -> Function:
        """The kernel for a result of this shape."""
        rows, size = prod(shape[:-1]), self.matrix.size
        # A recurrent layer finds its weights in the cache, where their layout sets the speed.
        is_recurrent = rows <= FEW_ROWS and size <= CACHED_WEIGHTS
        if size < SMALL_WEIGHTS or is_recurrent and rows == 1:
            return _whole(self.packed, shape)
        if is_recurrent:
            return _by_panels(self.panels, shape)
        if 1 < rows <= _MOST_ROWS_TURNED:
            return _turned(self.turned, shape, lambda block, columns: None)
        return _whole(self.matrix, shape)

    @cached_property
    def packed(self) -> Array:
        return packed(self.matrix)

    @cached_property
    def panels(self) -> blas.Panels:
        return blas.Panels(self.matrix)

    @cached_property
    def turned(self) -> Array:
        return self.matrix.T if self.matrix.T.flags.c_contiguous else packed(self.matrix.T)


def _whole(weights: Array, shape: tuple[int, ...]) -> Function:
    rows, (depth, columns) = prod(shape[:-1]), weights.shape

    def large(x: Array) -> Array:
        out = empty((rows, columns))
        blas.multiply(x.reshape(rows, depth), weights, out)
        return out.reshape(shape)

    if rows * weights.size > CACHED_WEIGHTS:
        return large
    if len(shape) == 2:
        return methodcaller("dot", weights)
    return lambda x: x.reshape(rows, depth).dot(weights).reshape(shape)


def _by_panels(panels: blas.Panels, shape: tuple[int, ...]) -> Function:
    rows = prod(shape[:-1])

    def product(x: Array) -> Array:
        panels.multiply(contiguous(x).reshape(rows, -1), out := empty((rows, shape[-1])))
        return out.reshape(shape)

    return product


def _turned(turned: Array, shape: tuple[int, ...], epilogue: Epilogue) -> Function:
    """The transposed product: the rows are what gets copied, and the weights stream past them."""
    rows, (columns, depth) = prod(shape[:-1]), turned.shape
    width = blas.fastest_width(rows)

    def product(x: Array) -> Array:
        right, out = x.reshape(rows, depth).T, empty((columns, width))
        if width > rows:
            wider = empty((depth, width))
            wider[:, :rows], wider[:, rows:] = right, 0
            right = wider
        blas.multiply_weights(turned, right, out, lambda span: epilogue(out[span].T, span))
        return contiguous(out[:, :rows]).T.reshape(shape)

    return product


def _general(op: MatMul, shape: tuple[int, ...], right: tuple[int, ...]) -> Function:
    transpose_a, transpose_b = op.transposeA, op.transposeB
    is_one_product = prod(right[:-2]) == 1 and prod(shape[:-2]) > 1 and not transpose_a

    def product(a: Array, b: Array) -> Array:
        a, b, out = a.mT if transpose_a else a, b.mT if transpose_b else b, empty(shape)
        if is_one_product:
            rows = out.reshape(-1, shape[-1])
            blas.multiply(a.reshape(len(rows), -1), b.reshape(b.shape[-2:]), rows)
        else:
            blas.multiply(a, b, out)
        return out

    return product
