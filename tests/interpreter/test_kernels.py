"""Each fast kernel against the reference, on plain items and on those that break shortcuts."""

import math

import numpy as np
import pytest

from plans import assert_as_reference, model_with, spoilt, steps_of
from support import floats

ODD_ITEMS = [(), (np.nan,), (np.inf,), (-np.inf,), (1e12, -1e9)]
SDPA = "datum_type = 'f32', acc_datum_type = 'f32'"
odd_items = pytest.mark.parametrize("odd", ODD_ITEMS, ids=str)


@odd_items
@pytest.mark.parametrize(
    ("shape", "filter", "options"),
    [
        ((1, 2, 5, 4), (4, 1, 3, 3), "groups = 2, border = 'reflect'"),
        ((1, 32, 15, 18), (70, 32, 3, 3), "groups = 1"),
        ((1, 33, 26, 23), (40, 33, 3, 3), "groups = 1"),
        ((5, 32, 14, 14), (32, 32, 3, 3), "padding = [(0, 0), (2, 1)]"),
        ((1, 70, 17, 16), (130, 70, 3, 3), "stride = [2, 1]"),
        ((2, 200, 9, 6), (83, 200, 3, 3), "stride = [2, 1]"),
        ((1, 400, 5, 5), (400, 400, 1, 1), "groups = 1"),
        ((1, 400, 4, 4), (400, 400, 1, 1), "groups = 1"),
        ((2, 200, 7, 4), (83, 200, 3, 3), "stride = [2, 1]"),
        ((1, 33, 51, 47), (40, 33, 3, 3), "groups = 1"),
        ((15, 32, 14, 14), (32, 32, 3, 3), "groups = 1"),
        ((1, 3, 60, 61), (8, 3, 7, 7), "stride = [2, 2]"),
        ((1, 80, 60, 61), (8, 80, 1, 1), "groups = 1"),
        ((1, 300, 3), (150, 300, 3), "padding = [(0, 0)]"),
        ((3, 40, 11, 11), (64, 40, 1, 1), "stride = [2, 2]"),
        ((1, 24, 30, 31), (24, 1, 3, 5), "groups = 0"),
        ((2, 24, 30, 31), (24, 1, 3, 3), "groups = 0, stride = [2, 2], dilation = [1, 2]"),
        ((1, 12, 30, 31), (24, 1, 3, 3), "groups = 0, border = 'replicate'"),
        ((1, 20, 900), (30, 10, 5), "groups = 2, dilation = [3], padding = [(7, -2)]"),
        ((2, 40, 1100), (40, 1, 7), "groups = 40"),
        ((1, 4, 9, 10, 11), (6, 4, 2, 3, 3), "stride = [1, 2, 1]"),
    ],
)
def test_convolution(shape, filter, options, odd, either_blas):
    inputs = {"x": spoilt(floats(*shape), *odd)}
    weights = {"w": floats(*filter, seed=1), "b": floats(1, filter[0], seed=2)}
    model = model_with(f"y = (conv(x, w, b, {options}) - 0.5) * b;", inputs, weights)
    assert steps_of(model, inputs) == ["conv"]
    assert_as_reference(model, inputs)


@pytest.mark.parametrize(
    ("body", "steps"),
    [
        ("y = relu(conv(x, w) + x);", ["conv"]),
        ("y = min(max(conv(x, w), 1.0), -1.0);", ["conv"]),
        ("y = relu(conv(x, w)) * 2.0;", ["conv"]),
        ("y = (conv(x, w) + x) * 2.0;", ["conv"]),
        ("y = conv(x, w) + x + x;", ["conv", "add"]),
        ("y = max(conv(x, w), log(-1.0));", ["conv", "max"]),
        ("y = 1.0 - conv(x, w);", ["conv", "sub"]),
        ("y = conv(x, w) / 0.0;", ["conv"]),
        ("y = conv(x, w) * 1e30 * 1e-30;", ["conv"]),
        ("c = conv(x, w); y = relu(c) + c;", ["conv", "relu", "add"]),
    ],
)
@odd_items
def test_what_a_convolution_absorbs(body, steps, odd):
    inputs = {"x": spoilt(floats(1, 32, 16, 18), *odd)}
    model = model_with(body, inputs, {"w": floats(32, 32, 3, 3, seed=1) / 17})
    assert steps_of(model, inputs) == steps
    assert_as_reference(model, inputs)


@pytest.mark.parametrize("rows", [1, 2, 12, 64, 70, 300])
@pytest.mark.parametrize(("depth", "columns"), [(8, 5), (1400, 50), (260, 301), (70, 1101)])
@pytest.mark.parametrize("turned", ["true", "false"])
def test_product_with_weights(rows, depth, columns, turned, either_blas):
    inputs = {"x": spoilt(floats(1, rows, depth), np.inf if rows > 1 else 0)}
    w = floats(1, columns, depth) if turned == "true" else floats(1, depth, columns)
    model = model_with(f"y = matmul(x, w, transposeB = {turned});", inputs, {"w": w})
    assert_as_reference(model, inputs)


