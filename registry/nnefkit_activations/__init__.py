"""The registry `nnefkit_activations`."""

from nnefkit.registry.nnefkit_activations import activations
from nnefkit.registry.registry import Registry

REGISTRY = Registry("nnefkit_activations", activations.OPERATIONS)
