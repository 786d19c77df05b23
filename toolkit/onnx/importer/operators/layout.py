"""Operators that give a tensor another shape or order, or join several."""

from collections.abc import Sequence

import numpy as np

from nnefkit.grammar.errors import require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import INT64, broadcast
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.rule import OnnxNode, Rules, positive_axes
from nnefkit.registry import emit
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.standard.shapes import Reshape, Tile

RULES = Rules()


@RULES.add("Shape", "expressions of symbols")
def shape(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    extents = g.shape(x)[node.get("start") : node.get("end")]
    g.shared.extents.update(dict.fromkeys(n for n in extents if not dims.at_least(n, 0)))
    return g.constant(np.array(extents, object))


@RULES.add("Size", "an expression of symbols")
def size(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    return g.constant(dims.volume(g.shape(x)), INT64)


@RULES.add("Reshape", "`reshape`")
def reshape(g: FromOnnx, node: OnnxNode, x: Tensor, shape: Tensor) -> Tensor:
    extents = g.extents(shape)
    if node.get("allowzero") and 0 in extents:
        return _reshaped(g, x, extents)
    op = Reshape(shape=tuple(extents))
    return x if op.reshaped(g.shape(x)) == g.shape(x) else g.apply(op, x)


def _reshaped(g: FromOnnx, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Here an extent of 0 means an empty axis."""
    if 0 not in shape:
        return emit.reshape(g, x, shape)
    require(not dims.differ(dims.volume(x.fact.shape), 0), f"{x.fact} is not empty")
    return g.broadcast_to(g.constant(0, x.fact.dtype), tuple(shape))


@RULES.add("Flatten", "`reshape`")
def flatten(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    shape, axis = g.shape(x), node["axis"]
    require(abs(axis) <= len(shape), f"there is no axis {axis} in {x.fact}")
    return _reshaped(g, x, [dims.volume(shape[:axis]), dims.volume(shape[axis:])])


@RULES.add("Squeeze", "`squeeze`")
def squeeze(g: FromOnnx, node: OnnxNode, x: Tensor, axes: Tensor | None = None) -> Tensor:
    given = node.integers(g, "axes", axes)
    if not given:
        # Which axes go, and so the rank, would otherwise depend on a symbol.
        g.fixed((n for n in g.shape(x) if not dims.differ(n, 1)), "without 'axes', the shape")
        given = [axis for axis, extent in enumerate(x.fact.shape) if extent == 1]
    return emit.squeeze(g, x, *sorted(positive_axes(given, x.fact.rank)))


@RULES.add("Unsqueeze", "`unsqueeze`")
def unsqueeze(g: FromOnnx, node: OnnxNode, x: Tensor, axes: Tensor | None = None) -> Tensor:
    given = node.integers(g, "axes", axes) or []
    return emit.unsqueeze(g, x, *sorted(positive_axes(given, x.fact.rank + len(given))))


@RULES.add("Transpose", "`transpose`")
def transpose(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    order = node.get("perm") or range(x.fact.rank)[::-1]
    require(len(order) == x.fact.rank, f"'perm' has {len(order)} items, but the input is {x.fact}")
    return emit.transpose(g, x, positive_axes(order, x.fact.rank))


@RULES.add("Concat", "`concat`")
def concat(g: FromOnnx, node: OnnxNode, *parts: Tensor) -> Tensor:
    # Runtimes pass over an empty vector, which exporters join to tensors of any rank.
    parts = tuple(part for part in parts if part.fact.shape != (0,)) or parts
    axis = node.axis(parts[0].fact.rank)
    kept = [part for part in parts if part.fact.shape[axis] != 0] or [parts[0]]
    return emit.concat(g, _with_equal_extents(g, kept, axis), axis)


def _with_equal_extents(g: FromOnnx, parts: list[Tensor], axis: int) -> list[Tensor]:
    """tract joins only extents that it can prove equal, so all parts take the simplest ones."""
    Concat(axis=axis).infer([part.fact for part in parts])
    if any(dims.UNKNOWN in part.fact.shape for part in parts):
        return parts
    columns = zip(*(part.fact.shape for part in parts), strict=True)
    common = [
        min(column, key=lambda n: (not isinstance(n, int), len(str(n)))) for column in columns
    ]
    return [
        g.broadcast_to(x, (*common[:axis], x.fact.shape[axis], *common[axis + 1 :])) for x in parts
    ]


@RULES.add("Expand", "`tract_core_broadcast`")
def expand(g: FromOnnx, node: OnnxNode, x: Tensor, shape: Tensor) -> Tensor:
    return g.broadcast_to(x, broadcast(g.shape(x)[::-1], tuple(g.extents(shape))[::-1])[::-1])


@RULES.add("Tile", "`tile`")
def tile(g: FromOnnx, node: OnnxNode, x: Tensor, repeats: Tensor) -> Tensor:
    counts = tuple(g.extents(repeats))
    return x if counts == (1,) * x.fact.rank else g.apply(Tile(repeats=counts), x)


@RULES.add("DepthToSpace", "`reshape`, `transpose`")
def depth_to_space(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    (batch, channels, height, width), block = g.shape(x), node["blocksize"]
    depth = channels // block**2
    modes = {
        "DCR": ((block, block, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, block, block), (0, 1, 4, 2, 5, 3)),
    }
    parts, order = node.choice("mode", modes, "DCR")
    blocks = emit.transpose(g, emit.merge_axes(g, x, 1, 1, *parts), order)
    return emit.reshape(g, blocks, (batch, depth, height * block, width * block))


@RULES.add("SpaceToDepth", "`reshape`, `transpose`")
def space_to_depth(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    (*_, height, width), block = g.shape(x), node["blocksize"]
    order = node.choice("mode", {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, "DCR")
    blocks = emit.merge_axes(g, x, 2, 2, height // block, block, width // block, block)
    return emit.merge_axes(g, emit.transpose(g, blocks, order), 1, 3)
