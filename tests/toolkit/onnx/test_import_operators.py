"""What ONNX's own operator tests leave out: older opsets, dynamic axes, and operators together."""

import numpy as np
import pytest

import nnefkit
from support import assert_same, floats, run_in_tract

from .importing import assert_imports, imported, onnx_model

INTEGERS = {f"i{n}".replace("-", "m"): np.int64([n]) for n in (-2, -1, 0, 1, 2, 3)}
CONSTANTS = INTEGERS | {
    "zero": np.int64(0),
    "one": np.int64(1),
    "two": np.int64(2),
    "last": np.int64([2**63 - 1]),
    "first": np.int64([-(2**63)]),
    "half": np.float32(0.5),
    "row": floats(4),
    "matrix": floats(4, 5),
}
LENGTH = "s = Shape(x) n = Gather(s, one)"

ON_SEQUENCES = [
    (7, "y = Add(x, row)"),
    (7, "y = PRelu(x, row)"),
    (7, "y = Softmax<axis = 1>(x)"),
    (7, "y = LogSoftmax(x)"),
    (13, "y = Softmax<axis = 1>(x)"),
    (7, "y = Clip<min = -0.5>(x)"),
    (11, 'y = Clip(x, "", half)'),
    (7, "y = Elu<alpha = 0.3>(x)"),
    (7, "y = Slice<starts = [1, -3], ends = [100, -1], axes = [1, 2]>(x)"),
    (7, 'y = Pad<pads = [0, 1, 0, 0, 2, 1], mode = "reflect">(x)'),
    (7, "y = ReduceMean<axes = [1], keepdims = 0>(x)"),
    (7, "y = ReduceL2(x)"),
    (7, "a, y = Split<axis = 2, split = [1, 3]>(x)"),
    (7, "y, i = TopK<k = 2>(x)"),
    (7, "y = Flatten<axis = 2>(x)"),
    (11, "y = Flatten<axis = -1>(x)"),
    (11, "u = Unsqueeze<axes = [-1, 0]>(x) y = Squeeze<axes = [0]>(u)"),
    (18, "y = MatMul(x, matrix)"),
    (18, "y = MatMul(x, row)"),
    (18, 'y = Einsum<equation = "...d,...d->...">(x, x)'),
    (18, "y = Slice(x, im1, first, i1, im1)"),
    (18, "y = Slice(x, im2, last, i1)"),
    (18, "y = Slice(x, i1, last, i1, i2)"),
    (18, "y = Gather<axis = 1>(x, im1)"),
    (18, "y = CumSum<exclusive = 1, reverse = 1>(x, one)"),
    (18, "y = ArgMax<axis = 1, select_last_index = 1>(x)"),
    (18, "y = LayerNormalization(x, row, row)"),
    (18, "y = Trilu<upper = 0>(x)"),
    (18, "c = Greater(x, half) y = Where(c, x, row)"),
    (18, "y = Mod<fmod = 1>(x, half)"),
    (18, "y = Round(x)"),
    (18, "y = Shape(x)"),
    (18, f"{LENGTH} y = Range(zero, n, two)"),
    (18, f"{LENGTH} f = Cast<to = 1>(n) y = Div(x, f)"),
    (18, f"{LENGTH} u = Unsqueeze(n, i0) t = Concat<axis = 0>(i0, u, i2, im1) y = Reshape(x, t)"),
    (18, "s = Shape(x) y = Expand(row, s)"),
    (18, "s = Shape(x) y = ConstantOfShape(s)"),
    (18, "c = Greater(x, half) y = NonZero(c)"),
    (18, "q, scale, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, z)"),
    (18, "q = QuantizeLinear(x, half) y = DequantizeLinear(q, half)"),
    (20, 'y = Gelu<approximate = "tanh">(x)'),
]


@pytest.mark.parametrize(("opset", "body"), ON_SEQUENCES)
def test_one_import_serves_every_batch_and_length(opset, body):
    proto = onnx_model("(float[N, T, 4] x) => (y)", body, opset, **CONSTANTS)
    assert_imports(proto, {"x": floats(1, 3, 4)}, {"x": floats(2, 8, 4)})


