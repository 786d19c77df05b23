"""Chooses the 8-bit codes of weights, and the ranges of the activations that meet them.

Weights are symmetric, with a scale for each output channel. An activation has one scale and a zero
point, which span what the samples made of it.
"""

import numpy as np
from attrs import define, field, frozen

from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, Array, Quantization
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.quantization.samples import Sessions, observe
from nnefkit.quantization.weights import Use, with_own_weights
from nnefkit.quantization.wiring import Wiring

LOWEST, HIGHEST = -128, 127
LARGEST_BIAS = 2**30
"""In units of the sum, which is an int32 and needs room for the products too."""
_SMALLEST_SCALE = 2.0**-50
"""The product of two scales must still be a float32."""


@frozen
class Codes:
    """Weights in the layout of their root. `scales` broadcasts against `items`."""

    items: Array
    scales: Array


@define
class Int8Plan:
    """`ranges` holds the least and the greatest item of each layer's input."""

    wiring: Wiring
    uses: dict[Node, Use] = field(factory=dict)
    codes: dict[Tensor, Codes] = field(factory=dict)
    ranges: dict[Tensor, tuple[float, float]] = field(factory=dict)
    reasons: dict[Node, str] = field(factory=dict)

    def quantization(self, activation: Tensor) -> Quantization:
        """Zero is one of the levels, since padding needs it."""
        least, greatest = self.ranges[activation]
        scale = (greatest - least) / (HIGHEST - LOWEST) or 1.0
        scale = float(FLOAT32.type(max(scale, _SMALLEST_SCALE)))
        return Quantization(LOWEST - round(least / scale), scale)

    def scales(self, use: Use) -> Array:
        """The scale of each output channel."""
        codes = self.codes[use.source.root]
        scales = use.source.as_operand(np.broadcast_to(codes.scales, codes.items.shape))
        index = tuple(slice(None) if axis == use.channel else 0 for axis in range(scales.ndim))
        return np.array(scales[index], ndmin=1)

    def rounded(self, use: Use) -> Array:
        codes = self.codes[use.source.root]
        return use.source.as_operand(codes.items * codes.scales)

    def rounded_activation(self, use: Use, items: Array) -> Array:
        if use.is_embedding:
            return items
        levels = self.quantization(use.activation)
        codes = np.clip(np.rint(items / levels.scale) + levels.zero_point, LOWEST, HIGHEST)
        return np.asarray((codes - levels.zero_point) * levels.scale, items.dtype)

    def is_read_as_codes(self, tensor: Tensor) -> bool:
        """Whether only quantized layers read a tensor, so that no floats of it are needed."""
        readers = self.wiring.consumers[tensor]
        uses = [self.uses.get(node) for node in readers]
        is_activation = all(
            use and not use.is_embedding and use.activation is tensor and use.bias is not tensor
            for use in uses
        )
        return bool(readers) and is_activation and tensor not in self.wiring.outputs


def plan_int8(uses: list[Use], wiring: Wiring, sessions: Sessions) -> Int8Plan:
    plan = Int8Plan(wiring)
    uses = [use for use in uses if use.node.output.fact.dtype == FLOAT32]
    uses = [use for use in uses if use.is_embedding or use.activation.fact.dtype == FLOAT32]
    by_node = {use.node: use for use in uses}

    def widen_range(node: Node, operands: list[Array], results: list[Array]) -> None:
        use = by_node[node]
        items, (least, greatest) = operands[1 - use.index], plan.ranges.get(use.activation, (0, 0))
        bounds = float(items.min(initial=least)), float(items.max(initial=greatest))
        if np.isfinite(bounds).all():
            plan.ranges[use.activation] = bounds
        else:
            plan.reasons[node] = "its input is not finite on the samples"

    observe(wiring.graph, sessions, (u.node for u in uses if not u.is_embedding), widen_range)
    for use in uses:
        weights = wiring.value(use.weights)
        if weights is None or not np.isfinite(weights).all():
            plan.reasons[use.node] = "its weights are not finite"
        elif not use.is_embedding and plan.ranges.get(use.activation, (0, 0)) == (0, 0):
            plan.reasons.setdefault(use.node, "the samples give it no input but zeros")
    uses, shared = with_own_weights(
        [u for u in uses if u.node not in plan.reasons], wiring, _layout
    )
    plan.reasons |= shared
    plan.uses = {use.node: use for use in uses}
    groups: dict[Tensor, list[Use]] = {}
    for use in uses:
        groups.setdefault(use.source.root, []).append(use)
    for root, group in groups.items():
        plan.codes |= dict.fromkeys(wiring.aliases(root), _codes(group, plan))
    return plan


def constant_bias(use: Use, wiring: Wiring) -> Array | None:
    """A layer's bias for each output channel, if it has such a one."""
    items = wiring.value(use.bias) if use.bias else None
    if items is None or not np.isfinite(items).all():
        return None
    (channels,) = dims.known([1 if use.channel is None else use.weights.fact.shape[use.channel]])
    if items.size != 1 and use.subscripts:
        letter = "" if use.channel is None else use.subscripts.inputs[use.index][use.channel]
        axis = use.subscripts.output.index(letter)
        if not letter or items.shape[axis : axis + 1] != (items.size,):
            return None
    return np.broadcast_to(items.ravel(), channels) if items.size in (1, channels) else None


def _layout(use: Use) -> tuple[tuple[int, ...], bytes]:
    """Equal for the readers that divide the root into the same channels."""
    shape = dims.known(use.weights.fact.shape)
    extents = [n if axis == use.channel else 1 for axis, n in enumerate(shape)]
    channels = _on_root(use, np.arange(np.prod(extents), dtype=np.int32).reshape(extents))
    return channels.shape, channels.tobytes()


def _on_root(use: Use, by_channel: Array) -> Array:
    """Values for the channels, in the smallest shape that broadcasts against the root."""
    items = use.source.as_root(np.broadcast_to(by_channel, dims.known(use.weights.fact.shape)))
    for axis in range(items.ndim):
        first = items[(*[slice(None)] * axis, slice(1))]
        if not items.strides[axis] or (items == first).all():
            items = first
    return items


def _codes(group: list[Use], plan: Int8Plan) -> Codes:
    first = group[0]
    weights = plan.wiring.value(first.weights)
    assert weights is not None
    others = tuple(axis for axis in range(weights.ndim) if axis != first.channel)
    scales = np.abs(weights).max(others, keepdims=True) / HIGHEST
    for use in group:  # the weights of a dead channel are so small that its bias would overflow
        if not use.is_embedding and (bias := constant_bias(use, plan.wiring)) is not None:
            unit = plan.quantization(use.activation).scale * LARGEST_BIAS
            scales = np.maximum(scales, np.abs(bias).reshape(scales.shape) / unit)
    scales = np.maximum(scales, _SMALLEST_SCALE).astype(FLOAT32)
    items = np.rint(weights / scales).astype(np.int8)
    return Codes(first.source.as_root(items), _on_root(first, scales))
