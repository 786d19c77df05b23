"""Entries of `graph.quant` that tract would give to the wrong tensor.

tract looks up every name that is assigned anywhere, even inside the fragments of its own library.
"""

from collections.abc import Collection
from typing import Any

from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef.dumper.entries import results_with_entries
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.rewriting import Rule
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.tract_core.types import TypedExternal, full_type_name

# The operations that are fragments to tract, by the names that they and their parts assign.
_ASSIGNING = {
    "y": (
        *("sqr", "rsqr", "log2", "clamp", "relu", "softabs", "softplus", "elu", "prelu", "moments"),
        *("rms_pool", "local_response_normalization", "local_variance_normalization"),
        *("local_contrast_normalization", "l2_normalization"),
    ),
    "output": (
        *("mean_reduce", "moments", "max_pool", "avg_pool", "rms_pool", "linear", "separable_conv"),
        *("separable_deconv", "local_response_normalization", "local_mean_normalization"),
        *("local_variance_normalization", "local_contrast_normalization", "l1_normalization"),
        *("l2_normalization", "batch_normalization"),
    ),
    "sigma": (
        *("local_response_normalization", "local_variance_normalization"),
        *("local_contrast_normalization", "l1_normalization", "l2_normalization"),
    ),
    "mean": ("moments", "local_mean_normalization", "local_contrast_normalization"),
    "variance": ("moments",),
    "index": ("max_pool",),
    "filtered": ("separable_conv", "separable_deconv"),
    "centered": ("local_contrast_normalization",),
}


def names_without_entry(graph: Graph) -> set[str]:
    """The names that tract would assign to some tensor which is not to be quantized."""
    nodes = graph.own_nodes()
    called = {unwrapped(node.op).name for node in nodes}
    names = {name for name, operations in _ASSIGNING.items() if not called.isdisjoint(operations)}
    return names | {t.name for t, entry in results_with_entries(graph, nodes) if not entry}


def clashing(graph: Graph) -> set[str]:
    """The names of the tensors whose entries would reach others too."""
    with_entries = {
        tensor.name
        for node in graph.own_nodes()
        if isinstance(node.op, Quantized) and node.op.dialect.quantizes_to_codes
        for tensor, entry in zip(node.outputs, node.op.entries, strict=False)
        if entry
    }
    return with_entries & names_without_entry(graph) if with_entries else set()


def spelling_out(names: Collection[str]) -> Rule:
    """The rule that puts these tensors' types into their statements, so that they need no entry."""

    @rule(
        "entry-name",
        Quantized,
        purpose="tract would apply its entry in graph.quant to another tensor of this name too",
    )
    def spell_out(g: Converter, op: Quantized, *operands: Any) -> Any:
        if not any(op.entries) or not any(tensor.name in names for tensor in g.visited.outputs):
            return None
        if op.is_input:
            fact = g.node.output.fact
            return g.apply(TypedExternal(datum_type=full_type_name(fact), shape=fact.shape))
        return op.expand(g, *operands)

    return spell_out
