"""Arithmetic that reads alike on arrays and on a graph's tensors, so a formula is written once."""

from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard import unary
from nnefkit.registry.standard.binary import ADD, MAX, MIN, MUL, SUB
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.shapes import Squeeze

Numbers = Any
"""An array, or a `Wire`."""


@frozen
class Wire:
    """A tensor whose operators add nodes to a graph. They broadcast from the right, as numpy's."""

    g: Builder
    tensor: Tensor

    @property
    def shape(self) -> Shape:
        return self.tensor.fact.shape

    def apply(self, op: Operation) -> "Wire":
        return Wire(self.g, self.g.apply(op, self.tensor))

    def combine(self, op: Operation, *operands: "Wire | float") -> "Wire":
        rank = max(len(x.shape) for x in operands if isinstance(x, Wire))
        tensors = [x.of_rank(rank).tensor if isinstance(x, Wire) else x for x in operands]
        return Wire(self.g, self.g.apply(op, *tensors))

    def of_rank(self, rank: int) -> "Wire":
        return Wire(self.g, emit.to_rank(self.g, self.tensor, rank))

    def __add__(self, other: "Wire | float") -> "Wire":
        return self.combine(ADD, self, other)

    def __sub__(self, other: "Wire") -> "Wire":
        return self.combine(SUB, self, other)

    def __rsub__(self, other: float) -> "Wire":
        return self.combine(SUB, other, self)

    def __mul__(self, other: "Wire") -> "Wire":
        return self.combine(MUL, self, other)


def sigmoid(x: Numbers) -> Numbers:
    return x.apply(unary.SIGMOID) if isinstance(x, Wire) else unary.SIGMOID.run(x)


def tanh(x: Numbers) -> Numbers:
    return x.apply(unary.TANH) if isinstance(x, Wire) else np.tanh(x)


def limited(x: Numbers, bound: float) -> Numbers:
    if isinstance(x, Wire):  # With the bound first, a NaN stays one.
        return x.combine(MAX, -bound, x.combine(MIN, bound, x))
    return np.maximum(np.minimum(x, bound), -bound)


def product(x: Numbers, w: Numbers, transposed: bool = False) -> Numbers:
    """The rows of `x`, of any rank, times a matrix or its transpose."""
    if isinstance(x, Wire):
        return x.combine(MatMul(transposeB=transposed), x, w)
    return x @ (w.T if transposed else w)


def joined(*parts: Numbers, axis: int = -1) -> Numbers:
    first = parts[0]
    if not isinstance(first, Wire):
        return np.concatenate(parts, axis)
    concat = Concat(axis=axis % len(first.shape))
    return Wire(first.g, first.g.apply(concat, [part.tensor for part in parts]))


def part(x: Numbers, begin: Dim, end: Dim, axis: int = -1) -> Numbers:
    """The items from `begin` up to `end` on an axis; of an array, the last."""
    if not isinstance(x, Wire):
        return x[..., begin:end]
    return Wire(x.g, emit.slice_axis(x.g, x.tensor, axis % len(x.shape), begin, end))


def column_sums(x: Numbers) -> Numbers:
    """The sum over every axis but the last."""
    axes = tuple(range(len(x.shape) - 1))
    if isinstance(x, Wire):
        return x.apply(SumReduce(axes=axes)).apply(Squeeze(axes=axes))
    return x.sum(axes)


def zeros_like(x: Numbers) -> Numbers:
    return Wire(x.g, emit.zeros(x.g, x.tensor.fact)) if isinstance(x, Wire) else np.zeros_like(x)
