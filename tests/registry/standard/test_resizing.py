"""Up- and down-sampling, and regions of interest."""

import numpy as np
import pytest

import nnefkit
from support import assert_same, evaluate, floats, model_of, run_in_khronos

RAMP = np.float32([[[0, 6, 18]]])


@pytest.mark.parametrize(
    "call",
    [
        "nearest_upsample(x, factor = [2, 3])",
        "nearest_downsample(x, factor = [2, 3])",
        "area_downsample(x, factor = [2, 3])",
        "multilinear_upsample(x, factor = [2, 2])",
        "multilinear_upsample(x, factor = [2, 2], border = 'constant')",
        "multilinear_upsample(x, factor = [2, 2], method = 'asymmetric')",
    ],
)
def test_agrees_with_khronos(call):
    inputs = {"x": floats(2, 3, 4, 6)}
    model = model_of(f"y = {call};", inputs)
    lowered = ["nearest_upsample", "nearest_downsample", "area_downsample"]
    assert_same(model.run(inputs), run_in_khronos(model, inputs, lowered))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", [0, 0, 2, 4, 6, 10, 14, 18, 18]),
        (", border = 'reflect'", [2, 0, 2, 4, 6, 10, 14, 18, 14]),
        (", method = 'asymmetric', border = 'constant'", [0, 2, 4, 6, 10, 14, 18, 12, 6]),
        (", method = 'aligned'", [0, 1.5, 3, 4.5, 6, 9, 12, 15, 18]),
    ],
)
def test_interpolation_methods(arguments, expected):
    result = evaluate(f"y = multilinear_upsample(x, factor = [3]{arguments});", x=RAMP)
    np.testing.assert_allclose(result, [[expected]], rtol=1e-6)


def test_one_item_is_repeated_when_aligned():
    body = "y = multilinear_upsample(x, factor = [3], method = 'aligned', border = 'constant');"
    assert evaluate(body, x=np.float32([[[5]]])).tolist() == [[[5, 5, 5]]]


def of_regions(call, x, rois, batch_index=None):
    index = np.zeros((len(rois), 1)) if batch_index is None else batch_index
    return evaluate(f"y = {call};", x=x, r=np.float32(rois), b=np.int32(index))


@pytest.mark.parametrize(
    ("region", "means", "maxima"),
    [
        ([0, 4], [-1.5, -6], [-1, -4]),
        ([0.5, 3.5], [-3, -6], [-2, -4]),  # 1 to 4: cells of 2, 1 apart
        ([2, 3], [-4, -4], [-4, -4]),
        ([2, 2], [0, 0], [0, 0]),
        ([-1, 7], [-1.75, -2], [0, 0]),
        ([-1e9, 1e9], [0, -1.5e-8], [0, 0]),
    ],
)
def test_cells_of_a_pooled_region(region, means, maxima):
    x = np.float32([[[-1, -2, -4, -8]]])
    for name, expected in (("avg", means), ("max", maxima)):
        result = of_regions(f"{name}_roi_pool(x, r, b, output_size = [2])", x, [region])
        np.testing.assert_allclose(result, [[expected]], rtol=1e-6)


@pytest.mark.parametrize("batch_index", [[[1], [0]], [1, 0]])
def test_regions_come_from_their_own_batch_item(batch_index):
    x, rois = floats(2, 3, 6, 8), [[1, 2, 5, 8], [0, 0, 2, 3]]
    result = of_regions("max_roi_pool(x, r, b, output_size = [2, 3])", x, rois, batch_index)
    np.testing.assert_array_equal(result[0], x[1, :, 1:5, 2:].reshape(3, 2, 2, 3, 2).max((2, 4)))
    np.testing.assert_array_equal(result[1], x[0, :, :2, :3])


@pytest.mark.parametrize("method", ["symmetric", "asymmetric", "aligned"])
def test_resampling_the_whole_input_is_upsampling(method):
    x = floats(1, 2, 3, 4)
    call = f"roi_resample(x, r, b, output_size = [6, 12], method = '{method}')"
    expected = evaluate(f"y = multilinear_upsample(x, factor = [2, 3], method = '{method}');", x=x)
    np.testing.assert_allclose(of_regions(call, x, [[0, 0, 3, 4]]), expected, atol=1e-6)


@pytest.mark.parametrize(("name", "expected"), [("avg", [3, 12]), ("max", [4.5, 15])])
def test_aligning_pools_interpolated_points(name, expected):
    call = f"{name}_roi_align(x, r, b, output_size = [2], sampling_rate = [2])"
    np.testing.assert_allclose(of_regions(call, RAMP, [[0.5, 2.5]]), [[expected]])


@pytest.mark.parametrize(
    ("rois", "batch_index", "message"),
    [
        ([[0, 1, 2]], [0], r"'rois' must be \[N, 2\]"),
        ([[0, 1]], [0, 0], r"'batch_index' must be \[1, 1\]"),
        ([[0, 1]], [1], "index 1 is outside"),
        ([[2, 1]], [0], "ends before it starts"),
        ([[0, np.nan]], [0], "NaN"),
    ],
)
def test_bad_regions(rois, batch_index, message):
    with pytest.raises(nnefkit.Error, match=message):
        of_regions("avg_roi_pool(x, r, b, output_size = [1])", RAMP, rois, batch_index)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("area_downsample(x, factor = [2])", r"the factors \[2\] do not divide"),
        ("nearest_upsample(x, factor = [2, 2])", "an item for each axis"),
        ("multilinear_upsample(x, factor = [0])", "must be positive"),
    ],
)
def test_bad_factors(call, message):
    with pytest.raises(nnefkit.Error, match=message):
        evaluate(f"y = {call};", x=RAMP)


@pytest.mark.parametrize("name", ["avg_roi_pool", "roi_resample"])
def test_a_region_resized_on_one_axis_counts_against_the_limit(name):
    inputs = {"x": floats(1, 1, 1, 1000), "r": np.float32([[0, 0, 1, 1000]]), "i": np.int32([0])}
    with nnefkit.limits(run_bytes=100_000), pytest.raises(nnefkit.Error, match="run_bytes"):
        evaluate(f"y = {name}(x, r, i, output_size = [1000, 1]);", **inputs)
