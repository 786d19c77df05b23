"""The registry `nnefkit_activations`."""

from nnefkit.registry.registry import Registry

REGISTRY = Registry("nnefkit_activations", [])
