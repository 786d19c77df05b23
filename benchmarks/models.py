"""Where the benchmarks get their models.

A folder or link `.bench_cache/models/NAME` supplies one that is exported already. It holds `model`
or `model.nnef.tgz`, `inputs.npz`, `expected.npz` and, if there is one, `model.onnx`.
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
_FULL_NAMES = {"whisper": "whisper-tiny-encoder"}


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


def supplied(name: str) -> Network | None:
    folder = CACHE / "models" / _FULL_NAMES.get(name, name)
    if not folder.exists():
        return None
    path, onnx = folder / "model", folder / "model.onnx"
    if not path.exists():
        path = CACHE / f"{name}-unpacked"
        if not path.exists():
            nnefkit.load(folder / "model.nnef.tgz").save(path)
    arrays = np.load(folder / "expected.npz")
    expected = [arrays[output] for output in nnefkit.load(path).outputs]
    return Network(path, folder / "inputs.npz", expected, onnx if onnx.exists() else None)


def exported(name: str) -> Path:
    """A folder that `benchmarks.exporting` has filled, which takes PyTorch and a download."""
    folder = CACHE / name
    if not (folder / "expected.npy").exists():
        command = [sys.executable, "-m", "benchmarks.exporting", name, str(folder)]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return folder


def pretrained(name: str) -> Network:
    if network := supplied(name):
        return network
    folder = exported(name)
    expected = [np.load(folder / "expected.npy")]
    return Network(folder / "nnef", folder / "inputs.npz", expected, folder / "model.onnx")


def in_tract(path: Path) -> tract.Runnable:
    nnef = tract.nnef().with_tract_transformers().with_tract_extra().with_pulse()
    return nnef.load(path).into_runnable()
