"""Convolutions and pools."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from nnefkit.grammar.errors import require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import INT64
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.rule import OnnxNode, Rules, unsupported
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, DIV, MUL, POW, SUB
from nnefkit.registry.standard.convolution import Conv, Deconv
from nnefkit.registry.standard.pooling import AvgPool, Box
from nnefkit.registry.standard.reductions import MaxReduce, MeanReduce, SumReduce
from nnefkit.registry.standard.sampling import IndexedMaxPool, MaxPool
from nnefkit.registry.standard.unary import ABS
from nnefkit.registry.standard.windows import Window
from nnefkit.registry.tract_core.indexing import ScatterElements

RULES = Rules()
_AUTO_PADS = {name: name for name in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")} | {
    "": "NOTSET"
}


def written_windows(node: OnnxNode, size: Sequence[int]) -> list[Window]:
    """The windows on the spatial axes, with the padding of `pads`."""
    rank, is_valid = len(size), node.get("auto_pad") == "VALID"
    pads = [0] * 2 * rank if is_valid else node.get("pads") or [0] * 2 * rank
    steps = (node.get(name) or [1] * rank for name in ("strides", "dilations"))
    return [Window(*row) for row in zip(size, *steps, pads[:rank], pads[rank:], strict=True)]


def _halves(total: Dim, mode: str) -> dict[str, Any]:
    small, large = total // 2, total - total // 2
    return (
        {"before": small, "after": large}
        if mode == "SAME_UPPER"
        else {"before": large, "after": small}
    )


def _windows(g: FromOnnx, node: OnnxNode, x: Tensor, size: Sequence[int]) -> list[Window]:
    """Where the padding depends on a symbol, they are `automatic`."""
    require(x.fact.rank == len(size) + 2, f"a window of {len(size)} axes does not suit {x.fact}")
    mode, windows = node.choice("auto_pad", _AUTO_PADS), written_windows(node, size)
    if not mode.startswith("SAME"):
        return windows
    extents = g.shape(x)[2:]
    totals = [
        dims.maximum((dims.ceil_divide(n, w.stride) - 1) * w.stride + w.span - n, 0)
        for w, n in zip(windows, extents, strict=True)
    ]
    if dims.concrete(totals) is not None:
        return [evolve(w, **_halves(total, mode)) for w, total in zip(windows, totals, strict=True)]
    if mode == "SAME_LOWER":
        raise g.needs_value("for SAME_LOWER with a stride, the shape", dims=extents)
    return [evolve(window, automatic=True) for window in windows]


def geometry(windows: Sequence[Window]) -> dict[str, Any]:
    """NNEF's attributes, empty where that says the same."""
    strides, dilations = (
        tuple(getattr(w, name) for w in windows) for name in ("stride", "dilation")
    )
    is_automatic = any(w.automatic for w in windows) or set(windows) == {Window()}
    return {
        "padding": () if is_automatic else tuple((w.before, w.after) for w in windows),
        "stride": () if set(strides) == {1} else strides,
        "dilation": () if set(dilations) == {1} else dilations,
    }


def conv_attributes(g: FromOnnx, node: OnnxNode, x: Tensor, w: Tensor) -> dict[str, Any]:
    size = g.fixed(w.fact.shape[2:], "the filter's shape")
    require(node["group"] > 0, "'group' must be positive", "argument")
    return geometry(_windows(g, node, x, size)) | {"groups": node["group"]}


@RULES.add("Conv", "`conv`")
def conv(g: FromOnnx, node: OnnxNode, x: Tensor, w: Tensor, b: Tensor | None = None) -> Tensor:
    return g.apply(
        Conv(**conv_attributes(g, node, x, w)), x, w, emit.unsqueeze(g, b, 0) if b else 0.0
    )


@RULES.add("ConvTranspose", "`deconv`")
def conv_transpose(
    g: FromOnnx, node: OnnxNode, x: Tensor, w: Tensor, b: Tensor | None = None
) -> Tensor:
    (_, _, *size), groups = g.fixed(w.fact.shape, "the filter's shape"), node["group"]
    mode, counts = node.choice("auto_pad", _AUTO_PADS), g.shape(x)[2:]
    extras, wanted = node.get("output_padding") or [0] * len(size), node.get("output_shape")
    windows, extents = written_windows(node, size), []
    for axis, (window, count, extra) in enumerate(zip(windows, counts, extras, strict=True)):
        extent = window.reverse_count(count) + extra
        if wanted or mode.startswith("SAME"):
            whole = extent + window.before + window.after
            extent = wanted[axis - len(size)] if wanted else count * window.stride
            (total,) = g.fixed([dims.maximum(whole - extent, 0)], "the padding")
            windows[axis] = evolve(window, **_halves(total, mode))
            extent = extent if wanted else whole - total
        extents.append(extent)
    is_implied = extents == list(map(Window.reverse_count, windows, counts))
    op = Deconv(
        **geometry(windows),
        output_shape=() if is_implied else tuple(extents),
        groups=groups,
        dialect=g.dialect,
    )
    filter = emit.swap_channels(g, w, groups)
    return g.apply(op, x, filter, emit.unsqueeze(g, b, 0) if b else 0.0)


