"""The delay and the receptive field, against what moves when one input frame changes."""

import numpy as np
import pytest

from nnefkit.streaming.latency import latency

from .streams import inputs_for, timed_model

WEIGHTS = {"w": (2, 2, 3), "v": (2, 2, 4)}
LENGTH, PULSE = 72, 12
BOUNDED = [
    "y = tanh(x);",
    "y = conv(x, w, padding = [(2, 0)]);",
    "y = conv(conv(x, w, padding = [(1, 1)]), w, padding = [(0, 0)], dilation = [3]);",
    "y = conv(conv(x, v, padding = [(1, 1)], stride = [2]), w, padding = [(1, 1)], stride = [3]);",
    "y = conv(x, w, padding = [(4, 0)], dilation = [2]) + conv(x, w, padding = [(0, 2)]);",
    "y = conv(x, w, padding = [(1, 1)], border = 'reflect') + x;",
    "y = deconv(x, v, padding = [(1, 1)], stride = [2]);",
    "y = conv(deconv(x, v, padding = [(0, 0)], stride = [3]), w, padding = [(0, 0)]);",
    "y = x + pad(x, padding = [(0, 0), (0, 0), (5, -5)]);",
    "y = conv(slice(x, axes = [2], begin = [1], end = [S], stride = [3]), w, padding = [(2, 0)]);",
    "y = sum_reduce(reshape(x, shape = [1, 2, S / 4, 4]), axes = [3]);",
    "y = conv(nearest_upsample(x, factor = [3]), w, padding = [(1, 1)]);",
    "y = multilinear_upsample(x, factor = [2]);",
    "y = tract_core_stft(transpose(x, axes = [0, 2, 1]), axis = 1, frame = 8, stride = 3);",
]


def moved_by_each_frame(model, axis):
    """A table of input frames by output frames: whether the one changes the other."""
    x = inputs_for(model, S=LENGTH)["x"]
    base, rows = model.run({"x": x})["y"], []
    for frame in range(LENGTH):
        changed = model.run({"x": x + (np.arange(LENGTH) == frame)})["y"]
        rows.append(
            np.moveaxis(abs(changed - base) > 1e-5, axis, 0).reshape(base.shape[axis], -1).any(1)
        )
    return np.array(rows)


@pytest.mark.parametrize("body", BOUNDED)
def test_against_the_frames_that_move(body):
    model = timed_model(body, weights=WEIGHTS)
    found, axis = latency(model.graph, "S", PULSE), model.stream().output_axes["y"]
    sources = [np.flatnonzero(column) for column in moved_by_each_frame(model, axis).T]
    assert found.receptive_field["y"] == max(s[-1] - s[0] + 1 for s in sources if s.size)
    # No frame comes before the pulse that brings its last source, and none is a whole pulse late.
    frames = found.graph.outputs[0].fact.shape[axis]
    waits = [
        (t + found.delay["y"]) // frames - s[-1] // PULSE
        for t, s in enumerate(sources[: 4 * frames])
        if s.size
    ]
    assert min(waits) == 0


@pytest.mark.parametrize(
    "call",
    [
        "tract_core_cumsum(x, axis = 2, exclusive = false, reverse = false)",
        "tract_extra_exp_mean_norm(x, [[0.0, 0.0]], axis = 2, alpha = 0.99)",
    ],
)
def test_memory_has_no_bound(call):
    model = timed_model(
        f"y = {call}; z = conv(x, w, padding = [(0, 2)]);", None, "y, z", weights=WEIGHTS
    )
    found = latency(model.graph, "S", 1)
    assert (found.receptive_field, found.delay) == ({"y": None, "z": 3}, {"y": 0, "z": 2})
    assert moved_by_each_frame(model, 2)[0].all()
