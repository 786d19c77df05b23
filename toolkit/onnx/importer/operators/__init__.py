"""The rule of each ONNX operator. A module holds one family."""

from nnefkit.onnx.importer.operators import (
    activations,
    contrib,
    control_flow,
    elementwise,
    functions,
    generators,
    indexing,
    layout,
    normalizations,
    products,
    quantization,
    recurrent,
    reductions,
    regions,
    resizing,
    sequences,
    signals,
    slicing,
    windows,
)

_FAMILIES = (
    *(activations, contrib, control_flow, elementwise, functions, generators, indexing, layout),
    *(normalizations, products, quantization, recurrent, reductions, regions, resizing),
    *(sequences, signals, slicing, windows),
)
RULES = {(rule.domain, rule.op_type): rule for family in _FAMILIES for rule in family.RULES}
