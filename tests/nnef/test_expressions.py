"""The expression language, judged by the target whose dialect it is wherever that peer can."""

import nnef
import numpy as np
import pytest

import nnefkit
from nnefkit.checking import check
from nnefkit.grammar.formatter import format_graph
from support import (
    KHRONOS,
    TRACT,
    assert_same,
    evaluate,
    floats,
    graph_text,
    model_of,
    run_in_khronos,
    run_in_tract,
)

X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.5]], np.float32)


def constant(expression):
    return f"v = {expression}; y = constant(shape = [length_of(v)], value = v);"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[1.0 + 2.0 * 3.0, 8.0 / 2.0 / 2.0, 2.0 ^ 3.0 ^ 2.0]", [7, 2, 64]),
        ("[-2.0 ^ 2.0]", [-4]),
        ("[scalar(7 / 2), scalar((0 - 7) / 2), scalar(2 ^ 10)]", [3, -3, 1024]),
        ("[1e2, 1E+2, 1.e1, 1., 1e-1]", [100, 100, 10, 1, 0.1]),
        ("[1.0] + [2.0] * 2", [1, 2, 2]),
        ("[1.0, 2.0, 3.0][1:]", [2, 3]),
        ("[1.0, 2.0, 3.0][:2] + [[4.0, 5.0][1]]", [1, 2, 5]),
        ("[[[1.0], [2.0, 3.0]][1][0]]", [2]),
        ("[1.0 if 1 > 2 else 2.0 if 2 in [1, 2] else 3.0]", [2]),
        ("[1.0 if true else [1.0][5]]", [1]),
        ("[1.0 if true || false && false else 0.0]", [0]),
        ("[for i in range_of([0, 0, 0]) if i != 1 yield scalar(i)]", [0, 2]),
        ("[for a in [1.0, 2.0], b in [3.0, 4.0] yield a * b]", [3, 8]),
        ("[for (a, b) in [(1.0, 2.0), (5.0, 3.0)] yield a - b]", [-1, 2]),
        ("[scalar(length_of('abc' + 'd')), scalar(integer(-1.9)), scalar(true)]", [4, -1, 1]),
    ],
)
def test_values_agree_with_khronos(expression, expected):
    np.testing.assert_allclose(evaluate(constant(expression), KHRONOS, x=X), expected)
    graph = nnef.parse_string(graph_text(constant(expression), {"x": X}, header=KHRONOS))
    np.testing.assert_allclose(graph.operations[-1].attribs["value"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[1.0, 2.0, 3.0][2:1] + [9.0]", [9]),
        ("[(1.0, 2.0)[1]]", [2]),
        ("[scalar(shape_of(x)[1]), scalar('1.5'), scalar('a' == 'a')]", [3, 1.5, 1]),
        ("[scalar(length_of('ab' * 3))]", [6]),
        ("[-inf, 1e40]", [-np.inf, np.inf]),
    ],
)
def test_values_that_khronos_cannot_compute(expression, expected):
    np.testing.assert_array_equal(evaluate(constant(expression), KHRONOS, x=X), expected)


@pytest.mark.parametrize("header", [KHRONOS, TRACT])
@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x + x * 2.0 - x / 4.0", X + X * 2 - X / 4),
        ("(x + 1.0) ^ 2.0 ^ 3.0", (X + 1) ** 6),
        ("select(x > 1.0, x, 0.0 - x)", np.where(X > 1, X, -X)),
        ("relu(neg(x)) - relu(x)", -X),
    ],
)
def test_operators_on_tensors_agree_with_the_peers(header, expression, expected):
    model = model_of(f"y = {expression};", {"x": X}, header=header)
    judge = run_in_tract if header == TRACT else run_in_khronos
    assert_same(model.run({"x": X}), {"y": expected})
    assert_same(judge(model, {"x": X}), {"y": expected})


