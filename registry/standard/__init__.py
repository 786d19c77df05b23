"""The operations of the NNEF specification, and the few that both tract and Khronos's tools know
besides.
"""

from nnefkit.registry.registry import Registry
from nnefkit.registry.standard import (
    activations,
    binary,
    convolution,
    joining,
    normalizations,
    pooling,
    products,
    quantization,
    reductions,
    regions,
    resizing,
    sampling,
    shapes,
    slicing,
    sources,
    unary,
)

_FAMILIES = (
    sources,
    unary,
    binary,
    activations,
    reductions,
    shapes,
    joining,
    slicing,
    products,
    convolution,
    pooling,
    sampling,
    resizing,
    regions,
    normalizations,
    quantization,
)
REGISTRY = Registry("standard", [op for family in _FAMILIES for op in family.OPERATIONS])
