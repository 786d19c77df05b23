"""The blocks of language models that have no expansion: experts, and gated delta networks."""

from typing import Any

import numpy as np

from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, DType
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.nnefkit_rnn.formulas import Wire
from nnefkit.registry.standard.activations import Relu, Silu, Softmax
from nnefkit.registry.standard.binary import ADD, DIV, MUL
from nnefkit.registry.standard.convolution import Conv
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.unary import EXP, SIGMOID, SQR, SQRT
from nnefkit.registry.tract_core.activations import ClampedSwiglu, GeluApprox
from nnefkit.registry.tract_core.indexing import GatherElements, ScatterElements
from nnefkit.registry.tract_core.reductions import TopK
from nnefkit.registry.tract_transformers.experts import MixtureOfExperts
from nnefkit.registry.tract_transformers.linear_attention import (
    NORM_EPSILON,
    CausalConv1dUpdate,
    GdnRecurrent,
)
from nnefkit.rewrites.expand_rnn import Loop, Wires


def _in_one_type(g: ToOnnx, *operands: Tensor | None) -> list[Any]:
    dtype: DType = np.result_type(FLOAT32, *(t.fact.dtype for t in operands if t))
    return [tensor and emit.cast(g, tensor, dtype) for tensor in operands]


@lowering(MixtureOfExperts)
def experts(g: ToOnnx, op: MixtureOfExperts, *operands: Tensor | None) -> Tensor:
    """Every expert sees every token, and those that a token did not choose weigh nothing."""
    x, wg, w1, w2, w3, wg_bias, w1_bias, w3_bias, w2_bias = _in_one_type(g, *operands)
    fact, count = g.node.output.fact, w1.fact.shape[0]
    tokens = g.reshape(x, (1, dims.volume(fact.shape[:-1]), fact.shape[-1]))

    def projected(rows: Tensor, weights: Tensor, bias: Tensor | None, transposed: bool) -> Tensor:
        product = g.apply(MatMul(transposeB=transposed), rows, weights)
        stacks, _, width = product.fact.shape
        return g.apply(ADD, product, g.reshape(bias, (stacks, 1, width))) if bias else product

    scores = projected(tokens, emit.to_rank(g, wg, 3), wg_bias, transposed=True)
    weights, chosen = g.apply_all(TopK(axis=2, largest=True), scores, op.k)
    if op.gate == "softmax_all":
        weights = g.apply(GatherElements(axis=2), g.apply(Softmax(axes=(2,)), scores), chosen)
    elif op.gate != "raw":
        weights = g.apply(SIGMOID if op.gate == "sigmoid" else Softmax(axes=(2,)), weights)
    nothing = g.filled((1, tokens.fact.shape[1], count), g.number(0, x))
    routed = g.apply(ScatterElements(axis=2), nothing, chosen, weights)
    shares = emit.transpose(g, routed, (2, 1, 0))

    is_linear = op.expert_layout == "linear"
    gate = projected(tokens, w1, w1_bias, is_linear)
    up = w3 and projected(tokens, w3, w3_bias, is_linear)
    if op.act_limit is not None:
        alpha = 1.0 if op.act_alpha is None else op.act_alpha
        hidden = g.apply(ClampedSwiglu(alpha=alpha, limit=op.act_limit), gate, up)
    else:
        others = {"gelu": GeluApprox(fast_impl=False), "relu": Relu()}
        hidden = g.apply(others.get(op.activation, Silu()), gate)
        hidden = g.apply(MUL, hidden, up) if up else hidden
    results = projected(emit.cast(g, hidden, x.fact.dtype), w2, w2_bias, is_linear)
    return g.reshape(g.apply(SumReduce(axes=(0,)), g.apply(MUL, results, shares)), fact.shape)


@lowering(CausalConv1dUpdate)
def causal_conv(g: ToOnnx, op: CausalConv1dUpdate, *operands: Tensor) -> list[Tensor]:
    input, weight, state = _in_one_type(g, *operands)
    (_, channels, time), (taps,) = input.fact.shape, g.fixed(weight.fact.shape[-1:])
    frames, filter = emit.concat(g, [state, input], 2), g.reshape(weight, (channels, 1, taps))
    # The first window lies wholly on the state, and belongs to the run before.
    sums = g.apply(Conv(padding=((0, 0),), groups=0), frames, filter, 0.0)
    output = g.apply(Silu(), emit.slice_axis(g, sums, 2, 1, time + 1))
    return [output, emit.slice_axis(g, frames, 2, time, time + taps)]


@lowering(GdnRecurrent)
def gated_delta(g: ToOnnx, op: GdnRecurrent, *operands: Tensor) -> list[Tensor]:
    query, key, value, log_decay, beta, memory = _in_one_type(g, *operands)
    batch, time, heads, width = value.fact.shape

    def by_step(tensor: Tensor, last: dims.Dim) -> Wire:
        return Wire(g, emit.transpose(g, g.reshape(tensor, (batch, time, heads, 1, last)), (1, 0)))

    def unit_rows(rows: Tensor) -> Wire:
        power = g.apply(ADD, g.apply(SumReduce(axes=(3,)), g.apply(SQR, rows)), NORM_EPSILON)
        shared = rows.fact.shape[2]
        units = emit.unsqueeze(g, g.apply(DIV, rows, g.apply(SQRT, power)), 3)
        return by_step(g.filled((batch, time, shared, heads // shared, width), units), width)

    def step(t: Wires) -> Wires:
        k, faded = t["key"], t["previous"] * t["decay"]
        error = t["rate"] * (t["value"] - k.combine(MatMul(), k, faded))
        updated = faded + k.combine(MatMul(transposeA=True), k, error)
        return {"memory": updated, "read": k.combine(MatMul(), t["query"], updated)}

    sequences = {"query": unit_rows(query), "key": unit_rows(key), "value": by_step(value, width)}
    sequences |= {"decay": by_step(g.apply(EXP, log_decay), 1), "rate": by_step(beta, 1)}
    states = {"previous": Wire(g, memory).of_rank(5)}
    loop = Loop("gated_delta_step", step, sequences, states, fixed={}, carried=["memory"])
    read, last = (wire.tensor for wire in loop.build(g, every=["read"], last=["memory"]))
    output = emit.squeeze(g, emit.transpose(g, read, (1, 0)), 3)
    root = g.apply(SQRT, emit.cast(g, g.integers(width), output.fact.dtype))
    return [g.apply(DIV, output, root), emit.squeeze(g, last, 0)]


RULES = [experts, causal_conv, gated_delta]