@pytest.mark.parametrize("header", [KHRONOS, TRACT])
def test_a_sign_binds_tighter_than_a_sum(header):
    np.testing.assert_array_equal(evaluate("y = -x + x * -1.0 + 5.0;", header, x=X), 5 - 2 * X)
    np.testing.assert_array_equal(
        evaluate("y = !(x > 0.0) || x > 3.0;", header, x=X), (X <= 0) | (X > 3)
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = x * (-2.0 ^ 2.0);", X * 4),
        ("y = x + x; y = y * y;", 4 * X * X),
        ("y = sum_reduce(x, [1]);", X.sum(1, keepdims=True)),
        ("y = sum_reduce(x, axes = 1, normalize = 1);", X.mean(1, keepdims=True)),
        ("y = sum_reduce(x, axes = [0], axes = [1], other = 3);", X.sum(0, keepdims=True)),
        ("y = pad(x, padding = [[0, 0], [1, 0]]);", np.pad(X, [(0, 0), (1, 0)])),
        ("w = [[1.0, 2.0, 3.0]]; y = x * w;", X * [1, 2, 3]),
        ("y = x * ([1.0] + [2.0]);", X * 3),
        ('i"a/b" = x + 1.0; y = i"a/b" * i"x";', (X + 1) * X),
        ("n = tract_core_shape_of(x); y = reshape(x, shape = [n[1], n[0]]);", X.reshape(3, 2)),
    ],
)
def test_tract_s_liberties_agree_with_tract(body, expected):
    model = model_of(body, {"x": X}, header=TRACT)
    assert_same(model.run({"x": X}), {"y": expected})
    assert_same(run_in_tract(model, {"x": X}), {"y": expected})


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("y = x + x; y = y * y;", "duplicate"),
        ("y = sum_reduce(x, [1]);", "argument"),
        ("y = sum_reduce(x, axes = [0], axes = [1]);", "argument"),
        ("y = sum_reduce(x, axes = [0], other = 3);", "unknown-argument"),
        ("y = pad(x, padding = [[0, 0], [1, 0]]);", "type"),
        ("y = x * 2;", "type"),
        ("y = x * (1 + 1.0);", "type"),
        ("y = x if x > 0.0 else x;", "type"),
        ("y = x * [1.0][1];", "value"),
        (constant("[for a in [1.0], b in [1.0, 2.0] yield a]"), "value"),
    ],
)
def test_the_specification_s_strictness_agrees_with_khronos(body, code):
    model = model_of(body, {"x": X}, header=KHRONOS)
    with pytest.raises(nnef.Error):
        nnef.parse_string(model.dumps())
    with pytest.raises(nnefkit.Error) as caught:
        model.run({"x": X})
    assert caught.value.code == code


FRAGMENTS = """
fragment power(a: tensor<scalar>, n: integer = 2) -> (b: tensor<scalar>)
{ b = a * power(a, n = n - 1) if n > 1 else a; }
fragment both<?>(a: tensor<?>) -> (b: tensor<?>, c: tensor<?>[])
{ b = copy<?>(a); c = [a, a]; }
"""


def test_fragments_recur_and_give_several_results():
    body = "a, [b, c] = both(x); y = power(a, n = 3) + power(b) + c;"
    result = evaluate(body, KHRONOS + FRAGMENTS, x=X)
    np.testing.assert_allclose(result, X**3 + X**2 + X)


def test_a_fragment_replaces_an_operation_and_its_operator_as_in_tract():
    fragment = (
        "fragment add(x: tensor<scalar>, y: tensor<scalar>) -> (z: tensor<scalar>) { z = x * y; }"
    )
    model = model_of("y = x + x;", {"x": X}, header=TRACT + fragment)
    assert_same(model.run({"x": X}), {"y": X * X})
    assert_same(run_in_tract(model, {"x": X}), {"y": X * X})


def test_a_loop_s_name_hides_another_only_within_the_loop():
    body = "i = 5.0; v = [for i in [1.0] yield i]; y = x * i + v[0];"
    np.testing.assert_array_equal(evaluate(body, KHRONOS, x=X), X * 5 + 1)


@pytest.mark.parametrize(
    ("opener", "closer"), [("(", ")"), ("neg(", ")"), ("-", ""), ("[", "][0]")]
)
def test_a_hundred_levels_of_nesting_run_and_format(opener, closer):
    depth = 50 if opener == "[" else 100  # an array and its index are two levels
    model = model_of(f"y = {opener * depth}x{closer * depth};", {"x": X}, header=KHRONOS)
    np.testing.assert_array_equal(model.run({"x": X})["y"], X)
    assert (
        nnefkit.loads(format_graph(model.text.document.source)).text.document == model.text.document
    )


@pytest.mark.parametrize("header", [KHRONOS, TRACT])
def test_an_array_deeper_than_any_tensor_is_refused(header):
    for depth in (40, 100):
        model = model_of(f"y = x + {'[' * depth}1.0{']' * depth};", {"x": X}, header=header)
        assert [d.severity for d in check(model)] == ["error"]


def test_a_long_sum_is_not_deep():
    x = floats(2)
    result = model_of(f"y = {' + '.join(['x'] * 2000)};", {"x": x}).run({"x": x})["y"]
    np.testing.assert_allclose(result, 2000 * x, rtol=1e-3)


def test_a_hundred_thousand_statements_are_within_the_limits():
    body = "t0 = x;" + "".join(f"t{n + 1} = neg(t{n});" for n in range(100_000))
    assert model_of(body, {"x": X}, outputs="t100000").outputs["t100000"].shape == X.shape


def test_an_expansion_that_is_sure_to_be_too_large_is_never_begun():
    lines = [
        f"fragment f{n}(a: tensor<scalar>) -> (b: tensor<scalar>) {{ b = {value}; }}"
        for n, value in enumerate(["neg(a)", *(f"f{n}(f{n}(a))" for n in range(40))])
    ]
    (fault,) = check(model_of("y = f40(x);", {"x": X}, header=KHRONOS + "\n".join(lines)))
    assert (fault.code, fault.span.text, fault.notes) == ("limit", "f40(x)", ())
