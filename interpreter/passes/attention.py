"""Finds attention, whether it is one call or a product, a softmax and another product."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnefkit.interpreter.kernels.attention import Attention
from nnefkit.interpreter.kernels.elementwise import FEWEST_ITEMS
from nnefkit.interpreter.passes.activations import scaled
from nnefkit.interpreter.passes.simplify import reshaped, transposed
from nnefkit.interpreter.program import Program, Rules, inner, shape_of
from nnefkit.nnef import patterns
from nnefkit.nnef.facts import BOOL, FLOAT32, Array
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.standard.binary import ADD, Select
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.tract_transformers.attention import Sdpa

_FEWEST_QUERIES = 8


_PRODUCT = inner(MatMul, "q", "k", name="node")
_WEIGHTS = inner(
    Softmax,
    patterns.either(inner(ADD, "scores", "mask", commutes=True), "scores"),
    where=lambda node: node.op == Softmax(axes=(node.output.fact.rank - 1,)),
)


def _pays(q: Tensor, keys: int) -> bool:
    *heads, queries, _ = shape_of(q)
    is_large = queries >= _FEWEST_QUERIES and prod(heads) * queries * keys >= FEWEST_ITEMS
    return is_large and q.fact.dtype == FLOAT32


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
        stacks = {shape_of(tensor)[:-2] for tensor in (q, k, v)}
        if op.transposeA or len(stacks) > 1 or not _pays(q, shape_of(v)[-2]):
            continue
        if not op.transposeB:
            k = transposed(program, k, [*range(rank - 2), rank - 1, rank - 2])
        mask = [reshaped(program, m, (*shape_of(m), *[1] * rank)[:rank]) for m in mask]
        return program.replacing(node, Attention(scaling=scaling), q, k, v, *mask)
    return None


def _sdpa(program: Program, node: Node) -> Node | None:
    op = node.op
    if type(op) is not Sdpa or op.acc_datum_type.lower() == "f64":
        return None
    q, k, v, *masks = node.inputs
    (queries, width), keys, rank = shape_of(q)[-2:], shape_of(k)[-2], q.fact.rank
    scale = width**-0.5 if op.scale is None else op.scale
    if not _pays(q, keys) or any(t.fact.dtype != FLOAT32 for t in (k, v)):
        return None
    if any(mask.fact.dtype not in (BOOL, FLOAT32) or mask.fact.rank > rank for mask in masks):
        return None
    if op.is_causal:
        masks = [program.constant(_causal_mask(queries, keys))]
    masks = [reshaped(program, m, (*[1] * rank, *shape_of(m))[-rank:]) for m in masks]
    if masks and masks[0].fact.dtype == BOOL:
        sides = (program.constant(np.array(added, FLOAT32)) for added in (0, -np.inf))
        masks = [program.apply(Select(), shape_of(masks[0]), masks[0], *sides, dtype=FLOAT32)]
    return program.replacing(
        node, Attention(query_scale=scale, blind_is_zero=True), q, k, v, *masks
    )


def _causal_mask(queries: int, keys: int) -> Array:
    """It depends only on the distance from key to query, so it is a view of one line."""
    line = np.zeros(queries + keys - 1, FLOAT32)
    line[: queries - 1] = -np.inf
    return sliding_window_view(line, queries)[::-1].T


RULES: Rules = {MatMul.name: [_spelt_out], Sdpa.name: [_sdpa]}
