"""Folds each batch norm into the weights and the bias of the layer before it."""

import numpy as np
from attrs import frozen

from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.values import Tensor
from nnefkit.quantization.retyper import Retyper
from nnefkit.quantization.weights import Use, find_uses
from nnefkit.quantization.wiring import Wiring
from nnefkit.registry.standard.convolution import Conv, Deconv
from nnefkit.registry.standard.normalizations import BatchNormalization
from nnefkit.registry.standard.products import Linear
from nnefkit.registry.standard.window_kernels import along


@frozen
class _Fold:
    """A batch norm as `gain * x + offset`, and the layer's bias with that applied."""

    use: Use
    gain: Array
    bias: Array


@frozen
class _Plan:
    wiring: Wiring
    by_norm: dict[Node, _Fold]
    by_root: dict[Tensor, _Fold]


def with_batch_norms_folded(graph: Graph, kept: set[Node]) -> Graph:
    wiring, folds = Wiring(graph), {}
    for use in find_uses(wiring):
        norm, *others = wiring.consumers[use.node.output] or [use.node]
        is_free = (
            not others and use.node.output not in wiring.outputs and not {norm, use.node} & kept
        )
        is_free = is_free and len(list(wiring.readers(use.source.root))) == 1
        if is_free and (fold := _fold(use, norm, wiring)):
            folds[norm] = fold
    by_root = {fold.use.source.root: fold for fold in folds.values()}
    return _Folder(graph, _Plan(wiring, folds, by_root)).run() if folds else graph


def _fold(use: Use, norm: Node, wiring: Wiring) -> _Fold | None:
    op, result = use.node.op, use.node.output.fact
    if not isinstance(norm.op, BatchNormalization) or norm.output.fact != result:
        return None
    is_dense = isinstance(op, Linear) and result.rank == 2 and use.index == 1
    if not (is_dense or isinstance(op, Conv | Deconv)) or use.channel is None or not use.bias:
        return None
    channels = use.weights.fact.shape[use.channel]
    if channels != result.shape[1] or norm.inputs[0] is not use.node.output:
        return None
    rows = []
    for tensor in (use.bias, *norm.inputs[1:]):
        items = wiring.value(tensor)
        is_filter_bias = tensor is use.bias and not is_dense
        if (
            items is None
            or items.size != 1
            and items.shape[1:2] != (items.size,)
            and not is_filter_bias
        ):
            return None
        rows.append(np.broadcast_to(items.ravel().astype(np.float64), dims.known([channels])))
    bias, mean, variance, offset, scale = rows
    with np.errstate(all="ignore"):
        gain = scale / np.sqrt(variance + norm.op.epsilon)
    return _Fold(use, gain, (bias - mean) * gain + offset) if np.isfinite(gain).all() else None


class _Folder(Retyper[_Plan]):
    def _results(self, node: Node) -> Tensor | tuple[Tensor, ...]:
        if len(node.outputs) == 1 and (fold := self.plan.by_root.get(node.output)):
            use = fold.use
            weights = self.plan.wiring.value(use.weights)
            assert weights is not None and use.channel is not None
            scaled = (weights * along(fold.gain, use.channel, weights.ndim)).astype(FLOAT32)
            return self.stored(node, Weight.of(use.source.as_root(scaled)))
        if fold := self.plan.by_norm.get(node):
            layer = fold.use.node
            self.origin = layer.origin
            bias = self.variable(fold.bias.astype(FLOAT32)[None], f"{self.stem}_bias")
            return self.apply(layer.op, *self.operands(layer)[:2], bias)
        return self.unchanged(node, self.operands(node))
