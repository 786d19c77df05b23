"""Activations, normalizations and quantizers, and that a direct kernel equals its expansion."""

import numpy as np
import pytest

import nnefkit
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef.rewriting import Rule, rewrite
from nnefkit.registry.nnefkit_activations import REGISTRY as ACTIVATIONS
from nnefkit.registry.standard import REGISTRY as STANDARD
from support import TRACT, assert_same, evaluate, floats, model_of, run_in_khronos

EXTENSION = "extension tract_registry nnefkit_activations;"
EXTREMES = [-3e38, -1e4, -89, -1, -0.5, -1e-30, 0, 0.25, 0.5, 1, 89, 1e4, 3e38]
FORMULAS = {
    "clip(x, low = -0.5, high = 2.0)": lambda x: np.clip(x, -0.5, 2),
    "clip(x, low = 1.0, high = -1.0)": lambda x: np.full_like(x, -1),
    "clip(x, high = 2.0)": lambda x: np.minimum(x, 2),
    "clip(x)": lambda x: x,
    "softplus(x)": lambda x: np.logaddexp(x, 0),
    "softsign(x)": lambda x: x / (1 + abs(x)),
    "elu(x, alpha = 0.3)": lambda x: np.where(x < 0, 0.3 * np.expm1(np.minimum(x, 0)), x),
    "selu(x, alpha = 2.0, lambda = 0.5)": lambda x: np.where(x < 0, np.expm1(-abs(x)), x / 2),
    "hard_sigmoid(x)": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "hard_sigmoid(x, alpha = -4.0)": lambda x: np.clip(0.5 - 4 * x, 0, 1),
    "leaky_relu(x, alpha = 0.1)": lambda x: np.where(x < 0, x / 10, x),
    "parametric_softplus(x, alpha = 0.1, beta = 5.0)": lambda x: np.logaddexp(5 * x, 0) / 10,
    "parametric_softplus(x, alpha = -0.5, beta = -2.0)": lambda x: np.logaddexp(-2 * x, 0) / -2,
    "parametric_softplus(x, alpha = 1.0, beta = 0.0)": lambda x: np.full_like(x, np.log(2)),
    "scaled_tanh(x, alpha = 2.0, beta = -3.0)": lambda x: 2 * np.tanh(-3 * x),
    "shrink(x, bias = 0.25)": lambda x: np.where(abs(x) > 0.5, x - np.sign(x) / 4, 0),
    "shrink(x, bias = 1.0, lambda = -0.5)": lambda x: np.where(x < 0.5, x + 1, x - 1),
    "threshold_relu(x)": lambda x: np.where(x > 1, x, 0),
}
WITH_KERNELS = {
    "relu": "y = relu(x);",
    "softplus": "y = softplus(x);",
    "softmax": "y = softmax(x, axes = [1, 2]);",
    "nearest_upsample": "y = nearest_upsample(x, factor = [3]);",
    "max_pool": "y = max_pool(x, size = [1, 2, 3], stride = [1, 1, 2]);",
    "max_pool_with_index": "m, i = max_pool_with_index(x, size = [2, 1, 3]); y = copy(i);",
}


@pytest.mark.parametrize("call", FORMULAS)
def test_activations_follow_their_formulas_to_the_extremes(call):
    x = np.float32(EXTREMES)
    result = evaluate(f"y = {call};", EXTENSION, x=x)
    assert result.dtype == np.float32 and np.isfinite(result).all()
    np.testing.assert_allclose(result, FORMULAS[call](x.astype("f8")), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_activations_keep_their_type(dtype):
    x = np.array([-2, 0.75], dtype)
    for call, formula in FORMULAS.items():
        result = model_of(f"y = {call};", {"x": x}, header=TRACT + EXTENSION).run({"x": x})["y"]
        assert result.dtype == dtype
        np.testing.assert_allclose(result, formula(x.astype("f8")), atol=2e-3, err_msg=call)


def test_every_compound_with_a_kernel_is_listed():
    families = {**STANDARD.operations, **ACTIVATIONS.operations}
    assert WITH_KERNELS.keys() == {
        name
        for name, family in families.items()
        if isinstance(family, type)
        and all(family.implements(object.__new__(family), method) for method in ("run", "expand"))
    }


@pytest.mark.parametrize(
    ("name", "header"), [*((name, "") for name in WITH_KERNELS), ("max_pool", TRACT)]
)
def test_a_kernel_equals_its_expansion(name, header):
    inputs = {"x": floats(2, 3, 5) - 1}
    model = model_of(WITH_KERNELS[name], inputs, header=header)
    rule = Rule("expand", (name,), lambda g, node: node.op.expand(g, *g.operands(node)))
    expanded = rewrite(model.graph, [rule])
    assert expanded.changed
    assert_same(Runner(expanded.graph).run(inputs), model.run(inputs))


@pytest.mark.parametrize(
    "call",
    [
        "local_response_normalization(x, size = [1, 3, 1], alpha = 0.3, beta = 0.75, bias = 2.0)",
        "local_mean_normalization(x, size = [1, 1, 4])",
        "local_variance_normalization(x, size = [1, 2, 3], bias = 0.1, epsilon = 0.9)",
        "local_contrast_normalization(x, size = [1, 1, 3], epsilon = 0.5)",
        "l1_normalization(x, axes = [1, 2], bias = 0.5)",
        "l2_normalization(x, axes = [1], epsilon = 1.5)",
        "batch_normalization(x, c, abs(c), neg(c), exp(c), epsilon = 0.01)",
        "rms_pool(x, size = [1, 1, 2])",
        "prelu(x, c)",
        "clamp(x, c, 0.5)",
        "linear_quantize(x, -1.1, 0.9, bits = 3)",
        "min_max_linear_quantize(x, sub(c, 1.0), 2.0, bits = 4, signed = true, symmetric = true)",
        "zero_point_linear_quantize(x, 3, abs(c), bits = 3, signed = false, symmetric = false)",
        "logarithmic_quantize(x, 0.9, bits = 2)",
    ],
)
def test_compounds_agree_with_khronos(call):
    inputs = {"x": floats(2, 3, 5), "c": floats(1, 3, seed=1)}
    model = model_of(f"y = {call};", inputs)
    inner = ["local_mean_normalization", "local_variance_normalization", "min_max_linear_quantize"]
    lowered = [call.partition("(")[0], "clamp", *inner]
    assert_same(model.run(inputs), run_in_khronos(model, inputs, lowered))


@pytest.mark.parametrize(("symmetric", "lowest"), [("false", -128), ("true", -127)])
def test_the_signed_range(symmetric, lowest):
    call = (
        f"zero_point_linear_quantize(x, 0, 1.0, bits = 8, signed = true, symmetric = {symmetric})"
    )
    assert evaluate(f"y = {call};", x=np.float32([-300, -2.5, 300])).tolist() == [lowest, -3, 127]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("linear_quantize(x, 0.0, 1.0, bits = 0)", "'bits' must be from 1 to 64"),
        ("logarithmic_quantize(x, 1.0, bits = 2000000000)", "'bits' must be from 1 to 64"),
        ("linear_quantize(x, 0.0, c, bits = 8)", "does not broadcast to"),
        ("linear_quantize(x, 0.0, unsqueeze(c, axes = [0, 1]), bits = 8)", "does not broadcast to"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(nnefkit.Error, match=message):
        evaluate(f"y = {call};", x=floats(1, 2), c=floats(3))
