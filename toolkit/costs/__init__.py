"""What a graph needs, from its shapes alone: parameters, multiply-adds and bytes."""

from nnefkit.costs.by_layer import LayerCosts, costs_by_layer
from nnefkit.costs.counts import Costs, costs, parameters, spell_count, weight_bytes
from nnefkit.costs.memory import peak_bytes, state_bytes

__all__ = [
    "Costs",
    "LayerCosts",
    "costs",
    "costs_by_layer",
    "parameters",
    "peak_bytes",
    "spell_count",
    "state_bytes",
    "weight_bytes",
]
