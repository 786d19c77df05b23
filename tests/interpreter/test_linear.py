"""A product that is fused with its bias, its activation and its siblings."""

import pytest
from threadpoolctl import threadpool_limits

from plans import assert_as_reference, model_with, steps_of
from support import floats

WEIGHTS = {
    "w": floats(256, 300, seed=1) / 16,
    "v": floats(300, 256, seed=2) / 16,
    "b": floats(1, 300, seed=3),
}
FIRST, SECOND = "(matmul(x, w) + b)", "(b + matmul(x, v, transposeB = true))"
SILU = "y = h * sigmoid(h);"


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("body", "outputs", "steps"),
    [
        (f"h = {FIRST}; {SILU}", "y", ["linear"]),
        (f"h = {FIRST}; {SILU}", "y, h", ["linear", "silu"]),
        (f"h = {FIRST}; z = {SECOND}; y = h * z;", "y, z", ["linear", "slice", "slice", "mul"]),
        (f"h = {FIRST}; z = {SECOND}; {SILU}", "y, z", ["linear", "linear"]),
        ("h = matmul(x, w); y = h + b;", "y, h", ["matmul", "add"]),
    ],
)
def test_one_plan_serves_any_number_of_rows(body, outputs, steps, threads, either_blas):
    model = model_with(body, {"x": ["S", 256]}, WEIGHTS, outputs)
    with threadpool_limits(threads, "blas"):
        for rows in (1, 5, 9, 130, 300):
            assert_as_reference(model, inputs := {"x": floats(rows, 256)})
    assert steps_of(model, inputs) == steps


def test_a_bias_along_the_rows_is_not_fused():
    inputs = {"x": floats(300, 256)}
    model = model_with(f"y = {FIRST};", inputs, WEIGHTS | {"b": floats(300)})
    assert_as_reference(model, inputs)
    assert steps_of(model, inputs) == ["matmul", "add"]
