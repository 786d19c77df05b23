"""Outputs without a time axis, which the end of the stream tells."""

import pickle

import numpy as np
import pytest

from support import assert_same, invoke

from .streams import inputs_for, streamed, timed_model

WEIGHTS = {"f": (2, 2, 3), "w": (9, 2), "r": (9, 3), "h": (1, 1, 3), "head": (1, 5, 3)}
GRU = """x2 = transpose({}, axes = [0, 2, 1]);
    (y, last) = tract_core_gru_seq(x = x2, w = w, r = r, initial_h = h, hidden = 3, chunk = 1);
    z = {};"""
FRONTS = ["x", "conv(x, f, padding = [(1, 1)])", "conv(x, f, padding = [(2, 3)], stride = [2])"]
ENDS = [
    "copy(last)",
    "softmax(linear(last, head), axes = [2])",
    "slice(y, axes = [1], begin = [-1], end = [0])",
    "tanh(slice(y, axes = [1], begin = [-1], end = [0])) + last",
    "tract_core_gather(y, -1, axis = 1)",
]


def recurrent(front, end, outputs="y, z"):
    return timed_model(GRU.format(front, end), None, outputs, weights=WEIGHTS)


@pytest.mark.parametrize(("front", "end"), list(zip(2 * FRONTS, [*ENDS, ENDS[0]], strict=True)))
def test_it_comes_with_flush(front, end):
    model = recurrent(front, end)
    for length, pulse in (1, 1), (8, 4), (11, 4):
        inputs, live = inputs_for(model, S=length), model.stream("S", pulse)
        assert list(live.output_axes) == list(live.copy().push(inputs)) == ["y"]
        assert_same(streamed(live, inputs, [3]), model.run(inputs))


def test_it_may_be_the_only_output_and_survives_a_pickle():
    model = recurrent("x", ENDS[1], "z")
    inputs, live = inputs_for(model, S=5), model.stream()
    assert live.push(inputs) == {}
    assert_same(pickle.loads(pickle.dumps(live)).flush(), model.run(inputs))


def test_an_empty_stream_leaves_the_initial_state():
    model = recurrent("x", ENDS[0])
    np.testing.assert_array_equal(
        model.stream().flush()["z"], model.run(inputs_for(model, S=0))["z"]
    )


@pytest.mark.parametrize("front", FRONTS[::2])
def test_a_pulsed_model_holds_it_past_the_end(front, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = recurrent(front, ENDS[1])
    assert model.pulsify("S", 4).properties["pulse.output_axes"] == [1, -1]
    inputs = inputs_for(model, S=11)
    np.savez("io.npz", **inputs, **model.run(inputs))
    model.save("m")
    assert "z matches" in invoke("convert m pulsed --pulse 4 --verify --inputs io.npz").out
    for path in ("m", "pulsed"):
        assert "z matches" in invoke(f"run {path} --pulse 4 --inputs io.npz --expect io.npz").out
