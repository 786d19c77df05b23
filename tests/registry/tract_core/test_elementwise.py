import math

import numpy as np
import pytest

from nnefkit.registry.tract_core.elementwise import erf
from support import floats

from ..tract_support import assert_gives, assert_like_tract, assert_refused

UNARY = [
    "tract_core_erf(x)",
    "tract_core_round_even(x)",
    "tract_core_hard_swish(x)",
    "tract_core_silu(x)",
    "tract_transformers_silu(x)",
    "tract_core_gelu_approx(x, fast_impl = false)",
    "tract_core_gelu_approx(x, fast_impl = true)",
    "tract_transformers_gelu_approx(x, fast_impl = false)",
    "tract_core_pow_const(x, exponent = 3.0)",
    "tract_core_softmax(x, axes = [0, 2], exp = 'fast_compact')",
    "tract_core_softmax(x, axes = [1])",
    "tract_core_log_softmax(x, axes = [1])",
    "tract_core_rms_norm(x, axis = 2)",
    "tract_transformers_rms_norm(x, axis = 0, eps = 0.5)",
]


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("call", UNARY)
def test_a_function_of_floats(call, dtype):
    x = floats(2, 3, 4) * 2
    x[0, 0] = [0.5, 1.5, -2.5, 0]
    assert_like_tract(f"y = {call};", x=x.astype(dtype))


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 4e-7), ("f8", 1e-15)])
def test_erf_is_as_exact_as_its_type(dtype, tolerance):
    x = np.concatenate([np.linspace(-6, 6, 4001), [1e-30, np.inf, -np.inf, np.nan]]).astype(dtype)
    np.testing.assert_allclose(erf(x), [math.erf(item) for item in x], rtol=tolerance)


def test_float16_norms_do_not_overflow():
    x = np.full((1, 4), 1000, "f2")
    assert_gives("y = tract_core_rms_norm(x, axis = 1);", np.ones_like(x), x=x)


def test_log_softmax_stays_finite():
    x = np.array([[0, -1000]], "f4")
    assert_gives("y = tract_core_log_softmax(x, axes = [1]);", x, x=x)


@pytest.mark.parametrize(
    "arguments", ["", ", out_dt = 'f32'", ", scale_dt = 'f16', out_dt = 'f32', eps = 0.1"]
)
def test_scaled_rms_norm(arguments):
    call = f"y = tract_core_scaled_rms_norm(x, s, axis = 1{arguments});"
    assert_like_tract(call, x=floats(2, 3, 4).astype("f2"), s=floats(3))


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_clamped_swiglu(dtype):
    gate, up = (floats(2, 3, 5) * 2).astype(dtype)
    call = "y = tract_core_clamped_swiglu(gate, up, alpha = 1.7, limit = 1.5);"
    assert_like_tract(call, gate=gate, up=up)


@pytest.mark.parametrize(
    "call",
    [
        "tract_core_is_nan(x)",
        "tract_core_is_inf(x)",
        "tract_core_is_inf(x, detect_positive = false)",
        "tract_core_is_inf(x, detect_negative = false)",
    ],
)
def test_odd_floats_are_detected(call):
    assert_like_tract(f"y = {call};", x=np.array([0, 1, np.inf, -np.inf, np.nan], "f4"))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8"])
@pytest.mark.parametrize("name", ["core_bitand", "core_bitor", "core_bitxor", "shl", "shr"])
def test_bits_of_integers(name, dtype):
    a, b = np.array([[5, -7, 12], [0, 9, -1]]).astype(dtype), np.array([1, 3], dtype)
    assert_like_tract(f"y = tract_{name}(a, b); z = tract_core_bitnot(a);", "y, z", a=a, b=b)


@pytest.mark.parametrize("name", ["xor", "bitand", "bitor", "bitxor"])
def test_bits_of_logicals(name):
    a, b = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)
    assert_like_tract(f"y = tract_core_{name}(a, b); z = tract_core_bitnot(a);", "y, z", a=a, b=b)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("tract_core_bitand(x, x)", "cannot be applied to float32"),
        ("tract_core_rms_norm(x, axis = 2)", "names axis 2, but the rank is 2"),
        ("tract_core_scaled_rms_norm(x, [1.0], axis = 1)", r"'scale' must have the shape \[3\]"),
        ("tract_core_clamped_swiglu(x, x, alpha = 1.0, limit = 0.0)", "'limit' must be positive"),
        ("tract_core_inner_dim_to_complex(x)", "not supported: complex types"),
        ("tract_core_store(x, id = 'a')", "not supported: tract itself has withdrawn it"),
        ("tract_resource_get(label = 'a', key = 'b')", "not supported: it reads files"),
    ],
)
def test_refusals(call, message):
    assert_refused(f"y = {call};", message, x=floats(2, 3))
