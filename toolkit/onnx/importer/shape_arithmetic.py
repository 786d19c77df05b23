"""Keeps extents as expressions of symbols where exporters divide them, or go through floats."""

from collections.abc import Callable
from functools import partial
from math import lcm
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import FLOAT32, INT64, Array, DType
from nnefkit.nnef.graph import Node, ancestors, flat, map_operands
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.registry.standard.binary import ADD, DIV, MUL, SUB
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.tract_core.types import TypedCast

_FINEST = 1024
"""The largest denominator. Up to it, float32 computes with the extents of real tensors exactly."""


@frozen
class Ratios:
    """Numbers as an array of `Dim`s over one denominator."""

    numerators: Array
    denominator: int = 1

    @property
    def is_exact_in_floats(self) -> bool:
        return self.denominator.bit_count() == 1

    def over(self, denominator: int) -> Array:
        return np.asarray(self.numerators * (denominator // self.denominator), object)


def is_symbolic(tensor: Tensor) -> bool:
    return tensor.fact.value is not None and tensor.fact.value.dtype == object


def quotient(g: FromOnnx, a: Dim, b: Dim) -> Dim:
    """`a / b`, cut toward zero. The `/` of dimensions takes a sign that it cannot tell as plus."""
    is_natural = any(dims.at_least(a, extent) for extent in (0, *g.shared.extents))
    if is_natural or dims.at_least(0, a) or not isinstance(b, int) or abs(b) == 1:
        return dims.truncating_divide(a, b)
    above, below = dims.maximum(a, 0), dims.maximum(-a, 0)
    return dims.truncating_divide(above, b) - dims.truncating_divide(below, b)


def on_items(g: FromOnnx, function: Callable[[Any, Any], Dim], x: Tensor, y: Tensor) -> Tensor:
    items = np.frompyfunc(function, 2, 1)(x.fact.value, y.fact.value)
    return g.constant(np.asarray(items, object), x.fact.dtype)


def as_integers(g: FromOnnx, tensor: Tensor, dtype: DType, may_round: bool = True) -> Tensor | None:
    """Floats that come from extents alone, cut toward zero; None for any others."""
    if not tensor.fact.constant or tensor.fact.dtype.kind != "f":
        return None
    known: dict[Tensor, Ratios | None] = {}
    for node in ancestors(tensor, g.producers.get):
        operands = map_operands(lambda x: known.get(x) or _of_value(x), node.operands)
        present = [each for each in flat(operands) if each]
        if len(node.outputs) != 1 or not 0 < len(node.inputs) == len(present):
            return None
        known[node.output] = _step(node, *operands)
    ratios = known.get(tensor) or _of_value(tensor)
    if ratios is None or ratios.denominator != 1 and not may_round:
        return None
    items = np.frompyfunc(partial(quotient, g), 2, 1)(ratios.numerators, ratios.denominator)
    return g.constant(np.asarray(items, object), dtype)


def _of_value(tensor: Tensor) -> Ratios | None:
    value = tensor.fact.value
    if value is None or value.dtype.kind != "f":
        return None if value is None else Ratios(value.astype(object))
    for denominator in (2**power for power in range(_FINEST.bit_length())):
        scaled = value.astype(np.float64) * denominator
        if (scaled % 1 == 0).all() and (abs(scaled) < 2**24).all():
            return Ratios(np.asarray(scaled.astype(INT64).astype(object), object), denominator)
    return None


def _step(node: Node, *operands: Any) -> Ratios | None:
    op, x = node.op, operands[0]
    if node.output.fact.dtype not in (FLOAT32, np.float64):
        return None
    if op.name in ("floor", "ceil"):
        offset = x.denominator - 1 if op.name == "ceil" else 0
        return Ratios(np.asarray((x.numerators + offset) // x.denominator, object))
    if isinstance(op, TypedCast):
        return Ratios(x.numerators, x.denominator)
    if op.moves_data and len(operands) == 1:
        return Ratios(op.run(x.numerators), x.denominator)
    if isinstance(op, Concat):
        common = lcm(*(part.denominator for part in x))
        return Ratios(op.run([part.over(common) for part in x]), common)
    if op not in (ADD, SUB, MUL, DIV) or not all(each.is_exact_in_floats for each in operands):
        return None
    y = operands[1]
    if op is DIV:
        divisor = y.numerators.item() if y.numerators.size == 1 else None
        if not isinstance(divisor, int) or divisor <= 0:
            return None
        return Ratios(np.asarray(x.numerators * y.denominator, object), x.denominator * divisor)
    if op is MUL:
        return Ratios(
            np.asarray(x.numerators * y.numerators, object), x.denominator * y.denominator
        )
    common = lcm(x.denominator, y.denominator)
    return Ratios(np.asarray(op.run_on_dims(x.over(common), y.over(common)), object), common)
