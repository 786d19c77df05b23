"""The registry `tract_extra`."""

from nnefkit.registry.registry import Registry

REGISTRY = Registry("tract_extra", [])
