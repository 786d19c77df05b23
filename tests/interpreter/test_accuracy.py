"""Fusions and fast kernels against float64: exact where the reference is, and never much worse."""

import numpy as np
import pytest

from nnefkit.interpreter.runner import Runner
from plans import model_with, steps_of
from support import floats

SDPA = "datum_type = 'f32', acc_datum_type = 'f32', is_causal = false"
SCORES = "matmul(x, k, transposeB = true)"
# How many times the reference's largest error, plus as many roundings of the largest result.
MOST_ERROR = 8


def results(body, inputs, weights):
    """By the fast plan, by the reference kernels, and by those in float64."""
    inputs, weights = ({k: a.astype("f4") for k, a in some.items()} for some in (inputs, weights))
    model = model_with(f"y = {body};", inputs, weights)
    wide = [{k: a.astype("f8") for k, a in some.items()} for some in (inputs, weights)]
    exact = Runner(model_with(f"y = {body};", *wide).graph, reference=True).run(wide[0])["y"]
    assert exact.dtype == np.float64
    return model.run(inputs)["y"], Runner(model.graph, reference=True).run(inputs)["y"], exact


def assert_exact(body, inputs, weights=None):
    """Wherever the reference is, which must be often enough to tell."""
    fast, reference, exact = results(body, inputs, weights or {})
    is_exact = reference == exact
    assert is_exact.mean() > 0.01
    np.testing.assert_array_equal(fast[is_exact], exact[is_exact])


def assert_accurate(body, inputs, weights=None, axes=None):
    """Errors are compared over `axes`, so that a large result does not excuse the small ones."""
    fast, reference, exact = results(body, inputs, weights or {})
    assert np.isfinite(reference).all()
    ours, theirs = (np.abs(result - exact).max(axes) for result in (fast, reference))
    rounding = np.spacing(np.abs(exact).max(axes).astype("f4")) / 2
    np.testing.assert_array_less(ours, MOST_ERROR * (theirs + np.maximum(rounding, 1e-45)))


def integers(*shape, most=100, seed=0):
    return np.random.default_rng(seed).integers(-most, most + 1, shape).astype("f4")


def uneven(array, axes, seed=0):
    """Each place along the axes gets a scale of its own, from 1e-6 to 1e6."""
    shape = [extent if axis in axes else 1 for axis, extent in enumerate(array.shape)]
    return array * 10.0 ** np.random.default_rng(seed).integers(-6, 7, shape)


convolutions = pytest.mark.parametrize(
    ("shape", "filter", "groups"),
    [
        ((1, 4, 6, 5), (24, 4, 3, 3), 1),
        ((1, 32, 24, 24), (32, 32, 3, 3), 1),
        ((1, 130, 6, 6), (120, 130, 3, 3), 1),
        ((1, 64, 20, 20), (40, 64, 1, 1), 1),
        ((1, 24, 20, 20), (24, 1, 3, 3), 24),
        ((1, 24, 20, 20), (24, 12, 3, 3), 2),
    ],
    ids=["tiny", "3x3", "few positions", "1x1", "depthwise", "groups"],
)
scales = pytest.mark.parametrize("scale", [1e-30, 1e-12, 1, 1e12, 1e30])


@convolutions
@pytest.mark.parametrize(
    "after", ["{}", "{} / 7.0", "{} * 3.0 / 3.0", "({} - b) * g", "relu({} / g) * g + b"]
)
def test_a_convolution_of_integers_stays_exact(shape, filter, groups, after, either_blas):
    weights = {"w": integers(*filter, seed=1), "b": integers(1, filter[0], most=2**22)}
    weights["g"] = np.resize([3, 0.375, 7], (1, filter[0]))
    body = after.format(f"conv(x, w, b, groups = {groups})")
    assert_exact(body, {"x": integers(*shape, most=20)}, weights)


@convolutions
def test_sums_that_cancel_leave_the_bias_and_the_scale_exact(shape, filter, groups):
    w = integers(*filter, most=1000).reshape(filter[0], -1)
    w[:, 0] -= w.sum(1)
    weights = {"w": w.reshape(filter), "b": floats(1, filter[0]), "g": floats(1, filter[0], seed=1)}
    conv = f"conv(x, w, %s, groups = {groups}, border = 'replicate')"
    for body in (conv % "b", conv % "0.0" + " * g + b"):
        assert_exact(body, {"x": np.full(shape, 3)}, weights)


@convolutions
@scales
def test_convolution_at_any_scale(shape, filter, groups, scale):
    x = uneven(floats(*shape), (2, 3)) * scale
    weights = {"w": floats(*filter, seed=1) / scale, "g": floats(1, filter[0], seed=2)}
    if groups == 1:  # a large constant channel that the filter ignores
        x[:, 0], weights["w"][:, 0] = 1e7 * scale, 0
    assert_accurate(f"conv(x, w, groups = {groups}) * g", {"x": x}, weights, axes=1)


