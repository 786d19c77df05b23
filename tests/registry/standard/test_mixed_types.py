"""Operands of different types, which only tract's dialect allows."""

import numpy as np
import pytest

import nnefkit
from support import floats

from ..tract_support import (
    assert_gives,
    assert_like_tract,
    assert_session_gives,
    assert_session_like_tract,
    tract_model,
)


@pytest.mark.parametrize(
    "expression",
    [
        "tract_core_cast(tract_core_range(0, S, 1), to = 'f32') * 0.5 + [[1, 2]]",
        "tract_core_cast(S, to = 'f64') * 0.1",
        "tract_core_cast(S, to = 'f32') / [2]",
        "tract_core_cast(S, to = 'f32') / [2, 4]",
        "[2, 4] / tract_core_cast(S, to = 'f32')",
        "tract_core_range(0, S, 1) * [[0.5, 1.5]]",
    ],
)
def test_what_a_symbol_decides_keeps_its_type_beside_a_constant(expression):
    model = tract_model(f"y = {expression};", {"x": ["S"]})
    runs = [{"x": floats(3)}]
    assert_session_like_tract(model, runs)
    assert_session_gives(model.bind(S=3), runs, [model.run(runs[0])])


def test_binding_an_array_of_dimensions_keeps_its_product_a_float():
    model = tract_model("y = [S, 2] * 0.5;", {"x": ["S"]}).bind(S=3)
    assert model.run({"x": floats(3)})["y"].tolist() == [1.5, 1]


@pytest.mark.parametrize(("a", "b"), [("f2", "f4"), ("f4", "f2")])
def test_a_product_has_the_type_of_its_first_operand(a, b):
    assert_like_tract("y = matmul(a, b);", a=floats(2, 3).astype(a), b=floats(3, 2).astype(b))


@pytest.mark.parametrize(
    "call", ["mean_reduce(x, axes = [1])", "avg_pool(x, size = [1, 2], stride = [1, 2])"]
)
def test_a_mean_of_integers_is_exact_and_cut_toward_zero(call):
    x = np.int64([[2**60 + 1, 2**60 + 2], [-3, -4]])
    assert_gives(f"y = {call};", np.int64([[2**60 + 1], [-3]]), x=x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("gt(x, 300)", "300 does not fit the type of uint8"),
        ("add(x, -1)", "-1 does not fit the type of uint8"),
        ("conv(x, [[[0.5]]])", "the filter cannot be float32"),
        ("shrink(x, bias = 0.5)", "must hold floats"),
    ],
)
def test_a_conversion_that_would_change_a_number_is_refused(call, message):
    inputs, header = {"x": np.uint8([[[200]]])}, "extension tract_registry nnefkit_activations;"
    with pytest.raises(nnefkit.Error, match=message):
        tract_model(f"y = {call};", inputs, header=header).run(inputs)
