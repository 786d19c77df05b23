"""The registry `tract_transformers`."""

from nnefkit.registry.registry import Registry
from nnefkit.registry.tract_transformers import attention, caches, experts, linear_attention

_FAMILIES = (attention, caches, linear_attention, experts)
REGISTRY = Registry("tract_transformers", [op for family in _FAMILIES for op in family.OPERATIONS])
