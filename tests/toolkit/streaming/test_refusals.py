"""What cannot stream is refused with its statement and the reason."""

import pytest

import nnefkit

from .streams import SIGNAL, timed_model

STEP = """fragment step(x: tensor<scalar>, h: tensor<scalar>) -> (next: tensor<scalar>)
{ next = add(x, h); }
fragment centre(x: tensor<scalar>) -> (y: tensor<scalar>) { y = x - mean_reduce(x, axes = [2]); }"""


def scan(step=1, kind="full"):
    return (
        f"tract_core_scan(body = 'step', scan = [('x', x, 2, {step})], full = [], "
        f"state = [('h', [[[0.0], [0.0]]], 'next')], output = [('next', '{kind}', 2, {step})])"
    )


REFUSED = {
    "sum_reduce(x, axes = [2])": "sum_reduce cannot stream: it works across the time axis",
    "softmax(x, axes = [1, 2])": "softmax cannot stream: it works across the time axis",
    "tract_core_rms_norm(x, axis = 2)": "rms_norm cannot stream: it works across the time axis",
    "tract_core_einsum([x, x], expr = 'bit,bjt->bij', acc = 'f32')": "across the time axis",
    "tract_core_gather(x, argmax_reduce(x, axes = [0, 1]), axis = 2)": "across the time axis",
    "matmul(x, x, transposeB = true)": "has no time axis",
    "matmul(x, x, transposeA = true)": "time on several axes",
    scan(step=-1): "it runs backwards",
    f"x + {scan(kind='last')}": "only after its last step",
    "tract_core_cumsum(x, axis = 2, exclusive = false, reverse = true)": "it runs backwards",
    "slice(x, axes = [2], begin = [0], end = [S], stride = [-1])": "it reverses time",
    "slice(x, axes = [2], begin = [S / 2], end = [S])": "its first frame depends on the length",
    "slice(x, axes = [2], begin = [0], end = [S / 2])": "does not keep pace",
    "slice(x, axes = [2], begin = [0], end = [min(S, 9)])": "does not grow with the stream",
    "slice(x, axes = [2], begin = [0], end = [4])": "has no time axis",
    "x - slice(x, axes = [2], begin = [0], end = [1])": "needs the first frame of 'x' apart",
    "concat([x, slice(x, axes = [2], begin = [0], end = [1])], axis = 2)": "the first frame",
    "concat([x, x], axis = 2)": "one stream after the end of another",
    "tile(x, repeats = [1, 1, 2])": "repeats a whole sequence",
    "reshape(x, shape = [-1])": "mixes the time axis with an axis before it",
    "x / tract_core_cast(S, to = 'f32')": "computes with the length of the stream",
    "pad(x, padding = [(0, 0), (0, 0), (max(0, 9 - S), 0)])": "padding at the start depends on",
    "max_pool(x, size = [1, 1, 3], stride = [1, 1, 2])": "padding at the start depends on",
    "multilinear_upsample(x, factor = [2], method = 'aligned')": "by the length of the stream",
    "x + slice(x, axes = [2], begin = [1], end = [S])": "the lengths S and S - 1",
    "conv(transpose(x, axes = [0, 2, 1]), [[[1.0]]], groups = 0)": "its channels lie along",
    "x + tract_onnx_random(datum_type = 'f32', shape = [1], dist = 'normal', "
    "parameters = [0.0, 1.0])": "does not say how it treats the time axis",
    "[1.0]": "the output 'y' cannot stream: it has no time axis",
}


@pytest.mark.parametrize("expression", REFUSED)
@pytest.mark.parametrize("method", ["stream", "pulsify"])
def test_the_statement_and_the_reason_are_named(expression, method):
    model = timed_model(f"\ny = {expression};", header=STEP)
    with pytest.raises(nnefkit.Error) as caught:
        getattr(model, method)("S", 4)
    assert REFUSED[expression] in caught.value.message
    assert caught.value.code == "streaming"
    assert f"| y = {expression}"[:40] in str(caught.value)


def test_a_statement_in_a_fragment_comes_with_its_call():
    with pytest.raises(nnefkit.Error, match="(?s)mean_reduce cannot stream.*in 'centre', called"):
        timed_model("y = centre(x);", header=STEP).stream()


def test_what_no_output_needs_is_no_obstacle():
    model = timed_model("unused = softmax(x, axes = [2]); y = neg(x);")
    assert model.stream().delay == {"y": 0}
    assert "softmax" not in model.pulsify().dumps()


def test_frames_whose_shape_only_a_run_tells_are_refused():
    body = "(y, i) = tract_core_topk(x, tract_core_cast(k, to = 'i64'), axis = 1, largest = true);"
    with pytest.raises(nnefkit.Error, match="do not tell the shape of its frames"):
        timed_model(body, {"x": SIGNAL, "k": (1,)}).stream()


def test_an_updated_variable_is_refused():
    model = timed_model("v = update(w, w + 1.0); y = x * v;", weights={"w": (1,)})
    with pytest.raises(nnefkit.Error, match="update cannot stream"):
        model.stream()


def test_a_pulsed_model_needs_a_pulse_that_fills_its_strides():
    halve = "box({}, size = [1, 1, 1], stride = [1, 1, {}], padding = [(0, 0), (0, 0), (0, 0)])"
    model = timed_model(f"a = {halve.format('x', 2)}; y = {halve.format('a', 3)};")
    with pytest.raises(nnefkit.Error, match="pulse of 4 does not fill .* a multiple of 6"):
        model.pulsify("S", 4)
    assert model.stream("S", 4).pulse == 6


@pytest.mark.parametrize(
    ("shape", "symbol", "pulse", "words"),
    [
        (SIGNAL, "T", 1, "no input has an axis of the symbol 'T'; their symbols are S"),
        ((1, 2, 3), "S", 1, "their shapes are fixed"),
        (("S", "S"), "S", 1, "time on several axes"),
        ((1, "S / 2"), "S", 2, r"its length is S / 2, not a \* S \+ b"),
        (SIGNAL, 4, 1, "the symbol is a name"),
        *((SIGNAL, "S", bad, "the pulse must be") for bad in (0, -1, 1.5, True, "4", 2**40)),
    ],
)
@pytest.mark.parametrize("method", ["stream", "pulsify"])
def test_bad_symbols_and_pulses(shape, symbol, pulse, words, method):
    with pytest.raises(nnefkit.Error, match=words):
        getattr(timed_model("y = neg(x);", {"x": shape}), method)(symbol, pulse)
