"""The state of a pulsed model's delays, borders and sums."""

from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import AND, GE, LT, MAX, MIN, OR, SUB
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_core.reductions import Cumsum
from nnefkit.registry.tract_pulse.delay import Delay
from nnefkit.registry.tract_pulse.padding import Mask, PulsePad
from nnefkit.registry.tract_pulse.sums import PulsedCumsum
from nnefkit.state.exposer import Exposer, exposing, plain, retyped, selected


def after_history(g: Exposer, input: Tensor, axis: int, kept: int, name: str = "") -> Tensor:
    """The input after the last `kept` frames of earlier runs."""
    history, count = g.state(input.fact.with_extent(axis, kept), name), input.fact.shape[axis]
    frames = emit.concat(g, [history, input], axis)
    g.carry(history, emit.slice_axis(g, frames, axis, count, count + kept))
    return frames


@exposing(Delay)
def delay(g: Exposer, op: Delay, input: Tensor) -> Tensor:
    if not op.delay + op.overlap:
        return input
    frames = after_history(g, plain(g, input), op.axis, op.delay + op.overlap)
    shown = emit.slice_axis(g, frames, op.axis, 0, input.fact.shape[op.axis] + op.overlap)
    return retyped(g, shown, input.fact)


@exposing(Mask)
def mask(g: Exposer, op: Mask, input: Tensor) -> Tensor:
    count = input.fact.shape[op.axis]
    places = g.places(g.position(count), count, op.axis)
    is_kept = g.compared(GE, places, op.begin)
    if g.is_told(op.end):
        is_kept = g.apply(AND, is_kept, g.compared(LT, places, op.end))
    return selected(g, is_kept, input, op.value)


@exposing(PulsePad)
def pulse_pad(g: Exposer, op: PulsePad, input: Tensor) -> Tensor:
    axis, count, repeats = op.axis, input.fact.shape[op.axis], op.border != "constant"
    position = g.position(count - op.overlap)
    places, start = g.places(position, count, axis), emit.to_rank(g, position, axis + 1)

    def frame_at(place: Dim) -> Tensor:
        """Or the nearest frame of this run, where it holds no such place."""
        offset = g.apply(SUB, g.integer(place), position)
        index = g.apply(MIN, g.apply(MAX, offset, g.integer(0)), g.integer(count - 1))
        return g.apply(TractGather(axis=axis), input, index)

    is_idle = g.compared(LT, start, op.begin_input - op.before - count + 1)
    has_end = g.is_told(op.end_input)
    if has_end and g.is_told(op.after):
        is_idle = g.apply(OR, is_idle, g.compared(GE, start, op.end_input + op.after))
    is_kept = g.apply(OR, is_idle, g.compared(GE, places, op.begin_input))
    result = selected(g, is_kept, input, frame_at(op.begin_input) if repeats else op.value)
    if not has_end or op.after == 0:
        return result
    if isinstance(op.after, dims.Symbolic) and g.is_told(op.after):
        is_idle = g.apply(OR, is_idle, g.compared(LT, g.integer(op.after), 1))
    last: Tensor | float = op.value
    if repeats:
        state = g.state(input.fact.with_extent(axis, 1))
        last = selected(g, g.compared(LT, start, op.end_input), frame_at(op.end_input - 1), state)
        g.carry(state, last)
    return selected(g, g.apply(OR, is_idle, g.compared(LT, places, op.end_input)), result, last)


@exposing(PulsedCumsum)
def cumsum(g: Exposer, op: PulsedCumsum, input: Tensor) -> Tensor:
    axis, count, terms = op.axis, input.fact.shape[op.axis], plain(g, emit.cast_wide(g, input))
    if op.skip:
        is_live = g.compared(GE, g.places(g.position(count), count, axis), op.skip)
        terms = selected(g, is_live, terms, 0.0)
    total = g.state(terms.fact.with_extent(axis, 1))
    running = Cumsum(axis=axis, exclusive=False, reverse=False)
    sums, first = g.apply(running, emit.concat(g, [total, terms], axis)), int(not op.exclusive)
    g.carry(total, emit.slice_axis(g, sums, axis, count, count + 1))
    return emit.cast(g, emit.slice_axis(g, sums, axis, first, count + first), input.fact.dtype)


RULES = [delay, mask, pulse_pad, cumsum]
