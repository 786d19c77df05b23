import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, evaluate, floats, model_of, run_in_khronos, run_in_tract


@pytest.mark.parametrize("judge", [run_in_khronos, run_in_tract])
@pytest.mark.parametrize(
    ("filter_shape", "arguments"),
    [
        ((6, 4, 3, 3), ""),
        ((6, 4, 2, 3), ", stride = [2, 3]"),
        ((6, 2, 3, 2), ", groups = 2, dilation = [2, 1], padding = [(1, 2), (0, 1)]"),
        ((4, 1, 3, 3), ", groups = 0"),
    ],
)
def test_conv_agrees_with_the_peers(judge, filter_shape, arguments):
    inputs = {"x": floats(2, 4, 7, 8)}
    tensors = {"w": floats(*filter_shape, seed=1), "b": floats(1, filter_shape[0], seed=2)}
    body = f"""w = variable(shape = {list(filter_shape)}, label = 'w');
        b = variable(shape = [1, {filter_shape[0]}], label = 'b');
        y = conv(x, w, b{arguments});"""
    model = model_of(body, inputs, tensors=tensors)
    assert_same(model.run(inputs), judge(model, inputs))


@pytest.mark.parametrize(
    ("border", "expected"),
    [("constant", [3, 7, 6]), ("replicate", [4, 7, 10]), ("reflect", [5, 7, 8])],
)
def test_borders(border, expected):
    x, w = np.float32([[[1, 2, 4]]]), np.ones((1, 1, 3), np.float32)
    assert evaluate(f"y = conv(x, w, border = '{border}');", x=x, w=w).tolist() == [[expected]]


def test_a_channel_mismatch_names_both_shapes():
    model = model_of("y = conv(x, w);", {"x": (1, 2, 5), "w": (4, 3, 1)})
    with pytest.raises(nnefkit.Error, match=r"\[4, 3, 1\] takes 3 channels.*\[1, 2, 5\] has 2"):
        model.flatten()


@pytest.mark.parametrize(
    ("header", "call", "filter_shape"),
    [
        ("", "deconv(x, w, stride = [2, 3])", (4, 3, 3, 2)),
        (
            "",
            "deconv(x, w, groups = 2, dilation = [2, 1], padding = [(1, 2), (0, 1)])",
            (4, 3, 3, 2),
        ),
        ("", "deconv(x, w, groups = 0, padding = [(-1, 0), (0, -2)])", (4, 1, 2, 2)),
        (
            "",
            "deconv(x, w, groups = 0, stride = [2, 2], output_shape = [2, 2, 5, 8])",
            (4, 1, 3, 3),
        ),
        ("", "conv(x, w, groups = 0, padding = [(-1, 1), (0, -1)])", (8, 1, 2, 2)),
        (TRACT, "deconv(x, w, stride = [2, 2])", (6, 4, 3, 4)),
        (TRACT, "deconv(x, w, groups = 2, padding = [(1, 0), (0, 1)])", (6, 2, 3, 2)),
        (TRACT, "deconv(x, w, groups = 0, padding = [(0, 0), (0, 0)])", (4, 1, 3, 2)),
        (
            TRACT,
            "deconv(x, w, stride = [3, 2], padding = [(0, 0), (1, 0)], output_shape = [10, 8])",
            (6, 4, 2, 2),
        ),
    ],
)
def test_each_dialect_agrees_with_its_peer(header, call, filter_shape):
    inputs = {"x": floats(2, 4, 3, 4)}
    body = f"w = variable(shape = {list(filter_shape)}, label = 'w'); y = {call};"
    model = model_of(body, inputs, header=header, tensors={"w": floats(*filter_shape, seed=1)})
    assert_same(model.run(inputs), (run_in_tract if header else run_in_khronos)(model, inputs))


@pytest.mark.parametrize(
    ("name", "plane", "point"),
    [("separable_conv", (8, 1, 3), (6, 8, 1)), ("separable_deconv", (6, 1, 3), (4, 6, 1))],
)
def test_separable_forms_agree_with_khronos(name, plane, point):
    inputs = {"x": floats(2, 4, 7), "p": floats(*plane), "q": floats(*point), "b": floats(1, 6)}
    model = model_of(f"y = {name}(x, p, q, b, stride = [2]);", inputs)
    assert_same(model.run(inputs), run_in_khronos(model, inputs, [name]))


@pytest.mark.parametrize("name", ["conv", "deconv"])
@pytest.mark.parametrize(("given", "result"), [("f2", "f2"), ("f8", "f8"), ("i1", "i4")])
def test_item_types(name, given, result):
    x, w = np.array([[[100, 50]]], given), np.array([[[3]]], given)
    expected = np.array([[[300, 150]]], result)
    np.testing.assert_array_equal(
        evaluate(f"y = {name}(x, w);", TRACT, x=x, w=w), expected, strict=True
    )


def test_a_bias_on_the_batch_axis_is_only_tracts():
    inputs = {"x": np.zeros((2, 1, 1), "f4"), "w": floats(2, 1, 1), "b": np.float32([[1], [2]])}
    assert evaluate("y = conv(x, w, b);", TRACT, **inputs).tolist() == [[[1], [2]]] * 2
    with pytest.raises(nnefkit.Error, match=r"the bias must be \[1, channels\]"):
        evaluate("y = conv(x, w, b);", **inputs)


@pytest.mark.parametrize(
    ("call", "filter_shape", "message"),
    [
        ("deconv(x, w)", (3, 2, 1), "the specification's layout is"),
        ("deconv(x, w, groups = 3)", (2, 2, 1), "3 groups do not divide 2 input channels"),
        ("deconv(x, w, output_shape = [5])", (2, 2, 1), "'output_shape' needs 3 items"),
        ("deconv(x, w, output_shape = [1, 3, 5])", (2, 2, 1), "must start with 1, 2"),
        ("deconv(x, w, output_shape = [1, 2, 9])", (2, 2, 1), "'output_shape' does not fit"),
        ("conv(x, w, groups = -1)", (2, 2, 1), "cannot be -1 groups"),
        ("conv(x, w, groups = 2)", (3, 1, 1), "2 groups do not divide 3 output channels"),
        ("conv(x, w)", (2, 2), "the same rank"),
    ],
)
def test_refusals(call, filter_shape, message):
    with pytest.raises(nnefkit.Error, match=message):
        model_of(f"y = {call};", {"x": (1, 2, 5), "w": filter_shape}).flatten()


def test_tract_ignores_a_deconvs_surplus_padding_so_only_zeros_are_accepted():
    inputs = {"x": floats(1, 1, 5), "w": floats(1, 1, 3)}
    model = model_of("y = deconv(x, w, padding = [(1, 0), (0, 0), (0, 0)]);", inputs, header=TRACT)
    assert_same(model.flatten().run(inputs), run_in_tract(model, inputs))
    with pytest.raises(nnefkit.Error, match="'padding' needs 1 items, but has 3"):
        nnefkit.loads(model.dumps().replace("(0, 0)]", "(0, 1)]")).run(inputs)
