"""The registry `tract_core`."""

from nnefkit.registry.registry import Registry
from nnefkit.registry.tract_core import (
    activations,
    arrays,
    cells,
    einsum,
    elementwise,
    fourier,
    indexing,
    quantized,
    reductions,
    scan,
    submodel,
    types,
)

_FAMILIES = (
    *(types, elementwise, activations, arrays, indexing, reductions, einsum, fourier),
    *(scan, cells, submodel, quantized),
)
REGISTRY = Registry("tract_core", [op for family in _FAMILIES for op in family.OPERATIONS])
