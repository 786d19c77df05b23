"""Importing MiniLM from ONNX, against onnxruntime's opening of the same file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

import nnefkit
from benchmarks.measuring import Comparison, Sample, cores, in_turns, python
from benchmarks.models import TOLERANCE, exported

TIME_AT_MOST = 3
SPARE_BYTES = 200_000_000
PEER = "onnxruntime, opening it"


def measure(*files: str) -> Iterator[Comparison]:
    """`onnx_import:FILE` takes another model, which has `inputs.npz` beside it."""
    path = Path(files[0]) if files else exported("minilm") / "model.onnx"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    contenders = {
        "nnefkit": lambda: nnefkit.load(path).graph,
        PEER: lambda: onnxruntime.InferenceSession(path, options),
    }
    inputs = dict(np.load(path.with_name("inputs.npz")))
    expected = contenders[PEER]().run(None, inputs)
    for ours, theirs in zip(nnefkit.load(path).run(inputs).values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, TOLERANCE, TOLERANCE)
    work = f"Import {path.parent.name if files else 'MiniLM'} from ONNX"
    times = in_turns(contenders)
    yield Comparison(work, times["nnefkit"], PEER, times[PEER], TIME_AT_MOST)
    usage = python("-c", "import nnefkit, sys; nnefkit.load(sys.argv[1]).graph", path)
    allowed = Sample([2 * path.stat().st_size + SPARE_BYTES], "B")
    peak = Sample([usage.peak_bytes], "B")
    yield Comparison(f"{work}: peak memory", peak, "twice the file, plus 200 MB", allowed, 1)
