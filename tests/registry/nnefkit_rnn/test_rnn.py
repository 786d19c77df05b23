import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, model_of

RNN = "extension tract_registry nnefkit_rnn;"
HEADER = f"{TRACT}\n{RNN}"
LSTM = "x, cs_prev, h_prev, w, wci, wcf, wco, b"
GRU = "x, h_prev, w_ru, w_c, b_ru, b_c"
RESULTS = "i, cs, f, o, ci, co, h"
GRADIENTS = ", ".join(f"d_{name}" for name in LSTM.split(", "))


def arrays(seed=0, dtype=np.float64, **shapes):
    numbers = np.random.default_rng(seed)
    return {name: numbers.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}


def lstm_inputs(*time, **options):
    vectors = dict.fromkeys(("wci", "wcf", "wco"), (3,))
    states = {"cs_prev": (2, 3), "h_prev": (2, 3)}
    return arrays(x=(*time, 2, 4), **states, w=(7, 12), **vectors, b=(12,), **options)


def gru_inputs():
    return arrays(x=(2, 4), h_prev=(2, 3), w_ru=(7, 6), w_c=(7, 3), b_ru=(6,), b_c=(3,))


def run(body, inputs, outputs):
    return model_of(body, inputs, outputs, HEADER).run(inputs)


def finite_differences(body, inputs, weights):
    """For each input, the gradient of the sum of the outputs, each times its `weights`."""
    model = model_of(body, inputs, ", ".join(weights), HEADER)

    def loss(name, index, change):
        moved = inputs[name].copy()
        moved[index] += change
        outputs = model.run({**inputs, name: moved})
        return sum((outputs[key] * weight).sum() for key, weight in weights.items())

    def gradient(name, shape):
        slopes = [(loss(name, i, 1e-6) - loss(name, i, -1e-6)) / 2e-6 for i in np.ndindex(shape)]
        return np.reshape(slopes, shape)

    return {f"d_{name}": gradient(name, value.shape) for name, value in inputs.items()}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize(
    ("attributes", "forget_bias", "clip", "peephole"),
    [
        ("", 1, 3, 0),
        (", forget_bias = -0.5, cell_clip = 0.25, use_peephole = true", -0.5, 0.25, 1),
        (", cell_clip = 0.0", 1, np.inf, 0),
        (", cell_clip = -1.0, use_peephole = true", 1, np.inf, 1),
    ],
)
def test_lstm_cell_follows_its_formula(attributes, forget_bias, clip, peephole):
    inputs = lstm_inputs()
    inputs["cs_prev"] *= 8
    x, cs_prev, h_prev, w, wci, wcf, wco, b = inputs.values()
    zi, zc, zf, zo = np.split(np.hstack([x, h_prev]) @ w + b, 4, axis=1)
    i = sigmoid(zi + peephole * wci * cs_prev)
    f = sigmoid(zf + forget_bias + peephole * wcf * cs_prev)
    free = i * np.tanh(zc) + f * cs_prev
    assert abs(free).max() > 3
    cs = free.clip(-clip, clip)
    o = sigmoid(zo + peephole * wco * cs)
    values = i, cs, f, o, np.tanh(zc), np.tanh(cs), o * np.tanh(cs)
    got = run(f"({RESULTS}) = lstm_block_cell({LSTM}{attributes});", inputs, RESULTS)
    assert_same(got, dict(zip(RESULTS.split(", "), values, strict=True)), 1e-12, 1e-12)


def test_gru_cell_follows_its_formula():
    inputs = gru_inputs()
    x, h_prev, w_ru, w_c, b_ru, b_c = inputs.values()
    r, u = np.split(sigmoid(np.hstack([x, h_prev]) @ w_ru + b_ru), 2, axis=1)
    c = np.tanh(np.hstack([x, r * h_prev]) @ w_c + b_c)
    got = run(f"(r, u, c, h) = gru_block_cell({GRU});", inputs, "r, u, c, h")
    assert_same(got, {"r": r, "u": u, "c": c, "h": c + u * (h_prev - c)}, 1e-12, 1e-12)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("length", [0, 2, 4])
def test_block_lstm_is_the_cell_step_by_step_and_then_zero(length, dtype):
    inputs, attributes = lstm_inputs(4, dtype=dtype), "cell_clip = 0.5, use_peephole = true"
    got = run(f"({RESULTS}) = block_lstm({length}, {LSTM}, {attributes});", inputs, RESULTS)
    expected, step = {name: np.zeros((4, 2, 3), dtype) for name in got}, dict(inputs)
    for t in range(length):
        step["x"] = inputs["x"][t]
        results = run(f"({RESULTS}) = lstm_block_cell({LSTM}, {attributes});", step, RESULTS)
        step |= {"cs_prev": results["cs"], "h_prev": results["h"]}
        for name, value in results.items():
            expected[name][t] = value
    assert {value.dtype for value in got.values()} == {np.dtype(dtype)}
    assert_same(got, expected, rtol=0, atol=8 * np.finfo(dtype).eps)


