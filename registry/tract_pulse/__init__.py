"""The registry `tract_pulse`."""

from nnefkit.registry.registry import Registry

REGISTRY = Registry("tract_pulse", [])
