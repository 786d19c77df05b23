import numpy as np
import pytest

import nnefkit
from support import assert_same, evaluate, floats, model_of, run_in_khronos, run_in_tract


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
