"""Each kind of layer streams to the whole-sequence result, live and as a pulsed model in tract."""

import attrs
import numpy as np
import pytest

import nnefkit
from nnefkit.nnef.facts import Fact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Registry
from support import assert_same, floats, graph_text

from ...registry.tract_support import session_in_tract
from .streams import HEADER, SIGNAL, inputs_for, pulse_by_pulse, streamed, timed_model

AHEAD = "a = conv(x, w, 0.3, padding = [(1, 1)]); "
"""A first layer with a delay and a bias, so that what lies outside the sequence is not zeros."""
NO_PADDING = "(0, 0), (0, 0)"
FRAGMENTS = """
fragment step(x: tensor<scalar>, h: tensor<scalar>) -> (next: tensor<scalar>)
{ next = tanh(add(x, mul(h, 0.7))); }
"""
LSTM = {"k": (5, 12), "b": (12,), "p": (3,), "c0": (1, 3), "h0": (1, 3)}
WEIGHTS = {"w": (2, 2, 3), "w2": (2, 2, 3, 3), "m": (1, 2, 2), "table": (1, 2, 64), "s": (1, 2)}


def scan(input, axis, state, more=""):
    return (
        f"tract_core_scan(body = 'step', scan = [('x', {input}, {axis}, 1)], full = [], "
        f"state = [('h', {state}, 'next')], output = [('next', 'full', {axis}, 1){more}])"
    )


def block_lstm(length):
    return (
        f"{AHEAD}(i, c, f, o, ci, co, y) = block_lstm({length}, transpose(a, axes = [2, 0, 1]), "
        "c0, h0, k, p, p, p, b, use_peephole = true);"
    )


@attrs.frozen
class Case:
    body: str
    inputs: dict = attrs.Factory(lambda: {"x": SIGNAL})
    outputs: str = "y"
    dialect: str | None = None
    lengths: tuple = (1, 2, 3, 8, 29)
    symbols: dict = attrs.Factory(dict)

    def model(self):
        used = {n: s for n, s in (WEIGHTS | LSTM).items() if f"{n}," in self.body.replace(")", ",")}
        fragments = FRAGMENTS * ("'step'" in self.body)
        return timed_model(
            self.body, self.inputs, self.outputs, fragments, used, dialect=self.dialect
        )


