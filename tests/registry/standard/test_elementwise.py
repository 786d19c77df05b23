import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, evaluate, floats, model_of, run_in_khronos, run_in_tract

UNARY = """neg abs sign floor ceil round exp log log2 sqr sqrt rsqr rsqrt sin cos tan sinh cosh tanh
    asin acos atan asinh atanh sigmoid relu softplus elu copy""".split()  # noqa: SIM905
BINARY = ["add", "sub", "mul", "div", "min", "max", "lt", "gt", "le", "ge", "eq", "ne"]


def model_of_all(calls, inputs, header=""):
    body = "".join(f"y{index} = {call};" for index, call in enumerate(calls))
    return model_of(body, inputs, ", ".join(f"y{index}" for index in range(len(calls))), header)


@pytest.mark.parametrize(("judge", "header"), [(run_in_khronos, ""), (run_in_tract, TRACT)])
@pytest.mark.parametrize("shapes", [[(2, 3, 4), (2, 1)], [(), ()]])
def test_floats_agree_with_the_peers(judge, header, shapes):
    inputs = {"x": np.asarray(floats(*shapes[0])), "z": np.asarray(floats(*shapes[1], seed=1))}
    calls = [f"{name}(x)" for name in UNARY] + [f"{name}(x, z)" for name in BINARY]
    calls += ["acosh(add(abs(x), 1.0))", "pow(abs(x), z)", "leaky_relu(x, alpha = 0.3)"]
    calls += ["and(gt(x, z), lt(x, 1.0))", "or(gt(x, z), not(lt(x, 1.0)))"]
    if not header:
        calls += ["rcp(x)", "selu(x)", "gelu(x)", "silu(x)", "elu(x, alpha = 0.4)"]
    model = model_of_all(calls, inputs, header)
    assert_same(model.run(inputs), judge(model, inputs))


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "f2", "f8"])
def test_other_types_agree_with_tract(dtype):
    inputs = {"x": np.array([-7, 7, 0, 9], dtype), "z": np.array([2, -2, 3, 9], dtype)}
    calls = [f"{name}(x, z)" for name in BINARY] + ["neg(x)", "abs(x)", "x * 0.5", "relu(x)"]
    model = model_of_all([*calls, "select(x > z, x, z)"], inputs, TRACT)
    for name, expected in run_in_tract(model, inputs).items():
        np.testing.assert_array_equal(model.run(inputs)[name], expected, strict=True)


def test_shapes_align_from_the_left():
    x = np.zeros((2, 3), np.float32)
    assert evaluate("y = add(x, z);", x=x, z=np.float32([1, 2])).tolist() == [[1] * 3, [2] * 3]
    with pytest.raises(nnefkit.Error, match=r"aligns axes from the left.*\[1, 3\]"):
        evaluate("y = add(x, z);", x=x, z=floats(3))


@pytest.mark.parametrize("header", ["", TRACT])
@pytest.mark.parametrize(
    ("call", "items", "expected"),
    [
        ("round(x)", [-2.5, 0.5, 0.49999997, 8388609], [-3, 1, 0, 8388609]),
        ("cast<integer>(x)", [-1.9, 1.9], [-1, 1]),
        ("cast<logical>(x)", [-0.5, 0], [True, False]),
        ("sub(y = x, x = 1.0)", [3], [-2]),
        ("elu(x, alpha = 2.0)", [-200, 1], [-2, 1]),
        ("relu(x)", [np.nan], [0]),
        ("min(x, 1.0)", [np.nan], [1]),
        ("max(1.0, x)", [np.nan], [np.nan]),
        ("mul(x, 0.0)", [np.inf], [np.nan]),
        ("sigmoid(x)", [-200, 200, np.nan], [0, 1, np.nan]),
        ("softplus(x)", [-200, 200], [0, 200]),
        ("clamp(x, 2.0, 1.0)", [0, 3], [2, 2]),
    ],
)
def test_where_the_peers_part_ways(header, call, items, expected):
    np.testing.assert_array_equal(evaluate(f"y = {call};", header, x=np.float32(items)), expected)


def test_integer_powers_cut_toward_zero():
    x, z = np.int32([2, 2, -1, 1]), np.int32([3, -1, -3, -2])
    assert evaluate("y = pow(x, z);", TRACT, x=x, z=z).tolist() == [8, 0, -1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("div(i, i - i)", "divided by zero"),
        ("exp(i)", "it takes floats"),
        ("leaky_relu(i, alpha = 0.5)", "must hold floats"),
        ("add(i, x)", "no common type"),
        ("select(x, x, x)", "the condition must be logical"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(nnefkit.Error, match=message):
        evaluate(f"y = {call};", TRACT, x=floats(2), i=np.int32([1, 2]))