def test_gru_gradient_matches_finite_differences():
    inputs, given = gru_inputs(), arrays(1, d_h=(2, 3))
    forward = f"(r, u, c, h) = gru_block_cell({GRU});"
    names = "d_x, d_h_prev, d_c, d_ru"
    backward = f"({names}) = gru_block_cell_grad({GRU}, r, u, c, d_h);"
    got = run(forward + backward, inputs | given, names)
    got |= {"d_b_c": got.pop("d_c").sum(0), "d_b_ru": got.pop("d_ru").sum(0)}
    expected = finite_differences(forward, inputs, {"h": given["d_h"]})
    assert_same(got, {name: expected[name] for name in got}, 1e-6, 1e-8)


@pytest.mark.parametrize("peephole", ["true", "false"])
def test_lstm_cell_gradient_matches_finite_differences(peephole):
    inputs, given = lstm_inputs(), arrays(1, cs_grad=(2, 3), h_grad=(2, 3))
    forward = f"({RESULTS}) = lstm_block_cell({LSTM}, cell_clip = 0.0, use_peephole = {peephole});"
    names = "d_cs_prev, dicfo, d_wci, d_wcf, d_wco"
    operands = f"{LSTM}, i, cs, f, o, ci, co, cs_grad, h_grad, use_peephole = {peephole}"
    got = run(f"{forward} ({names}) = lstm_block_cell_grad({operands});", inputs | given, names)
    got["d_x"] = got.pop("dicfo") @ inputs["w"][:4].T
    expected = finite_differences(forward, inputs, {"cs": given["cs_grad"], "h": given["h_grad"]})
    assert_same(got, {name: expected[name] for name in got}, 1e-6, 1e-8)


@pytest.mark.parametrize(
    ("length", "peephole"), [(4, "true"), (4, "false"), (2, "true"), (0, "true")]
)
def test_block_lstm_gradient_matches_finite_differences(length, peephole):
    inputs, given = lstm_inputs(4), arrays(1, cs_grad=(4, 2, 3), h_grad=(4, 2, 3))
    flag = f"use_peephole = {peephole}"
    forward = f"({RESULTS}) = block_lstm({length}, {LSTM}, cell_clip = 0.0, {flag});"
    operands = f"{length}, {LSTM}, {RESULTS}, cs_grad, h_grad, {flag}"
    got = run(f"{forward} ({GRADIENTS}) = block_lstm_grad({operands});", inputs | given, GRADIENTS)
    expected = finite_differences(forward, inputs, {"cs": given["cs_grad"], "h": given["h_grad"]})
    assert_same(got, expected, 1e-6, 1e-8)


def test_time_and_batch_may_be_symbols_and_nothing_is_carried():
    inputs = lstm_inputs(5, dtype=np.float32)
    shapes = inputs | {"x": ["T", "B", 4], "cs_prev": ["B", 3], "h_prev": ["B", 3]}
    body = f"({RESULTS}) = block_lstm(T, {LSTM});"
    model = model_of(body, shapes, "h", f"{HEADER}\nextension tract_symbol T;")
    assert str(model.outputs["h"]) == "float32[T, B, 3]"
    session = model.session()
    for _ in range(2):
        assert_same(session.run(inputs), run(body.replace("(T,", "(5,"), inputs, "h"))


CALLS = {
    "gru_block_cell": ("r, u, c, h", gru_inputs()),
    "gru_block_cell_grad": (
        "a, p, q, h",
        gru_inputs() | arrays(**dict.fromkeys(["r", "u", "c", "d_h"], (2, 3))),
    ),
    "lstm_block_cell": (RESULTS, lstm_inputs()),
    "lstm_block_cell_grad": (
        "a, p, q, r, h",
        lstm_inputs()
        | arrays(**dict.fromkeys([*RESULTS.split(", ")[:-1], "cs_grad", "h_grad"], (2, 3))),
    ),
    "block_lstm": (RESULTS, {"seq_len_max": np.array(4)} | lstm_inputs(4)),
    "block_lstm_grad": (
        GRADIENTS,
        {"seq_len_max": np.array(4)}
        | lstm_inputs(4)
        | arrays(**dict.fromkeys([*RESULTS.split(", "), "cs_grad", "h_grad"], (4, 2, 3))),
    ),
}


def call(op, **changes):
    results, inputs = CALLS[op]
    inputs = inputs | changes
    body = f"({results}) = {op}({', '.join(inputs)});"
    return model_of(body, inputs, results.split(", ")[-1], HEADER).run(inputs)


@pytest.mark.parametrize("op", CALLS)
def test_every_operand_is_checked(op):
    call(op)
    for name, value in CALLS[op][1].items():
        with pytest.raises(nnefkit.Error, match=f"{op}: '{name}' must"):
            call(op, **{name: value[None]})
        if value.ndim and name not in list(CALLS[op][1])[:3]:
            for wrong in (value[..., 1:], value[1:], value.astype(np.float32)):
                with pytest.raises(nnefkit.Error, match=f"{op}: '{name}' must"):
                    call(op, **{name: wrong})


@pytest.mark.parametrize("op", ["block_lstm", "block_lstm_grad"])
@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_outside_the_sequence_is_refused_at_run_time(op, length):
    with pytest.raises(nnefkit.Error, match=f"'seq_len_max' is {length}, outside the 4 steps"):
        call(op, seq_len_max=np.array(length))


def test_a_length_outside_the_sequence_is_refused_early_where_it_is_known():
    model = model_of(f"({RESULTS}) = block_lstm(5, {LSTM});", lstm_inputs(4), "h", HEADER)
    with pytest.raises(nnefkit.Error, match="'seq_len_max' is 5"):
        _ = model.outputs
