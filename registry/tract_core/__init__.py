"""The registry `tract_core`."""

from nnefkit.registry.registry import Registry
from nnefkit.registry.tract_core import (
    activations,
    arrays,
    cells,
    einsum,
    elementwise,
    fourier,
    grid_sample,
    indexing,
    quantized,
    reductions,
    resize,
    scan,
    submodel,
    types,
)

_FAMILIES = (
    *(types, elementwise, activations, arrays, indexing, reductions, einsum, fourier),
    *(resize, grid_sample, scan, cells, submodel, quantized),
)
_NO_COMPLEX = "complex types need a special build of tract; keep the two parts on a last axis"
_WITHDRAWN = "tract itself has withdrawn it; pass the state through an input and an output"
_UNSUPPORTED = {
    "tract_core_complex_to_inner_dim": _NO_COMPLEX,
    "tract_core_inner_dim_to_complex": _NO_COMPLEX,
    "tract_core_load": _WITHDRAWN,
    "tract_core_store": _WITHDRAWN,
    "tract_core_force_eval": _WITHDRAWN,
    "tract_resource_get": "it reads files whose format only the embedding program knows",
}
REGISTRY = Registry(
    "tract_core", [op for family in _FAMILIES for op in family.OPERATIONS], _UNSUPPORTED
)
