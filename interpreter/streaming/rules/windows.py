"""Sliding windows: remember the frames that windows share, pad the ends, apply the operation."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np
from attrs import evolve

from nnefkit.interpreter.streaming.pulser import Pulser, Result
from nnefkit.interpreter.streaming.rules.borders import bordered
from nnefkit.interpreter.streaming.rules.delay import (
    SIGNAL_AXIS,
    along,
    signal,
    through_windows,
    windows_over,
)
from nnefkit.interpreter.streaming.rules.framewise import framewise
from nnefkit.interpreter.streaming.timeline import Flow, Refusal, steps_in
from nnefkit.nnef import dims
from nnefkit.nnef.graph import Node, map_operands
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import DIV
from nnefkit.registry.standard.pooling import Box, Pool
from nnefkit.registry.standard.sampling import ArgmaxPool, IndexedMaxPool, MaxPool
from nnefkit.registry.standard.slicing import Pad
from nnefkit.registry.standard.windows import Window, Windowed
from nnefkit.registry.tract_core.fourier import Stft
from nnefkit.registry.tract_core.quantized import QuantizedConv


def windowed(g: Pulser, node: Node) -> Flow | list[Flow]:
    op = node.op
    assert isinstance(op, Windowed)
    if node.inputs[0] not in g.flows:
        raise Refusal("only its first operand can have a time axis")
    flow = g.flows[node.inputs[0]]
    windows = op.windows(*map_operands(lambda tensor: tensor.fact, node.operands))
    window = windows[flow.axis]
    if not isinstance(op, Pool) and flow.axis == 1:
        raise Refusal("its channels lie along the time axis")
    if (window.span, window.stride, window.before, window.after) == (1, 1, 0, 0):
        return framewise(g, node, _with_output_extent(g, node, op, flow, g.extent(flow.frames)))
    return (_reverse if op.is_reverse else _forward)(g, node, flow, windows)


def _forward(g: Pulser, node: Node, flow: Flow, windows: list[Window]) -> Flow:
    op: Any = node.op
    window, border = windows[flow.axis], getattr(op, "effective_border", op.border)
    frames, value = steps_in(flow.frames, window.stride), 0.0
    is_padded = (window.before, window.after) != (0, 0)
    ignores = is_padded and border == "ignore"
    if border not in ("constant", "ignore"):
        flow = bordered(g, flow, border, window.before, window.after)
        window = evolve(window, before=0, after=0)
    elif ignores and isinstance(op, MaxPool):
        value = _lowest(g, op, flow, window)
    elif ignores and not isinstance(op, Box):
        raise Refusal("it ignores a border along time")
    elif is_padded and isinstance(op, QuantizedConv):
        value = _zero_point(node)
    covered, delay = windows_over(g, flow, window, value)
    bare = _with_padding(op, windows, flow.axis, (0, 0))
    (result,) = g.applied(node, bare, {node.inputs[0]: covered})
    if ignores and isinstance(op, Box) and op.normalize:
        if result.fact.dtype.kind != "f":
            raise Refusal("it takes a mean of integers while ignoring a border along time")
        share = along(g, _share_inside(g, flow, window), flow.axis, result.fact.rank)
        result = g.apply(DIV, result, emit.cast(g, share, result.fact.dtype))
    return evolve(through_windows(g, flow, window), tensor=result, frames=frames, delay=delay)


def _zero_point(node: Node) -> float:
    """The code with which a quantized convolution pads its input."""
    names = [parameter.name for parameter in QuantizedConv.signature.operands]
    code = node.inputs[names.index("b0")].fact.value
    if code is None or code.size != 1:
        raise Refusal("the zero point of its input is no single constant")
    return float(code.item())


def _share_inside(g: Pulser, flow: Flow, window: Window) -> Tensor:
    """A signal that tells, for each window, what share of its cells lies on the sequence."""
    ones = evolve(flow, tensor=signal(g, g.extent(flow.frames), 1.0), axis=SIGNAL_AXIS)
    mean = Box(
        size=(1, 1, window.size),
        stride=(1, 1, window.stride),
        dilation=(1, 1, window.dilation),
        padding=((0, 0),) * 3,
        normalize=True,
    )
    return g.apply(mean, windows_over(g, ones, window)[0])


def _lowest(g: Pulser, op: MaxPool, flow: Flow, window: Window) -> float:
    """The value of a border that never wins, which is also that of a window wholly inside it."""
    dtype = flow.tensor.fact.dtype
    if not op.dialect.max_pool_ignores_padding or dtype.kind != "f":
        return -inf
    g.need_length(flow, window.dilation)
    widest = max(*g.time.values(window.before), *g.time.values(window.after))
    return float(np.finfo(dtype).min) if widest >= window.span else -inf


def _reverse(g: Pulser, node: Node, flow: Flow, windows: list[Window]) -> Flow:
    """A pulse's frames and those before them spread over a stretch, of which a part is complete."""
    op: Any = node.op
    window, axis = windows[flow.axis], flow.axis
    if op.border != "constant" and (op.border != "ignore" or op.normalize):
        raise Refusal(f"its border '{op.border}' would wrap around the ends of the sequence")
    stride, reach = window.stride, -(-window.span // window.stride)
    cropped = g.time.fixed(window.before, "its padding at the start")
    # Zeros go wherever a frame of the result has no input: under negative padding too.
    early = max(-(cropped // stride), 0)
    late = max(-((min(g.time.values(window.after)) + stride - window.span) // stride), 0)
    covered, delay = windows_over(g, flow, Window(reach, before=reach - 1 + early, after=late))
    surplus = window.span - stride
    if surplus < 0:  # the gap after the last window belongs to the pulse too
        one_more = tuple((0, int(i == axis)) for i in range(covered.fact.rank))
        covered, surplus = g.apply(Pad(padding=one_more), covered), window.span
    frames = flow.frames * stride
    inner = _with_padding(op, windows, axis, ((reach - 1) * stride, surplus))
    inner = _with_output_extent(g, node, inner, flow, g.extent(frames))
    (result,) = g.applied(node, inner, {node.inputs[0]: covered})
    flow = flow.reading(cropped - window.span + stride, cropped, repeats=stride)
    return evolve(flow, tensor=result, frames=frames, delay=(delay + early) * stride + cropped)


def _with_padding(op: Any, windows: Sequence[Window], axis: int, pair: tuple[int, int]) -> Any:
    """The operation with that padding on the time axis, and the others' spelt out."""
    first = 0 if isinstance(op, Pool) else 2
    padding = list(op.padding or [(window.before, window.after) for window in windows[first:]])
    padding[axis - first] = pair
    if symbols := dims.symbols_in(amount for amounts in padding for amount in amounts):
        raise Refusal(f"its padding depends on {', '.join(sorted(symbols))}; bind that first")
    return op.changed(padding=tuple(padding))


def _with_output_extent(g: Pulser, node: Node, op: Any, flow: Flow, extent: dims.Dim) -> Operation:
    shape = list(getattr(op, "output_shape", ()))
    index = flow.axis - node.output.fact.rank + len(shape)
    if shape and index >= 0:
        shape[index] = extent
        op = op.changed(output_shape=tuple(shape))
    return op  # type: ignore[no-any-return]


def max_pool_with_index(g: Pulser, node: Node) -> list[Result]:
    op, (input,) = node.op, node.inputs
    assert isinstance(op, IndexedMaxPool)
    fields: dict[str, Any] = op.geometry() | {"dialect": op.dialect}
    maxima = g.expanded(lambda: g.apply(MaxPool(**fields), input))
    if op.dialect.pool_index_in_plane:
        return [*maxima, Refusal("it needs an index that counts over the whole sequence")]
    try:
        return maxima + g.expanded(lambda: g.apply(ArgmaxPool(**fields), input))
    except Refusal:
        return [*maxima, Refusal("it needs an index in windows that ignore a border along time")]


def stft(g: Pulser, node: Node) -> Flow | list[Flow]:
    op, flow = node.op, g.flow(node.inputs[0])
    assert isinstance(op, Stft)
    if flow.axis != op.axis:
        return framewise(g, node)
    frames = steps_in(flow.frames, op.stride)
    covered, delay = windows_over(g, flow, Window(op.frame, op.stride))
    (result,) = g.applied(node, op, {node.inputs[0]: covered})
    return evolve(
        flow.reading(0, op.frame - 1, op.stride), tensor=result, frames=frames, delay=delay
    )
