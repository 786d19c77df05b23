"""The registry `nnefkit_rnn`."""

from nnefkit.registry.registry import Registry

REGISTRY = Registry("nnefkit_rnn", [])
