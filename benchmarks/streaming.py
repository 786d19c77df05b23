"""A stream's 100,000th push against its 1,000th."""

import pickle
import sys
from collections.abc import Callable, Iterator
from itertools import cycle, islice

import numpy as np

import nnefkit
from benchmarks.measuring import Comparison, Sample, in_turns, python
from nnefkit.nnef.facts import Array

EARLY, LATE, PUSHES_IN_A_ROUND = 1_000, 100_000, 200
Frames = dict[str, Array]

# An encoder after DeepFilterNet's, so small that the time is all overhead: two exponential norms,
# two frames of lookahead, separable convolutions and a GRU.
TEXT = """version 1.0;
extension tract_registry tract_core;
extension tract_registry tract_extra;
extension tract_symbol S;

fragment encode(
    planes: tensor<scalar>, first: tensor<scalar>, depthwise: tensor<scalar>,
    pointwise: tensor<scalar>, bias: tensor<scalar>
) -> (features: tensor<scalar>)
{
    ahead = relu(conv(planes, first, bias, padding = [(0, 2), (1, 1)]));
    halved = conv(ahead, depthwise, bias, padding = [(0, 0), (1, 1)], stride = [1, 2], groups = 2);
    mixed = relu(conv(halved, pointwise, bias, padding = [(0, 0), (0, 0)]));
    by_frame = transpose(mixed, axes = [0, 2, 3, 1]);
    features = reshape(by_frame, shape = [4], axis_start = 2, axis_count = 2);
}

fragment gru(x: tensor<scalar>, h: tensor<scalar>, w: tensor<scalar>, r: tensor<scalar>)
-> (next: tensor<scalar>)
{
    from_x = matmul(x, w);
    from_h = matmul(h, r);
    gates = from_x + from_h;
    reset = sigmoid(slice(gates, axes = [2], begin = [0], end = [3]));
    keep = sigmoid(slice(gates, axes = [2], begin = [3], end = [6]));
    recalled = reset * slice(from_h, axes = [2], begin = [6], end = [9]);
    candidate = tanh(slice(from_x, axes = [2], begin = [6], end = [9]) + recalled);
    next = candidate + keep * (h - candidate);
}

graph encoder(bands, spectrum) -> (embedding, snr)
{
    bands = external<scalar>(shape = [1, S, 4]);
    spectrum = external<scalar>(shape = [1, S, 4, 2]);
    VARIABLES
    levels = tract_extra_exp_mean_norm(bands, floor, axis = 1, alpha = 0.8, scaling_factor = 40.0);
    units = tract_extra_exp_unit_norm(spectrum, floor, axis = 1, alpha = 0.8, complex = true);
    a = encode(unsqueeze(levels, axes = [1]), a_first, a_depthwise, a_pointwise, bias);
    b = encode(transpose(units, axes = [0, 3, 1, 2]), b_first, b_depthwise, b_pointwise, bias);
    embedding = tract_core_scan(
        body = 'gru', scan = [('x', a + b, 1, 1)], full = [('w', w), ('r', r)],
        state = [('h', start, 'next')], output = [('next', 'full', 1, 1)]
    );
    snr = sigmoid(matmul(embedding, readout)) * 50.0 - 15.0;
}
"""
SHAPES = {
    "floor": [1, 4],
    "a_first": [2, 1, 3, 3],
    "b_first": [2, 2, 3, 3],
    **{f"{branch}_depthwise": [2, 1, 1, 3] for branch in "ab"},
    **{f"{branch}_pointwise": [2, 2, 1, 1] for branch in "ab"},
    "bias": [1, 2],
    "w": [1, 4, 9],
    "r": [1, 3, 9],
    "start": [1, 1, 3],
    "readout": [1, 3, 1],
}


def measure() -> Iterator[Comparison]:
    model, frames = encoder(), _frames()
    early, late = model.stream("S", 1), model.stream("S", 1)
    _feed(early.push, frames, EARLY)
    _feed(late.push, frames, LATE)
    # Copies start each round from the same push.
    samples = in_turns(
        {
            "early": lambda: _feed(early.copy().push, frames),
            "late": lambda: _feed(late.copy().push, frames),
        },
        rounds=25,
    )
    times = {name: sample.per(PUSHES_IN_A_ROUND) for name, sample in samples.items()}
    work, against = f"Push {LATE:,}", f"push {EARLY:,}"
    yield Comparison(f"{work}: time", times["late"], against, times["early"], 1.1)
    states = [Sample([len(pickle.dumps(s)) - len(pickle.dumps(model))], "B") for s in (late, early)]
    yield Comparison(f"{work}: the stream's state", states[0], against, states[1], 1.1)
    peaks = [Sample([python("-m", __name__, str(n)).peak_bytes], "B") for n in (LATE, EARLY)]
    yield Comparison(f"{work}: peak memory", peaks[0], against, peaks[1], 1.02)


def _feed(push: Callable[[Frames], object], frames: list[Frames], count: int = 0) -> None:
    """Push the frames once, or again and again until so many have gone."""
    for frame in islice(cycle(frames), count or len(frames)):
        push(frame)


def encoder_inputs() -> Frames:
    normal = np.random.default_rng(1).standard_normal
    shapes = {"bands": (1, PUSHES_IN_A_ROUND, 4), "spectrum": (1, PUSHES_IN_A_ROUND, 4, 2)}
    return {name: normal(shape, np.float32) for name, shape in shapes.items()}


def _frames() -> list[Frames]:
    inputs = encoder_inputs().items()
    return [{name: x[:, [t]] for name, x in inputs} for t in range(PUSHES_IN_A_ROUND)]


def encoder() -> nnefkit.Model:
    random = np.random.default_rng(0)
    weights = {name: random.uniform(-1, 1, shape).astype("f4") for name, shape in SHAPES.items()}
    weights["floor"] = np.abs(weights["floor"])
    lines = [
        f"{n} = variable<scalar>(shape = {shape}, label = '{n}');" for n, shape in SHAPES.items()
    ]
    return nnefkit.loads(TEXT.replace("VARIABLES", "\n    ".join(lines)), weights)


if __name__ == "__main__":  # a process that only pushes, for its peak memory
    _feed(encoder().stream("S", 1).push, _frames(), int(sys.argv[1]))
