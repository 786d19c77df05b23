"""Attention within a block or a band of frames streams; any other is refused."""

import numpy as np
import pytest

import nnefkit
from nnefkit.costs import state_bytes
from nnefkit.streaming.latency import latency
from support import assert_same, load_in_tract

from .streams import inputs_for, pulse_by_pulse, streamed, timed_model

HEADER = "extension tract_registry tract_transformers;"
INPUTS = dict.fromkeys("qkv", (2, "S", 4))
POSITIONS = """n = tract_core_range(0, S, 1);
    i = unsqueeze(n, axes = [0, 2]); j = unsqueeze(n, axes = [0, 1]);
    s = matmul(q, k, transposeB = true);"""
SOFTMAX = "y = matmul(softmax(select(m, s, -inf), axes = [2]), v);"
FLOATS = "a = tract_core_cast(i, to = 'f32'); b = tract_core_cast(j, to = 'f32');"
WINDOW = "m = and(le(j, i), gt(j, i - 3));"
BLOCKS = "m = and(le(j / 3, i / 3), ge(j / 3, i / 3 - 1));"

# Each mask with the least pulse, the delay and the receptive field.
MASKS = {
    WINDOW: (1, 0, 3),
    BLOCKS: (3, 0, 6),
    "m = eq(i / 4, j / 4);": (4, 0, 4),
    "c = select(lt(n, 0), n / 4 - 1, n / 4);"
    "m = eq(unsqueeze(c, axes = [0, 2]), unsqueeze(c, axes = [0, 1]));": (4, 0, 4),
    "m = not(or(gt(j, i + 2), lt(j + 1, i)));": (1, 2, 4),
    "m = le(abs(tract_core_cast(i - j, to = 'f32')), 2.0);": (1, 2, 5),
    f"{FLOATS} m = eq(floor(a / 3.0), floor(b * (1.0 / 3.0)));": (3, 0, 3),
    "m = and(ge(j, i / 2 * 2 - 1), lt(j, i / 2 * 2 + 4));": (2, 2, 5),
    "ones = tile([[[1.0]]], repeats = [1, S, S]); low = tract_core_trilu(ones, 1, upper = false);"
    "m = gt(tract_core_trilu(low, -2, upper = true), 0.5);": (1, 1, 4),
}
FORMS = [
    "y = matmul(softmax(s + select(m, 0.0, -10000.0), axes = [2]), v);",
    "y = matmul(softmax(s * 0.5 + (1.0 - tract_core_cast(m, to = 'f32')) * -1e9, axes = [2]), v);",
    "y = tract_transformers_sdpa(q, k, v, m, datum_type = 'f32', acc_datum_type = 'f32', "
    "is_causal = false);",
    "y = matmul(tract_transformers_scaled_masked_softmax(s, m, scale = 0.5, "
    "post_softmax_mask = true), v);",
    "t = select(m, s, -inf); e = exp(t - max_reduce(t, axes = [2])); "
    "y = matmul(e / sum_reduce(e, axes = [2]), v);",
    "y = sum_reduce(s * tract_core_cast(m, to = 'f32'), axes = [1]);",
    "p = transpose(softmax(select(m, s, -inf), axes = [2]), axes = [2, 0, 1]); "
    "y = tract_core_einsum([v, p], expr = 'bjd,jbi->dib', acc = 'f32');",
    f"{FLOATS} y = matmul(softmax(select(m, tanh(s) - abs(a - b) * 0.1, -inf), axes = [2]), v);",
    "loud = gt(transpose(sum_reduce(v, axes = [2]), axes = [0, 2, 1]), -1.0); "
    "y = matmul(softmax(select(or(and(m, loud), eq(i, j)), s, -inf), axes = [2]), v);",
    "late = max_pool(v, size = [1, 4, 1], padding = [(0, 0), (0, 3), (0, 0)]); "
    "y = matmul(softmax(select(m, s, -inf), axes = [2]), late);",
    "late = max_pool(q, size = [1, 5, 1], padding = [(0, 0), (0, 4), (0, 0)]); "
    "y = matmul(softmax(select(m, matmul(late, k, transposeB = true), -inf), axes = [2]), v);",
    """r = slice(table, axes = [0], begin = [20 - S], end = [19 + S]);
    by_distance = matmul(q, unsqueeze(linear(r, w), axes = [0]), transposeB = true);
    cut = reshape(pad(by_distance, padding = [(0, 0), (0, 0), (1, 0)]), shape = [2, 2 * S, S]);
    rows = reshape(slice(cut, axes = [1], begin = [1], end = [2 * S]), shape = [2, S, 2 * S - 1]);
    t = s + slice(rows, axes = [2], begin = [0], end = [S]);
    y = matmul(softmax(select(m, t, -inf), axes = [2]), v);""",
]