@pytest.mark.parametrize(
    ("expr", "a", "b", "is_product"),
    [
        ("amk,nk->mn", (1, 3, 4), (5, 4), True),
        ("bmkj,jbkn->nbzm", (2, 3, 4, 5), (5, 2, 4, 6), True),
        ("bmk,bkn->bmn", (2, 3, 4), (1, 4, 5), True),
        ("k,k->", (4,), (4,), True),
        ("m,n->nm", (3,), (4,), True),
        ("mk,kn->mn", (3, 4), (1, 5), False),
        ("mk,kn->mn", (3, 1), (4, 5), False),
        ("mm,mn->n", (3, 3), (3, 5), False),
        ("mk,kk->m", (3, 4), (4, 4), False),
    ],
)
def test_einsum(expr, a, b, is_product):
    inputs = {"a": floats(*a), "b": floats(*b, seed=1)}
    model = model_with(f"y = tract_core_einsum([a, b], expr = '{expr}', acc = 'f32');", inputs)
    assert ("matmul" in steps_of(model, inputs)) == is_product
    assert_as_reference(model, inputs)


@pytest.mark.parametrize(
    ("body", "step"),
    [
        ("0.5 * x * (1.0 + tract_core_erf(x * 0.7071067811865475))", "gelu"),
        ("x * sigmoid(x)", "silu"),
        ("leaky_relu(x, alpha = 0.2)", "leaky_relu"),
        ("sigmoid(x)", "sigmoid"),
        ("relu(x)", "relu"),
        ("min(x, 6.0)", "min"),
        ("max(x, 0.0 / 0.0 * x)", "max"),
        ("pow(x, 3.0)", "mul"),
        ("softmax(x, axes = [1])", "softmax"),
        ("softmax(x - 90.0, axes = [0])", "softmax"),
        ("mean_reduce(abs(x), axes = [1])", "sum_reduce"),
        ("sum_reduce(x * x, axes = [0])", "sum_of_squares"),
        ("max_pool(x, size = [2, 3], stride = [1, 2])", "max_pool"),
        ("avg_pool(x, size = [2, 3], border = 'ignore')", "box"),
    ],
)
def test_on_every_kind_of_item(body, step):
    odd = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-40, -0.0, 100, -100]
    for x in (floats(301, 150) * 3, spoilt(floats(301, 150), *odd)):
        model = model_with(f"y = {body.replace('0.0 / 0.0', 'log(-1.0)')};", {"x": x})
        assert steps_of(model, {"x": x})[-1] == step
        assert_as_reference(model, {"x": x})


@pytest.mark.parametrize("order", ["C", "F"])
def test_long_sums_keep_their_digits_in_any_layout(order):
    x = np.full((3, 500_001), 0.1, "f4", order)
    body = "a = mean_reduce(x, axes = [1]); b = mean_reduce(x * x, axes = [1]); c = softmax(x);"
    results = model_with(body, {"x": x}, outputs="a, b, c").run({"x": x})
    for result, exact in zip(results.values(), (0.1, 0.01, 1 / 500_001), strict=True):
        np.testing.assert_allclose(result, exact, rtol=2e-5)


def test_gelu_is_as_exact_as_float32_allows():
    x = np.concatenate([np.linspace(-9, 9, 9001), np.geomspace(9, 3e38, 300)], dtype="f4")
    model = model_with("y = x * 0.5 * (1.0 + tract_core_erf(x / 1.4142135));", {"x": x})
    assert steps_of(model, {"x": x}) == ["gelu"]
    for items in (x, -x):
        exact = np.array([item * math.erfc(-item / 2**0.5) / 2 for item in items.tolist()])
        assert (np.abs(model.run({"x": items})["y"] - exact) <= 3e-7 * np.abs(x)).all()


@pytest.mark.parametrize("length", [40, 400])
@pytest.mark.parametrize(
    "case", ["plain", "sharp", "far below", "blind", "lowest", "nan", "inf", "huge values"]
)
@pytest.mark.parametrize(
    "body",
    [
        "matmul(softmax(matmul(q, k, transposeB = true) * 0.25 + m, axes = [3]), v)",
        f"tract_transformers_sdpa(q, k, v, m, {SDPA}, is_causal = false)",
        f"tract_transformers_sdpa(q, k, v, m > -1.0, {SDPA}, is_causal = false)",
        f"tract_transformers_sdpa(q, k, v, {SDPA}, is_causal = false)",
    ],
    ids=["spelt out", "added mask", "logical mask", "no mask"],
)
def test_attention(body, case, length, either_blas):
    # Whole numbers make the scores exact, however large.
    q, k = (floats(1, 3, length, 16, seed=seed).round() for seed in range(2))
    v, m = floats(1, 3, length, 10, seed=2), floats(1, 1, length, length).round()
    if case == "sharp":
        q[0, 1] *= 64
    elif case == "far below":
        q[..., 0], k[..., 0] = 32, -32
    elif case in ("blind", "lowest"):
        m[..., 7] = m[..., 9, :] = -np.inf if case == "blind" else np.finfo("f4").min
    elif case in ("nan", "inf"):
        q[0, 2, 5, 3] = float(case)
    elif case == "huge values":
        v *= 1e35
    inputs = {"q": q, "k": k, "v": v, "m": m}
    model = model_with(f"y = {body};", inputs)
    assert steps_of(model, inputs)[-1] == "attention"
    assert_as_reference(model, inputs)


@pytest.mark.parametrize("keys", [30, 90])
def test_causal_attention_with_shared_heads(keys):
    inputs = {
        "q": floats(2, 6, 50, 8),
        "k": floats(2, 2, keys, 8, seed=1),
        "v": floats(2, 2, keys, 4),
    }
    model = model_with(f"y = tract_transformers_sdpa(q, k, v, {SDPA}, is_causal = true);", inputs)
    assert steps_of(model, inputs) == ["attention"]
    assert_as_reference(model, inputs)
