import numpy as np
import pytest

import nnefkit
from support import floats

from ..tract_support import assert_gives, assert_like_tract, assert_refused, tract_model


def sdpa(more="", causal="false", dtype="f32"):
    types = f"datum_type = '{dtype}', acc_datum_type = 'f32'"
    return f"y = tract_transformers_sdpa(q, k, v{more}, is_causal = {causal}, {types});"


def operands(heads=(4,), shared=(2,), width=6, dtype="f4"):
    shapes = {"q": (*heads, 3, 6), "k": (*shared, 5, 6), "v": (*shared, 5, width)}
    return {n: floats(2, *shape, seed=ord(n)).astype(dtype) for n, shape in shapes.items()}


@pytest.mark.parametrize("causal", ["true", "false"])
@pytest.mark.parametrize("width", [6, 2])
@pytest.mark.parametrize(("heads", "shared"), [((), ()), ((2,), (2,)), ((4,), (2,)), ((3,), (1,))])
def test_attention(heads, shared, width, causal):
    assert_like_tract(sdpa(causal=causal), **operands(heads, shared, width))


@pytest.mark.parametrize("shape", [(3, 5), (1, 4, 3, 5), (2, 1, 3, 5)])
def test_a_mask_aligns_from_the_right(shape):
    assert_like_tract(sdpa(", m, scale = 0.3"), **operands(), m=floats(*shape))


def test_float16_attention():
    assert_like_tract(sdpa(dtype="f16"), **operands(dtype="f2"))


@pytest.mark.parametrize("as_floats", [True, False])
def test_a_query_that_sees_one_key_takes_its_value_and_one_that_sees_none_gives_zero(as_floats):
    given, mask = operands((), ()), np.eye(3, 5, -1, bool)
    expected = np.concatenate([np.zeros((2, 1, 6), "f4"), given["v"][:, :2]], 1)
    mask = np.where(mask, 0, -np.inf).astype("f4") if as_floats else mask
    assert_gives(sdpa(", m"), expected, **given, m=mask)


@pytest.mark.parametrize(
    ("mask", "post"),
    [
        (floats(1, 3, 4), "false"),
        (np.tri(3, 4, 0, bool), "false"),
        (np.tri(3, 4, -1, bool), "true"),
    ],
)
def test_scaled_masked_softmax(mask, post):
    call = (
        f"tract_transformers_scaled_masked_softmax(x, m, scale = 0.5, post_softmax_mask = {post})"
    )
    assert_like_tract(f"y = {call};", x=floats(2, 3, 4), m=mask)


def test_apply_rope():
    cos, sin = floats(2, 1, 3, 6)
    call = "y = tract_transformers_apply_rope(x, c, s);"
    assert_like_tract(call, x=floats(2, 3, 6), c=cos, s=sin)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize(("registry", "time"), [("transformers", 6), ("qwen35", 1)])
def test_causal_conv1d_update(registry, time, dtype):
    shapes = {"x": (2, 3, time), "w": (3, 4), "s": (2, 3, 4)}
    inputs = {name: floats(*shape, seed=ord(name)).astype(dtype) for name, shape in shapes.items()}
    assert_like_tract(f"(y, z) = tract_{registry}_causal_conv1d_update(x, w, s);", "y, z", **inputs)


@pytest.mark.parametrize(("registry", "heads"), [("transformers", 4), ("qwen35", 2)])
def test_gated_delta_rule(registry, heads):
    (q, k), (g, b) = floats(2, 2, 3, 2, 5), floats(2, 2, 3, heads) / 2
    inputs = {"q": q, "k": k, "v": floats(2, 3, heads, 5), "g": g, "b": b}
    body = f"(y, z) = tract_{registry}_gdn_recurrent(q, k, v, g, b, s);"
    assert_like_tract(body, "y, z", **inputs, s=floats(2, heads, 5, 5))


BIASES = "w3, wg_bias = bg, w1_bias = b1, w3_bias = b3, w2_bias = b2"


@pytest.mark.parametrize("layout", ["canonical", "linear"])
@pytest.mark.parametrize(
    "arguments",
    [
        "w3, activation = 'swiglu', gate = 'softmax_topk'",
        "activation = 'gelu', gate = 'softmax_all'",
        "activation = 'relu', gate = 'raw'",
        f"{BIASES}, activation = 'silu', gate = 'sigmoid'",
        f"{BIASES}, activation = 'swiglu', gate = 'raw', act_alpha = 1.7, act_limit = 0.5",
    ],
)
def test_mixture_of_experts(arguments, layout):
    up, down = [(4, 6, 5), (4, 5, 6)][:: -1 if layout == "linear" else 1]
    shapes = {"x": (2, 3, 6), "wg": (4, 6), "w1": up, "w2": down, "w3": up}
    shapes |= {"bg": (4,), "b1": (4, 5), "b3": (4, 5), "b2": (4, 6)}
    inputs = {name: floats(*shape, seed=i) / 2 for i, (name, shape) in enumerate(shapes.items())}
    call = f"y = tract_moe_ffn(x, wg, w1, w2, {arguments}, k = 2, expert_layout = '{layout}');"
    assert_like_tract(call, **inputs)


@pytest.mark.parametrize(
    ("body", "heads", "message"),
    [
        (sdpa(), 3, "the heads of q must be a multiple of those of k"),
        (sdpa(", q"), 4, r"'mask' is float32\[2, 4, 3, 6\], which does not broadcast"),
        (sdpa(", 0.0", causal="true"), 4, "a mask or 'is_causal', not both"),
        ("y = tract_transformers_apply_rope([1.0], 1.0, 1.0);", 4, "cannot be halved"),
    ],
)
def test_refusals(body, heads, message):
    assert_refused(body, message, **operands((heads,)))


@pytest.mark.parametrize("causal", ["true", "false"])
def test_scores_too_large_for_memory_are_refused(causal):
    """Only the reference kernel holds them all at once."""
    inputs = dict.fromkeys("qkv", np.zeros((1, 1_000_000, 1), "f4"))
    with pytest.raises(nnefkit.Error, match="the run needs"):
        tract_model(sdpa(causal=causal), inputs).run(inputs, reference=True)


def test_attention_without_heads():
    call = "tract_transformers_sdpa(q, k, k, datum_type = 'f32', acc_datum_type = 'f32', "
    q = floats(1, 0, 3, 4)
    assert_gives(f"y = {call}is_causal = true);", q, q=q, k=floats(1, 1, 3, 4))
