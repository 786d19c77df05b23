"""Operations that move items about, reduce them or multiply matrices."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import nnefkit
from support import TRACT, assert_same, evaluate, floats, model_of, run_in_khronos, run_in_tract

SIX = np.arange(1, 7, dtype=np.float32)
IN_BOTH = [
    "reshape(x, shape = [0, -1])",
    "reshape(x, shape = [2, 2], axis_start = 2, axis_count = 1)",
    "squeeze(unsqueeze(x, axes = [4, 0]), axes = [0])",
    "transpose(x, axes = [1, 0])",
    "tile(x, repeats = [2, 1, 3])",
    "concat([x, neg(x), x], axis = 1)",
    "stack([x, neg(x)], axis = 3)",
    "slice(x, axes = [2, 1], begin = [1, 1], end = [0, -1])",
    "slice(x, axes = [2], begin = [0], end = [3], stride = [2])",
    "pad(x, padding = [(0, 1), (2, 0), (1, 1)], value = 1.5)",
    "pad(x, padding = [(0, 1), (2, 0), (1, 3)], border = 'reflect')",
    "sum_reduce(x, axes = [0, 2])",
    "mean_reduce(x, axes = [1])",
    "max_reduce(x, axes = [1, 2])",
    "min_reduce(x, axes = [0])",
    "argmax_reduce(round(x), axes = [2])",
    "argmin_reduce(round(x), axes = [1])",
    "all_reduce(gt(x, -1.0), axes = [1])",
    "any_reduce(gt(x, 1.0), axes = [2])",
    "softmax(x)",
    "matmul(x, x, transposeA = true)",
    "matmul(x, x, transposeB = true)",
]
IN_KHRONOS = [
    "pad(x, padding = [(0, 1), (2, 0), (1, 3)], border = 'reflect-even')",
    "pad(x, padding = [(-1, 1), (2, -1), (1, 3)], border = 'replicate')",
    "gather(x, argmax_reduce(x, axes = [1]), axis = 2)",
    "constant(shape = [2, 2], value = [1.0, 2.0, 3.0, 4.0])",
]
IN_TRACT = [
    "pad(x, padding = [(0, 1), (2, 0), (1, 3)], border = 'replicated')",
    "argmax_reduce(x, axes = [0, 2])",
    "softmax(x, axes = [1, 2])",
    "matmul(x, slice(x, axes = [0], begin = [0], end = [1]), transposeB = true)",
    "slice(x, axes = [2], begin = [1], end = [4], stride = [-2])",
    "unsqueeze(x, axes = [1, 1, 2])",
    "squeeze(unsqueeze(x, axes = [0, 1]), axes = [0, 0])",
]


@pytest.mark.parametrize(
    ("judge", "header", "calls"),
    [(run_in_khronos, "", IN_BOTH + IN_KHRONOS), (run_in_tract, TRACT, IN_BOTH + IN_TRACT)],
)
def test_agrees_with_the_peers(judge, header, calls):
    inputs = {"x": floats(2, 3, 4)}
    body = "".join(f"y{index} = {call};" for index, call in enumerate(calls))
    model = model_of(body, inputs, ", ".join(f"y{index}" for index in range(len(calls))), header)
    expected = judge(model, inputs)
    assert_same(model.run(inputs), expected)
    assert_same(model.flatten().run(inputs), expected)


@given(st.integers(-8, 8), st.integers(-8, 8), st.sampled_from([-3, -1, 2]))
def test_the_specifications_slice_is_pythons(begin, end, step):
    expected = SIX[begin:end:step]
    assume(expected.size)
    body = f"y = slice(x, axes = [0], begin = [{begin}], end = [{end}], stride = [{step}]);"
    assert evaluate(body, x=SIX).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("bounds", "khronos", "tract"),
    [
        ("begin = [0], end = [0]", [1, 2, 3, 4, 5, 6], []),
        ("begin = [4], end = [0], stride = [-1]", [5, 4, 3, 2], [6, 5]),
    ],
)
def test_slices_differ_by_dialect(bounds, khronos, tract):
    body = f"y = slice(x, axes = [0], {bounds});"
    assert evaluate(body, x=SIX).tolist() == khronos
    assert evaluate(body, TRACT, x=SIX).tolist() == tract


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("slice(x, axes = [1], begin = [0], end = [S])", (0, 0)),
        ("slice(x, axes = [1], begin = [S], end = [0])", (0, 6)),
        ("reshape(x, shape = [S, 2, 3])", (0, 2, 3)),
        ("reshape(x, shape = [0, 2, -1])", (0, 2, 3)),
        ("reshape(x, shape = [2, S, 3])", (2, 0, 3)),
    ],
)
def test_a_symbol_that_is_zero_is_not_the_special_zero(call, shape):
    model = model_of(f"y = {call};", {"x": ("S", 6)}, header=TRACT)
    assert model.run({"x": floats(0, 6)})["y"].shape == shape


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("[a, y] = split(x, axis = 0, ratios = [2, 1]);", [5, 6]),
        ("[a, b, y, c, d, e] = unstack(x, axis = 0);", 3),
        ("[a, b] = copy_n(x, times = 2); y = add_n([a, b, x]);", SIX * 3),
        ("m, y = moments(x, axes = [0]);", [np.float32(17.5) / 6]),
        ("y = sum_reduce(x, axes = []);", SIX),
        ("y = reshape(slice(x, axes = [0], begin = [1], end = [2]), shape = []);", 2),
        ("y = gather(x, 4);", 5),
        ("y = pad(x, padding = [(2000000000, -2000000004)], border = 'replicate');", [1, 1]),
        ("y = pad(x, padding = [(-3, 7)], border = 'reflect');", [4, 5, 6, 5, 4, 3, 2, 1, 2, 3]),
        ("y = pad(x, padding = [(-8, 4)], value = 9.0);", [9, 9]),
    ],
)
def test_edge_cases(body, expected):
    np.testing.assert_array_equal(evaluate(body, x=SIX), np.float32(expected), strict=True)


@pytest.mark.parametrize(
    ("dtype", "items", "mean"),
    [("i1", [100, 101], 100), ("i8", [-3, -4], -3), ("f2", [6e4] * 2, 6e4)],
)
def test_a_mean_neither_overflows_nor_changes_type(dtype, items, mean):
    result = evaluate("y = mean_reduce(x, axes = [0]);", TRACT, x=np.array(items, dtype))
    np.testing.assert_array_equal(result, np.array([mean], dtype), strict=True)


@pytest.mark.parametrize(("name", "value"), [("sum", 0), ("max", -np.inf), ("mean", np.nan)])
def test_reducing_an_empty_axis(name, value):
    result = evaluate(f"y = {name}_reduce(x, axes = [0]);", TRACT, x=floats(0, 1))
    np.testing.assert_array_equal(result, [[value]])


@pytest.mark.parametrize(("header", "dtype"), [("", np.int32), (TRACT, np.int64)])
def test_the_width_of_an_index(header, dtype):
    assert evaluate("y = argmax_reduce(x, axes = [0]);", header, x=SIX).dtype == dtype


def test_update_takes_effect_at_the_next_run():
    body = "v = variable(shape = [1], label = 'v'); n = update(v, add(v, x)); y = copy(v);"
    inputs = {"x": np.float32([2])}
    session = model_of(body, inputs, tensors={"v": np.float32([1])}).session()
    assert [session.run(inputs)["y"].item() for _ in range(3)] == [1, 3, 5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("reshape(x, shape = [4, -1])", r"the 6 items of \[2, 3\] do not fill \[4, -1\]"),
        ("reshape(x, shape = [-1, -1])", "only one extent"),
        ("reshape(x, shape = [-2, -3])", "negative extent"),
        ("squeeze(x, axes = [0])", "is not 1"),
        ("unsqueeze(x, axes = [0, 0])", "repeats an axis"),
        ("transpose(x, axes = [0, 2])", "0 to 1 once each"),
        ("sum_reduce(x, axes = [-1])", "names axis -1"),
        ("slice(x, axes = [1], begin = [2], end = [1])", "runs against its stride"),
        ("concat([x, transpose(x, axes = [1, 0])], axis = 0)", "must agree on every axis but 0"),
        ("gather(x, 2)", "index 2 is outside"),
        ("matmul(x, x)", "inner extents"),
        ("linear(x, x, constant(shape = [3], value = [0.0]))", "do not broadcast"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(nnefkit.Error, match=message):
        evaluate(f"y = {call};", x=floats(2, 3))
