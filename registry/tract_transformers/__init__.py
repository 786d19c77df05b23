"""The registry `tract_transformers`."""

from nnefkit.registry.registry import Registry

REGISTRY = Registry("tract_transformers", [])
