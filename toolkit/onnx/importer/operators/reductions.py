"""Reductions, and running sums and products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnefkit.nnef.facts import BOOL, FLOAT32
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.rule import OnnxNode, Rule, Rules, positive_axes, positive_axis
from nnefkit.onnx.importer.scans import ScanBuilder
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, MUL, SUB, Select
from nnefkit.registry.standard.reductions import (
    AllReduce,
    AnyReduce,
    ArgmaxReduce,
    ArgminReduce,
    MaxReduce,
    MeanReduce,
    MinReduce,
    SumReduce,
)
from nnefkit.registry.standard.unary import ABS, EXP, LOG, SQR, SQRT
from nnefkit.registry.tract_core.reductions import (
    ArgmaxReduceLast,
    ArgminReduceLast,
    Cumsum,
    ProductReduce,
)

RULES = Rules()
Axes = tuple[int, ...]
Reduce = Callable[[FromOnnx, Tensor, Axes], Tensor]


def _by(numeric: Any, logical: Any = None) -> Reduce:
    def reduced(g: FromOnnx, x: Tensor, axes: Axes) -> Tensor:
        kind = logical if logical and x.fact.dtype == BOOL else numeric
        return g.apply(kind(axes=axes), x) if axes else x

    return reduced


_sum = _by(SumReduce)


def _in_floats(formula: Reduce) -> Reduce:
    def reduced(g: FromOnnx, x: Tensor, axes: Axes) -> Tensor:
        wide = emit.cast(g, x, np.promote_types(x.fact.dtype, FLOAT32))
        return emit.cast(g, formula(g, wide, axes), x.fact.dtype)

    return reduced


def _log_sum_exp(g: FromOnnx, x: Tensor, axes: Axes) -> Tensor:
    """The largest item is taken out so that no power overflows, unless it is infinite."""
    peak = _by(MaxReduce)(g, x, axes)
    peak = g.elementwise(Select(), g.elementwise("tract_core_is_inf", peak), 0, peak)
    return g.apply(ADD, g.apply(LOG, _sum(g, g.apply(EXP, g.apply(SUB, x, peak)), axes)), peak)


_REDUCTIONS: dict[str, tuple[str, Reduce]] = {
    "ReduceSum": ("`sum_reduce`", _sum),
    "ReduceMean": ("`mean_reduce`", _by(MeanReduce)),
    "ReduceProd": ("`tract_core_product_reduce`", _by(ProductReduce)),
    "ReduceMax": ("`max_reduce`, `any_reduce`", _by(MaxReduce, AnyReduce)),
    "ReduceMin": ("`min_reduce`, `all_reduce`", _by(MinReduce, AllReduce)),
    "ReduceL1": ("`abs`, `sum_reduce`", lambda g, x, axes: _sum(g, g.apply(ABS, x), axes)),
    "ReduceSumSquare": ("`sqr`, `sum_reduce`", lambda g, x, axes: _sum(g, g.apply(SQR, x), axes)),
    "ReduceL2": (
        "`sqr`, `sum_reduce`, `sqrt`",
        _in_floats(lambda g, x, axes: g.apply(SQRT, _sum(g, g.apply(SQR, x), axes))),
    ),
    "ReduceLogSum": (
        "`sum_reduce`, `log`",
        _in_floats(lambda g, x, axes: g.apply(LOG, _sum(g, x, axes))),
    ),
    "ReduceLogSumExp": ("`exp`, `sum_reduce`, `log`", _in_floats(_log_sum_exp)),
}


def _reduction(g: FromOnnx, node: OnnxNode, x: Tensor, axes: Tensor | None = None) -> Tensor:
    rank = x.fact.rank
    given = [] if axes and axes.fact.shape == (0,) else node.integers(g, "axes", axes)
    everything = () if node.get("noop_with_empty_axes") else range(rank)
    reduced = tuple(sorted(set(positive_axes(given or everything, rank))))
    result = _REDUCTIONS[node.op_type][1](g, x, reduced)
    return result if node["keepdims"] else emit.squeeze(g, result, *reduced)


RULES += [Rule(name, becomes, _reduction) for name, (becomes, _) in _REDUCTIONS.items()]


@RULES.add("ArgMax", "`argmax_reduce`, `tract_core_argmax_reduce_last`")
@RULES.add("ArgMin", "`argmin_reduce`, `tract_core_argmin_reduce_last`")
def arg_extreme(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    first, last = (
        (ArgmaxReduce, ArgmaxReduceLast)
        if node.op_type == "ArgMax"
        else (ArgminReduce, ArgminReduceLast)
    )
    axis, kind = node.axis(x.fact.rank), last if node.get("select_last_index") else first
    index = g.apply(kind(axes=(axis,), dialect=g.dialect), x)
    return index if node["keepdims"] else emit.squeeze(g, index, axis)


def _axis_from(g: FromOnnx, x: Tensor, axis: Tensor) -> int:
    return positive_axis(g.value(axis, "'axis'").item(), x.fact.rank)


@RULES.add("CumSum", "`tract_core_cumsum`")
def cumulative_sum(g: FromOnnx, node: OnnxNode, x: Tensor, axis: Tensor) -> Tensor:
    flags = {name: bool(node[name]) for name in ("exclusive", "reverse")}
    return g.apply(Cumsum(axis=_axis_from(g, x, axis), **flags), x)


@RULES.add("CumProd", "`tract_core_scan`")
def cumulative_product(g: FromOnnx, node: OnnxNode, x: Tensor, axis: Tensor) -> Tensor:
    along = _axis_from(g, x, axis)
    scan = ScanBuilder(g, "product_step")
    step, shape = -1 if node["reverse"] else 1, g.shape(x)
    factor = scan.scanned("x", x, along, step)
    ones = g.broadcast_to(g.constant(1, x.fact.dtype), (*shape[:along], 1, *shape[along + 1 :]))
    before = scan.state("product", ones)
    after = scan.body.apply(MUL, before, factor)
    scan.collect("y", before if node["exclusive"] else after, along, step)
    return scan.finish([after])[-1]