def attention(mask, form=SOFTMAX):
    weights = {"table": (39, 4), "w": (4, 4)}
    return timed_model(POSITIONS + mask + form, INPUTS, header=HEADER, weights=weights)


def assert_streams(model, pulse, lengths=(1, 11)):
    for length in lengths:
        inputs = inputs_for(model, S=length)
        want = model.run(inputs)
        assert_same(streamed(model.stream(), inputs, [1, 5]), want)
    pulsed = model.pulsify("S", pulse).bind(S=length)
    in_tract = load_in_tract(pulsed)
    assert_same(pulse_by_pulse(pulsed, lambda x: in_tract.run(x, fresh=False), inputs, want), want)


@pytest.mark.parametrize("mask", MASKS)
def test_masks(mask):
    model, (pulse, delay, field) = attention(mask), MASKS[mask]
    found = latency(model.graph, "S", pulse)
    assert (model.stream().pulse, found.delay, found.receptive_field) == (
        pulse,
        {"y": delay},
        {"y": field},
    )
    assert_streams(model, 2 * pulse)


@pytest.mark.parametrize(
    ("mask", "form"), [*((BLOCKS, form) for form in FORMS), (WINDOW, FORMS[2]), (WINDOW, FORMS[-1])]
)
def test_ways_to_write_it(mask, form):
    assert_streams(attention(mask, form), 6, [11])


def test_a_pulse_that_holds_no_whole_blocks_waits_for_them():
    model = attention(BLOCKS)
    assert model.pulsify("S", 2).properties["pulse.delay"] == [2]
    assert_streams(model, 2)


def test_the_cache_holds_the_band_and_no_more():
    frame, counter = 2 * 4 * 4, 8
    state = state_bytes(latency(attention(WINDOW).graph, "S", 8).graph)
    assert 2 * 2 * frame <= state <= 2 * 2 * frame + 5 * counter


def test_frames_outside_the_band_may_be_anything():
    model = attention(WINDOW)
    inputs = inputs_for(model, S=12)
    spoilt = inputs | {"k": np.where(np.arange(12)[:, None] < 2, np.nan, inputs["k"])}
    got = streamed(model.stream(), spoilt, [1])["y"]
    np.testing.assert_allclose(got[:, 4:], model.run(inputs)["y"][:, 4:], atol=1e-5)


@pytest.mark.parametrize(
    ("mask", "form", "words"),
    [
        ("m = le(j, i);", SOFTMAX, "frames back"),
        ("m = ge(j, i - 2);", SOFTMAX, "frames ahead"),
        (f"{WINDOW} m = or(m, lt(j, 2));", SOFTMAX, "no mask"),
        (f"{WINDOW} m = or(m, lt(j, i - 100000));", SOFTMAX, "frames back"),
        (f"{WINDOW} m = or(m, gt(i, 100000));", SOFTMAX, "no mask"),
        ("m = eq(i / 2, j / 3);", SOFTMAX, "no mask"),
        ("m = gt(s, 0.0);", SOFTMAX, "no mask"),
        (WINDOW, SOFTMAX.replace("-inf", "-5.0"), "no mask"),
        (WINDOW, "y = matmul(select(m, softmax(s, axes = [2]), 0.0), v);", "no mask"),
        (WINDOW, SOFTMAX.replace("[2]", "[1]"), "not over the axis that is summed"),
        (WINDOW, "y = mean_reduce(select(m, s, 0.0), axes = [2]);", "neither a sum nor a maximum"),
        (WINDOW, "y = max_reduce(select(m, s, 0.0), axes = [2]);", "no mask"),
        ("m = and(lt(j, i), gt(j, i - 3));", SOFTMAX.replace("-inf", "-1e9"), "would see them all"),
        (WINDOW, "y = select(m, s, 0.0);", "time on several axes"),
    ],
)
def test_what_reaches_further_is_refused(mask, form, words):
    with pytest.raises(nnefkit.Error, match=words):
        attention(mask, form).stream()
