"""`tract_core_gru_seq` through its expansion: lowered, converted and streamed."""

import pytest

from reference_tools import converted
from support import assert_same

from .streams import inputs_for, streamed, timed_model

WEIGHTS = {"w": (9, 9), "r": (9, 3), "b": (1, 18), "h": (2, 1, 3)}
FORWARD = [
    "w = w, chunk = 1",
    "w = w, b = b, has_bias = 1, chunk = 1, reset_every_turn = 1",
    "b = b, has_bias = 1, chunk = 1, projected = 1",
]


def gru(options, outputs="y, z"):
    call = f"(y, z) = tract_core_gru_seq(x = x, r = r, initial_h = h, hidden = 3, {options});"
    return timed_model(call, {"x": (2, "S", 9)}, outputs, weights=WEIGHTS)


@pytest.mark.parametrize(
    "options", [*FORWARD, "w = w, b = b, has_bias = 1, chunk = -1", "w = w, chunk = 1, emit_y = 0"]
)
def test_a_lowered_gru_carries_its_state_alike(options):
    model = gru(options)
    lowered = model.rewrite("lower")
    assert "gru_" not in lowered.dumps().replace("gru_step", "")
    sessions = model.session(), lowered.session()
    for length in (4, 2):
        inputs = inputs_for(model, S=length)
        assert_same(sessions[1].run(inputs), sessions[0].run(inputs))


@pytest.mark.parametrize("options", FORWARD)
def test_a_gru_converts_and_streams(options):
    model = gru(options, "y")
    inputs = inputs_for(model, S=5)
    converted(model.bind(S=5), "khronos", inputs, run="reset" in options)
    assert_same(streamed(model.stream(), inputs, [2, 1]), model.run(inputs))
