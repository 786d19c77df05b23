"""The registry `tract_onnx`."""

from nnefkit.registry.registry import Registry

REGISTRY = Registry("tract_onnx", [])
