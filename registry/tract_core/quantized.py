"""Products and convolutions on quantized integers."""

from nnefkit.registry.registry import Entry

OPERATIONS: list[Entry] = []
