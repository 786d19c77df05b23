import os
import runpy
import shutil
import tomllib

import numpy as np
import pytest

import nnefkit
from support import ROOT, assert_same, floats, run_command, run_in_tract

CUSTOM = ROOT / "examples/custom_primitive"


def test_the_demo_runs(capsys):
    runpy.run_path(ROOT / "examples/demo.py")
    assert capsys.readouterr().out.count("written and reloaded agree") == 2


def test_tract_agrees_on_the_front_end():
    model, inputs = nnefkit.load(ROOT / "examples/front_end"), {"spectrum": floats(20, 4, 2)}
    assert_same(model.run(inputs), run_in_tract(model, inputs))


def test_a_primitive_registered_for_one_call():
    registries = [runpy.run_path(CUSTOM / "audio_ops.py")["REGISTRY"]]
    model = nnefkit.load(CUSTOM, registries=registries).flatten()
    assert "mu_law(samples, mu = 15.0)" in model.dumps() and model.dialect == "khronos"
    result = model.run({"samples": [-1, 0, 0.2]})["compressed"]
    np.testing.assert_allclose(result, np.float32([-1, 0, 0.5]), rtol=1e-6, strict=True)
    with pytest.raises(nnefkit.Error, match="'mu' must be positive") as caught:
        model.edit().set_arguments("compressed", mu=0).finish()
    assert caught.value.line == 8
    with pytest.raises(nnefkit.Error, match="no registry 'audio_ops'"):
        nnefkit.load(CUSTOM).run({"samples": [0, 0, 0]})


def test_a_primitive_registered_by_entry_point(tmp_path):
    groups = tomllib.loads((CUSTOM / "pyproject.toml").read_text())["project"]["entry-points"]
    ((group, points),) = groups.items()
    metadata = tmp_path / "audio_ops-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: audio-ops\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\naudio_ops = {points['audio_ops']}\n")
    shutil.copy(CUSTOM / "audio_ops.py", tmp_path)
    installed = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert run_command("run", CUSTOM, "--random", env=installed).returncode == 0
    assert "mu: scalar = 255.0" in run_command("ops", "mu_law", env=installed).stdout
    assert run_command("check", CUSTOM).returncode == 1
