"""tract's functions, sums of products and transforms, in standard arithmetic."""

from math import prod
from typing import Any

import numpy as np

from nnefkit.conversion.converter import rule
from nnefkit.conversion.khronos.general import LACKS, ToKhronos
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Clamp
from nnefkit.registry.standard.binary import ADD, EQ, GT, LT, MUL, NE, OR, SUB, Select
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.unary import ABS, ROUND, SQR, TANH
from nnefkit.registry.tract_core.einsum import Einsum
from nnefkit.registry.tract_core.elementwise import (
    ERF,
    ERF_POLYNOMIAL,
    ERF_REACH,
    ROUND_EVEN,
    IsInf,
    IsNan,
)
from nnefkit.registry.tract_core.fourier import Fft, Stft
from nnefkit.registry.tract_core.reductions import Cumsum, ProductReduce

_LARGEST = float(np.finfo(np.float32).max)
Term = tuple[Tensor, str]
"""A tensor, and a letter for each of its axes."""


@rule("erf", ERF.name, purpose=LACKS)
def erf(g: ToKhronos, op: Operation, x: Tensor) -> Tensor:
    near = g.apply(Clamp(), x, -ERF_REACH, ERF_REACH)
    squares, total = g.apply(SQR, near), g.tensor(ERF_POLYNOMIAL[0])
    for coefficient in ERF_POLYNOMIAL[1:]:
        total = g.apply(ADD, g.apply(MUL, total, squares), coefficient)
    return g.apply(TANH, g.apply(MUL, total, near))


@rule("round-even", ROUND_EVEN.name, purpose=LACKS)
def round_even(g: ToKhronos, op: Operation, x: Tensor) -> Tensor:
    nearest = g.apply(ROUND, x)
    is_half = g.apply(EQ, g.apply(ABS, g.apply(SUB, nearest, x)), 0.5)
    even = g.apply(MUL, g.apply(ROUND, g.apply(MUL, x, 0.5)), 2.0)
    return g.apply(Select(), is_half, even, nearest)


@rule("is-nan", IsNan, purpose=LACKS)
def is_nan(g: ToKhronos, op: IsNan, x: Tensor) -> Tensor:
    return g.apply(NE, x, x)


@rule("is-inf", IsInf, purpose=LACKS)
def is_inf(g: ToKhronos, op: IsInf, input: Tensor) -> Tensor:
    above = g.apply(GT, input, _LARGEST if op.detect_positive else np.inf)
    return g.apply(OR, above, g.apply(LT, input, -_LARGEST if op.detect_negative else -np.inf))


@rule("product-reduce", ProductReduce, purpose=LACKS)
def product_reduce(g: ToKhronos, op: ProductReduce, input: Tensor) -> Tensor:
    """Each round multiplies one half of an axis by the other."""
    for axis in op.axes:
        while (extent := g.fixed(input.fact.shape)[axis]) != 1:
            half = (extent + 1) // 2 or 1
            input = emit.pad_axis(g, input, axis, (0, 2 * half - extent), "constant", 1.0)
            input = g.apply(
                MUL,
                emit.strided_slice(g, input, axis, 0, half),
                emit.strided_slice(g, input, axis, half, 2 * half),
            )
    return input


@rule("cumsum", Cumsum, purpose=LACKS)
def cumsum(g: ToKhronos, op: Cumsum, input: Tensor) -> Tensor:
    """Each round doubles the number of items that a sum covers."""

    def shifted(tensor: Tensor, distance: int) -> Tensor:
        amounts = (-distance, distance) if op.reverse else (distance, -distance)
        return emit.pad_axis(g, tensor, op.axis, amounts)

    extent, sums = g.fixed(input.fact.shape)[op.axis], shifted(input, int(op.exclusive))
    for power in range((extent - 1).bit_length()):
        sums = g.apply(ADD, sums, shifted(sums, 2**power))
    return sums


@rule("einsum", Einsum, purpose=LACKS)
def einsum(g: ToKhronos, op: Einsum, inputs: list[Tensor]) -> Tensor:
    output = op.subscripts.output
    terms = [_distinct(g, *term) for term in zip(inputs, op.subscripts.inputs, strict=True)]
    while len(terms) > 1:
        left, right, *others = terms
        needed = output + "".join(letters for _, letters in others)
        terms = [_contracted(g, left, right, needed), *others]
    tensor, letters = _summed(g, terms[0], output)
    ordered = emit.transpose(
        g, tensor, [letters.index(letter) for letter in output if letter in letters]
    )
    return g.reshape(ordered, g.node.output.fact.shape)


