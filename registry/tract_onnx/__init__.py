"""The registry `tract_onnx`."""

from nnefkit.registry.registry import Registry
from nnefkit.registry.tract_onnx import classical, images, randomness, selection

_FAMILIES = (images, selection, randomness, classical)
REGISTRY = Registry("tract_onnx", [op for family in _FAMILIES for op in family.OPERATIONS])