def _rounded_up(node: OnnxNode, x: Tensor, windows: list[Window]) -> list[Window]:
    """`ceil_mode`, as more padding at the end. No window may start within that padding."""
    if not node.get("ceil_mode") or node["auto_pad"].startswith("SAME"):
        return windows
    rounded = []
    for window, extent in zip(windows, x.fact.shape[2:], strict=True):
        wider = evolve(window, after=dims.minimum(window.after + window.stride, window.span) - 1)
        if isinstance(extent, int):
            reach = (wider.count(extent) - 1) * window.stride + window.span - window.before - extent
            wider = evolve(
                window, after=dims.maximum(reach, dims.minimum(window.after, wider.after))
            )
        rounded.append(wider)
    return rounded


def _pool(windows: Sequence[Window], border: str) -> dict[str, Any]:
    everywhere = [Window(), Window(), *windows]
    is_padded = any(w.automatic or w.before != 0 or w.after != 0 for w in windows)
    size = tuple(window.size for window in everywhere)
    return geometry(everywhere) | {"size": size, "border": border if is_padded else "constant"}


@RULES.add("MaxPool", "`max_pool`, `max_pool_with_index`")
def max_pool(g: FromOnnx, node: OnnxNode, x: Tensor) -> list[Tensor]:
    windows = _rounded_up(node, x, _windows(g, node, x, node["kernel_shape"]))
    attributes = _pool(windows, "ignore")
    if not node.wants(1):
        return [g.apply(MaxPool(**attributes, dialect=g.dialect), x)]
    y, index = g.apply_all(IndexedMaxPool(**attributes, dialect=g.dialect), x)
    _, channels, *plane = g.shape(x)
    if node["storage_order"]:
        index = _column_major(g, index, plane)
    # NNEF counts within a plane, and ONNX through the whole tensor.
    planes = g.apply(ADD, g.elementwise(MUL, g.positions(x, 0), channels), g.positions(x, 1))
    return [y, g.apply(ADD, index, g.elementwise(MUL, planes, dims.volume(plane)))]


def _column_major(g: FromOnnx, index: Tensor, shape: Sequence[Dim]) -> Tensor:
    result = g.constant(0, INT64)
    for extent in reversed(shape):
        rest = g.elementwise(DIV, index, extent)
        coordinate = g.apply(SUB, index, g.elementwise(MUL, rest, extent))
        result, index = g.apply(ADD, g.elementwise(MUL, result, extent), coordinate), rest
    return result


@RULES.add("MaxUnpool", "`tract_core_scatter_elements`")
def max_unpool(
    g: FromOnnx, node: OnnxNode, x: Tensor, indices: Tensor, shape: Tensor | None = None
) -> Tensor:
    windows, old = written_windows(node, node["kernel_shape"]), g.shape(x)
    new = g.extents(shape) if shape else [*old[:2], *map(Window.reverse_count, windows, old[2:])]
    zeros = g.broadcast_to(g.constant(0, x.fact.dtype), (dims.volume(new),))
    flat = g.apply(
        ScatterElements(axis=0), zeros, *(emit.reshape(g, t, [-1]) for t in (indices, x))
    )
    return emit.reshape(g, flat, new)


@RULES.add("AveragePool", "`avg_pool`")
def average_pool(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    windows = _windows(g, node, x, node["kernel_shape"])
    rounded = _rounded_up(node, x, windows)
    if not node["count_include_pad"]:
        return g.apply(AvgPool(**_pool(rounded, "ignore")), x)
    if rounded == windows:
        return g.apply(AvgPool(**_pool(windows, "constant")), x)
    # The padding that was written counts. Exporters and onnxruntime leave out that of `ceil_mode`,
    # but the tests of the operator's version 22 count it too.
    overhangs = any(dims.negative(w.after - r.after) for w, r in zip(windows, rounded, strict=True))
    if overhangs and node.opset >= 22 and node.file.model.producer_name != "pytorch":
        raise unsupported(
            "with both ceil_mode and count_include_pad, ONNX's reference and onnxruntime divide "
            "the last window by different counts; write its padding out in 'pads'"
        )
    pairs = [
        (w.before, dims.minimum(w.after, r.after)) for w, r in zip(windows, rounded, strict=True)
    ]
    rest = [
        evolve(r, before=0, after=r.after - after)
        for r, (_, after) in zip(rounded, pairs, strict=True)
    ]
    return g.apply(AvgPool(**_pool(rest, "ignore")), emit.pad(g, x, [(0, 0), (0, 0), *pairs]))


@RULES.add("LpPool", "`pow`, `box`")
def lp_pool(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    windows = _rounded_up(node, x, _windows(g, node, x, node["kernel_shape"]))
    return _p_norm(g, x, node["p"], Box(**_pool(windows, "constant")))


@RULES.add("GlobalLpPool", "`pow`, `sum_reduce`")
def global_lp_pool(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return _p_norm(g, x, node["p"], SumReduce(axes=tuple(range(2, x.fact.rank))))


def _p_norm(g: FromOnnx, x: Tensor, p: int, total: Box | SumReduce) -> Tensor:
    powers = g.elementwise(POW, g.apply(ABS, emit.cast_wide(g, x)), p)
    return emit.cast(g, g.elementwise(POW, g.apply(total, powers), 1 / p), x.fact.dtype)


@RULES.add("GlobalAveragePool", "`mean_reduce`")
@RULES.add("GlobalMaxPool", "`max_reduce`")
def global_pool(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    kind = MaxReduce if node.op_type == "GlobalMaxPool" else MeanReduce
    return g.apply(kind(axes=tuple(range(2, x.fact.rank))), x) if x.fact.rank > 2 else x