PLANES = {"x": (1, 2, "S", 5)}
CASES = {
    "layer norm over channels": Case(
        AHEAD + "(mean, var) = moments(a, axes = [1]); y = (a - mean) / sqrt(var + 0.1);"
    ),
    "softmax and argmax over channels": Case(
        AHEAD + "y = softmax(a, axes = [1]); z = argmax_reduce(a, axes = [1]);", outputs="y, z"
    ),
    "einsum and matmul": Case(
        AHEAD + "e = tract_core_einsum([m, a], expr = 'bij,bjt->tbi', acc = 'f32'); "
        "y = matmul(e, m);"
    ),
    "reshape by the length": Case(
        AHEAD + "n = tract_core_shape_of(a); "
        "y = reshape(transpose(a, axes = [2, 0, 1]), shape = [n[2], n[1]]);"
    ),
    "scale by the number of channels": Case(
        "y = x / tract_core_cast(tract_core_shape_of(x)[1], to = 'f32');"
    ),
    "frames merged in pairs": Case(
        AHEAD + "y = reshape(a, shape = [1, 2, -1, 2]);", lengths=(2, 4, 30)
    ),
    "split and join channels": Case(
        AHEAD + "[l, r] = unstack(a, axis = 1); y = stack([r, l], axis = 0);"
    ),
    "shift by concat": Case(
        "early = slice(x, axes = [2], begin = [0], end = [S - 1]); "
        "y = x - concat([unsqueeze(s, axes = [2]), early], axis = 2);",
        lengths=(2, 3, 29),
    ),
    "edges repeated by concat": Case(
        AHEAD + "first = tile(slice(a, axes = [2], begin = [0], end = [1]), repeats = [1, 1, 3]); "
        "last = slice(a, axes = [2], begin = [S - 1], end = [S]); "
        "y = concat([first, a, last, last], axis = 2);"
    ),
    "a scan from the first frame less itself": Case(
        AHEAD + f"f = slice(a, axes = [2], begin = [0], end = [1]); y = {scan('a', 2, 'f - f')};"
    ),
    "pad after a slice": Case(
        AHEAD + "b = slice(a, axes = [2], begin = [1], end = [S - 3]); "
        f"y = pad(b, padding = [{NO_PADDING}, (0, 2)], border = 'replicate');",
        lengths=(5, 6, 29),
    ),
    "a slice whose start is limited to the length": Case(
        AHEAD + "b = slice(a, axes = [2], begin = [min(4, S)], end = [S]); "
        f"y = pad(b, padding = [{NO_PADDING}, (1, 2)], value = 2.0);"
    ),
    "scatter over channels": Case(
        AHEAD + "i = argmax_reduce(a, axes = [1]); "
        "y = tract_core_scatter_elements(x, i, sum_reduce(a, axes = [1]), axis = 1);"
    ),
    "pad to a multiple": Case(
        AHEAD + f"y = pad(a, padding = [{NO_PADDING}, (0, (S + 3) / 4 * 4 - S)], value = 2.0);"
    ),
    "wide reflection": Case(
        "y = pad(x, padding = [(0, 0), (1, 0), (9, 7)], border = 'reflect');",
        lengths=(1, 2, 9, 10, 29),
    ),
    "automatic padding in a plane": Case(
        "y = conv(x, w2, 0.3, stride = [1, 2], padding = []);", PLANES
    ),
    "automatic padding of whole windows": Case(
        AHEAD + "y = max_pool(a, size = [1, 1, 2], stride = [1, 1, 2], padding = []);"
    ),
    "mean that ignores both borders": Case(
        "y = avg_pool(x, size = [1, 1, 4, 3], border = 'ignore', padding = []);", PLANES
    ),
    "maximum with an unused index": Case(
        AHEAD
        + f"(y, i) = max_pool_with_index(a, size = [1, 1, 3], padding = [{NO_PADDING}, (1, 1)]);"
    ),
    "deconv in a plane": Case(
        "y = deconv(x, w2, 0.3, stride = [2, 2], padding = [(1, 0), (1, 1)]);", PLANES
    ),
    "deconv to a given length": Case(
        AHEAD + "y = deconv(a, w, 0.3, stride = [2], padding = [(1, 1)], output_shape = [2 * S]);"
    ),
    "down and up again": Case(
        "down = conv(x, w, 0.3, stride = [2], padding = [(1, 1)]); "
        "y = x + nearest_upsample(down, factor = [2]);",
        lengths=(1, 2, 4, 30),
    ),
    "resize by scales": Case(
        AHEAD + "y = tract_core_resize(a, scales = [1.0, 1.0, 2.0], interpolator = 'linear');"
    ),
    "resize to sizes": Case(
        AHEAD + "y = tract_core_resize(a, sizes = [1, 4, 3 * S], coord_transformer = 'asymmetric');"
    ),
    "short-time Fourier transform": Case(
        "y = tract_core_stft(x, axis = 1, frame = 8, stride = 3);",
        {"x": (1, "S", 2)},
        lengths=(8, 10, 29),
    ),
    "cumulative mean": Case(
        AHEAD + "n = tract_core_cast(tract_core_range(1, S + 1, 1), to = 'f32'); "
        "y = tract_core_cumsum(a, axis = 2, exclusive = false, reverse = false) "
        "/ unsqueeze(n, axes = [0, 1]);"
    ),
    "table of positions": Case(AHEAD + "y = a + slice(table, axes = [2], begin = [0], end = [S]);"),
    "embedding": Case(
        AHEAD + "index = tract_core_cast(abs(a), to = 'i64') + argmax_reduce(x, axes = [1]); "
        "y = tract_core_gather(table, index, axis = 2);"
    ),
    "integer division by a late value": Case(
        "n = tract_core_cast(abs(x) + 1.0, to = 'i32'); "
        f"y = n / pad(slice(n, axes = [2], begin = [1], end = [S]), "
        f"padding = [{NO_PADDING}, (0, 1)], value = 1.0);",
        lengths=(2, 29),
    ),
    "half floats": Case(
        f"h = tract_core_cast(x, to = 'f16'); "
        f"y = pad(h, padding = [{NO_PADDING}, (2, 1)], value = 1.5);"
    ),
    "an input without time": Case(
        AHEAD + "y = concat([a, tile(speaker, repeats = [1, 1, S])], axis = 1);",
        {"x": SIGNAL, "speaker": (1, 3, 1)},
    ),
    "a supplied state": Case(AHEAD + f"y = {scan('a', 2, 'h')};", {"x": SIGNAL, "h": (1, 2, 1)}),
    "an unused last state": Case(
        AHEAD
        + f"(y, last) = {scan('a', 2, 'unsqueeze(s, axes = [2])', ''', ('next', 'last', 2, 1)''')};"
    ),
    "a loop within each frame": Case(
        AHEAD + f"y = {scan('a', 1, 'tile([[[0.5]]], repeats = [1, 1, S])')};"
    ),
    "a loop over an input without time": Case(
        f"y = x * {scan('v', 1, '[[[0.5]]]')};", {"x": SIGNAL, "v": (1, 2, 1)}
    ),
    "a norm within each frame": Case(
        AHEAD + "y = tract_extra_exp_mean_norm(a, squeeze(sum_reduce(x, axes = [1]), axes = [1]), "
        "axis = 1, alpha = 0.5, scaling_factor = 1.0);"
    ),
    "block_lstm": Case(block_lstm("S"), outputs="y, c"),
    "block_lstm that stops early": Case(block_lstm("5"), lengths=(5, 6, 29)),
    "a batch symbol": Case(
        AHEAD + f"y = pad(a, padding = [{NO_PADDING}, (2, 2)], border = 'reflect');",
        {"x": ("B", 2, "S")},
        symbols={"B": 3},
    ),
    "inputs of two rates": Case(
        "y = z + conv(x, w, 0.3, stride = [4], padding = [(1, 1)]);",
        {"x": (1, 2, "4 * S"), "z": SIGNAL},
    ),
    "an input with context": Case(
        "y = conv(x, w, 0.3, padding = [(0, 0)]); z = conv(y, w, 0.3, padding = [(1, 1)]);",
        {"x": (1, 2, "S + 2")},
        "y, z",
    ),
    "an input as an output": Case(AHEAD + "y = relu(a);", outputs="x, y"),
    "Khronos's deconv and max_pool": Case(
        "a = deconv(x, w, 0.3, stride = [2]); "
        f"y = max_pool(a, size = [1, 1, 3], padding = [{NO_PADDING}, (2, 1)]);",
        dialect="khronos",
    ),
    "Khronos's windows over channels": Case(
        AHEAD + "y = local_response_normalization(a, size = [1, 3, 3]);", dialect="khronos"
    ),
    "Khronos's debox": Case(
        AHEAD + "y = debox(a, size = [1, 1, 2], stride = [1, 1, 3], normalize = true, "
        f"padding = [{NO_PADDING}, (0, 0)]);",
        dialect="khronos",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_stream_gives_the_whole_result(name):
    case = CASES[name]
    model = case.model()
    for length in case.lengths:
        inputs = inputs_for(model, S=length, **case.symbols)
        expected = model.run(inputs)
        for sizes in ([1], [0, 7, 2]):
            result = streamed(model.stream("S", 2), inputs, sizes)
            assert_same(result, expected)
            assert [a.dtype for a in result.values()] == [a.dtype for a in expected.values()]


@pytest.mark.parametrize("name", CASES)
def test_tract_runs_the_pulsed_model(name):
    case = CASES[name]
    model, length = case.model(), case.lengths[-1]
    inputs = inputs_for(model, S=length, **case.symbols)
    expected = model.run(inputs)
    pulsed = model.pulsify("S", model.stream("S", 2).pulse).bind(S=length, **case.symbols)
    for run in (pulsed.session().run, session_in_tract(pulsed)):
        assert_same(pulse_by_pulse(pulsed, run, inputs, expected), expected)


@pytest.mark.parametrize("dialect", ["tract", "khronos"])
def test_a_quantized_model_streams(dialect):
    grid = "zero_point = 100, scale = 0.05, bits = 8, signed = false, symmetric = false"
    entry = f"zero_point_linear_quantize({grid})"
    body = """q = copy(x); v = copy(w); c = conv(q, v, 0.0, padding = [(1, 1)]);
    p = max_pool(c, size = [1, 1, 3]);"""
    body += "y = tract_core_cast(p, to = 'f32');" if dialect == "tract" else "y = copy(p);"
    entries = "".join(f'"{name}": {entry};' for name in "qvcp")
    model = timed_model(body, weights={"w": (2, 2, 3)}, quantization=entries, dialect=dialect)
    inputs = inputs_for(model, S=20)
    expected = model.run(inputs)
    assert len(np.unique(expected["y"])) > 5
    assert_same(streamed(model.stream(), inputs, [3]), expected)
    pulsed = model.pulsify("S", 4).bind(S=20)
    for run in (pulsed.session().run, session_in_tract(pulsed)):
        assert_same(pulse_by_pulse(pulsed, run, inputs, expected), expected)


def test_a_submodel_streams(tmp_path):
    inner = timed_model(AHEAD + "y = tanh(a);", weights={"w": (2, 2, 3)}, dialect="khronos")
    body = "b = tract_core_submodel([x], label = 'inner'); y = conv(b, w, 0.1, padding = [(0, 2)]);"
    timed_model(body, weights={"w": (2, 2, 3)}).save(tmp_path / "outer")
    inner.save(tmp_path / "outer" / "inner")
    model = nnefkit.load(tmp_path / "outer")
    inputs = inputs_for(model, S=9)
    expected = model.run(inputs)
    assert_same(streamed(model.stream(), inputs, [2]), expected)
    pulsed = model.pulsify("S", 2).bind(S=9)
    assert_same(pulse_by_pulse(pulsed, session_in_tract(pulsed), inputs, expected), expected)


@primitive("cube")
class Cube(Primitive):
    """x^3."""

    is_elementwise = True

    def infer(self, x: Fact) -> Fact:
        return x

    def run(self, x):
        return x**3


@primitive("undeclared_cube")
class UndeclaredCube(Cube):
    is_elementwise = False


def test_a_users_primitive_streams_if_it_says_that_it_is_elementwise():
    def model_with(name):
        body = f"y = {name}(pad(x, padding = [{NO_PADDING}, (1, 1)], value = 2.0));"
        text = graph_text(body, {"x": SIGNAL}, header=HEADER + "extension tract_registry mine;")
        return nnefkit.loads(text, registries=[Registry("mine", [Cube, UndeclaredCube])])

    model, inputs = model_with("cube"), {"x": floats(1, 2, 9)}
    expected = model.run(inputs)
    assert_same(streamed(model.stream(), inputs, [2]), expected)
    pulsed = model.pulsify("S", 2).bind(S=9)
    assert_same(pulse_by_pulse(pulsed, pulsed.session().run, inputs, expected), expected)
    with pytest.raises(nnefkit.Error, match="undeclared_cube cannot stream: it does not say"):
        model_with("undeclared_cube").stream()
