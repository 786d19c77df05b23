"""Where the benchmarks get their models.

Some come from the corpus beside the checkout. Without it, layers with random weights stand in.
"""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tract
from attrs import frozen

import nnefkit
from benchmarks.measuring import CACHE
from nnefkit.nnef.facts import Array

TOLERANCE = 1e-3
SHARED = CACHE.parent.parent / "shared"
CORPUS = SHARED / "corpus"


@frozen
class Network:
    """A model in a folder, a file of inputs, and the outputs that those must give, in order."""

    path: Path
    inputs_path: Path
    expected: list[Array]
    onnx: Path | None = None

    def inputs(self) -> dict[str, Array]:
        return dict(np.load(self.inputs_path))

    def verify(self, contender: str, outputs: Sequence[Array]) -> None:
        for output, expected in zip(outputs, self.expected, strict=True):
            np.testing.assert_allclose(output, expected, TOLERANCE, TOLERANCE, err_msg=contender)


def from_corpus(case: str) -> Network | None:
    return _in_folder(CORPUS / case) if CORPUS.is_dir() else None


def smollm2_step() -> Network | None:
    folder, script = CACHE / "smollm2-step", SHARED / "tools" / "export_real.py"
    if not (folder / "model").exists():
        if not script.exists():
            return None
        command = [sys.executable, str(script), folder.name, "--out", str(CACHE)]
        subprocess.run(command, check=True, stdout=sys.stderr)
        nnefkit.load(folder / "model.nnef.tgz").save(folder / "model")
    return _in_folder(folder)


def _in_folder(folder: Path) -> Network:
    arrays = np.load(folder / "expected.npz")
    expected = [arrays[output] for output in nnefkit.load(folder / "model").outputs]
    return Network(folder / "model", folder / "inputs.npz", expected)


def exported(name: str) -> Path:
    """A folder that `benchmarks.exporting` has filled, which takes PyTorch and a download."""
    folder = CACHE / name
    if not (folder / "expected.npy").exists():
        command = [sys.executable, "-m", "benchmarks.exporting", name, str(folder)]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return folder


def pretrained(name: str) -> Network:
    folder = exported(name)
    expected = [np.load(folder / "expected.npy")]
    return Network(folder / "nnef", folder / "inputs.npz", expected, folder / "model.onnx")


def in_tract(path: Path) -> tract.Runnable:
    nnef = tract.nnef().with_tract_transformers().with_tract_extra().with_pulse()
    return nnef.load(path).into_runnable()
