"""Writes a hand-written model through the dumpers, reloads it, and compares the two."""

import tempfile
from pathlib import Path

import numpy as np

import nnefkit

written = nnefkit.load(Path(__file__).parent / "front_end")
with tempfile.TemporaryDirectory() as folder:
    written.flatten().save(Path(folder, "flat"))
    reloaded = nnefkit.load(Path(folder, "flat"))
    print(reloaded.dumps())

    inputs = {"spectrum": np.random.default_rng(0).standard_normal((100, 4, 2))}
    before, after = written.run(inputs), reloaded.run(inputs)

for name, fact in written.outputs.items():
    np.testing.assert_allclose(after[name], before[name], rtol=1e-6)
    gap = np.abs(after[name] - before[name]).max()
    print(f"{name}: {fact}; written and reloaded agree, largest difference {gap}")
