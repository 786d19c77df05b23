"""float16 networks compute in float32, and round where the model says so."""

import numpy as np
import pytest

from nnefkit.interpreter.runner import Runner
from plans import model_with, steps_of
from support import floats

HALF, SINGLE = "tract_core_cast(%s, to = 'f16')", "tract_core_cast(%s, to = 'f32')"


def run(body, x, weights=(), reference=False):
    model = model_with(f"y = {body};", {"x": x}, weights)
    return Runner(model.graph, reference).run({"x": x})["y"]


@pytest.mark.parametrize(
    ("body", "filter", "steps"),
    [
        ("relu(conv(x, w) * 0.5 + x)", (8, 8, 3), ["conv"]),
        ("softmax(matmul(x, w), axes = [2])", (1, 600, 20), ["matmul", "softmax"]),
        ("0.5 * x * (1.0 + tract_core_erf(x * 0.70710678))", (1,), ["gelu"]),
        ("exp(reshape(-abs(x), shape = [-1]))", (1,), ["abs", "neg", "reshape", "exp"]),
    ],
)
def test_it_converts_only_at_the_ends_and_errs_no_more_than_the_reference(body, filter, steps):
    x, w = floats(1, 8, 600).astype("f2"), (floats(*filter, seed=1) / 8).astype("f2")
    model = model_with(f"y = {body};", {"x": x}, {"w": w})
    assert steps_of(model, {"x": x}) == ["convert", *steps, "convert"]
    exact = run(body, x.astype("f8"), {"w": w.astype("f8")}, reference=True)
    fast, reference = (run(body, x, {"w": w}, reference) for reference in (False, True))
    assert fast.dtype == np.float16
    assert np.abs(fast - exact).max() <= np.abs(reference - exact).max()


def test_a_cast_rounds_as_numpy_does():
    halves = np.arange(2**16, dtype="u2").view("f2")
    with np.errstate(all="ignore"):
        ties = (halves[:-1].astype("f4") + halves[1:]) / 2
        near = [np.nextafter(ties, side * np.inf, dtype="f4") for side in (-1, 1)]
        extremes = np.array([65519.996, 65520, 1e5, 3e38, 1e-40, 2e-8], "f4")
        x = np.concatenate([halves.astype("f4"), ties, *near, extremes, -extremes])
        expected = x.astype("f2").astype("f4")
    model = model_with(f"y = {SINGLE % (HALF % 'x')};", {"x": x})
    assert steps_of(model, {"x": x}) == ["round_to_float16"]
    y = model.run({"x": x})["y"]
    np.testing.assert_array_equal(y, expected)
    assert (np.signbit(y) == np.signbit(expected))[~np.isnan(x)].all()


@pytest.mark.parametrize(
    "body", ["floor(x * 0.1)", "x * 0.1 >= 3.0", "argmax_reduce(x * 0.1, axes = [1])"]
)
def test_steps_and_comparisons_see_rounded_numbers(body):
    x = np.resize(np.arange(0, 2000, dtype="f2"), (8, 1000))
    np.testing.assert_array_equal(run(body, x), run(body, x, reference=True), strict=True)


def test_a_table_is_looked_up_as_it_is_stored():
    inputs, table = {"x": np.arange(50)}, floats(900, 100).astype("f2")
    model = model_with("y = tract_core_gather(w, x, axis = 0) * 2.0;", inputs, {"w": table})
    assert steps_of(model, inputs) == ["tract_core_gather", "convert", "mul", "convert"]
    np.testing.assert_array_equal(model.run(inputs)["y"], table[:50] * 2, strict=True)
