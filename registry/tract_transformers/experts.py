"""`tract_moe_ffn`: a feed-forward block in which each token chooses some of several experts."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Array, Fact, require_float, widened
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.standard.unary import sigmoid
from nnefkit.registry.tract_core.activations import GELU_BEND, GELU_SLOPE
from nnefkit.registry.tract_core.operands import require_shape, require_volume
from nnefkit.registry.tract_core.reductions import TopK


@primitive("tract_moe_ffn")
class MixtureOfExperts(Primitive):
    """Each token sums activation(x @ w1) * (x @ w3) @ w2 over its `k` best experts.

    The scores are x @ wg', and `gate` says how they become weights. `w1` and `w3` are [experts,
    width, hidden], and `w2` is [experts, hidden, width]; the layout "linear" swaps their last
    axes. `act_limit` selects `tract_core_clamped_swiglu` in place of `activation`.
    """

    k: int
    activation: Literal["silu", "swiglu", "gelu", "relu"]
    gate: Literal["softmax_topk", "softmax_all", "sigmoid", "raw"]
    act_alpha: float | None = None
    act_limit: float | None = None
    expert_layout: Literal["canonical", "linear"] = "canonical"

    def infer(
        self,
        x: Fact,
        wg: Fact,
        w1: Fact,
        w2: Fact,
        w3: Fact | None,
        wg_bias: Fact | None,
        w1_bias: Fact | None,
        w3_bias: Fact | None,
        w2_bias: Fact | None,
    ) -> Fact:
        require_float(x, "x")
        require(x.rank in (2, 3), f"'x' must be [tokens, width] or have a batch too, but is {x}")
        require(w1.rank == 3, f"'w1' must hold a matrix for each expert, but is {w1}")
        order = -1 if self.expert_layout == "linear" else 1
        experts, width, hidden = w1.shape[0], x.shape[-1], w1.shape[1:][::order][1]
        require_shape(wg, (*([1] if wg.rank == 3 else []), experts, width), "wg")
        require_shape(w1, (experts, *(width, hidden)[::order]), "w1")
        require_shape(w2, (experts, *(hidden, width)[::order]), "w2")
        if w3 or w3_bias or self.activation == "swiglu" or self.act_limit is not None:
            require_shape(w3, w1.shape, "w3")
        biases = {"wg": (wg_bias, 1), "w1": (w1_bias, hidden), "w3": (w3_bias, hidden)}
        for name, (bias, length) in (biases | {"w2": (w2_bias, width)}).items():
            if bias:
                require_volume(bias, experts * length, f"{name}_bias")
        if self.k < 1 or dims.negative(experts - self.k):
            raise Error(f"'k' must be from 1 to {experts}, the number of experts", "argument")
        require(self.act_limit is None or self.act_limit > 0, "'act_limit' must be positive")
        return x

    def run(self, x: Array, wg: Array, w1: Array, w2: Array, w3: Any, *biases: Any) -> Array:
        wg_bias, w1_bias, w3_bias, w2_bias = biases
        tokens = widened(x).reshape(prod(x.shape[:-1]), x.shape[-1])
        scores = tokens @ widened(wg).reshape(wg.shape[-2:]).T
        weights, chosen = self._routes(scores if wg_bias is None else scores + wg_bias.ravel())
        total = np.zeros_like(tokens)
        for expert in np.unique(chosen):
            rows, ranks = np.nonzero(chosen == expert)
            gate = self._projected(tokens[rows], expert, w1, w1_bias)
            up = 1 if w3 is None else self._projected(tokens[rows], expert, w3, w3_bias)
            result = self._projected(self._activated(gate, up), expert, w2, w2_bias)
            total[rows] += result * weights[rows, ranks, None]
        return total.reshape(x.shape).astype(x.dtype, copy=False)

    def _routes(self, scores: Array) -> tuple[Array, Array]:
        """The weights and the indices of each token's experts."""
        best, chosen = TopK(axis=1, largest=True).run(scores, np.array(self.k))
        if self.gate == "softmax_all":
            return np.take_along_axis(Softmax().run(scores), chosen, 1), chosen
        if self.gate == "softmax_topk":
            return Softmax().run(best), chosen
        return sigmoid(best) if self.gate == "sigmoid" else best, chosen

    def _projected(self, rows: Array, expert: int, weights: Array, biases: Array | None) -> Any:
        matrix = widened(weights[expert])
        product = rows @ (matrix.T if self.expert_layout == "linear" else matrix)
        return product if biases is None else product + biases.reshape(len(weights), -1)[expert]

    def _activated(self, gate: Array, up: Any) -> Any:
        if (limit := self.act_limit) is not None:
            gate, alpha = np.minimum(gate, limit), 1 if self.act_alpha is None else self.act_alpha
            return (up.clip(-limit, limit) + 1) * gate * sigmoid(alpha * gate)
        if self.activation == "gelu":
            return up * gate / 2 * (1 + np.tanh(GELU_SLOPE * (gate + GELU_BEND * gate**3)))
        return up * (np.maximum(gate, 0) if self.activation == "relu" else gate * sigmoid(gate))

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        x, wg, w1, _, *rest = operands
        # `w3` has the shape of `w1`, which no bias can have unless the width is 1.
        matrices = 3 if rest and rest[0].shape == w1.shape else 2
        per_token = dims.volume(wg.shape) + self.k * matrices * dims.volume(w1.shape[1:])
        return dims.volume(x.shape[:-1]) * per_token


OPERATIONS: list[Entry] = [MixtureOfExperts]
