"""Calibrated 8-bit layers, in the form of each dialect."""

import numpy as np
import pytest

import nnefkit
from reference_tools import parsed_by_khronos
from support import floats

from .networks import convolutions, network, quantized, samples_for, stored_types

DIALECTS = ["tract", "khronos"]
UNEVEN = np.float32(10.0) ** -np.arange(6, dtype=np.float32)


def test_tract_gets_operations_on_codes():
    result = quantized(convolutions(), "int8", 0.03)
    text = result.dumps()
    assert text.count("tract_core_qconv(") == 3 and "batch_normalization" not in text
    assert "# the first layer" in text and "# causal" in text and "e = d + c;" in text
    assert stored_types(result)["stem.weight"] == "int8"


def test_khronos_gets_entries():
    result = quantized(convolutions("khronos"), "int8", 0.03)
    assert result.dialect == "khronos" and "batch_normalization" not in result.dumps()
    tensors = parsed_by_khronos(result).tensors
    assert len(tensors["head_weight"].quantization["scale"]) == 6
    assert tensors["head_weight"].data.dtype == np.int8
    assert tensors["e"].quantization["bits"] == 8


def test_a_chain_stays_in_codes_through_its_relu():
    body = "a = conv(x, v); b = relu(a); y = conv(b, w);"
    model = network(body, {"x": (1, 4, 30)}, {"v": (8, 4, 3), "w": (4, 8, 3)})
    assert quantized(model, "int8", 0.03).graph.tensors["b"].fact.dtype == np.int8


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("call", "weights", "axis"),
    [
        ("conv(x, w)", floats(6, 4, 1) * UNEVEN[:, None, None], 1),
        ("matmul(x, unsqueeze(w, axes = [0]))", floats(16, 6) * UNEVEN, 2),
        ("matmul(unsqueeze(transpose(w, axes = [1, 0]), axes = [0]), x)", floats(4, 6) * UNEVEN, 1),
        ("linear(x, reshape(w, shape = [1, 6, 16]))", (floats(6, 16) * UNEVEN[:, None]).ravel(), 2),
    ],
)
def test_each_output_channel_has_a_scale_of_its_own(dialect, call, weights, axis):
    model = network(f"y = {call};", {"x": (1, 4, 16)}, {"w": weights}, dialect=dialect)
    (inputs,) = samples = samples_for(model, 1)
    got, want = (
        np.moveaxis(m.run(inputs)["y"], axis, 0)
        for m in (quantized(model, "int8", 0.03, samples), model)
    )
    np.testing.assert_allclose(
        got[:3] / abs(want[:3]).max((1, 2), keepdims=True),
        want[:3] / abs(want[:3]).max((1, 2), keepdims=True),
        atol=0.03,
    )


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("conv(x, w, 0.5, border = 'reflect')", (3, 4, 3)),
        ("conv(x, w, groups = 0, stride = [2])", (8, 1, 3)),
        ("conv(x, w, mean_reduce(x, axes = [2]))", (4, 4, 3)),
        ("deconv(x, w, stride = [2])", (4, 4, 3)),
        ("separable_conv(x, w, w * 2.0, groups = 4)", (4, 1, 1)),
        ("linear(x, w, x)", (1, 16, 16)),
        ("linear(x, w, 2.0)", (1, 1, 16)),
    ],
)
def test_other_layers(dialect, call, shape):
    model = network(f"y = {call};", {"x": (1, 4, 16)}, {"w": shape}, dialect=dialect)
    assert "int8" in stored_types(quantized(model, "int8", 0.03)).values()


def test_the_bias_of_a_dead_channel_does_not_overflow():
    weights = floats(6, 8, 1) * np.float32([1, 1, 1, 1, 1e-12, 0])[:, None, None]
    quantized(convolutions(head_weight=weights, head_bias=np.full((1, 6), 3, "f4")), "int8", 0.01)


def test_weights_that_something_else_needs_stay_as_they_are():
    model = network("y = matmul(x, w) + w;", {"x": (8, 8)}, {"w": (8, 8)})
    result = model.quantize("int8", samples_for(model))
    assert result.dumps() == model.dumps() and "shares its weights" in result.report[0].reason


@pytest.mark.parametrize("samples", [None, []])
def test_samples_are_needed(samples):
    with pytest.raises(nnefkit.Error, match="int8 needs samples"):
        convolutions().quantize("int8", samples)


def test_samples_that_tell_no_range_quantize_nothing():
    result = convolutions().quantize("int8", [{"x": np.full((1, 4, 20), np.nan)}])
    assert "not finite" in result.report[0].reason
    assert stored_types(result)["stem.weight"] == "float32"
