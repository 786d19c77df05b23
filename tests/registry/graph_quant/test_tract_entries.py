"""`graph.quant` in tract's dialect, where results must equal tract's to the last code."""

import numpy as np
import pytest

import nnefkit
from nnefkit.interpreter.runner import Runner
from nnefkit.registry.graph_quant import without_entries
from support import TRACT, assert_same, model_of, run_in_tract

RANDOM = np.random.default_rng(0)
INPUTS = {name: RANDOM.integers(-60, 60, (2, 4, 6)).astype("f4") / 8 for name in "uv"}
# `a` and `b` share a grid, and `d` has another.
CALLS = [
    *("a", "a + b", "a - b", "a * b", "a / b", "max(a, b)", "min(a, b)", "a * 0.75", "1.3 - a"),
    *("relu(a)", "clamp(a, -1.0, 2.0)", "sigmoid(a)", "tanh(a)", "abs(a)", "neg(a)", "exp(a)"),
    *("concat([a, d], axis = 1)", "transpose(a, axes = [1, 0])", "select(u > v, a, b)"),
    *("max_pool(a, size = [1, 1, 2])", "sum_reduce(a, axes = [1])", "max_reduce(a, axes = [1])"),
    *("conv(a, d)", "conv(a, d, [5, -70], stride = [2])", "linear(a, d, [[[3]]])", "u + v"),
]


def entry(name, zero_point, scale, signed=False, bits=8):
    grid = f"zero_point = {zero_point}, scale = {scale}, bits = {bits}"
    return f'"{name}": zero_point_linear_quantize({grid}, signed = {str(signed).lower()});\n'


def assert_like_tract(model, inputs):
    expected, flat = run_in_tract(model, inputs), model.flatten()
    assert_same(model.run(inputs), expected, 0, 0)
    assert_same(flat.run(inputs), expected, 0, 0)
    assert_same(run_in_tract(flat, inputs), expected, 0, 0)
    assert_same(Runner(without_entries(model.graph)).run(inputs), expected, 0, 0)
    assert flat.flatten().dumps() == flat.dumps()


@pytest.mark.parametrize("results_have_entries", [False, True])
@pytest.mark.parametrize(
    ("signed", "scales"),
    [(False, (0.25, 0.5, 1.0)), (True, (0.25, 0.5, 1.0)), (False, (0.071, 0.053, 0.113))],
)
def test_operations_on_codes(signed, scales, results_have_entries):
    middle = 0 if signed else 128
    entries = "".join(entry(name, middle + 3, scales[0], signed) for name in "ab")
    entries += entry("d", middle - 6, scales[1], signed)
    body = "a = tract_core_cast(u); b = tract_core_cast(v); d = tract_core_cast(v);"
    for index, call in enumerate(CALLS):
        body += f"c{index} = {call}; y{index} = tract_core_cast(c{index}, to = 'f32');"
        entries += entry(f"c{index}", middle + 1, scales[2], signed) * results_have_entries
    outputs = ", ".join(f"y{index}" for index in range(len(CALLS)))
    assert_like_tract(model_of(body, INPUTS, outputs, TRACT, quantization=entries), INPUTS)


