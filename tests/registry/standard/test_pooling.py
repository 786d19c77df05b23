import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, evaluate, floats, model_of, run_in_khronos, run_in_tract

NONE = "(0, 0), (0, 0)"
WINDOWS = [
    "size = [1, 1, 2, 3]",
    "size = [1, 1, 3, 2], stride = [1, 1, 2, 3]",
    f"size = [1, 1, 3, 2], dilation = [1, 1, 2, 1], padding = [{NONE}, (2, 1), (1, 0)]",
]


@pytest.mark.parametrize(("judge", "header"), [(run_in_khronos, ""), (run_in_tract, TRACT)])
@pytest.mark.parametrize("border", ["constant", "ignore"])
@pytest.mark.parametrize("window", WINDOWS)
def test_pools_agree_with_each_peer_in_its_dialect(judge, header, border, window):
    names = ["max_pool", "avg_pool", "box"]
    body = "".join(f"{name}ed = {name}(x, {window}, border = '{border}');" for name in names)
    inputs = {"x": floats(2, 3, 5, 7) - 1}
    model = model_of(body, inputs, ", ".join(f"{name}ed" for name in names), header)
    assert_same(model.run(inputs), judge(model, inputs))


@pytest.mark.parametrize("window", WINDOWS)
def test_tracts_index_counts_in_the_plane(window):
    inputs = {"x": np.round(floats(2, 3, 5, 7))}
    model = model_of(f"y, i = max_pool_with_index(x, {window});", inputs, "y, i", TRACT)
    assert_same(model.flatten().run(inputs), run_in_tract(model, inputs))


@pytest.mark.parametrize(
    ("header", "maxima", "index"),
    [("", [0, -1, -2, 0], [0, 0, 0, 1]), (TRACT, [-1, -1, -2, -3], [0, 0, 1, 2])],
)
def test_a_constant_border_wins_only_in_the_specification(header, maxima, index):
    inputs = {"x": np.float32([[[-1, -2, -3]]])}
    body = f"y, i = max_pool_with_index(x, size = [1, 1, 2], padding = [{NONE}, (1, 1)]);"
    results = model_of(body, inputs, "y, i", header).run(inputs)
    assert (results["y"].tolist(), results["i"].tolist()) == ([[maxima]], [[index]])


@pytest.mark.parametrize(("header", "lowest"), [("", -np.inf), (TRACT, np.finfo("f4").min)])
def test_a_window_wholly_in_ignored_padding(header, lowest):
    body = "y = max_pool(x, size = [1], padding = [(1, 0)], border = 'ignore');"
    assert evaluate(body, header, x=np.float32([3])).tolist() == [lowest, 3]


def test_an_ignored_border_is_never_the_index():
    x = np.full(2, -np.inf, np.float32)
    assert evaluate("y = argmax_pool(x, size = [3], border = 'ignore');", x=x).tolist() == [1, 0]


def test_windows_across_channels_apply_in_tracts_dialect_too():
    x = np.float32([[[1], [2], [4]]])
    assert evaluate("y = box(x, size = [1, 2, 1]);", TRACT, x=x).ravel().tolist() == [3, 6, 4]


def test_debox_does_not_count_an_ignored_border():
    body = "y = debox(x, size = [3], border = 'ignore', normalize = true);"
    assert evaluate(body, x=np.float32([2, 4, 12])).tolist() == [3, 6, 8]


@pytest.mark.parametrize(
    ("dtype", "items", "mean"),
    [("u1", [200, 251], 225), ("f2", [6e4, 6e4], 6e4), ("f8", [1, 2], 1.5)],
)
def test_means_do_not_overflow_their_type(dtype, items, mean):
    result = evaluate("y = avg_pool(x, size = [2], stride = [2]);", TRACT, x=np.array(items, dtype))
    np.testing.assert_array_equal(result, np.array([mean], dtype), strict=True)


def test_rank_zero():
    x = np.array(2.5, np.float32)
    body = "m, i = max_pool_with_index(x, size = []); y = sample(box(m, size = []), i, size = []);"
    assert evaluate(body + "z = desample(y, i, size = []);", x=x) == 2.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("box(x, size = [2])", "'size' needs 2 items, but has 1"),
        ("box(x, size = [1, 2], stride = [1, 0])", r"'stride' must be positive, not \[1, 0\]"),
        ("max_pool(x, size = [1, 6], padding = [(0, 0), (0, 1)])", "6 does not fit an extent of 5"),
        ("debox(x, size = [1, 2], output_shape = [2, 9])", r"take \[2, 9\] to \[2, 9\]"),
        ("debox(x, size = [1, 2], output_shape = [4])", "'output_shape' needs 2 items"),
        ("debox(x, size = [1, 1], padding = [(0, 0), (3, 3)])", r"extents \[2, -2\]"),
        ("sample(x, i, size = [1, 2], stride = [1, 2])", r"the result's shape \[2, 2\]"),
        ("sample(x, i, size = [1, 2])", "index 2 is outside a window of 2 cells"),
        ("desample(x, i, size = [1, 3], border = 'reflect')", "must be 'constant'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(nnefkit.Error, match=message):
        evaluate(f"y = {call};", x=floats(2, 4), i=np.full((2, 4), 2, np.int32))
