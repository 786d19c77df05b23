"""The text and the properties of a pulsed model."""

import runpy

import numpy as np
import pytest

import nnefkit
from support import ROOT, assert_same

from ...registry.tract_support import session_in_tract
from .streams import SIGNAL, inputs_for, pulse_by_pulse, timed_model

WEIGHTS = {"w": (2, 2, 3)}
PROPERTIES = """fragment tract_core_properties() -> (properties: (string, tensor<scalar>)[])
{ properties = [("author", "us"), ("pulse.delay", [9])]; }"""
MODEL = timed_model(
    """fast = conv(x, w, 0.3, padding = [(1, 1)]);
    level = tanh(fast * gain);  # untouched
    slow = conv(level, w, 0.3, padding = [(0, 0)], stride = [2]);""",
    {"x": SIGNAL, "gain": (1, 2)},
    "fast, slow",
    PROPERTIES,
    WEIGHTS,
)


def test_the_properties_tell_delays_and_axes():
    assert MODEL.pulsify("S", 4).properties == {
        "author": "us",
        "pulse.delay": [1, 1],
        "pulse.input_axes": [2, -1],
        "pulse.output_axes": [2, 2],
        "pulse.streaming_symbol": ["S"],
    }


def test_only_what_has_to_do_with_time_is_rewritten():
    pulsed = MODEL.pulsify("S", 4)
    assert [fact.shape for fact in pulsed.outputs.values()] == [(1, 2, 4), (1, 2, 2)]
    text = pulsed.dumps()
    assert "level = tanh(fast * gain);  # untouched" in text
    assert text.count("tract_pulse_delay(") == 2 and text.count("tract_pulse_pulse_pad(") == 1


def test_without_the_length_all_but_the_last_frames_are_right():
    inputs = inputs_for(MODEL, S=21)
    expected = {name: whole[..., :-1] for name, whole in MODEL.run(inputs).items()}
    pulsed = MODEL.pulsify("S", 4)
    for run in (pulsed.session().run, session_in_tract(pulsed)):
        assert_same(pulse_by_pulse(pulsed, run, inputs, expected), expected)


def test_a_causal_model_has_no_delay():
    body = "a = conv(x, w, 0.3, padding = [(4, 0)], dilation = [2]);"
    body += "y = conv(a, w, 0.3, padding = [(2, 0)]);"
    assert timed_model(body, weights=WEIGHTS).pulsify("S", 1).properties["pulse.delay"] == [0]


def test_a_khronos_model_becomes_one_for_tract(tmp_path):
    model = timed_model("y = selu(deconv(x, w, 0.3));", weights=WEIGHTS, dialect="khronos")
    model.pulsify("S", 2).save(tmp_path / "pulsed")
    pulsed, inputs = nnefkit.load(tmp_path / "pulsed").bind(S=7), inputs_for(model, S=7)
    assert pulsed.dialect == "tract"
    expected = model.run(inputs)
    assert_same(pulse_by_pulse(pulsed, session_in_tract(pulsed), inputs, expected), expected)


def test_a_pulsed_model_cannot_be_pulsed_again():
    with pytest.raises(nnefkit.Error, match="no input has an axis of the symbol 'S'"):
        MODEL.pulsify("S", 4).pulsify("S", 4)


def test_the_example_runs(capsys):
    activity = runpy.run_path(ROOT / "examples/streaming.py")["activity"]
    assert np.all(activity[..., 43:58] > 0.5) and np.all(activity[..., :35] < 0.5)
    assert "delay: 2 frames" in capsys.readouterr().out
