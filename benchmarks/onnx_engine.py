"""The `onnxruntime` engine on four networks from NNEF, against PyTorch's own ONNX export."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

import nnefkit
from benchmarks.measuring import Comparison, Sample, cores, in_turns
from benchmarks.models import TOLERANCE, exported
from benchmarks.networks import NETWORKS

AT_MOST = 1.1
PEER = "onnxruntime, PyTorch's export"


def measure(*names: str) -> Iterator[Comparison]:
    for name in names or NETWORKS:
        times = _times(exported(name))
        work = f"{NETWORKS[name][0]}: the onnxruntime engine"
        yield Comparison(work, times["nnefkit"], PEER, times[PEER], AT_MOST)


def _times(folder: Path) -> dict[str, Sample]:
    model, inputs = nnefkit.load(folder / "nnef"), dict(np.load(folder / "inputs.npz"))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # as the engine does
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    contenders = {
        "nnefkit": lambda: model.run(inputs, engine="onnxruntime")["output"],
        PEER: lambda: session.run(None, inputs)[0],
    }
    expected = np.load(folder / "expected.npy")
    for name, run in contenders.items():
        np.testing.assert_allclose(run(), expected, TOLERANCE, TOLERANCE, err_msg=name)
    return in_turns(contenders, rounds=15)