@pytest.mark.parametrize(("w", "g"), [(1e-30, 1e-12), (1e30, 1e11)])
def test_a_scale_does_not_push_the_filter_out_of_range(w, g):
    weights = {"w": floats(32, 32, 3, 3, seed=1) * w, "g": np.full((1, 32), g)}
    assert_accurate("conv(x, w) * g", {"x": floats(1, 32, 12, 12) / w}, weights)


@pytest.mark.parametrize("rows", [1, 4, 40, 300])
@pytest.mark.parametrize("turned", ["true", "false"])
def test_products(rows, turned, either_blas):
    body, shape = f"matmul(x, w, transposeB = {turned})", (400, 400)
    assert_exact(body, {"x": integers(rows, 400)}, {"w": integers(*shape, seed=1)})
    for scale in (1e-30, 1, 1e30):
        x = uneven(floats(rows, 400), [0]) * scale
        assert_accurate(body, {"x": x}, {"w": floats(*shape, seed=1) / scale}, axes=1)


@pytest.mark.parametrize(
    ("body", "step"),
    [
        ("0.5 * x * (1.0 + tract_core_erf(x * 0.70710676908493042))", "gelu"),
        ("x * sigmoid(x)", "silu"),
        ("sigmoid(x)", "sigmoid"),
        ("select(x < 0.0, x / 49.0, x)", "leaky_relu"),
        ("leaky_relu(x, alpha = 0.375)", "leaky_relu"),
        ("pow(x, 3.0)", "mul"),
        ("avg_pool(x, size = [1, 3], border = 'ignore')", "box"),
    ],
)
def test_activations_and_pools(body, step):
    x = integers(64, 200)
    assert steps_of(model_with(f"y = {body};", {"x": x}), {"x": x})[-1] == step
    assert_exact(body, {"x": x * 7})
    scales = np.concatenate([np.geomspace(1e-38, 1e12, 44), np.linspace(0.5, 30, 20)])
    assert_accurate(body, {"x": floats(64, 200) * scales[:, None]}, axes=1)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("length", [33, 1000, 40_000])
@pytest.mark.parametrize("body", ["sum_reduce(x, axes = [1])", "sum_reduce(x * x, axes = [1])"])
def test_sums_in_either_layout(body, length, order):
    rows = 160_000 // length
    assert_exact(body, {"x": np.asarray(integers(rows, length, most=9), order=order)})
    for x in (np.full((rows, length), 0.1), uneven(floats(rows, length), [0]) ** 2):
        fast = results(body, {"x": np.asarray(x, order=order)}, {})[0]
        _, reference, exact = results(body, {"x": x}, {})
        most = MOST_ERROR * (np.abs(reference / exact - 1).max() + 2**-24)
        assert np.abs(fast / exact - 1).max() <= most


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("offset", [-6.3, 0.7, 41.0, 1e6])
def test_softmax(axis, offset):
    body = f"softmax(x, axes = [{axis}])"
    assert_exact(body, {"x": np.full((128, 64), offset)})
    assert_accurate(body, {"x": floats(150, 70) * 20 + offset}, axes=())


attentions = pytest.mark.parametrize(
    "body",
    [
        f"matmul(softmax({SCORES} * 0.375, axes = [3]), v)",
        f"matmul(softmax({SCORES} / 3.0, axes = [3]), v)",
        f"tract_transformers_sdpa(x, k, v, scale = 0.375, {SDPA})",
    ],
    ids=["times", "divided", "sdpa"],
)


@attentions
@pytest.mark.parametrize("length", [64, 512])
def test_attention_stays_exact_where_keys_tie_or_one_wins(body, length, either_blas):
    x, v = integers(1, 2, length, 8, most=2), integers(1, 2, length, 8, seed=1)
    tying = np.ones_like(x)
    winning = np.zeros_like(x)
    x[..., 0], winning[..., 5, 0] = 3, 50
    for k in (tying, winning):
        assert_exact(body, {"x": x, "k": k, "v": v})


@attentions
@scales
def test_attention_at_any_scale(body, scale):
    x, k, v = (floats(1, 2, 100, 8, seed=seed) for seed in range(3))
    assert_accurate(body, {"x": x * scale, "k": k / scale, "v": v * scale})
    # Large scores that are exact, and close to each other.
    x, k = (3 * x).round() * 3, k.round()
    x[..., 0], k[..., 0] = 999, 1000
    assert_accurate(body, {"x": x, "k": k, "v": v * scale})
