"""Finds attention, whether it is one call or a product, a softmax and another product."""

import numpy as np

from nnefkit.interpreter.kernels.attention import FEWEST_QUERIES, Attention
from nnefkit.interpreter.passes.activations import scaled
from nnefkit.interpreter.passes.simplify import reshaped, transposed
from nnefkit.interpreter.program import Program, Rules, inner, may_be_large
from nnefkit.nnef import dims, patterns
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import BOOL, FLOAT32
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.standard.binary import ADD, Select
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.tract_transformers.attention import Sdpa

_PRODUCT = inner(MatMul, "q", "k", name="node")
_WEIGHTS = inner(
    Softmax,
    patterns.either(inner(ADD, "scores", "mask", commutes=True), "scores"),
    where=lambda node: node.op == Softmax(axes=(node.output.fact.rank - 1,)),
)


def _pays(q: Tensor, keys: Dim) -> bool:
    *heads, queries, _ = q.fact.shape
    is_large = dims.at_least(queries, FEWEST_QUERIES) is not False
    return is_large and may_be_large((*heads, queries, keys)) and q.fact.dtype == FLOAT32


def _spelt_out(program: Program, node: Node) -> Node | None:
    if node.op != MatMul():
        return None
    weights, v = node.inputs
    rank = weights.fact.rank
    for found in patterns.matches(program, _WEIGHTS, weights):
        scores, scaling = scaled(program, found["scores"])
        product = patterns.match(program, _PRODUCT, scores)
        if not product or scores.fact != weights.fact:
            continue
        q, k, op = product["q"], product["k"], product["node"].op
        mask = [found["mask"]] if "mask" in found else []
        stacks = {tensor.fact.shape[:-2] for tensor in (q, k, v)}
        if op.transposeA or len(stacks) > 1 or not _pays(q, v.fact.shape[-2]):
            continue
        if not op.transposeB:
            k = transposed(program, k, [*range(rank - 2), rank - 1, rank - 2])
        mask = [reshaped(program, m, (*m.fact.shape, *[1] * rank)[:rank]) for m in mask]
        return program.replacing(node, Attention(scaling=scaling), q, k, v, *mask)
    return None


def _sdpa(program: Program, node: Node) -> Node | None:
    op = node.op
    if type(op) is not Sdpa or op.acc_datum_type.lower() == "f64":
        return None
    q, k, v, *masks = node.inputs
    width, keys, rank = q.fact.shape[-1], k.fact.shape[-2], q.fact.rank
    if not isinstance(width, int):
        return None
    if not _pays(q, keys) or any(t.fact.dtype != FLOAT32 for t in (k, v)):
        return None
    if any(mask.fact.dtype not in (BOOL, FLOAT32) or mask.fact.rank > rank for mask in masks):
        return None
    masks = [reshaped(program, m, (*[1] * rank, *m.fact.shape)[-rank:]) for m in masks]
    if masks and masks[0].fact.dtype == BOOL:
        sides = (program.constant(np.array(added, FLOAT32)) for added in (0, -np.inf))
        masks = [program.apply(Select(), masks[0].fact.shape, masks[0], *sides, dtype=FLOAT32)]
    scale = width**-0.5 if op.scale is None else op.scale
    fused = Attention(query_scale=scale, is_causal=op.is_causal, blind_is_zero=True)
    return program.replacing(node, fused, q, k, v, *masks)


RULES: Rules = {MatMul.name: [_spelt_out], Sdpa.name: [_sdpa]}
