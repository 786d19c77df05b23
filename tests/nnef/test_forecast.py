"""Too many calls are refused before they are made, and no others are."""

import pytest

import nnefkit
from support import KHRONOS, TRACT, model_of

HEADING = "fragment f(x: tensor<scalar>, n: integer, k: integer = 0) -> (y: tensor<scalar>)"
GROWING = [
    "y = f(f(x, n = n - 1), n = n - 1) if n > 0 else exp(x);",
    "m = n - 1; y = exp(x) if m < 0 else f(x, n = m) + f(x, n = m, k = k + 1);",
    "y = add_n([for i in [1, 2] yield f(x, n = n - 1)]) if n > 0 else exp(x);",
]


def model(body, n, header):
    return model_of(f"y = f(x, n = {n});", {"x": [1]}, header=f"{header}\n{HEADING} {{ {body} }}")


@pytest.mark.parametrize("header", [KHRONOS, TRACT])
@pytest.mark.parametrize("body", GROWING)
def test_the_refusal_comes_at_the_outermost_call(body, header):
    (fault,) = model(body, 60, header).elaboration.diagnostics
    assert "the limit 'expansion'" in fault.message and fault.span.text == "f(x, n = 60)"
    assert len(model(body, 3, header).graph.nodes) > 8


def test_a_loop_is_refused_before_its_first_call():
    body = "y = add_n([for i in [0] * 500000 yield exp(x)]);"
    (fault,) = model_of(body, {"x": [1]}, header=KHRONOS).elaboration.diagnostics
    assert "the limit 'expansion'" in fault.message and fault.span.text.startswith("[for")


@pytest.mark.parametrize(
    "is_done", ["n <= 0 || shape_of(x)[0] == 1", "n <= 0 || [x] != [exp(x)]", "k == 0"]
)
def test_a_branch_that_is_not_taken_counts_for_nothing(is_done):
    body = f"y = neg(x) if {is_done} else f(f(x, n = n - 1), n = n - 1);"
    assert model(body, 60, KHRONOS).run({"x": [2]})["y"].tolist() == [-2]


def test_recursion_that_a_shape_steers_is_still_refused():
    body = "y = f(f(x, n = n - 1), n = n - 1) if n > shape_of(x)[0] else exp(x);"
    with nnefkit.limits(expansion=500), pytest.raises(nnefkit.Error, match="'expansion'"):
        model(body, 60, KHRONOS).flatten()
