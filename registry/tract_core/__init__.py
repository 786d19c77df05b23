"""The registry `tract_core`."""

from nnefkit.registry.registry import Registry
from nnefkit.registry.tract_core import quantized, scan, types

_FAMILIES = (types, scan, quantized)
REGISTRY = Registry("tract_core", [op for family in _FAMILIES for op in family.OPERATIONS])
