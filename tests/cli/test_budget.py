"""What `info` says of bytes, layers and pulses, and how `run` takes pulsed models."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import nnefkit
from support import TRACT, floats, graph_text, invoke

HEADER = f"{TRACT}\nextension tract_symbol S;"
STACK = graph_text(
    """v = variable<scalar>(shape = [8, 2, 3], label = 'stem.weight');
    w = variable<scalar>(shape = [1, 8, 5], label = 'head.weight');
    a = conv(x, v, padding = [(1, 1)]);
    b = relu(reshape(a, shape = [1, 8, S]));
    y = conv(b, w, padding = [(4, 0)]);""",
    {"x": (1, 2, "S")},
    header=HEADER,
)
WEIGHTS = {"stem.weight": floats(8, 2, 3), "head.weight": floats(1, 8, 5).astype(np.float16)}


@pytest.fixture(autouse=True)
def stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bare.nnef").write_text(STACK)
    model = nnefkit.loads(STACK, WEIGHTS)
    model.save("m")
    return model


def info(line):
    return json.loads(invoke(f"info --format json {line}").out)


def test_the_budget_of_a_run():
    assert info("m")["budget"] == {"weight_bytes": 272, "peak_bytes": "64 * S", "state_bytes": 0}
    assert info("m --set S=10")["budget"]["peak_bytes"] == 640


def test_the_budget_of_a_pulse_needs_no_weights():
    budget = info("bare.nnef --pulse 4")["budget"]
    assert (budget["delay"], budget["receptive_field"]) == ({"y": 1}, {"y": 7})
    assert (budget["weight_bytes"], budget["multiply_adds"]) == (352, 4 * (48 + 40))
    assert budget["state_bytes"] == 4 * (2 * 2 + 4 * 8)
    assert re.search(r"y +1 +7", invoke("info bare.nnef --pulse 4").out)


def test_a_pulsed_model_tells_its_state_and_its_delay(stack):
    stack.pulsify("S", 4).save("pulsed")
    budget = info("pulsed --pulse 4")["budget"]
    assert (budget["state_bytes"], budget["delay"]) == (144, {"y": 1})


def test_an_updated_variable_is_state():
    body = "v = variable<scalar>(shape = [5], label = 'v'); y = update(v, x);"
    Path("counter.nnef").write_text(graph_text(body, {"x": (5,)}))
    assert info("counter.nnef")["budget"]["state_bytes"] == 20


def test_layers_have_their_shares():
    rows = [list(row.values())[:4] for row in info("m --layers --set S=10")["layers"]]
    assert rows == [["stem", 48, 192, 480], ["head", 40, 80, 400]]
    assert re.search(r"stem +48 +54.5% +192 +70.6% +48 \* S +54.5%", invoke("info m --layers").out)


def test_only_padding_at_the_end_gets_a_warning():
    assert "--set S=N" in invoke("convert m pulsed --pulse 4").err
    nnefkit.loads(STACK.replace("(1, 1)", "(2, 0)"), WEIGHTS).save("causal")
    assert not invoke("convert causal pulsed --pulse 4").err


def test_run_drives_a_pulsed_model_to_the_last_frame(stack):
    stack = nnefkit.loads(STACK.replace("(4, 0)", "(2, 2)"), WEIGHTS)
    x = {"x": floats(1, 2, 10)}
    np.savez("io.npz", **x, **stack.run(x))
    stack.pulsify("S", 4).save("pulsed")
    done = invoke("run pulsed --pulse 4 --inputs io.npz --expect io.npz --profile")
    assert done.status == 0 and "y matches" in done.out and "for one pulse" in done.out
    assert "float32[1, 1, 10]" in invoke("run pulsed --pulse 4 --inputs io.npz").out
    assert "takes 4 frames" in invoke("run pulsed --pulse 3 --inputs io.npz").err


@pytest.mark.parametrize("flags", ["", "--pulse 4"])
def test_the_profile_looks_inside_submodels(stack, flags):
    Path("outer").mkdir()
    stack.save("outer/enc")
    call = "[y] = tract_core_submodel([x], label = 'enc');"
    Path("outer/graph.nnef").write_text(graph_text(call, {"x": (1, 2, "S")}, header=HEADER))
    out = invoke(f"run outer --random --profile {flags}").out
    assert "enc/a (line 9)" in out and "conv" in out and "tract_core_submodel" not in out
    assert [row["name"] for row in info("outer --layers")["layers"]] == ["enc/stem", "enc/head"]