def _distinct(g: ToKhronos, tensor: Tensor, letters: str) -> Term:
    """Without axes of extent 1, and with the diagonal in place of a repeated letter."""
    ones = [axis for axis, extent in enumerate(tensor.fact.shape) if extent == 1]
    tensor, letters = emit.squeeze(g, tensor, *ones), "".join(np.delete(list(letters), ones))
    while letter := next((c for c in letters if letters.count(c) > 1), None):
        pair = [axis for axis, other in enumerate(letters) if other == letter][:2]
        rest = [axis for axis in range(len(letters)) if axis not in pair]
        extent = g.fixed(tensor.fact.shape)[pair[0]]
        merged = emit.merge_axes(g, emit.transpose(g, tensor, pair + rest), 0, 2)
        tensor = emit.strided_slice(g, merged, 0, 0, extent * extent, extent + 1)
        letters = letter + "".join(letters[axis] for axis in rest)
    return tensor, letters


def _summed(g: ToKhronos, term: Term, needed: str) -> Term:
    tensor, letters = term
    axes = tuple(axis for axis, letter in enumerate(letters) if letter not in needed)
    if not axes:
        return term
    total = emit.squeeze(g, g.apply(SumReduce(axes=axes), tensor), *axes)
    return total, "".join(letter for letter in letters if letter in needed)


def _contracted(g: ToKhronos, left: Term, right: Term, needed: str) -> Term:
    left, right = _summed(g, left, needed + right[1]), _summed(g, right, needed + left[1])
    extents = {
        c: n for t, cs in (left, right) for c, n in zip(cs, g.fixed(t.fact.shape), strict=True)
    }
    batch = [c for c in left[1] if c in right[1] and c in needed]
    inner = [c for c in left[1] if c in right[1] and c not in needed]
    rows, columns = ([c for c in a[1] if c not in b[1]] for a, b in ((left, right), (right, left)))

    def matrices(term: Term, *groups: list[str]) -> Tensor:
        ordered = emit.transpose(g, term[0], [term[1].index(c) for group in groups for c in group])
        return g.reshape(ordered, [prod(extents[c] for c in group) for group in groups])

    a, b = matrices(left, batch, rows, inner), matrices(right, batch, inner, columns)
    letters = batch + rows + columns
    return g.reshape(g.apply(MatMul(), a, b), [extents[c] for c in letters]), "".join(letters)


@rule("fft", Fft, purpose=LACKS)
def fft(g: ToKhronos, op: Fft, input: Tensor) -> Tensor:
    """A product with the transform's matrix, on real and imaginary parts side by side."""
    count = g.fixed(input.fact.shape)[op.axis]
    g.require_table(2 * count, 2 * count)
    matrix = op.changed(axis=1).run(np.eye(2 * count).reshape(2 * count, count, 2))
    moved = emit.move_axis(g, input, op.axis, -2)
    rows = g.reshape(moved, (prod(g.fixed(moved.fact.shape[:-2])), 2 * count))
    result = g.apply(MatMul(), rows, g.along(matrix.reshape(2 * count, 2 * count), 0))
    return emit.move_axis(g, g.reshape(result, moved.fact.shape), -2, op.axis)


@rule("stft", Stft, purpose=LACKS)
def stft(g: ToKhronos, op: Stft, input: Tensor, window: Tensor | None) -> Any:
    count = g.fixed(g.node.output.fact.shape)[op.axis]
    g.require_table(count, op.frame)
    frames = g.take(input, op.axis, np.arange(count)[:, None] * op.stride + np.arange(op.frame))
    if window:
        size = prod(g.fixed(window.fact.shape))
        window, spare = g.reshape(window, (1,) * (op.axis + 1) + (size,)), op.frame - size
        frames = g.apply(
            MUL, frames, emit.pad_axis(g, window, op.axis + 1, (spare // 2, spare - spare // 2))
        )
    return g.apply(Fft(axis=op.axis + 1, inverse=False), frames)


RULES = [erf, round_even, is_nan, is_inf, product_reduce, cumsum, einsum, fft, stft]
