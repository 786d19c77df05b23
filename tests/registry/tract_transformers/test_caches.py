import pytest

import nnefkit
from support import floats

from ..tract_support import assert_session_like_tract, tract_model

SYMBOLS = "extension tract_symbol S;\nextension tract_symbol P;"
TOKENS = [1, 2, "S", 4]
CACHE = """name = 'keys', axis = 2, datum_type = 'f32',
    past_sequence_shape = [1, 2, P, 4], input_sequence_shape = [1, 2, S, 4]"""


def calls(lengths, names="x"):
    return [
        {name: floats(1, 2, length, 4, seed=turn + ord(name) * 9) * 3 for name in names}
        for turn, length in enumerate(lengths)
    ]


def cache_model(more="", outputs="y"):
    body = f"y = tract_transformers_dyn_kv_cache(x, {CACHE}); {more}"
    return tract_model(body, {"x": TOKENS}, outputs, SYMBOLS)


def test_a_cache_grows():
    assert_session_like_tract(cache_model(), calls([3, 1, 2]))


def test_the_past_length_is_known_before_the_cache_runs():
    body = f"""positions = tract_core_cast(tract_core_range(P, P + S, 1), to = 'f32');
        y = tract_transformers_dyn_kv_cache(x + unsqueeze(positions, axes = [0, 1]), {CACHE});"""
    assert_session_like_tract(tract_model(body, {"x": TOKENS}, "y", SYMBOLS), calls([3, 1, 1, 2]))


def test_a_bound_past_length_must_be_the_real_one():
    with pytest.raises(nnefkit.Error, match="counts on 5 tokens, but the cache holds 0"):
        cache_model().bind(P=5).run(*calls([1]))


@pytest.mark.parametrize("per_channel", [0, 1])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantized_cache(bits, per_channel):
    options = f"bits = {bits}, per_channel = {per_channel}, {CACHE}"
    body = f"y = tract_transformers_quantized_dyn_kv_cache(x, {options});"
    model = tract_model(body, {"x": TOKENS}, "y", SYMBOLS)
    assert_session_like_tract(model, calls([2, 33, 1, 70]))


@pytest.mark.parametrize(
    "call",
    [
        "window_kv_sdpa(q, k, v, axis = 2, window = 4)",
        "window_kv_sdpa(q, k, v, axis = 2, window = 1, scale = 0.1)",
        "quantized_kv_sdpa(q, k, v, axis = 2, scale = 0.1)",
    ],
)
def test_attention_over_a_cache(call):
    model = tract_model(f"y = tract_transformers_{call};", dict.fromkeys("qkv", TOKENS))
    assert_session_like_tract(model, calls([2, 1, 3, 5], "qkv"))


def test_a_cache_refuses_another_batch():
    body = "y = tract_transformers_window_kv_sdpa(x, x, x, axis = 2, window = 4);"
    session = tract_model(body, {"x": ["B", 1, 1, 2]}).session()
    session.run({"x": floats(1, 1, 1, 2)})
    with pytest.raises(nnefkit.Error, match=r"the cache holds \[1, 1, 1, 2\], so \[2, 1, 1, 2\]"):
        session.run({"x": floats(2, 1, 1, 2)})
