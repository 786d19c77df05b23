"""tract's operations and types on their way to the specification. Khronos's tools are the judge."""

import nnef
import numpy as np
import pytest

import nnefkit
from reference_tools import converted, parsed_by_khronos, warned
from support import TRACT, assert_same, floats, model_of

HEADER = "\n".join(
    [
        TRACT,
        *(f"extension tract_registry tract_{name};" for name in ("onnx", "extra", "transformers")),
    ]
)
INPUTS = {"x": floats(2, 3, 4), "i": np.array([[[0, -1], [2, 2]], [[1, 0], [-3, 1]]])}
UPDATES = "slice(x, axes = [1, 2], begin = [0, 1], end = [2, 3])"
PAIRS = "reshape(x, shape = [2, 6, 2])"
SUMS = """fragment step(a: tensor<scalar>, s: tensor<scalar>) -> (t: tensor<scalar>)
{
    t = tanh(a + s);
}"""


def in_khronos(body, inputs, header=HEADER, **options):
    result = converted(model_of(body, inputs, header=header, **options), "khronos", inputs)
    nnef.infer_shapes(parsed_by_khronos(result))
    return result


@pytest.mark.parametrize(
    "call",
    [
        "tract_core_erf(x * 3.0)",
        "tract_core_round_even(round(x * 4.0) / 2.0)",
        "tract_core_is_nan(sqrt(x))",
        "tract_core_is_inf(1.0 / round(x), detect_negative = false)",
        "tract_core_xor(x > 0.0, x > 1.0)",
        "tract_core_gelu_approx(x, fast_impl = false)",
        "recip(square(x)) * 2",
        "tract_core_product_reduce(x, axes = [1, 2])",
        "tract_core_cumsum(x, axis = 1, exclusive = false, reverse = false)",
        "tract_core_cumsum(x, axis = 2, exclusive = true, reverse = true)",
        "tract_core_argmax_reduce_last(round(x), axes = [2])",
        "tract_core_topk(round(x), 3, axis = 2, largest = true)[1]",
        "tract_core_topk(x, 2, axis = 1, largest = false)[0]",
        "tract_core_gather(x, i, axis = 1)",
        "tract_core_gather_elements(x, i, axis = 1)",
        "tract_core_gather_nd(x, i, batch_dims = 1)",
        "tract_core_scatter_nd(x, [[1, -1]], [[1.0, 2.0, 3.0, 4.0]])",
        *(
            f"tract_core_scatter_elements(x, i, {UPDATES}, axis = 2, reduction = '{reduction}')"
            for reduction in ("none", "add", "mul", "max")
        ),
        "tract_core_one_hot(i, axis = 1, dim = 3, value_off = -1.0)",
        "tract_core_broadcast(i, shape = [3, 2, 2, 2])",
        "tract_core_trilu(x, -1, upper = false)",
        "tract_core_downsample(x, axis = 2, stride = -3)",
        "tract_core_dyn_slice(x, 1, 3, len = 2, axis = 2)",
        "tract_core_einsum([x, x, x], expr = 'abc,adc,aec->dzb', acc = 'f32')",
        "tract_core_einsum([matmul(x, x, transposeB = true)], expr = 'abb->ba', acc = 'f32')",
        f"tract_core_fft({PAIRS}, axis = 1, inverse = true)",
        f"tract_core_stft({PAIRS}, axis = 1, frame = 4, stride = 2, window = [0.5, 1.0])",
        "tract_core_resize(x, scales = [1.0, 2.0, 0.75], interpolator = 'cubic')",
        "tract_onnx_resize(x, [1.0, 1.0, 2.0], [0.0, 0.0, 0.4, 1.0, 1.0, 1.3], "
        "coord_transformer = 'tf_crop_and_resize', extrapolation_value = 9.0)",
        "tract_transformers_sdpa(x, x, x, datum_type = 'f32', acc_datum_type = 'f32', "
        "is_causal = true)",
        "x * tract_core_cast(tract_core_shape_of(x)[1], to = 'f32')",
        "tract_core_cast(x * 200.0, to = 'u8')",
        "pad(i, padding = [(1, 0), (0, -1), (1, 1)], value = 7.0)",
        "pad(x, padding = [(0, 0), (0, 0), (2, 1)], border = 'replicated')",
        "min(i, 1)",
        "i >= 0",
        "max(x, -inf) + [1.0, 2.0]",
        "max_pool(x, size = [1, 1, 2], padding = [(0, 0), (0, 0), (2, 1)])",
        "slice(x, axes = [2], begin = [0], end = [3], stride = [-2])",
        "concat([x, slice(x, axes = [0], begin = [0], end = [0])], axis = 0)",
        "copy(x > 0.0)",
    ],
)
def test_tracts_operations_in_standard_ones(call):
    assert "tract_core_properties" not in in_khronos(f"y = {call};", INPUTS).dumps()


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
def test_grid_sample(mode, border):
    aligned = "true" if len(mode + border) % 2 else "false"
    options = f"mode = '{mode}', padding_mode = '{border}', align_corners = {aligned}"
    inputs = {"x": floats(2, 2, 3, 4), "grid": floats(2, 3, 2, 2, seed=1)}
    in_khronos(f"y = tract_core_grid_sample(x, grid, {options});", inputs)


