"""Upsampling by a whole factor: each new frame lies between a few neighbours."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from nnefkit.interpreter.streaming.pulser import Pulser
from nnefkit.interpreter.streaming.rules.borders import bordered
from nnefkit.interpreter.streaming.rules.delay import windows_over
from nnefkit.interpreter.streaming.rules.framewise import framewise
from nnefkit.interpreter.streaming.timeline import Flow, Refusal
from nnefkit.nnef import dims
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.resizing import MultilinearUpsample
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.standard.windows import Window
from nnefkit.registry.tract_core.resize import Resize

_BY_LENGTH = "it places every frame by the length of the stream"
_NEIGHBOURS = {"nearest": 1, "linear": 1, "cubic": 2}
_PLAIN_REPEATS = {("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil")}


def multilinear_upsample(g: Pulser, node: Node) -> Flow | list[Flow]:
    op, flow = node.op, g.flow(node.inputs[0])
    assert isinstance(op, MultilinearUpsample)
    factor = op.steps[flow.axis]
    if factor == 1:
        return framewise(g, node)
    if op.method == "aligned":
        raise Refusal(_BY_LENGTH)
    return _upsampled(g, flow, factor, 1, op.border, lambda frames: g.apply(op, frames))


def resize(g: Pulser, node: Node) -> Flow:
    """`tract_core_resize` and `tract_onnx_resize`."""
    op: Any = node.op
    input, whole = node.inputs[0], node.output.fact
    flow = g.flow(input)
    factor = dims.exact_quotient(whole.shape[flow.axis], flow.length)
    if not isinstance(factor, int) or op.coord_transformer == "tf_crop_and_resize":
        raise Refusal("it does not multiply the length of the stream by a whole number")

    def resized(frames: Tensor) -> Tensor:
        if isinstance(op, Resize) and node.operands[1] is None:
            sizes = whole.with_extent(flow.axis, frames.fact.shape[flow.axis] * factor).shape
            return g.add(op, (frames, None, g.tensor(list(sizes)))).output
        return g.applied(node, op, {input: frames})[0]

    repeats = (op.coord_transformer, op.nearest_mode) in _PLAIN_REPEATS
    if factor == 1 or op.interpolator == "nearest" and repeats:
        return _upsampled(g, flow, factor, 0, "constant", resized)
    if op.coord_transformer == "align_corners":
        raise Refusal(_BY_LENGTH)
    if getattr(op, "exclude_outside", False):
        raise Refusal("it ignores a border along time")
    return _upsampled(g, flow, factor, _NEIGHBOURS[op.interpolator], "replicate", resized)


def _upsampled(
    g: Pulser, flow: Flow, factor: int, reach: int, border: str, apply: Callable[[Tensor], Tensor]
) -> Flow:
    """Upsample a pulse with `reach` neighbours on each side, and keep its own part."""
    window = Window(2 * reach + 1, before=reach, after=reach)
    # A new frame lies between two old ones, and reads `reach` of them on either side.
    ahead = reach * factor - factor // 2 if reach else 0
    around = flow.reading(ahead - max(2 * reach - 1, 0) * factor, ahead, repeats=factor)
    if border != "constant":
        flow, window = bordered(g, flow, border, reach, reach), Window(window.size)
    covered, delay = windows_over(g, flow, window)
    result, frames = apply(covered), flow.frames * factor
    if margin := reach * factor:
        end = margin + g.extent(frames)
        own = Slice(dialect=g.dialect, axes=(flow.axis,), begin=(margin,), end=(end,))
        result = g.apply(own, result)
    return evolve(around, tensor=result, frames=frames, delay=delay * factor)