ON_PICTURES = [
    (7, "y = Conv<pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]>(x, w)"),
    (11, 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)'),
    (11, 'y = Conv<auto_pad = "SAME_LOWER">(x, w)'),
    (11, "y = ConvTranspose<strides = [2, 2], output_padding = [1, 0], group = 2>(x, w)"),
    (11, "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)"),
    (11, "y = AveragePool<kernel_shape = [3, 2], pads = [1, 1, 1, 0]>(x)"),
    (11, "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(x)"),
    (7, "y = GlobalAveragePool(x)"),
    (7, "y = LRN<size = 3>(x)"),
    (7, "y = InstanceNormalization(x, gain, gain)"),
    (9, "y = BatchNormalization(x, gain, gain, gain, gain)"),
    (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(x)"),
    (10, 'y = Resize<mode = "linear">(x, scales)'),
    (13, 'y = Resize<mode = "linear">(x, "", scales)'),
    (13, 'y = Resize<coordinate_transformation_mode = "asymmetric">(x, "", scales)'),
    (13, "y = SpaceToDepth<blocksize = 2>(x)"),
]


@pytest.mark.parametrize(("opset", "body"), ON_PICTURES)
def test_one_import_serves_every_size_of_picture(opset, body):
    constants = {"w": floats(2, 2, 3, 3), "gain": np.float32([0.5, 2])}
    constants["scales"] = np.float32([1, 1, 2, 2])
    proto = onnx_model("(float[N, 2, H, W] x) => (y)", body, opset, **constants)
    assert_imports(proto, {"x": floats(1, 2, 6, 8)}, {"x": floats(2, 2, 10, 6)})


def recurrent(operator, attributes="", directions=1):
    rows = 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[operator]
    weights = {"w": floats(directions, rows, 4), "r": floats(directions, rows, 3, seed=1)}
    body = f"y, h = {operator}<hidden_size = 3{attributes}>(x, w, r, b)"
    bias = floats(directions, 2 * rows, seed=2)
    return onnx_model("(float[T, N, 4] x) => (y, h)", body, b=bias, **weights)


@pytest.mark.parametrize("operator", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_recurrent_layers(operator, direction):
    proto = recurrent(operator, f', direction = "{direction}"', 1 + (direction[0] == "b"))
    assert_imports(proto, {"x": floats(5, 2, 4)}, {"x": floats(1, 1, 4)})


@pytest.mark.parametrize("operator", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers_stream(operator):
    model, x = imported(recurrent(operator)), floats(6, 1, 4)
    stream = model.stream("T")
    frames = [stream.push({"x": part})["y"] for part in np.split(x, 3)]
    streamed = {"y": np.concatenate(frames), "h": stream.flush()["h"]}
    assert_same(streamed, model.run({"x": x}))


def test_a_scan_reads_the_graph_around_it():
    step = "step(float[4] h, float[4] v) => (n, o) { a = Mul(h, row) n = Add(a, v) o = Neg(n) }"
    body = f"z, y = Scan<num_scan_inputs = 1, body = {step}>(row, x)"
    proto = onnx_model("(float[T, 4] x) => (y, z)", body, **CONSTANTS)
    assert "tract_core_scan" in assert_imports(proto, {"x": floats(5, 4)}).dumps()


def test_a_loop_counted_by_an_extent():
    step = "step(int64 i, bool c, float[4] h) => (bool d, float[4] o)"
    step += "{ d = Identity(c) v = Gather(x, i) o = Max(h, v) }"
    body = f's = Shape(x) n = Gather(s, zero) y = Loop<body = {step}>(n, "", row)'
    proto = onnx_model("(float[T, 4] x) => (y)", body, **CONSTANTS)
    assert_imports(proto, {"x": floats(5, 4)}, {"x": floats(1, 4)})


def branching(other):
    branches = f"then_branch = a() => (p) {{ p = Relu(x) }}, else_branch = b() => (q) {{ {other} }}"
    return onnx_model("(float[2, 4] x, bool c) => (y)", f"y = If<{branches}>(c)", **CONSTANTS)


def test_branches_are_both_computed_and_one_is_selected():
    calls = [{"x": floats(2, 4), "c": np.array(c)} for c in (True, False)]
    assert_imports(branching("q = Neg(x)"), *calls)


def test_branches_of_different_shapes_ask_for_a_constant():
    proto, x = branching("q = MatMul(x, matrix)"), floats(2, 4)
    with pytest.raises(nnefkit.Error, match="--constant c="):
        imported(proto)
    fixed = imported(proto, constants={"c": False})
    assert_same(fixed.run({"x": x}), {"y": x @ CONSTANTS["matrix"]})


def test_a_local_function_takes_attributes():
    function = """<domain: "local", opset_import: ["": 18]>
        Bend<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    body = "h = local.Bend<slope = 0.5>(x) y = local.Bend<slope = 0.25>(h)"
    assert_imports(onnx_model("(float[8] x) => (y)", body, functions=function), {"x": floats(8)})


def test_small_probabilities_keep_their_digits_in_tract():
    model, x = imported(onnx_model("(float[4] x) => (y)", "y = Sigmoid(x)")), [-100, -20, -12, 3]
    expected = 1 / (1 + np.exp(-np.float64(x)))
    np.testing.assert_allclose(run_in_tract(model, {"x": x})["y"], expected, 1e-5, 1e-30)


def test_quantized_layers_give_the_same_codes():
    body = """q = QuantizeLinear(x, sx, zx)
        y = QLinearConv<pads = [1, 1]>(q, sx, zx, w, sw, zw, sx, zx)
        z = ConvInteger(q, u, zx)"""
    codes = (floats(3, 2, 3) * 30).astype(np.int8)
    scales = {"sx": np.float32(0.037), "sw": np.float32([0.011, 0.003, 0.007])}
    zeros = {"zx": np.uint8(120), "zw": np.int8([0, 0, 0])}
    proto = onnx_model(
        "(float[1, 2, T] x) => (y, z)", body, w=codes, u=codes.view(np.uint8), **scales, **zeros
    )
    assert_imports(proto, {"x": floats(1, 2, 9)})
