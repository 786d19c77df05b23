"""Each operation's export gives the numbers of its reference kernel."""

import random

import numpy as np
import pytest

import nnefkit
from fuzzing.test_operations import OPERATIONS, generate, load
from standard_graphs import standard_graph
from support import floats, model_of, seeds

from ...registry.tract_core.test_scan import calls, scan
from ...registry.tract_core.test_submodel import nested
from ...registry.tract_support import tract_model
from .exporting import assert_exports, exported, operators, run_file

REFUSED = ("tract_onnx_ml_tree_ensemble_classifier", "tract_transformers_quantized_kv_sdpa")
DRAWN = ("tract_onnx_random", "tract_onnx_multinomial")
INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]


def assert_exact(body, outputs="y", **inputs):
    assert_exports(tract_model(body, inputs, outputs), inputs, rtol=0, atol=0)


@pytest.mark.parametrize("name", sorted(OPERATIONS.keys() - DRAWN))
def test_every_operation_exports_or_is_known_not_to(name):
    text, inputs = generate(random.Random(name), name, wild=False)
    model = load(text)
    if name in REFUSED:
        with pytest.raises(nnefkit.Error, match=f"{name} cannot be"):
            exported(model)
    else:
        ones = {name: np.ones(fact.shape, fact.dtype) for name, fact in model.inputs.items()}
        assert_exports(model, inputs or ones)


@pytest.mark.parametrize("seed", seeds(60, 2000))
def test_generated_standard_graphs(seed):
    assert_exports(*standard_graph(seed, ("khronos", "tract")[seed % 2]), atol=1e-4)


def test_broadcasting_stays_aligned_from_the_left():
    inputs = {"x": floats(3, 3), "z": floats(3, seed=1)}
    assert_exports(model_of("y = add(x, z);", inputs), inputs)
    assert_exact("y = x + [1.0, 2.0, 3.0];", x=floats(3, 3))


@pytest.mark.parametrize("to", ["i8", "u8", "i32", "u32", "i64", "u64"])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_casts_saturate(dtype, to):
    with np.errstate(over="ignore"):
        x = np.array(
            [np.nan, np.inf, -np.inf, 3e9, -3e9, 1e19, 2.0**63, 127.9, -128.9, -0.9], dtype
        )
    assert_exact(f"y = tract_core_cast(x, to = '{to}');", x=x)


def test_rounding_takes_halves_away_from_zero():
    assert_exact("y = round(x);", x=np.float32([0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997, 2**23 + 1]))


