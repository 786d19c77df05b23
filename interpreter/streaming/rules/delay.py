"""What rules build with: delay lines, and frames put around a sequence."""

from collections.abc import Sequence

from attrs import evolve

from nnefkit.interpreter.streaming.pulser import Pulser
from nnefkit.interpreter.streaming.timeline import Flow, Refusal
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.shapes import Reshape, Tile
from nnefkit.registry.standard.windows import Window
from nnefkit.registry.tract_core.types import (
    QuantizedCast,
    TypedCast,
    datum_type_name,
    full_type_name,
)
from nnefkit.registry.tract_pulse.delay import Delay
from nnefkit.registry.tract_pulse.padding import PulsePad

NEVER = 2**60
"""A position that no stream reaches."""
SIGNAL_AXIS = 2
"""Signals have the shape [1, 1, frames], on which tract too can slide a window."""


def remembered(g: Pulser, flow: Flow, overlap: int, delay: int = 0) -> Tensor:
    """A flow's frames, `delay` late, after the `overlap` frames that went before them."""
    if not (delay or overlap):
        return flow.tensor
    return g.apply(Delay(axis=flow.axis, delay=delay, overlap=overlap), _plain(g, flow.tensor))


def delayed(g: Pulser, flow: Flow, count: int) -> Flow:
    return evolve(flow, tensor=remembered(g, flow, 0, count), delay=flow.delay + count)


def settled(g: Pulser, flow: Flow) -> Flow:
    """Delayed so that no frame past the sequence's end comes before that end is known."""
    return delayed(g, flow, g.time.overshoot(flow))


def aligned(g: Pulser, flows: Sequence[Flow]) -> list[Flow]:
    """Sequences of one length, delayed to the latest of them."""
    first = flows[0]
    for flow in flows:
        if flow.frames != first.frames or dims.differ(flow.length, first.length):
            raise Refusal(f"its operands have the lengths {first.length} and {flow.length}")
        if flow.length != first.length:  # one frame would broadcast, where more must match
            g.need_length(flow, 2)
            g.need_length(first, 2)
    latest = max(flow.delay for flow in flows)
    return [delayed(g, flow, latest - flow.delay) for flow in flows]


def window_delay(g: Pulser, flow: Flow, window: Window) -> int:
    """The least number of windows that come before the sequence's first."""
    before = g.time.fixed(window.before, "its padding at the start")
    wait = g.time.overshoot(flow) if max(g.time.values(window.after)) > 0 else 0
    overlap = max(window.span - window.stride, 0)
    return max(-(-(flow.delay + wait + overlap - before) // window.stride), 0)


def windows_over(
    g: Pulser, flow: Flow, window: Window, value: float = 0.0, least_delay: int = 0
) -> tuple[Tensor, int]:
    """The frames that a pulse's windows cover, with `value` around the sequence.

    Also gives the number of windows that come before the sequence's first.
    """
    before = g.time.fixed(window.before, "its padding at the start")
    after = max(*g.time.values(window.after), 0)
    overlap = max(window.span - window.stride, 0)
    delay = max(window_delay(g, flow, window), least_delay)
    wait = delay * window.stride + before - overlap - flow.delay
    begin, covered = flow.delay + wait + overlap, remembered(g, flow, overlap, wait)
    if before > 0 or after:
        border = PulsePad(
            axis=flow.axis,
            before=max(before, 0),
            after=after,
            begin_input=begin,
            end_input=begin + flow.length,
            border="constant",
            value=value,
            overlap=overlap,
        )
        covered = _padded(g, covered, border)
    return covered, delay


def through_windows(g: Pulser, flow: Flow, window: Window) -> Flow:
    """The flow with a note that each new frame reads one window of it."""
    first = -g.time.fixed(window.before, "its padding at the start")
    return flow.reading(first, first + window.span - 1, window.stride)


def surrounded(g: Pulser, flow: Flow, value: float, after: int = NEVER) -> Flow:
    """With `value` in all frames before the sequence, and in `after` frames behind it."""
    flow = settled(g, flow) if after else flow
    return flow.holding(windows_over(g, flow, Window(before=flow.delay, after=after), value)[0])


def signal(g: Pulser, extent: Dim, value: float) -> Tensor:
    """Frames of one value."""
    return g.apply(Tile(repeats=(1, 1, extent)), g.apply(Reshape(shape=(1, 1, 1)), value))


def along(g: Pulser, frames: Tensor, axis: int, rank: int) -> Tensor:
    """A signal in the shape that broadcasts along an axis."""
    shape = tuple(frames.fact.shape[SIGNAL_AXIS] if i == axis else 1 for i in range(rank))
    return frames if shape == frames.fact.shape else g.apply(Reshape(shape=shape), frames)


def _padded(g: Pulser, frames: Tensor, border: PulsePad) -> Tensor:
    """Of quantized frames, the codes are padded."""
    fact = frames.fact
    if not fact.quantization:
        return g.apply(border, _plain(g, frames))
    codes = g.apply(TypedCast(to=datum_type_name(fact)), frames)
    return g.apply(QuantizedCast(to=full_type_name(fact)), g.apply(border, codes))


def _plain(g: Pulser, frames: Tensor) -> Tensor:
    """tract neither delays nor pads a tensor of dimensions."""
    return g.apply(TypedCast(to="i64"), frames) if frames.fact.tdim else frames
