import numpy as np
import pytest

from support import floats

from ..tract_support import assert_gives, assert_like_tract, assert_refused

X = floats(3, 4, 5)


def indices(*shape, low=0):
    return np.random.default_rng(1).integers(low, 3, shape)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("shape", [(), (4,), (2, 2)])
def test_gather(axis, shape):
    assert_like_tract(
        f"y = tract_core_gather(x, i, axis = {axis});", x=X, i=indices(*shape, low=-3)
    )


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4"])
def test_indices_may_be_any_numbers(dtype):
    assert_like_tract("y = tract_core_gather(x, i, axis = 1);", x=X, i=indices(5).astype(dtype))


def test_gather_gives_the_datum_type():
    call = "y = tract_core_gather(x, [2, 0], axis = 0, datum_type = 'F16');"
    assert_gives(call, X[[2, 0]].astype("f2"), x=X)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_elements_of_a_corner(axis):
    call = f"y = tract_core_gather_elements(x, i, axis = {axis});"
    assert_like_tract(call, x=X, i=indices(2, 3, 4, low=-3))


@pytest.mark.parametrize(
    ("batch", "shape"), [(0, (3,)), (0, (2, 4, 2)), (1, (3, 1)), (1, (3, 2, 2)), (2, (3, 4, 6, 1))]
)
def test_gather_nd(batch, shape):
    call = f"y = tract_core_gather_nd(x, i, batch_dims = {batch});"
    assert_like_tract(call, x=X, i=indices(*shape))


def test_gather_nd_counts_negative_indices_from_the_end():
    assert_gives("y = tract_core_gather_nd(x, [[-1, -2]], batch_dims = 0);", X[2:, 2], x=X)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
def test_scatters_with_repeated_indices(reduction):
    body = f"""y = tract_core_scatter_elements(x, i, u, axis = 1, reduction = '{reduction}');
        z = tract_core_scatter_nd(x, j, v, reduction = '{reduction}');"""
    i, j = indices(2, 6, 4, low=-3), indices(4, 3, 2)
    assert_like_tract(body, "y, z", x=X, i=i, u=floats(2, 6, 4), j=j, v=floats(4, 3, 5))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_one_hot(axis):
    call = f"y = tract_core_one_hot(i, axis = {axis}, dim = 4, value_off = -1.0, value_on = 2.5);"
    assert_like_tract(call, i=indices(2, 3, low=-3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("gather(x, [3], axis = 0)", "index 3 is outside an axis of extent 3"),
        ("gather(x, [-4], axis = 0)", "index -4 is outside"),
        ("gather_elements(x, [0], axis = 0)", "must fit within the input"),
        ("gather_nd(x, [[0, 0, 0, 0]], batch_dims = 0)", "rows of 4 indices cannot address"),
        ("gather_nd(x, [[0]], batch_dims = 1)", "the first 1 axes"),
        ("scatter_nd(x, [[0]], x)", r"'updates' must have the shape \[1, 4, 5\]"),
        ("scatter_nd(x, [[0, 0, 5]], [1.0])", "index 5 is outside"),
        ("one_hot([4], axis = 0, dim = 4)", "index 4 is outside"),
    ],
)
def test_refusals(call, message):
    assert_refused(f"y = tract_core_{call};", message, x=X)
