import numpy as np
import pytest

from support import floats

from ..tract_support import assert_gives, assert_like_tract, assert_refused, tract_model

X = floats(2, 5, 4)
TIES = np.array([[3, 1, 3, -128, 1], [0, 0, 127, 127, 0]], "i1")


@pytest.mark.parametrize(
    "call",
    [
        "broadcast(slice(x, axes = [1], begin = [1], end = [2]), shape = [3, 2, 6, 4])",
        "trilu(x, 0, upper = true)",
        "trilu(x, -1, upper = false)",
        "trilu(x, 2, upper = true)",
        "trilu(x, 9000000000, upper = false)",
        "downsample(x, axis = 1, stride = 2)",
        "downsample(x, axis = 1, stride = 3, modulo = 1)",
        "downsample(x, axis = 2, stride = -2)",
        "dyn_slice(x, 1, 4, len = 3, axis = 1)",
        "product_reduce(x, axes = [0, 2])",
        *(
            f"cumsum(x, axis = 1, exclusive = {exclusive}, reverse = {reverse})"
            for exclusive in ("true", "false")
            for reverse in ("true", "false")
        ),
    ],
)
def test_like_tract(call):
    assert_like_tract(f"y = tract_core_{call};", x=X)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_last_of_equal_items(name):
    assert_like_tract(f"y = tract_core_{name}_reduce_last(x, axes = [1]);", x=TIES)


@pytest.mark.parametrize("largest", ["true", "false"])
@pytest.mark.parametrize("k", ["3", "k"])
def test_topk_keeps_the_order_of_equal_items(largest, k):
    body = f"(y, z) = tract_core_topk(x, {k}, axis = 1, largest = {largest});"
    assert_like_tract(body, "y, z", x=TIES, k=np.array(4))


@pytest.mark.parametrize("bounds", ["0, 7, 2", "7, 0, -3", "0.5, 2.0, 0.25", "1.0, 0.0, -0.3"])
def test_a_range_of_literals(bounds):
    assert_like_tract(f"y = tract_core_range({bounds});", x=X)


def test_a_range_that_runs_against_its_step_is_empty():
    assert_gives("y = tract_core_range(5, 2, 1);", np.zeros(0, "i8"), x=X)


@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_a_range_of_inputs(dtype):
    a, b, c = (np.array(item, dtype) for item in (9, -2, -3))
    assert_like_tract("y = tract_core_range(a, b, c);", a=a, b=b, c=c)


def test_a_length_that_only_the_run_tells_serves_as_an_attribute():
    body = """r = tract_core_range(0, n, 1);
        y = tract_core_broadcast(r, shape = [2, tract_core_shape_of(r)[0]]);"""
    assert_gives(body, np.array([[0, 1, 2]] * 2), n=np.array(3))
    assert str(tract_model(body, {"n": np.array(3)}, "r").outputs["r"]) == "int64[?]"


def test_two_unknown_lengths_are_not_taken_to_be_equal():
    body = """longer = concat([tract_core_range(0, n, 1), [7]], axis = 0);
        y = longer + tract_core_range(0, n + 1, 1);"""
    assert_gives(body, np.array([0, 2, 9]), n=np.array(2))


def test_a_slice_between_inputs_tells_its_symbol():
    body = "y = tract_core_dyn_slice(x, a, b, len = L, axis = 1);"
    inputs = {"x": X, "a": np.array(1), "b": np.array(4)}
    model = tract_model(body, inputs).flatten()  # tract does not declare the symbols it makes up
    np.testing.assert_array_equal(model.run(inputs)["y"], X[:, 1:4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("broadcast(x, shape = [2, 5, 8])", r"does not broadcast to \[2, 5, 8\]"),
        ("broadcast(x, shape = [5, 4])", "does not broadcast"),
        ("range(0, 4, n - 6)", "'step' cannot be 0"),
        ("range(0.0, inf, 1.0)", "there is no range"),
        ("range(0, n * 1000000000000, 1)", "the run needs"),
        ("range(x, 1.0, 1.0)", "'start' must be a single number"),
        ("dyn_slice(x, 1, n, len = 5, axis = 1)", "from 1 to 6 is outside an axis of extent 5"),
        ("dyn_slice(x, 1, 3, len = 5, axis = 1)", "has not 5 items"),
        ("downsample(x, axis = 1, stride = -2, modulo = 1)", "'modulo' needs a positive stride"),
        ("topk(x, n, axis = 1, largest = true)[0]", "'k' is 6, but the axis has 5 items"),
        ("trilu([1.0], 0, upper = true)", "rank of at least 2"),
    ],
)
def test_refusals(call, message):
    assert_refused(f"y = tract_core_{call};", message, x=X, n=np.array(6))


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("tile(x, repeats = [N, 0])", (10**12, 0)),
        ("tract_core_trilu(tract_core_broadcast(x, shape = [0, 9, N]), 0, true)", (0, 9, 10**12)),
        ("tract_core_gather_elements(e, tract_core_cast(e, to = 'i64'), axis = 1)", (10**12, 0)),
        ("tract_extra_exp_mean_norm(e, tile([0.0], [0]), axis = 0, alpha = 0.5)", (10**12, 0)),
    ],
)
def test_a_long_axis_of_an_empty_tensor_costs_nothing(call, shape):
    body = f"e = tract_core_broadcast(x, shape = [N, 0]); y = {call};".replace("N", str(10**12))
    model = tract_model(body, {"x": [1, 1]}, header="extension tract_registry tract_extra;")
    assert model.run({"x": [[1]]})["y"].shape == shape
