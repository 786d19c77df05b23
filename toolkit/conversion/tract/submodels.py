"""A submodel that tract would refuse or compute differently is inlined, and converted in place."""

from collections.abc import Collection

from nnefkit.conversion.common import inlined
from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef.files import label_path
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.rewriting import Rule
from nnefkit.nnef.values import Tensor
from nnefkit.registry.tract_core.submodel import Submodel


def inlining(kept: Collection[str]) -> Rule:
    """The rule that inlines every submodel but those with the labels `kept`."""

    @rule("inline-submodel", Submodel, purpose="tract would refuse or misread the submodel")
    def inline(g: Converter, op: Submodel, inputs: list[Tensor]) -> list[Tensor] | None:
        return None if op.label in kept else inlined(g, op.body, inputs, op.label)

    return inline


def clashing(graph: Graph) -> set[str]:
    """The labels of the submodels that the graph around them keeps tract from running."""
    nodes = graph.own_nodes()
    paths = [label_path(label) for node in nodes for label in graph.library.stored(node.op)]
    # tract calls the node by its label, and any other after a name that it was assigned to.
    found, names = set(), set[str]()
    for node in nodes:
        if isinstance(node.op, Submodel):
            label = node.op.label
            is_taken = label in names or label.startswith(tuple(f"{name}_" for name in names))
            if is_taken or _is_given_other_types(node) or any(p.startswith(label) for p in paths):
                found.add(label)
            names.add(label)
        names.update(tensor.name for tensor in node.outputs if tensor.name)
    return found


def _is_given_other_types(node: Node) -> bool:
    assert isinstance(node.op, Submodel)
    return any(
        (a.fact.dtype, a.fact.quantization, a.fact.tdim, a.fact.shape)
        != (b.fact.dtype, b.fact.quantization, b.fact.tdim, b.fact.shape)
        for a, b in zip(node.inputs, node.op.body.inputs, strict=True)
    )