def test_log2_of_a_power_of_two_is_whole():
    assert_exact("y = ceil(log2(x));", x=np.float32(2.0) ** np.arange(-30, 31, dtype="f4"))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_of_every_width_keep_their_whole_range(dtype):
    bounds = np.iinfo(dtype)
    x = np.array(
        [[bounds.max, bounds.min, bounds.max - 1, 3], [1, bounds.max // 2 + 2, 0, 7]], dtype
    )
    body = """a = max_reduce(x, axes = [1]); b = argmin_reduce(x, axes = [1]);
        c = select(x > z, x, z); d = max(x, z);
        (e, f) = tract_core_topk(x, 3, axis = 1, largest = true);
        h = pad(x, padding = [(1, 0), (0, 1)]); i = tract_shr(x, z); j = tract_shl(x, z);
        k = sum_reduce(x, axes = [0]); l = neg(x); m = min(x, z); n = x / max(z, 1);"""
    z = np.array([[0, 1, 7, 8], [31, 32, 63, 64]], dtype)
    assert_exact(body, "a, b, c, d, e, f, h, i, j, k, l, m, n", x=x, z=z)


def test_powers_of_integers():
    x, z = np.int64([0, 1, -1, -1, 2, 3]), np.int64([-1, -2, -3, -2, -1, 4])
    assert_exact("y = pow(x, z); big = pow(x, 39);", "y, big", x=x, z=z)


@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_convolutions_in_types_that_runtimes_lack_lose_nothing(dtype):
    x, w = ((floats(*shape) * 9000).astype(dtype) for shape in [(1, 4, 5, 4), (4, 2, 2, 3)])
    body = """y = conv(x, w, groups = 2, stride = [2, 1], dilation = [1, 2]);
        z = deconv(x, w, groups = 2, stride = [2, 1], padding = [(1, 0), (0, 1)]);"""
    model = tract_model(body, {"x": x, "w": w}, "y, z")
    assert_exports(model, {"x": x, "w": w}, rtol=1e-12, atol=0)


@pytest.mark.parametrize("align", ["true", "false"])
@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
def test_cubic_sampling_outside_the_image(border, align):
    options = f"mode = 'bicubic', padding_mode = '{border}', align_corners = {align}"
    inputs = {"x": floats(1, 2, 3, 4), "z": floats(1, 5, 6, 2, seed=1)}
    assert_exports(tract_model(f"y = tract_core_grid_sample(x, z, {options});", inputs), inputs)


@pytest.mark.parametrize(
    "call",
    [
        "conv(x, [[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]], stride = [2])",
        "deconv(x, [[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]], stride = [2])",
        "avg_pool(x, size = [1, 1, 3], stride = [1, 1, 2], border = 'ignore')",
        "max_pool(x, size = [1, 1, 2], padding = [(0, 0), (0, 0), (3, 3)])",
        "pad(x, padding = [(0, 0), (0, 0), (9, -1)], border = 'reflect-even')",
        "slice(x, axes = [2], begin = [1], end = [-1], stride = [-2])",
        "slice(x, axes = [2], begin = [S / 2], end = [S - 1])",
        "reshape(x, shape = [S, B, 2])",
        "tile(x, repeats = [1, B, 2])",
        "x * tract_core_cast((S - 9) / 2 + max(B, 2) * S, to = 'f32')",
        "tract_core_einsum([x, x], expr = 'bcs,bct->btks', acc = 'f32')",
        "tract_core_resize(x, [1.0, 1.5, 1.0], interpolator = 'cubic')",
    ],
)
def test_one_file_serves_all_values_of_the_symbols(call):
    model = tract_model(f"y = {call};", {"x": ["B", 2, "S"]})
    assert_exports(model, *({"x": floats(b, 2, s)} for b, s in [(1, 4), (3, 7), (2, 12)]))


def test_symbols_are_solved_from_the_shapes():
    inputs = {"x": ["2 * S + P + 1"], "z": ["3 * S"]}
    model = tract_model(
        "y = tract_core_cast([S, P], to = 'f32') + sum_reduce(x, axes = [0]);", inputs
    )
    assert_exports(model, {"x": floats(10), "z": floats(6)}, {"x": floats(3), "z": floats(3)})


def test_extents_that_the_data_decides():
    body = """found = tract_onnx_non_zero(x > 0.0); count = tract_core_shape_of(found)[1];
        y = reshape(tile(found, repeats = [2, 1]), shape = [count, 2]);
        head = slice(found, axes = [1], begin = [0], end = [count - 1]);"""
    model = tract_model(body, {"x": [8]}, "y, head")
    assert_exports(model, *({"x": floats(8, seed=seed)} for seed in range(3)))


@pytest.mark.parametrize("more", ["", ", skip = 2"])
@pytest.mark.parametrize(("step", "other"), [(1, 1), (-1, 1), (3, -2)])
def test_a_scan_stays_a_loop(step, other, more):
    model = scan(step, other, more)
    assert operators(model)["Scan"] == 1
    assert_exports(model, *calls((4 * abs(step), 4 * abs(other)), (abs(step) + 1, 2 * abs(other))))


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_scans_of_few_steps(steps):
    output = "('out', 'last', 0, 1), ('h2', 'last', 0, 1), ('c2', 'full', 1, -1)"
    assert_exports(scan(output=output).bind(S=steps, T=steps), *calls((steps, steps)))


def test_submodels_are_inlined_with_their_own_symbols(tmp_path):
    assert_exports(nested(tmp_path, inner=("S", 3), outer=("2 * S", 3)), {"x": floats(4, 3)})


def test_random_numbers_follow_their_distribution():
    body = """y = tract_onnx_random(datum_type = 'f32', shape = [S, 50], dist = 'normal',
        parameters = [3.0, 0.5], seed = 1);
        z = tract_onnx_multinomial(x, sample_size = 9, seed = 1.0);"""
    model, x = tract_model(body, {"x": ["S", 3]}, "y, z"), np.float32([[-99, 0, -99]] * 40)
    y, z = run_file(exported(model).SerializeToString(), {"x": x}).values()
    assert y.shape == (40, 50) and abs(y.mean() - 3) < 0.05 and abs(y.std() - 0.5) < 0.05
    assert z.shape == (40, 9) and (z == 1).all()


CENTRED = (
    "c = x - mean_reduce(x, axes = [2]); n = c * rsqrt(mean_reduce(sqr(c), axes = [2]) + 1e-5);"
)
ROW = "[[[1.0, 2.0, 3.0]]]"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{CENTRED} y = n * {ROW} + {ROW};", ["LayerNormalization"]),
        (f"{CENTRED} y = n * {ROW} + x;", ["LayerNormalization", "Add"]),
        (f"{CENTRED} y = n * [[1.0, 2.0, 3.0]];", ["LayerNormalization", "Mul"]),
        ("m, v = moments(x, axes = [1, 2]); y = (x - m) / sqrt(v + 1e-5);", ["LayerNormalization"]),
        ("y = 0.5 * x * (1.0 + tract_core_erf(x / 1.41421356));", ["Gelu"]),
        ("y = x * 0.5 * (tanh(0.7978846 * (x + 0.044715 * x ^ 3.0)) + 1.0);", ["Gelu"]),
        ("y = 0.5 * x * (1.0 + tract_core_erf(x * 0.7));", ["Mul", "Erf", "Add"]),
        ("y = gelu(x);", ["Mul", "Sigmoid"]),
        (f"y = linear(x, {ROW});", ["MatMul"]),
        ("y = tract_core_einsum([[[1.0, 2.0, 3.0]], x], expr = 'nk,abk->abn', acc = 'f32');", None),
    ],
)
def test_it_prefers_the_operators_that_runtimes_optimise(body, expected):
    model = tract_model(body, {"x": [2, 3, 3]})
    found = operators(model).keys() - {"Expand"}
    assert found == set(expected) if expected else "MatMul" in found and "Einsum" not in found
    assert_exports(model, {"x": floats(2, 3, 3)})


