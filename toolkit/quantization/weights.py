"""Finds the convolutions, products and embeddings of a graph, each with its weights."""

from collections.abc import Callable, Hashable
from typing import Any

from attrs import frozen

from nnefkit.nnef.builder import expansion_of
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Nested, Operation
from nnefkit.nnef.rewriting import Rewriter, Rule, rewrite
from nnefkit.nnef.values import Tensor
from nnefkit.quantization.wiring import Source, Wiring, is_constant
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.standard.convolution import Deconv, Filtering
from nnefkit.registry.standard.products import Linear, MatMul
from nnefkit.registry.standard.slicing import Gather
from nnefkit.registry.tract_core.einsum import Subscripts, product_subscripts
from nnefkit.registry.tract_core.indexing import TractGather


@frozen
class Use:
    """A node that reads weights as its operand number `index`.

    `channel` is the weights' axis of output channels, or of an embedding's rows; None if there is
    only one. A product has `subscripts`, which follow the order of its operands.
    """

    node: Node
    index: int
    source: Source
    channel: int | None
    subscripts: Subscripts | None = None

    @property
    def weights(self) -> Tensor:
        return self.node.inputs[self.index]

    @property
    def activation(self) -> Tensor:
        """For an embedding, the indices."""
        return self.node.inputs[1 - self.index]

    @property
    def is_embedding(self) -> bool:
        return isinstance(self.node.op, Gather | TractGather)

    @property
    def bias(self) -> Tensor | None:
        return self.node.inputs[2] if len(self.node.inputs) > 2 else None


def find_uses(wiring: Wiring) -> list[Use]:
    return [use for node in wiring.nodes if (use := _use(node, wiring))]


def _use(node: Node, wiring: Wiring) -> Use | None:
    op, inputs = node.op, node.inputs
    if is_constant(node) or len(inputs) < 2 or any(t.fact.quantization for t in inputs):
        return None
    index = int(not inputs[0].fact.constant)
    weights, source = inputs[index].fact, wiring.source(inputs[index])
    is_layer = op.is_product or op.moves_data or isinstance(op, Filtering)
    if not is_layer or not wiring.is_weight(source.root):
        return None
    if isinstance(op, Gather | TractGather):
        is_table = not index and not op.axis and weights.rank == 2
        return Use(node, 0, source, 0) if is_table else None
    if isinstance(op, Filtering):
        inputs_first = isinstance(op, Deconv) and not op.dialect.deconv_outputs_first
        return Use(node, 1, source, int(inputs_first)) if index else None
    subscripts = product_subscripts(
        MatMul(transposeB=True) if isinstance(op, Linear) else op, weights.rank
    )
    if subscripts is None or len(subscripts.inputs) != 2 or inputs[1 - index].fact.constant:
        return None
    own, other = subscripts.inputs[index], subscripts.inputs[1 - index]
    if len(set(own)) < len(own):
        return None
    kept = [i for i, letter in enumerate(own) if letter in subscripts.output]
    outputs = [i for i in kept if own[i] not in other and weights.shape[i] != 1]
    return Use(node, index, source, outputs[-1] if outputs else None, subscripts)


def with_own_weights(
    uses: list[Use], wiring: Wiring, layout: Callable[[Use], Hashable]
) -> tuple[list[Use], dict[Node, str]]:
    """The uses whose weights can be replaced for all readers, and why the others' cannot.

    That takes readers which are all among `uses`, and of one `layout`.
    """
    by_reader = {(use.node, use.weights): use for use in uses}
    by_root: dict[Tensor, list[Use]] = {}
    for use in uses:
        by_root.setdefault(use.source.root, []).append(use)
    chosen, reasons = list[Use](), dict[Node, str]()
    for root, group in by_root.items():
        others = [
            node for node, operand in wiring.readers(root) if (node, operand) not in by_reader
        ]
        if others:
            reader = f"'{others[0].output.name}'" if others[0] else "an output"
            reason = f"it shares its weights with {reader}, which needs them in float32"
        elif len(group) > 1 and len(set(map(layout, group))) > 1:
            reason = "it shares its weights with a layer that reads them along another axis"
        else:
            chosen += group
            continue
        reasons |= dict.fromkeys((use.node for use in group), reason)
    return chosen, reasons


def with_products_exposed(graph: Graph, kept: set[Node]) -> Graph:
    """Compounds that multiply by weights inside, such as a GRU, give way to their expansions."""
    kept_origins = {id(node.origin) for node in kept}

    def expand(g: Rewriter, node: Node) -> Any:
        op, facts = node.op, [tensor.fact for tensor in node.inputs]
        if isinstance(op, Linear) or id(node.origin) in kept_origins or not op.implements("expand"):
            return None
        has_weights = any(f.constant and f.rank > 1 and f.dtype == FLOAT32 for f in facts)
        if not has_weights or is_constant(node) or isinstance(op, Quantized):
            return None
        inner = expansion_of(op, node.operands, g.library)[0]
        return op.expand(g, *node.operands) if any(map(_has_weights, inner)) else None

    exposed = rewrite(graph, [Rule("expose-products", (Operation,), expand)], repeat=True)
    return exposed.graph if exposed.changed else graph


def _has_weights(node: Node) -> bool:
    if isinstance(node.op, Nested):
        return any(map(_has_weights, node.op.body.nodes))
    is_layer = node.op.is_product or isinstance(node.op, Filtering)
    return is_layer and any(tensor.fact.constant for tensor in node.inputs[:2])