def test_the_index_of_a_maximum_still_counts_in_the_plane():
    inputs = {"x": floats(1, 2, 5, 4)}
    body = "m, y = max_pool_with_index(x, size = [1, 1, 3, 2], stride = [1, 1, 2, 1]);"
    converted(model_of(body, inputs, header=TRACT), "khronos", inputs, run=False)


@pytest.mark.parametrize("dtype", ["i1", "u1"])
@pytest.mark.parametrize(
    "call",
    [
        *("a + b", "a - b", "a * b", "a / b", "neg(a)", "abs(a)", "sign(a)", "a == b", "max(a, b)"),
        *("sum_reduce(a, axes = [1])", "matmul(a, b, transposeB = true)", "tract_core_bitnot(a)"),
        *(
            "tract_core_bitand(a, b)",
            "tract_core_bitxor(a, b)",
            "tract_shr(a, 3)",
            "tract_shl(a, 3)",
        ),
    ],
)
def test_narrow_integers_wrap_around_as_they_did(call, dtype):
    a, b = np.array([[[-128, 127, -7], [100, 0, 55]], [[-1, 127, 2], [90, 3, -56]]]).astype(dtype)
    call = call.replace(", 3)", f", tract_core_cast(3, to = '{dtype[0]}8'))")
    in_khronos(f"y = {call};", {"a": a, "b": b})


@pytest.mark.parametrize(
    "call",
    [
        *(
            f"tract_core_scan(body = 'step', scan = [('a', x, 2, {step})], full = [], "
            f"state = [('s', {state}, 't')], output = [('t', '{kind}', 2, {step})], {options})"
            for step, state, kind, options in [
                (1, "max_reduce(x, axes = [2])", "full", "skip = 5"),
                (-1, "tile([[[0.5]]], repeats = [2, 3, 1])", "full", "skip = 0"),
                (2, "tile([[[0.5]]], repeats = [2, 3, 2])", "last", "skip = 3"),
                (1, "max_reduce(x, axes = [2])", "last", "reset_every_turn = true"),
            ]
        ),
        "tract_extra_exp_unit_norm(x, tile([[1.0]], repeats = [2, 4]), axis = 1, "
        "alpha = 0.7, skip = 4)",
        "tract_extra_exp_mean_norm(x, tile([[1.0]], repeats = [3, 4]), axis = 0, alpha = 0.7, "
        "stateless = true, skip = 1, scaling_factor = 2.0)",
    ],
)
def test_a_loop_is_written_out_and_keeps_its_state_between_runs(call):
    inputs, header = {"x": INPUTS["x"]}, f"{HEADER}\n{SUMS}"
    before = model_of(f"y = {call};", inputs, header=header).session()
    after = in_khronos(f"y = {call};", inputs, header).session()
    for seed in range(3):
        frames = {"x": floats(2, 3, 4, seed=seed)}
        assert_same(after.run(frames), before.run(frames))


def test_a_quantized_model_keeps_its_codes():
    grids = {"q": (120, 0.02), "w": (128, 0.01), "c": (100, 0.05), "m": (90, 0.25)}
    entries = "".join(
        f'"{name}": zero_point_linear_quantize(zero_point = {zero}, scale = {scale}, bits = 8, '
        "signed = false);\n"
        for name, (zero, scale) in grids.items()
    )
    body = """q = tract_core_cast(x);
    w = variable(shape = [2, 3, 2], label = 'w');
    c = conv(q, w, padding = [(1, 0)]);
    m = matmul(c, c, transposeB = true);
    y = tract_core_cast(relu(m), to = 'f32');"""
    weights = {"w": np.arange(12, dtype=np.uint8).reshape(2, 3, 2) * 20}
    result = in_khronos(body, {"x": INPUTS["x"]}, TRACT, tensors=weights, quantization=entries)
    assert "graph.quant" not in result.text.files.blobs


