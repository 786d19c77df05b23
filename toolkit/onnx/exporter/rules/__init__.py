"""The rules that lower each operation. The first that does not return None replaces a node."""

from typing import Any

from nnefkit.nnef.operation import Literal, Measure, Operation
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.onnx.exporter.rules import (
    activations,
    casts,
    constants,
    elementwise,
    images,
    indexing,
    layout,
    loops,
    products,
    quantized,
    reductions,
    signals,
    transformers,
    windows,
)
from nnefkit.registry.standard.sources import Copy


@lowering(Operation)
def expand(g: ToOnnx, op: Operation, *operands: Any) -> Any:
    if op.is_input or isinstance(op, Literal | Measure | Copy):
        return None
    if not op.implements("expand"):
        raise g.refusal("it has no counterpart there, and no expansion into other operations")
    return op.expand(g, *operands)


_FAMILIES = (
    *(constants, quantized, casts, elementwise, activations, layout, indexing, reductions),
    *(products, windows, images, signals, loops, transformers),
)
RULES = [*(rule for family in _FAMILIES for rule in family.RULES), expand]
