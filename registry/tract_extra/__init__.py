"""The registry `tract_extra`."""

from nnefkit.registry.registry import Registry
from nnefkit.registry.tract_extra import exp_norms

REGISTRY = Registry("tract_extra", exp_norms.OPERATIONS)