@pytest.mark.parametrize("dtype", ["f2", "i8", "u1", "?"])
def test_weights_are_stored_in_the_specifications_types(dtype):
    body = "w = variable(shape = [40], label = 'w'); y = tract_core_cast(w, to = 'f32') + x;"
    weights = {"w": np.abs(floats(40) * 3).astype(dtype)}
    in_khronos(body, {"x": floats(40)}, TRACT, tensors=weights)


def test_an_integer_table_keeps_its_label():
    body = "w = variable(shape = [3], label = 'ids'); y = tract_core_gather(w, i, axis = 0);"
    result = in_khronos(
        body, {"i": INPUTS["i"]}, TRACT, tensors={"ids": np.array([5, 2**30 + 1, 7])}
    )
    assert "variable<integer>(shape = [3], label = 'ids')" in result.dumps()


@pytest.mark.parametrize(
    "body",
    [
        "y = matmul(x, mean_reduce(x, axes = [0]), transposeB = true);",
        "y = matmul(mean_reduce(x, axes = [0]), x, transposeA = true);",
        "y = softplus(x * 100.0);",
        "w = reshape(x, shape = [3, 2, 4]); y = deconv(x, w, groups = 0);",
        "y = select(max_reduce(x, axes = [2]) > 1.0, x, 0.0);",
        "y = zero_point_linear_quantize(x, 3, 0.1, bits = 8, signed = true, symmetric = false);",
        "y = pad(x, padding = [(0, 0), (5, 0), (0, 0)], border = 'reflect');",
        "c = constant<logical>(shape = [2, 3], value = [true]); y = select(c, x, neg(x));",
    ],
)
def test_valid_text_that_khronos_would_get_wrong(body):
    inputs = {"x": INPUTS["x"]}
    assert warned(model_of(body, inputs), "khronos")
    in_khronos(body, inputs, header="")


@pytest.mark.parametrize(
    ("body", "given", "reason", "line"),
    [
        ("y = neg(x);", ["S"], "--set S=N", 5),
        ("y = neg(x);", [0], "empty", 5),
        ("y = neg(x);", np.ones(2, "f2"), "float16", 5),
        ("y = tract_core_cast(tract_core_cast(x, to = 'f64'), to = 'f32');", [2], "float64", 6),
        ("y = x + x;", np.ones(2, "i4"), "2\\^24", 6),
        ("y = x < neg(x);", np.ones(2, "i4"), "2\\^24", 6),
        ("y = select(x > 0.0, 5000000000, 0);", [2], "32 bits", 6),
        ("y = tract_core_range(0.0, x, 1.0);", [], "values of an input", 6),
    ],
)
def test_what_the_specification_cannot_express_is_declined(body, given, reason, line):
    model = model_of(body, {"x": given}, header=TRACT)
    with pytest.raises(nnefkit.Error, match=reason) as caught:
        model.to_dialect("khronos")
    assert (caught.value.code, caught.value.line) == ("conversion", line)
    assert caught.value.message in [warning.message for warning in warned(model, "khronos")]


@pytest.mark.parametrize(("outputs", "reason"), [("x", "only once"), ('i"y.0"', "rename it")])
def test_the_interface_is_never_changed(outputs, reason):
    model = model_of('i"y.0" = neg(x);', {"x": [2]}, outputs, TRACT)
    with pytest.raises(nnefkit.Error, match=reason):
        model.to_dialect("khronos")


def test_a_bound_model_converts():
    model = model_of("y = reshape(x, shape = [2 * S]);", {"x": ["S", 2]}, header=TRACT)
    converted(model.bind(S=3), "khronos", {"x": floats(3, 2)})


def test_a_loop_past_the_limit_is_refused():
    call = "tract_extra_exp_mean_norm(x, 0.0, axis = 0, alpha = 0.5)"
    with pytest.raises(nnefkit.Error, match="limit 'expansion'"):
        model_of(f"y = {call};", {"x": [10**6]}, header=HEADER).to_dialect("khronos")
