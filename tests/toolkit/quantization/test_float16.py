"""float16 for weights and arithmetic, and float32 for what would overflow or vanish."""

import numpy as np
import pytest

from support import floats

from .networks import convolutions, network, quantized, relative, samples_for, stored_types


def left(model):
    return {outcome.name: outcome.reason for outcome in model.report}


@pytest.mark.parametrize("dialect", ["tract", "khronos"])
def test_weights_and_arithmetic_are_halved(dialect):
    result = quantized(convolutions(dialect), "float16", 0.005)
    assert {result.graph.tensors[name].fact.dtype.name for name in "abcde"} == {"float16"}
    assert stored_types(result)["body.weight"] == "float16"
    assert "# the first layer" in result.dumps()
    assert (
        "d = conv(c, body_weight, 0.0, padding = [(2, 0)], groups = 2);  # causal" in result.dumps()
    )
    assert not result.report


def test_what_overflows_on_the_samples_stays_float32():
    body = "big = x * 300.0; square = sqr(big); back = sqrt(square); y = tanh(back / 300.0);"
    result = quantized(network(body, {"x": (64,)}, {}), "float16", 0.005)
    assert list(left(result)) == ["square", "back"]
    assert "would overflow" in left(result)["square"]
    assert result.graph.tensors["big"].fact.dtype == np.float16


def test_what_a_logarithm_needs_stays_float32_from_the_start():
    model = network("a = x * 0.01; power = sqr(a); y = log(power) * 0.5;", {"x": (256,)}, {})
    result = quantized(model, "float16", 0.001)
    assert "full precision" in left(result)["power"]


@pytest.mark.parametrize("samples", [None, "random"])
def test_an_epsilon_guards_against_inputs_that_the_samples_lack(samples):
    body = "n = x * rsqrt(mean_reduce(sqr(x), axes = [1]) + 1e-12); y = n + 1.0;"
    model = network(body, {"x": (2, 8)}, {})
    result = model.quantize("float16", samples and samples_for(model))
    assert "1e-12 would vanish" in left(result)["n_add"]
    assert (result.run({"x": np.zeros((2, 8))})["y"] == 1).all()


@pytest.mark.parametrize(("gain", "word"), [(1e6, "overflow"), (1e-8, "vanish")])
def test_weights_out_of_range_stay_float32_without_samples(gain, word):
    model = network("y = matmul(x, w);", {"x": (2, 8)}, {"w": floats(8, 8) * np.float32(gain)})
    result = model.quantize("float16")
    assert word in left(result)["y"] and stored_types(result) == {"w": "float32"}


def test_an_overflow_inside_a_compound_is_seen():
    model = network("y = l2_normalization(x, axes = [1]);", {"x": (2, 8)}, {})
    assert "y" in left(quantized(model, "float16", 1e-5, [{"x": floats(2, 8) * 1000}]))


def test_a_small_variable_keeps_its_value_as_an_attribute():
    weights = {"eps": np.array(1e-9, np.float32), "v": np.full((1, 32), 1e-9, np.float32)}
    body = "y = batch_normalization(x, 0.0, v, 0.0, 0.0001, epsilon = eps) + eps;"
    quantized(network(body, {"x": (2, 32)}, weights), "float16", 0.005)


def test_a_pulsed_model_takes_whole_sequences_as_samples():
    model = convolutions(length="S")
    pulsed, x = model.pulsify("S", 4), floats(1, 4, 16)
    result = pulsed.quantize("float16", [{"x": x}])
    assert 0 < result.quantization_report.outputs["y"].relative < 0.005
    assert result.properties == pulsed.properties
    first = {"x": x[..., :4]}
    assert relative(result.run(first, engine="tract")["y"], pulsed.run(first)["y"]) < 0.005
