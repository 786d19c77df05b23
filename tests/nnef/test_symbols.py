"""Symbolic dimensions in whole models: how they are bound, asserted and computed with."""

import re

import numpy as np
import pytest

import nnefkit
from support import floats

from ..registry.tract_support import assert_session_like_tract, session_in_tract, tract_model

LENGTH = (
    "s = squeeze(slice(tract_core_shape_of(x), axes = [0], begin = [0], end = [1]), axes = [0]);"
)


def of_length(body, header=""):
    return tract_model(f"{LENGTH} {body}", {"x": ["S", 6]}, header=header)


@pytest.mark.parametrize(
    "body",
    [
        "y = reshape(x, shape = [s * 2, 3]);",
        "y = reshape(x, shape = [3, -1]);",
        "y = tile(x, repeats = [1, s / 2]);",
        "y = slice(x, axes = [0], begin = [s / 2], end = [s]);",
        "y = slice(x, axes = [0], begin = [1], end = [s - 1], stride = [2]);",
        "y = slice(x, axes = [0], begin = [0], end = [min(s, 5)]);",
        "y = slice(x, axes = [0], begin = [max(s - 5, 0)], end = [s]);",
        "y = x / tract_core_cast(s, to = 'f32');",
        "y = tract_core_range(s, 0, -2);",
        "y = tract_core_range(1, s * s, 3);",
        "y = tract_core_broadcast(x, shape = [s + 1, s, 6]);",
        "y = select(s > 4, x, neg(x));",
        "y = tract_core_trilu(x, s - 5, upper = true);",
        "y = tract_core_gather(x, s - 1, axis = 0);",
        "y = tract_core_downsample(x, axis = 0, stride = 3, modulo = 1);",
    ],
)
def test_shapes_computed_with_tensors(body):
    model, calls = of_length(body), [{"x": floats(length, 6)} for length in (3, 4, 9)]
    assert_session_like_tract(model, calls)
    expected = session_in_tract(model)(calls[-1])
    np.testing.assert_allclose(model.bind(S=9).run(calls[-1])["y"], expected["y"], rtol=1e-6)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        (
            "y = reshape(x, shape = concat([[2, 3], unsqueeze(s, axes = [0])], axis = 0));",
            (2, 3, 4),
        ),
        (
            "n = tract_core_product_reduce(tract_core_shape_of(x), axes = [0]);"
            "y = reshape(x, shape = n);",
            (24,),
        ),
        ("y = tile(x, repeats = [select((s == 4), 7, s), 1]);", (28, 6)),
        ("y = tract_core_topk(x, s - 2, axis = 0, largest = true)[0];", (2, 6)),
        (
            "root = tract_core_cast(sqrt(tract_core_cast(s, to = 'f32')), to = 'i64');"
            "y = tile(x, repeats = [1, root]);",
            (4, 12),
        ),
    ],
)
def test_computed_shapes_that_tract_cannot_follow(body, shape):
    model = of_length(body)
    for variant in (model, model.flatten(), model.bind(S=4)):
        assert variant.run({"x": floats(4, 6)})["y"].shape == shape


def test_a_slice_past_a_short_axis_is_refused_as_in_tract():
    with pytest.raises(nnefkit.Error, match=r"counts on float32\[5, 6\].*with S = 3"):
        of_length("y = slice(x, axes = [0], begin = [0], end = [5]);").run({"x": floats(3, 6)})


@pytest.mark.parametrize(("dim", "value"), [("S + 1", 5), ("3 * S", 2), ("2 * S - 2", 4)])
def test_an_input_tells_a_symbol_through_arithmetic(dim, value):
    assert tract_model("y = S;", {"x": [dim]}).run({"x": floats(6)})["y"] == value