def test_a_norm_over_an_inner_axis_is_no_layer_norm():
    model = tract_model(f"{CENTRED.replace('[2]', '[1]')} y = n;", {"x": [2, 3, 3]})
    assert "LayerNormalization" not in operators(model)
    assert_exports(model, {"x": floats(2, 3, 3)})


@pytest.mark.parametrize(("a", "b"), [("u1", "i1"), ("i1", "i1"), ("u1", "u1"), ("i4", "u1")])
@pytest.mark.parametrize("weights_first", [False, True])
def test_products_of_codes_are_exact(a, b, weights_first):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 256, shape).astype(t) for t, shape in [(a, (2, 5, 64)), (b, (3, 64))])
    operands = [("x", "bmk", "tract_core_cast(zero, to = 'i32')"), ("w", "nk", "7")]
    (first, left, a0), (second, right, b0) = operands[:: -1 if weights_first else 1]
    call = f"""tract_core_einsum_q([{first}, {second}], expr = '{left},{right},,,,,,,->bnm',
        acc = 'i32', a0 = {a0}, b0 = {b0}, a_scale = 1.0, b_scale = 1.0"""
    body = f"""w = variable(shape = [3, 64], label = 'w');
        sums = {call}, output = 'i32', bias = 0, c0 = 0, c_scale = 1.0);
        codes = {call}, output = 'i8', bias = 9, c0 = -3, c_scale = 9000.0);"""
    inputs = {"x": x, "zero": np.array(100, a)}
    model = tract_model(body, inputs, "sums, codes", tensors={"w": w})
    assert operators(model)["MatMulInteger"] == (0 if a == "i4" else 2)
    assert_exports(model, inputs, rtol=0, atol=0)
