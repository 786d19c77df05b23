"""The rule of each ONNX operator. A module holds one family."""

from nnefkit.onnx.importer.operators import (
    activations,
    control_flow,
    elementwise,
    generators,
    indexing,
    layout,
    normalizations,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    slicing,
    windows,
)

_FAMILIES = (
    *(activations, control_flow, elementwise, generators, indexing, layout, normalizations),
    *(products, quantization, recurrent, reductions, resizing, slicing, windows),
)
RULES = {(rule.domain, rule.op_type): rule for family in _FAMILIES for rule in family.RULES}
