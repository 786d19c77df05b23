"""Plans with static memory against the reference kernels, over several runs of a session."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnefkit
from nnefkit.interpreter.runner import Runner
from nnefkit.interpreter.static import StaticPlan
from plans import HEADER, model_with
from support import assert_same, floats

EXTENSIONS = "".join(
    f"\nextension tract_registry {name};" for name in ("tract_extra", "tract_pulse")
)
SYMBOLIC = f"{HEADER}{EXTENSIONS}\nextension tract_symbol S;"
DELAY = "tract_pulse_delay(%s, axis = 2, delay = 1, overlap = 2)"
LSTM = """
fragment cell(x: tensor<scalar>, h: tensor<scalar>, c: tensor<scalar>, w: tensor<scalar>)
-> (h2: tensor<scalar>, c2: tensor<scalar>)
{ gates = matmul(concat([x, h], axis = 1), w); %s }
"""


def assert_sessions_agree(model, shape, runs=4):
    """Each engine also goes on from the other's state, as it would from a pickled session's."""
    fast, reference = model.runner(), Runner(model.graph, reference=True)
    assert isinstance(fast.plan((shape,)), StaticPlan)
    ours, theirs, kept = {}, {}, []
    for seed in range(runs):
        inputs = {"x": floats(*shape, seed=seed)}
        kept.append((fast.run(inputs, ours), reference.run(inputs, theirs)))
        if seed % 2:
            ours, theirs = pickle.loads(pickle.dumps((theirs, ours)))
    for actual, expected in kept:
        assert_same(actual, expected)


@pytest.mark.parametrize(
    "body",
    [
        DELAY % "x",
        f"relu(conv({DELAY % 'x'}, w, groups = 2, padding = [(0, 0), (1, 1)]) * 2.0) + x",
        "conv(x, d, 0.5, groups = 0, stride = [1, 2], dilation = [1, 2])",
        "conv(x, w, groups = 2, border = 'reflect', padding = [(1, 1), (1, 1)])",
        "deconv(x, d, 0.5, groups = 4, stride = [1, 2], padding = [(1, 1), (1, 0)])",
        "deconv(x, w, groups = 2, stride = [2, 3], dilation = [1, 2], padding = [(0, 0), (0, 0)])",
        "deconv(x, w, groups = 2, stride = [1, 2], padding = [(0, 0), (4, 0)])",
        "pad(x, padding = [(0, 0), (1, 0), (0, 2), (1, 1)], value = 1.5)",
        "pad(x, padding = [(0, 0), (0, 0), (0, 0), (-1, 1)])",
        "concat(split(transpose(x, axes = [3, 1, 2, 0]), axis = 0, ratios = [1, 2]), axis = 0)",
        "reshape(transpose(x, axes = [0, 3, 2, 1]), shape = [6, 4]) - 1.0",
        "slice(x, axes = [3], begin = [1], end = [6], stride = [2]) * mean_reduce(x, axes = [3])",
        "sum_reduce(x, axes = [3, 1]) + sum_reduce(x, axes = [2, 3, 1])",
        "matmul(x, x, transposeB = true) + matmul(x, x, transposeA = true)",
        "sigmoid(max(x, mean_reduce(x, axes = [1])))",
        "tract_extra_exp_mean_norm(x, s, axis = 2, alpha = 0.7, skip = 2, scaling_factor = 3.0)",
        "tract_extra_exp_unit_norm(x, abs(s), axis = 2, alpha = 0.7)",
        "tract_extra_exp_unit_norm(pairs, abs(s), axis = 2, alpha = 0.7, complex = true)",
        "tract_core_fft(pairs, axis = 1, inverse = true)",
        "tract_core_fft(pairs, axis = 3, inverse = false)",
        "tract_core_stft(pairs, axis = 1, frame = 3, stride = 1, window = [0.5, 2.0])",
        "tract_core_stft(pairs, axis = 3, frame = 4, stride = 2, window = false)",
    ],
)
def test_each_operation(body):
    weights = {"w": floats(4, 2, 3, 3), "d": floats(4, 1, 3, 3), "s": floats(1, 4, 6)}
    body = f"pairs = stack([x, exp(x)], axis = 4); y = {body};"
    shape = (1, 4, 1, 6)
    assert_sessions_agree(model_with(body, {"x": shape}, weights, header=SYMBOLIC), shape)


@pytest.mark.parametrize(("steps", "step", "skip"), [(1, 1, 0), (1, 1, 2), (5, 1, 7), (6, -1, 0)])
@pytest.mark.parametrize(
    "cell",
    [
        "(h2, c2) = tract_core_lstm_epilogue(gates, c, hidden = 3);",
        """[i, g, f, o] = split(gates, axis = 1, ratios = [1, 1, 1, 1]);
        c2 = sigmoid(f) * c + sigmoid(i) * tanh(g); h2 = sigmoid(o) * tanh(c2) + o;""",
        "h2 = copy(c); c2 = copy(h);",
        "h2 = tract_pulse_delay(x + c, axis = 0, delay = 2, overlap = 0); c2 = copy(x);",
    ],
    ids=["epilogue", "split", "swap", "nested state"],
)
def test_a_loop(cell, steps, step, skip):
    body = f"""[y, z] = tract_core_scan(body = 'cell', scan = [('x', x, 0, {step})],
        full = [('w', w)], state = [('h', h, 'h2'), ('c', c, 'c2')], skip = {skip},
        output = [('h2', 'full', 1, {step}), ('c2', 'last', 0, 1)]);"""
    weights = {"w": floats(6, 12), "h": floats(1, 3), "c": floats(1, 3, seed=1)}
    model = model_with(body, {"x": (steps, 3)}, weights, "y, z", SYMBOLIC + LSTM % cell)
    assert_sessions_agree(model, (steps, 3))


def test_a_state_of_another_shape_is_refused():
    def model(width):
        return model_with(f"y = {DELAY % 'x'};", {"x": (1, width, 1)}, header=SYMBOLIC)

    state = {}
    model(1).runner().run({"x": floats(1, 1, 1)}, state)
    with pytest.raises(nnefkit.Error, match=r"holds \[1, 1, 3\] from the last run"):
        model(4).runner().run({"x": floats(1, 4, 1)}, state)


def streaming_model():
    body = """a = tanh(conv(x, w, padding = [(1, 1)]));
        y = tract_extra_exp_mean_norm(a, s, axis = 2, alpha = 0.5);"""
    weights = {"w": floats(2, 2, 3), "s": floats(1, 2)}
    return model_with(body, {"x": (1, 2, "S")}, weights, header=SYMBOLIC)


def streamed(stream, x):
    buffer, chunks = np.empty((1, 2, 1), "f4"), []
    for t in range(x.shape[2]):
        buffer[...] = x[..., t : t + 1]
        chunks.append(stream.push({"x": buffer})["y"])
    return np.concatenate([*chunks, stream.flush()["y"]], 2)


def test_streams_that_share_a_plan_keep_apart():
    model, signals = streaming_model(), [floats(1, 2, 60, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: streamed(model.stream("S"), x), signals))
    for x, y in zip(signals, results, strict=True):
        assert_same({"y": y}, model.run({"x": x}))


def test_a_copy_of_a_stream_is_not_moved_by_the_original():
    stream, x = streaming_model().stream("S"), floats(1, 2, 9)
    for t in range(4):
        stream.push({"x": x[..., t : t + 1]})
    twin = copy.copy(stream)
    np.testing.assert_array_equal(streamed(stream, x), streamed(twin, x))


@pytest.mark.parametrize("turned", [False, True])
def test_a_large_matrix_is_read_in_halves_in_either_order(turned):
    w = floats(400, 401, seed=1) / 20
    body = f"y = matmul(x, w, transposeB = {str(turned).lower()});"
    model = model_with(body, {"x": [1, 400]}, {"w": w.T.copy() if turned else w})
    assert_sessions_agree(model, (1, 400))