def test_one_input_tells_what_another_cannot():
    model = tract_model("y = S * 10 + T;", {"x": ["S / 2", "S + T"], "z": ["S"]})
    assert model.run({"x": floats(2, 8), "z": floats(5)})["y"] == 53


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": ["S"], "z": ["S"]}, r"'z' must have the shape \[S\].*S is 4, from the input 'x'"),
        ({"x": ["S"], "z": ["S + 2"]}, "S is 4, from the input 'x'"),
        ({"x": [4], "z": ["2 * S"]}, r"'z' must have the shape \[2 \* S\], but has \[5\]"),
        ({"x": [4], "z": ["S + 6"]}, r"the shape \[S \+ 6\], but has \[5\]"),
        ({"x": [4], "z": ["S / 2"]}, "do not tell the value of S"),
    ],
)
def test_a_contradiction_names_the_symbol(shapes, message):
    with pytest.raises(nnefkit.Error, match=message):
        tract_model("y = x;", shapes).run({"x": floats(4), "z": floats(5)})


def test_a_shape_that_fails_for_one_length_names_it():
    with pytest.raises(nnefkit.Error, match=r"do not fill.*\(with S = 3\)"):
        of_length("y = reshape(x, shape = [-1, 4]);").run({"x": floats(3, 6)})


def test_a_statement_that_no_output_needs_cannot_fail_a_run():
    model = of_length("unused = squeeze(x, axes = [0]); y = neg(x);")
    np.testing.assert_array_equal(model.run({"x": floats(3, 6)})["y"], -floats(3, 6))


@pytest.mark.parametrize(
    ("claim", "good", "bad"),
    [
        ("S >= 2", 2, 1),
        ("S>1", 2, 1),
        ("S < 4", 3, 4),
        ("2*S+1 <= 7", 3, 4),
        ("S == 2 * S / 2", 4, 3),
        ("min(S, 5) == S", 5, 6),
        ("3 == broadcast(3, floor(S))", 3, 4),
        ("decoding: S == 1", 5, None),
    ],
)
def test_assertions(claim, good, bad):
    original = of_length("y = x;", f"extension tract_assert {claim};")
    for model in (original, original.flatten()):
        assert model.run({"x": floats(good, 6)})["y"].shape == (good, 6)
        assert "tract_assert" not in model.bind(S=good).dumps()
        if bad is not None:
            with pytest.raises(nnefkit.Error, match=f"assertion .* fails for S = {bad}"):
                model.run({"x": floats(bad, 6)})
            with pytest.raises(nnefkit.Error, match=f"fails for S = {bad}"):
                model.bind(S=bad)


def test_an_assertion_outlives_the_binding_of_one_of_its_symbols():
    header = "extension tract_assert S + T <= 6;"
    model = tract_model("y = x;", {"x": ["S", "T"]}, header=header).bind(S=4)
    assert model.run({"x": floats(4, 2)})["y"].shape == (4, 2)
    with pytest.raises(nnefkit.Error, match="fails for T = 3"):
        model.run({"x": floats(4, 3)})


def test_an_assertion_may_fail_before_all_its_symbols_are_known():
    model = tract_model("y = x;", {"x": ["S", "T"]}, header="extension tract_assert S * T > 0;")
    with pytest.raises(nnefkit.Error, match="fails for S = 0"):
        model.bind(S=0)


def test_a_symbol_with_dots_stays_bare_in_an_assertion():
    header = "extension tract_assert S + a.b <= 6;"
    model = tract_model("y = x;", {"x": ["S", 'i"a.b"']}, header=header).bind(S=4)
    with pytest.raises(nnefkit.Error, match="fails for a.b = 3"):
        model.run({"x": floats(4, 3)})


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ("S != 1", "expected two dimensions"),
        ("S", "expected two dimensions"),
        ("S / 0 == 1", "division by zero"),
        ("1 > 2", "the assertion 1 > 2 fails$"),
    ],
)
def test_a_faulty_assertion_is_refused(claim, message):
    with pytest.raises(nnefkit.Error) as refusal:
        of_length("y = x;", f"extension tract_assert {claim};").flatten()
    assert refusal.value.diagnostic.span
    assert re.search(message, refusal.value.message)
