"""Operators that read or write the patches and regions of an image."""

from math import prod

import numpy as np

from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import INT64, require_room
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.operators.slicing import part
from nnefkit.onnx.importer.operators.windows import geometry, written_windows
from nnefkit.onnx.importer.rule import OnnxNode, Rules, unsupported
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, AND, DIV, GE, LE, LT, MAX, MIN, MUL, SUB
from nnefkit.registry.standard.convolution import Deconv
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import MaxReduce, SumReduce
from nnefkit.registry.standard.unary import ABS
from nnefkit.registry.tract_core.arrays import Range
from nnefkit.registry.tract_core.einsum import Einsum
from nnefkit.registry.tract_core.grid_sample import GridSample
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_core.types import datum_type_name

RULES = Rules()


@RULES.add("Col2Im", "`deconv`")
def col2im(g: FromOnnx, node: OnnxNode, x: Tensor, image: Tensor, block: Tensor) -> Tensor:
    """A filter of one-hot kernels puts each item of a column at its place in the block."""
    extents, size = tuple(g.extents(image)), g.value(block, "'block_shape'").tolist()
    windows, cells, (batch, depth, _) = written_windows(node, size), prod(size), g.shape(x)
    require_room((cells, cells), x.fact.dtype)
    counts = (window.count(extent) for window, extent in zip(windows, extents, strict=True))
    columns = emit.reshape(g, x, (batch * (depth // cells), cells, *counts))
    filter = g.constant(np.eye(cells).reshape(1, cells, *size), x.fact.dtype)
    planes = g.apply(
        Deconv(**geometry(windows), output_shape=extents, dialect=g.dialect), columns, filter, 0.0
    )
    return emit.reshape(g, planes, (batch, depth // cells, *extents))


@RULES.add("RoiAlign", "`tract_core_einsum`; the mode `avg`")
def roi_align(g: FromOnnx, node: OnnxNode, x: Tensor, rois: Tensor, batches: Tensor) -> Tensor:
    """Bilinear sampling and averaging both separate by axis, into a matrix for each region."""
    node.choice("mode", {"avg": None})
    modes = {"half_pixel": True, "output_half_pixel": False}
    is_centered = node.choice("coordinate_transformation_mode", modes, "output_half_pixel")
    corners = g.elementwise(
        SUB, g.elementwise(MUL, rois, node["spatial_scale"]), 0.5 if is_centered else 0
    )
    batch, _, height, width = g.shape(x)
    matrices = []
    for column, extent, bins in (
        (1, height, node["output_height"]),
        (0, width, node["output_width"]),
    ):
        start, end = (part(g, corners, 1, i, i + 1) for i in (column, column + 2))
        length = g.apply(SUB, end, start)
        step = g.elementwise(DIV, length if is_centered else g.elementwise(MAX, length, 1), bins)
        matrices.append(_bin_weights(g, start, step, bins, extent, node["sampling_ratio"]))
    acc = datum_type_name(x.fact)
    if batch == 1:
        return g.apply(
            Einsum(expr="rih,chw,rjw->rcij", acc=acc),
            [matrices[0], emit.squeeze(g, x, 0), matrices[1]],
        )
    images = g.apply(TractGather(axis=0), x, batches)
    return g.apply(Einsum(expr="rih,rchw,rjw->rcij", acc=acc), [matrices[0], images, matrices[1]])


def _bin_weights(
    g: FromOnnx, start: Tensor, step: Tensor, bins: int, extent: Dim, samples: int
) -> Tensor:
    """[regions, bins, extent]: the share of each pixel in each bin. Axis 2 counts samples first."""
    dtype = start.fact.dtype

    def indices(count: Tensor | Dim, axis: int) -> Tensor:
        numbers = g.apply(Range(), 0, count, 1)
        return emit.cast(g, emit.unsqueeze(g, numbers, *range(axis)), dtype)

    # Without a ratio, each region has as many samples as its bins span pixels.
    counts = (
        g.constant(samples, dtype)
        if samples
        else g.elementwise(MAX, g.elementwise("ceil", step), 0)
    )
    most = samples or g.scalar(
        emit.cast(g, g.apply(MAX, g.apply(MaxReduce(axes=(0,)), counts), 0.0), INT64)
    )
    sample, divisor = indices(most, 2), g.elementwise(MAX, counts, 1)
    within = g.apply(ADD, indices(bins, 1), g.apply(DIV, g.elementwise(ADD, sample, 0.5), divisor))
    places, limit = (
        g.apply(ADD, start, g.apply(MUL, step, within)),
        emit.cast(g, g.constant(extent, INT64), dtype),
    )
    is_inside = g.apply(AND, g.elementwise(GE, places, -1), g.apply(LE, places, limit))
    shares = g.apply(
        DIV, emit.cast(g, g.apply(AND, is_inside, g.apply(LT, sample, counts)), dtype), divisor
    )
    places = g.apply(MIN, g.elementwise(MAX, places, 0), g.elementwise(SUB, limit, 1))
    distances = g.apply(ABS, g.apply(SUB, places, indices(extent, 3)))
    weights = g.apply(MUL, g.elementwise(MAX, g.elementwise(SUB, 1, distances), 0), shares)
    return emit.squeeze(g, g.apply(SumReduce(axes=(2,)), weights), 2)


@RULES.add("DeformConv", "`tract_core_grid_sample`, `matmul`; on two axes")
def deform_conv(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    if x.fact.rank != 4:
        raise unsupported("only images of two axes are supported")
    (batch, channels, *extents), (outputs, _, *size) = (
        g.shape(x),
        g.fixed(w.fact.shape, "the filter's shape"),
    )
    windows, cells, groups = written_windows(node, size), prod(size), node["offset_group"]
    counts, dtype = g.shape(offsets)[2:], x.fact.dtype
    planes = emit.reshape(g, x, (batch * groups, channels // groups, *extents))
    offsets = emit.reshape(g, offsets, (batch * groups, cells, 2, *counts))
    coordinates = []
    for axis, (window, extent) in enumerate(zip(windows, extents, strict=True)):
        taps = np.indices(size)[axis].reshape(1, cells, 1, 1, 1) * window.dilation - window.before
        starts = g.elementwise(
            MUL, emit.cast(g, g.positions(offsets, 3 + axis), dtype), window.stride
        )
        centers = g.apply(ADD, starts, g.constant(taps + 0.5, dtype))
        places = g.apply(ADD, part(g, offsets, 2, axis, axis + 1), centers)
        half = g.elementwise(DIV, emit.cast(g, g.constant(extent, INT64), dtype), 2)
        coordinates.append(g.elementwise(SUB, g.apply(DIV, places, half), 1))
    grid = emit.merge_axes(g, emit.move_axis(g, emit.concat(g, coordinates[::-1], 2), 2, 4), 2, 2)
    columns = g.apply(GridSample(), planes, grid)
    if mask:
        columns = g.apply(
            MUL, columns, emit.reshape(g, mask, (batch * groups, 1, cells, dims.volume(counts)))
        )
    columns = emit.reshape(g, columns, (batch, node["group"], -1, dims.volume(counts)))
    rows = emit.reshape(g, w, (1, node["group"], outputs // node["group"], -1))
    y = emit.reshape(g, g.apply(MatMul(), rows, columns), (batch, outputs, *counts))
    return g.apply(ADD, y, emit.unsqueeze(g, b, 0)) if b else y
