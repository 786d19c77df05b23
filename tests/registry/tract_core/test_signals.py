from typing import get_args

import numpy as np
import pytest

from nnefkit.registry.tract_core.resize import Transform
from support import floats

from ..tract_support import assert_gives, assert_like_tract, assert_refused, tract_model

IMAGE = floats(1, 2, 7, 6)
INTERPOLATORS = ["nearest", "linear", "cubic"]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(
    "call",
    [
        "fft(x, axis = 1, inverse = false)",
        "fft(x, axis = 0, inverse = true)",
        "stft(x, axis = 1, frame = 4, stride = 2)",
        "stft(x, axis = 1, frame = 4, stride = 1, window = false)",
        "stft(x, axis = 0, frame = 2, stride = 1)",
    ],
)
def test_fourier_transforms(call, dtype):
    assert_like_tract(f"y = tract_core_{call};", x=floats(3, 9, 2, 2).astype(dtype))


def test_a_short_window_stands_in_the_middle():
    call = "y = tract_core_stft(x, axis = 0, frame = 6, stride = 2, window = [0.5, 1.0, 0.25]);"
    assert_like_tract(call, x=floats(11, 2))


@pytest.mark.parametrize("interpolator", INTERPOLATORS)
@pytest.mark.parametrize("transform", get_args(Transform))
def test_resize(transform, interpolator):
    options = f"coord_transformer = '{transform}', interpolator = '{interpolator}'"
    body = f"""y = tract_core_resize(x, scales = [1.0, 1.0, 0.6, 2.5], {options});
        z = tract_core_resize(x, sizes = [1, 2, 14, 1], {options},
            nearest_mode = 'round_prefer_ceil');"""
    assert_like_tract(body, "y, z", x=IMAGE)


@pytest.mark.parametrize("interpolator", INTERPOLATORS)
@pytest.mark.parametrize(
    "options",
    [
        "nearest_mode = 'ceil', cubic_coeff_a = -0.5",
        "nearest_mode = 'round_prefer_floor', exclude_outside = true",
        "antialias = true",
        "antialias = true, exclude_outside = true, coord_transformer = 'asymmetric'",
        "coord_transformer = 'tf_crop_and_resize', extrapolation_value = 9.0, "
        "roi = [0.0, 0.0, 0.25, -0.25, 1.0, 1.0, 0.75, 1.5]",
    ],
)
def test_onnx_resize(options, interpolator):
    scales = "[1.0, 1.0, 1.5, 0.7]"
    call = f"y = tract_onnx_resize(x, {scales}, interpolator = '{interpolator}', {options});"
    assert_like_tract(call, x=IMAGE)


def test_resize_takes_scales_from_an_input():
    call = "y = tract_core_resize(x, scales = s, coord_transformer = 'asymmetric');"
    assert_gives(call, IMAGE.repeat(2, 2), x=IMAGE, s=np.array([1, 1, 2, 1], "f4"))


def test_a_fraction_of_a_symbol_is_known_once_bound():
    model = tract_model("y = tract_core_resize(x, scales = [1.5, 2.0]);", {"x": ["S", "T"]})
    assert str(model.outputs["y"]) == "float32[?, 2 * T]"
    assert model.run({"x": floats(5, 3)})["y"].shape == (7, 6)


def test_an_infinite_item_does_not_spoil_its_neighbours():
    options = "interpolator = 'linear', coord_transformer = 'asymmetric'"
    call = f"y = tract_core_resize(x, sizes = [4], {options});"
    assert_like_tract(call, x=np.array([1, np.inf], "f4"))


@pytest.mark.parametrize("corners", ["true", "false"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample(mode, padding, corners):
    options = f"mode = '{mode}', padding_mode = '{padding}', align_corners = {corners}"
    body = f"y = tract_core_grid_sample(x, g, {options});"
    assert_like_tract(body, x=floats(2, 3, 4, 5), g=floats(2, 6, 7, 2) * 1.5)


@pytest.mark.parametrize("extents", [(5,), (3, 1, 4)])
def test_grid_sample_in_other_ranks_by_its_older_name(extents):
    grid = floats(2, *[3] * len(extents), len(extents))
    assert_like_tract("y = tract_onnx_grid_sample(x, g);", x=floats(2, 3, *extents), g=grid)


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_lrn(size):
    assert_like_tract(f"y = tract_onnx_lrn(x, alpha = 0.5, size = {size});", x=floats(2, 5, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("core_fft(x, axis = 0, inverse = false)", "a real and an imaginary part"),
        ("core_stft([[1.0, 0.0]], axis = 0, frame = 2, stride = 1)", "holds no frame of 2"),
        ("core_resize(x)", "either 'scales' or 'sizes'"),
        ("core_resize(x, scales = [2.0])", "an item for each of 4 axes"),
        ("core_resize(x, scales = [1.0, 1.0, 1.0, -1.0])", "a scale cannot be -1.0"),
        ("core_resize(x, sizes = [1, 1, 1, -1])", "a size cannot be -1"),
        ("core_grid_sample(x, x)", r"the grid of float32\[1, 2, 7, 6\] is \[1, ..., 2\]"),
        (
            "onnx_resize(x, [1.0, 1.0, 1.0, 1.0], coord_transformer = 'tf_crop_and_resize')",
            "'roi' must hold 8 items, but is absent",
        ),
    ],
)
def test_refusals(call, message):
    assert_refused(f"y = tract_{call};", message, x=IMAGE)


@pytest.mark.parametrize("window", ["true", "flag"])
def test_only_false_stands_for_an_absent_operand(window):
    body = f"y = tract_core_stft(x, axis = 0, frame = 2, stride = 1, window = {window});"
    assert_refused(body, "'window' must hold floats", x=floats(4, 2), flag=np.array(False))
