"""Sequences of tensors, which exist only during the import: their lengths must be known."""

from nnefkit.grammar.errors import require
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef.facts import INT64
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.operators.slicing import parts
from nnefkit.onnx.importer.rule import OnnxNode, Rules
from nnefkit.registry import emit

RULES = Rules()
_BECOMES = "nothing; the length must be known"


def _position(g: FromOnnx, position: Tensor, length: int) -> int:
    index = int(g.value(position, "the position").item())
    require(-length <= index < length, f"there is no item {index} among {length}", "value")
    return index % length


@RULES.add("SequenceEmpty SequenceConstruct", _BECOMES)
def construct(g: FromOnnx, node: OnnxNode, *items: Tensor) -> list[list[Tensor]]:
    return [list(items)]


@RULES.add("SequenceInsert", _BECOMES)
def insert(
    g: FromOnnx, node: OnnxNode, items: list[Tensor], x: Tensor, position: Tensor | None = None
) -> list[list[Tensor]]:
    at_end = position is None or g.value(position, "the position").item() == len(items)
    index = len(items) if at_end or position is None else _position(g, position, len(items))
    return [[*items[:index], x, *items[index:]]]


@RULES.add("SequenceErase", _BECOMES)
def erase(
    g: FromOnnx, node: OnnxNode, items: list[Tensor], position: Tensor | None = None
) -> list[list[Tensor]]:
    index = _position(g, position or g.constant(-1), len(items))
    return [[*items[:index], *items[index + 1 :]]]


@RULES.add("SequenceAt", _BECOMES)
def at(g: FromOnnx, node: OnnxNode, items: list[Tensor], position: Tensor) -> list[Tensor]:
    return [items[_position(g, position, len(items))]]


@RULES.add("SequenceLength", _BECOMES)
def length(g: FromOnnx, node: OnnxNode, items: list[Tensor]) -> Tensor:
    return g.constant(len(items), INT64)


@RULES.add("SplitToSequence", "`slice`")
def split(
    g: FromOnnx, node: OnnxNode, x: Tensor, sizes: Tensor | None = None
) -> list[list[Tensor]]:
    axis = node.axis(x.fact.rank)
    if sizes and sizes.fact.rank:
        return [parts(g, x, axis, g.extents(sizes))]
    size = int(g.value(sizes, "'split'")) if sizes else 1
    (extent,) = g.fixed([g.shape(x)[axis]], "the number of parts")
    if extent > size * current_limits().expansion:
        raise past_limit("expansion", f"an axis of {extent:,} items is split into too many parts")
    items = parts(g, x, axis, [min(size, extent - start) for start in range(0, extent, size)])
    return [items if sizes or node["keepdims"] else [emit.squeeze(g, item, axis) for item in items]]


@RULES.add("ConcatFromSequence", "`concat`")
def concat(g: FromOnnx, node: OnnxNode, items: list[Tensor]) -> Tensor:
    axis = node.axis(items[0].fact.rank + node["new_axis"])
    return emit.concat(
        g, [emit.unsqueeze(g, x, axis) for x in items] if node["new_axis"] else items, axis
    )
