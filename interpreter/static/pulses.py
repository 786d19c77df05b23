"""The operations around a pulse of sound, in a workspace. Carries keep the operations' own form."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnefkit.interpreter.reference import advance
from nnefkit.interpreter.static.workspace import Workspace, spread, zeros
from nnefkit.interpreter.streaming.ending import Ending
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.graph import Node
from nnefkit.registry.tract_core.fourier import Fft, Stft
from nnefkit.registry.tract_extra.exp_norms import ExpMeanNorm, ExpUnitNorm, RunningMean
from nnefkit.registry.tract_pulse.delay import Delay, frames_of
from nnefkit.registry.tract_pulse.padding import Progress, PulsePad


def delay(space: Workspace, node: Node, op: Delay) -> bool:
    x, key = space.array(node.inputs[0]), space.keys[node.outputs]
    silence, count, length = op.start(x), x.shape[op.axis], op.delay + op.overlap
    frames = np.concatenate((silence, x), op.axis)
    earlier, kept = frames_of(frames, op.axis, 0, length), frames_of(frames, op.axis, count)

    def shift() -> None:
        state = space.state
        history = state[key][0] if key in state else silence
        if history.shape != earlier.shape:
            op.step(history, x)  # raises
        earlier[...] = history
        state[key] = kept.copy(), {}

    space.copy(x, frames_of(frames, op.axis, length))
    space.calls.append(shift)
    space.arrays[node.output] = frames_of(frames, op.axis, 0, count + op.overlap)
    return True


def padding(space: Workspace, node: Node, op: Ending | PulsePad) -> bool:
    """Between the beginning and the end, it passes its frames on."""
    x, *length = operands = list(map(space.array, node.inputs))
    pad, key = op.padding if isinstance(op, Ending) else op, space.keys[node.outputs]
    if isinstance(pad.end_input, int):
        return False
    out, new_frames = space.allocate(node.output), x.shape[pad.axis] - pad.overlap
    told = length[0].item if length else lambda: -1

    def step() -> None:
        state = space.state
        if key in state and told() < 0 and (carry := state[key][0]).position >= pad.begin_input:
            state[key] = Progress(carry.position + new_frames, carry.last_frame), {}
            out[...] = x
        else:
            out[...] = advance(op, operands, state, key, None)

    space.calls.append(step)
    return True


def mean_norm(space: Workspace, node: Node, op: ExpMeanNorm) -> bool:
    if not _is_one_frame(space, node, op):
        return False
    x, out = space.array(node.inputs[0]), space.allocate(node.output)
    space.map(np.subtract, x, _running_mean(space, node, op, x), out)
    space.map(np.divide, out, np.array(op.scaling_factor, FLOAT32), out)
    return True


def unit_norm(space: Workspace, node: Node, op: ExpUnitNorm) -> bool:
    if not _is_one_frame(space, node, op):
        return False
    x, out = space.array(node.inputs[0]), space.allocate(node.output)
    magnitude = zeros(x.shape[:-1] if op.complex else x.shape, FLOAT32)
    if op.complex:
        space.map(np.hypot, x[..., 0], x[..., 1], magnitude)
    else:
        space.map(np.absolute, x, magnitude)
    space.map(np.fmax, magnitude, np.array(op.epsilon, FLOAT32), magnitude)
    space.map(np.sqrt, _running_mean(space, node, op, magnitude), magnitude)
    space.map(np.divide, x, magnitude[..., None] if op.complex else magnitude, out)
    return True


def _is_one_frame(space: Workspace, node: Node, op: ExpMeanNorm | ExpUnitNorm) -> bool:
    x, start = map(space.array, node.inputs)
    return x.dtype == start.dtype == FLOAT32 and x.shape[op.axis] == 1 and not op.stateless


def _running_mean(
    space: Workspace, node: Node, op: ExpMeanNorm | ExpUnitNorm, measure: Array
) -> Array:
    (x, start), key = map(space.array, node.inputs), space.keys[node.outputs]
    means, alpha = zeros(measure.shape, FLOAT32), np.array(op.alpha, FLOAT32)
    frame, kept = means.reshape(start.shape), zeros(start.shape, FLOAT32)

    def update() -> None:
        state = space.state
        mean, seen = carry = state[key][0] if key in state else op.start(x, start)
        if mean.shape != frame.shape:
            op.step(carry, x, start)  # raises
        if seen < op.skip:
            frame[...] = mean
        else:
            np.add(frame, np.multiply(mean, alpha, kept), frame)
        state[key] = RunningMean(frame.copy(), seen + 1), {}

    space.map(np.multiply, measure, np.asarray(1 - alpha), means)
    space.calls.append(update)
    return means


def fft(space: Workspace, node: Node, op: Fft) -> bool:
    if node.output.fact.dtype != FLOAT32:
        return False
    x, out = space.contiguous(space.array(node.inputs[0])), space.allocate(node.output)
    transform = partial(np.fft.ifft, norm="forward") if op.inverse else np.fft.fft
    space.call(partial(transform, axis=op.axis, out=_complex(out)), _complex(x))
    return True


def stft(space: Workspace, node: Node, op: Stft) -> bool:
    if node.output.fact.dtype != FLOAT32 or any(t not in space.constants for t in node.inputs[1:]):
        return False
    x, out = space.contiguous(space.array(node.inputs[0])), space.allocate(node.output)
    frames = sliding_window_view(_complex(x), op.frame, op.axis)
    frames = frames[(slice(None),) * op.axis + (slice(None, None, op.stride),)]
    for window in map(space.array, node.inputs[1:]):
        spare, weighted = op.frame - window.size, zeros(frames.shape, frames.dtype)
        weights = np.pad(window.ravel(), (spare // 2, spare - spare // 2)).astype(frames.dtype)
        space.map(np.multiply, frames, spread(np.multiply, weights, frames.shape), weighted)
        frames = weighted
    space.call(partial(np.fft.fft, out=np.moveaxis(_complex(out), op.axis + 1, -1)), frames)
    return True


def _complex(pairs: Array) -> Array:
    return pairs.view(np.complex64)[..., 0]
