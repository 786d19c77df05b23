"""The registry `tract_transformers`."""

from nnefkit.registry.registry import Registry
from nnefkit.registry.tract_transformers import attention

REGISTRY = Registry("tract_transformers", attention.OPERATIONS)
