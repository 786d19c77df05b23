"""tract's blocks of 4-bit weights, for products and embeddings."""

import numpy as np
import pytest

from support import floats

from .networks import network, quantized, relative, stored_types


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("linear(x, unsqueeze(w, axes = [0]), 1.0)", (24, 64)),
        ("matmul(x, w)", (1, 64, 24)),
        ("matmul(x, transpose(w, axes = [0, 2, 1]))", (1, 24, 64)),
        ("matmul(w, x)", (1, 24, 32)),
        ("matmul(w, x, transposeA = true, transposeB = true)", (1, 64, 24)),
        ("tract_core_einsum([x, w], expr = 'bmk,kn->bnm', acc = 'f32')", (64, 24)),
        ("tract_core_einsum([w, x], expr = 'nk,bmk->bmn', acc = 'f32')", (24, 64)),
    ],
)
def test_a_product_in_any_layout(call, shape):
    result = quantized(network(f"y = {call};", {"x": (1, 32, 64)}, {"w": shape}), "q4_0", 0.1)
    assert stored_types(result) == {"w": "Q4_0"}
    assert result.quantization_report.bytes_after == np.prod(shape) // 32 * 18


@pytest.mark.parametrize(("kind", "stored"), [("q4_0", "Q4_0"), ("int8", "int8")])
def test_an_embedding_that_the_last_layer_shares(kind, stored):
    body = "e = tract_core_gather(w, x, axis = 0); y = matmul(e, transpose(w, axes = [1, 0]));"
    inputs = {"x": np.arange(10)}
    model = network(body, inputs, {"w": (10, 64)})
    assert stored_types(quantized(model, kind, 0.1, [inputs]))["w"] == stored


def test_the_scales_beat_plain_rounding_and_keep_what_fits():
    weights = floats(64, 32)
    weights[0], weights[1] = 0, np.arange(32) % 16 * 0.25 - 2
    model = network("y = linear(x, w);", {"x": (32, 32)}, {"w": weights}, dialect="khronos")
    rounded = model.quantize("q4_0").run({"x": np.eye(32)})["y"].T
    np.testing.assert_array_equal(rounded[:2], weights[:2])
    rest = weights[2:]
    steps = np.take_along_axis(rest, abs(rest).argmax(1, keepdims=True), 1) / -8
    plain = np.rint(rest / steps).clip(-8, 7) * steps
    assert relative(rounded[2:], rest) < 0.97 * relative(plain, rest)


def test_rows_that_fill_no_block_stay_float32():
    result = network("y = linear(x, w);", {"x": (2, 40)}, {"w": (32, 40)}).quantize("q4_0")
    assert stored_types(result) == {"w": "float32"} and "40 items" in result.report[0].reason


def test_float16_arithmetic_on_blocks():
    model = network("y = tanh(linear(x, w));", {"x": (2, 64)}, {"w": (32, 64)}).quantize("q4_0")
    assert stored_types(quantized(model, "float16", 0.01)) == {"w": "Q4_0"}
