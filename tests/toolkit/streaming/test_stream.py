"""What a stream promises its caller."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest

import nnefkit
from nnefkit.interpreter.streaming.runtime import Engine
from support import assert_same, floats

from .streams import SIGNAL, frames, inputs_for, join, streamed, timed_model

WEIGHTS = {"w": (2, 2, 3), "s": (1, 2)}
MODEL = timed_model(
    """a = conv(x, w, 0.3, padding = [(1, 1)]);
    b = tract_extra_exp_mean_norm(a, s, axis = 2, alpha = 0.8, scaling_factor = 1.0);
    y = conv(b, w, 0.1, padding = [(1, 1)]);""",
    weights=WEIGHTS,
)
PAIR = timed_model(
    "y = conv(x, w, 0.3, padding = [(1, 1)]) * z + gain;",
    {"x": ("B", 2, "S"), "z": ("B", 1, "S"), "gain": (1, 2)},
    weights=WEIGHTS,
)
X = floats(1, 2, 23)
WHOLE = MODEL.run({"x": X})


def rest_of(live, start):
    return [live.push({"x": X[..., start:]}), live.flush()]


def test_frames_come_as_soon_as_the_delay_allows():
    live = MODEL.stream("S", 1)
    assert (live.delay, live.input_axes, live.output_axes) == ({"y": 2}, {"x": 2}, {"y": 2})
    counts = [live.push({"x": X[..., i : i + 1]})["y"].shape[2] for i in range(5)]
    assert counts == [0, 0, 1, 1, 1]
    assert live.flush()["y"].shape == (1, 2, 2)


def test_frames_wait_for_a_whole_pulse():
    live = MODEL.stream("S", 4)
    assert [live.push({"x": X[..., :3]})["y"].shape[2] for _ in range(4)] == [0, 2, 4, 4]


def test_a_frame_that_the_end_may_crop_is_held_back():
    model = timed_model("y = slice(x, axes = [2], begin = [0], end = [S - 3]);")
    assert model.stream().delay == {"y": 3}
    assert model.stream().push({"x": X})["y"].shape[2] == 20


def test_two_streams_are_independent():
    first, second, other = MODEL.stream(), MODEL.stream(), floats(1, 2, 23, seed=1)
    chunks = [
        (first.push({"x": X[..., i : i + 1]}), second.push({"x": other[..., i : i + 1]}))
        for i in range(23)
    ]
    mine, theirs = zip(*chunks, (first.flush(), second.flush()), strict=True)
    assert_same(join(mine, {"y": 2}), WHOLE)
    assert_same(join(theirs, {"y": 2}), MODEL.run({"x": other}))


def test_reset_forgets_everything():
    live = MODEL.stream("S", 4)
    live.push({"x": floats(1, 2, 7, seed=1)})
    for _ in range(2):
        live.reset()
        assert_same(streamed(live, {"x": X}, [5]), WHOLE)


@pytest.mark.parametrize(
    "duplicate",
    [lambda s: s.copy(), copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))],
)
@pytest.mark.parametrize("start", [0, 1, 10])
def test_a_duplicate_continues_exactly(duplicate, start):
    live = MODEL.stream("S", 4)
    early = live.push({"x": X[..., :start]})
    twin, stray = duplicate(live), duplicate(live)
    stray.push({"x": floats(1, 2, 9, seed=1)})
    results = [join([early, *rest_of(stream, start)], {"y": 2}) for stream in (live, twin)]
    np.testing.assert_array_equal(results[0]["y"], results[1]["y"])
    assert_same(results[0], WHOLE)


def test_what_a_stream_holds_does_not_grow():
    live, sizes = MODEL.stream("S", 2), []
    for pushes in (300, 1200):
        for _ in range(pushes):
            live.push({"x": X[..., :1]})
        sizes.append(len(pickle.dumps(live)))
    assert sizes[0] == sizes[1]


def test_the_callers_arrays_stay_the_callers():
    live, buffer, chunks = MODEL.stream("S", 3), np.empty((1, 2, 1), np.float32), []
    for i in range(23):
        buffer[...] = X[..., i : i + 1]
        chunk = live.push({"x": buffer})
        chunks.append(copy.deepcopy(chunk))
        chunk["y"][...] = np.nan
    assert_same(join([*chunks, live.flush()], {"y": 2}), WHOLE)


def test_one_long_push():
    x = floats(1, 2, 2500)
    assert_same(streamed(MODEL.stream(), {"x": x}, [2500]), MODEL.run({"x": x}))


def test_inputs_may_come_at_their_own_pace():
    inputs, live = inputs_for(PAIR, S=40, B=3), PAIR.stream("S", 2)
    chunks = [live.push({"x": frames(inputs["x"], 2, i, i + 1)}) for i in range(33)]
    assert all(chunk["y"].shape == (3, 2, 0) for chunk in chunks)
    chunks.append(live.push({"gain": inputs["gain"], "z": inputs["z"][..., :5]}))
    chunks.append(live.push({"z": inputs["z"][..., 5:]}))
    chunks += [live.push({}), live.push({"x": inputs["x"][..., 33:]}), live.flush()]
    assert_same(join(chunks, live.output_axes), PAIR.run(inputs))


def test_an_empty_stream_gives_what_an_empty_run_does():
    padded = timed_model("y = pad(x, padding = [(0, 0), (0, 0), (2, 1)], value = 4.0);")
    np.testing.assert_array_equal(padded.stream().flush()["y"], np.full((1, 2, 3), 4.0))
    assert MODEL.stream().flush()["y"].shape == (1, 2, 0)
    assert timed_model("y = neg(x);", {"x": (2, "S + 2")}).stream().flush()["y"].shape == (2, 0)
    assert PAIR.stream().flush()["y"].shape == (0, 2, 0)


def test_a_stream_too_short_for_one_window_gives_no_frames():
    live = timed_model("y = conv(x, w, 0.0, padding = [(0, 0)]);", weights=WEIGHTS).stream()
    assert streamed(live, {"x": X[..., :1]}, [1])["y"].shape == (1, 2, 0)


def test_a_length_that_a_whole_run_refuses_is_refused_at_the_end():
    model = timed_model("y = reshape(x, shape = [1, 2, -1, 2]);")
    live = model.stream()
    chunks = [live.push({"x": X[..., :5]})]
    with pytest.raises(nnefkit.Error, match="do not fill"):
        live.flush()
    chunks += [live.push({"x": X[..., 5:6]}), live.flush()]
    assert_same(join(chunks, live.output_axes), model.run({"x": X[..., :6]}))


def test_inputs_of_unequal_lengths_are_refused_at_the_end():
    inputs, live = inputs_for(PAIR, S=6, B=1), PAIR.stream()
    live.push(inputs | {"z": inputs["z"][..., :4]})
    with pytest.raises(nnefkit.Error, match="S is 6, from the input 'x'"):
        live.flush()


def test_after_the_end_only_reset_goes_on():
    live = MODEL.stream()
    rest_of(live, 0)
    assert live.flush()["y"].shape == (1, 2, 0)
    with pytest.raises(nnefkit.Error, match=r"call reset\(\)"):
        live.push({"x": X})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"q": 1.0}, "no input 'q'"),
        ({"z": floats(1, 1)}, r"must have the shape \[1, 1, frames\]"),
        ({"z": floats(2, 1, 3)}, r"must have the shape \[1, 1, frames\]"),
        ({"z": "text"}, "must be float32"),
        ({"gain": floats(1, 2, seed=9)}, "cannot change within a stream"),
    ],
)
def test_a_bad_push_changes_nothing(change, words):
    inputs, live = inputs_for(PAIR, S=3, B=1), PAIR.stream()
    chunks = [live.push(inputs)]
    with pytest.raises(nnefkit.Error, match=words):
        live.push(inputs | change)
    assert_same(join([*chunks, live.flush()], live.output_axes), PAIR.run(inputs))


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (X, "inputs come as a dictionary"),
        ({"x": floats(1, 3, 4)}, r"must have the shape \[B, 2, frames_of_x\]"),
        ({"x": X, "z": floats(2, 1, 4)}, "B is 1, from the input 'x'"),
        ({"x": X, "z": X[:, :1]}, "the input 'gain' .* is missing"),
    ],
)
def test_a_bad_first_push(given, words):
    with pytest.raises(nnefkit.Error, match=words):
        PAIR.stream().push(given)


def test_what_lies_outside_the_sequence_does_not_leak_in():
    model = timed_model(
        "y = conv(log(conv(x, abs(w), 0.0, padding = [(1, 1)])), w, 0.0, padding = [(1, 1)]);",
        {"x": SIGNAL},
        weights=WEIGHTS,
    )
    inputs = {"x": np.abs(X)}
    assert np.isfinite(model.run(inputs)["y"]).all()
    assert_same(streamed(model.stream("S", 8), inputs, [8]), model.run(inputs))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = conv(x, [[[5.0, 2.0, 7.0]]], dilation = [3000000]);", [2, 4, 6]),
        (f"y = slice(x, axes = [2], begin = [min(S, {10**6})], end = [S]);", []),
    ],
)
def test_flushing_a_short_stream_takes_few_runs_however_long_the_delay(body, expected):
    live = timed_model(body, {"x": (1, 1, "S")}).stream()
    with mock.patch.object(Engine, "run", autospec=True, side_effect=Engine.run) as run:
        result = streamed(live, {"x": np.float32([[[1, 2, 3]]])}, [3])
    assert result["y"].ravel().tolist() == expected
    assert run.call_count < 10
