import numpy as np
import pytest

import nnefkit
from support import ROOT, TRACT, assert_same, floats, invoke, model_of, run_in_khronos

FRONT_END = ROOT / "examples/front_end"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_repacking_changes_no_byte(tmp_path):
    assert invoke("convert", FRONT_END, "m.nnef.tgz").status == 0
    assert invoke("convert m.nnef.tgz back").status == 0
    assert (tmp_path / "back/graph.nnef").read_bytes() == (FRONT_END / "graph.nnef").read_bytes()


def test_flattening_over_the_source():
    invoke("convert", FRONT_END, "m")
    assert invoke("convert m m --flatten --set S=3").status == 0
    model, inputs = nnefkit.load("m"), {"spectrum": floats(3, 4, 2)}
    assert "decibels(" not in model.dumps() and model.inputs["spectrum"].shape == (3, 4, 2)
    assert_same(model.run(inputs), nnefkit.load(FRONT_END).run(inputs))


def test_to_khronos_with_a_symbol_bound():
    model_of("y = neg(x);", {"x": ["S"]}, header=f"{TRACT}\nextension tract_symbol S;").save("m")
    assert invoke("convert m out --to khronos").status == 1
    assert invoke("convert m out --to khronos --set S=2").status == 0
    assert run_in_khronos(nnefkit.load("out"), {"x": np.float32([1, 2])})["y"].tolist() == [-1, -2]


def test_pulse():
    assert invoke("convert --pulse 4", FRONT_END, "out").status == 0
    assert nnefkit.load("out").inputs["spectrum"].shape == (4, 4, 2)


def test_a_rewrite_is_reported():
    model_of("y = softplus(x);", {"x": [1]}).save("m")
    assert "y" in invoke("convert m out --rewrite lower").out
    assert "softplus(" not in nnefkit.load("out").dumps()
    assert "Nothing" in invoke("convert m out --rewrite fuse-lstm").out


def test_a_refusal_writes_nothing(tmp_path):
    model_of("y = rleu(x);", {"x": [1]}).save("m")
    done = invoke("convert m out --flatten")
    assert done.status == 1 and "m/graph.nnef:6:9" in done.err and "y = rleu(x);" in done.err
    assert not (tmp_path / "out").exists()