@pytest.mark.parametrize(
    ("body", "entries"),
    [
        ("c = tract_core_cast(u);", '"c": linear_quantize(min = -1.0, max = 3.0, bits = 8);'),
        ("c = tract_core_cast(u, to = 'u8');", entry("c", 100, 0.25)),
        ("c = tract_core_cast(u, to = 'QI8(Z:-3 S:0.25)');", ""),
        ("c = tract_core_cast(u);", entry("c", 7, 0.001, signed=True, bits=32)),
        ("c = [-5, 7, 300];", entry("c", 2, 0.5)),
        ("c = variable(shape = [2], label = 'w');", entry("c", 100, 0.25)),
        ("a = tract_core_cast(u); c = tract_core_cast(a, to = 'i32');", entry("a", 100, 0.25)),
        (
            "a = tract_core_cast(u); c = tract_core_cast(a);",
            entry("a", 99, 0.1) + entry("c", 1, 0.2, True),
        ),
        ("a = tract_core_cast(u); c = matmul(a, a, transposeA = true);", entry("a", 9, 0.1, True)),
        ("a = tract_core_cast(u); c = wrapped(a);", entry("a", 99, 0.1) + entry("c", 9, 0.3)),
        (
            "a = tract_core_cast(u); [b, c] = unstack(a, axis = 0);",
            entry("a", 99, 0.1) + entry("c", 9, 0.3),
        ),
        ("c = tract_core_cast(u); c = c * c;", entry("c", 99, 0.1)),
    ],
)
def test_where_an_entry_may_stand(body, entries):
    header = TRACT + "fragment wrapped(p: tensor<scalar>) -> (q: tensor<scalar>) { q = p * p; }"
    body += "y = tract_core_cast(c, to = 'f32');"
    tensors = {"w": np.uint8([0, 201])}
    model = model_of(body, INPUTS, header=header, quantization=entries, tensors=tensors)
    assert_like_tract(model, INPUTS)


def test_inputs_and_outputs_are_codes():
    entries = entry("x", 100, 0.5) + entry("y", -3, 1.0, signed=True)
    model = model_of("y = relu(x);", {"x": (3,)}, dialect="tract", quantization=entries)
    assert str(model.inputs["x"]) == "quantized uint8[3]"
    result = model.flatten().run({"x": np.uint8([0, 104, 255])})["y"]
    np.testing.assert_array_equal(result, np.int8([-3, -1, 74]), strict=True)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("ceil(a)", [[2, -1]]),
        ("a + b", [[3, -3]]),
        ("a + x", [[3, -3]]),
        ("pad(a, padding = [(0, 0), (1, 0)])", [[0, 1.5, -1.5]]),
        ("leaky_relu(a, alpha = 0.3)", [[1.5, -0.5]]),
        ("softmax(a)", [[1, 0]]),
        ("matmul(a, b, transposeB = true)", [[4.5]]),
    ],
)
def test_the_right_value_where_tract_fails_or_errs(call, expected):
    body = f"a = tract_core_cast(x); b = tract_core_cast(x); c = {call};"
    body += "y = tract_core_cast(c, to = 'f32');"
    entries = entry("a", 100, 0.5) + entry("b", 0, 0.25, signed=True) + entry("c", 50, 0.5)
    inputs = {"x": np.float32([[1.5, -1.5]])}
    model = model_of(body, inputs, header=TRACT, quantization=entries)
    assert model.run(inputs)["y"].tolist() == expected


def test_symbols_and_binding():
    body = "a = tract_core_cast(x); y = tile(a, repeats = [S]);"
    entries = entry("a", 10, 0.5) + entry("y", 0, 1.0)
    model = model_of(body, {"x": ("S",)}, header=TRACT, quantization=entries)
    for variant in (model, model.bind(S=2)):
        assert variant.run({"x": np.float32([1, 4])})["y"].tolist() == [1, 4, 1, 4]


@pytest.mark.parametrize(
    ("call", "entries", "message"),
    [
        ("tract_core_cast(x)", "", "needs 'to', or an entry"),
        (
            "tract_core_cast(x, to = 'i8')",
            entry("y", 0, 1.0),
            "the entry in graph.quant is for uint8",
        ),
        ("copy(x)", entry("y", 0, 1.0, bits=4), "codes of 8 bits"),
        ("copy(x)", entry("y", 0, 0.0), "must be positive"),
        ("copy(x)", entry("y", 0, [1.0, 2.0]), "needs one scalar as 'scale'"),
        ("copy(x)", '"y": logarithmic_quantize(max = 1.0, bits = 8);', "has only"),
        ("x > 0.0", entry("y", 0, 1.0), "cannot become"),
        ("variable(shape = [1], label = 'w')", entry("y", 0, 1.0), "the file holds int8"),
    ],
)
def test_refusals(call, entries, message):
    options = {"quantization": entries, "tensors": {"w": np.int8([-1])}}
    with pytest.raises(nnefkit.Error, match=message):
        model_of(f"y = {call};", {"x": (2,)}, header=TRACT, **options).flatten()
