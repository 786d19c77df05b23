"""Four pretrained networks, against tract, onnxruntime and their bare matrix products."""

import gc
import subprocess
import sys
from collections.abc import Callable, Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tract

import nnefkit
from benchmarks.measuring import CACHE, Comparison, Sample, cores, in_turns, python
from nnefkit.interpreter.binding import NO_SYMBOLS
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Node

# For each: what the report calls it, and the most of tract's time that it may take on one core.
NETWORKS = {
    "resnet50": ("ResNet-50", 0.75),
    "minilm": ("MiniLM, 128 tokens", 0.9),
    "whisper": ("Whisper-tiny encoder", 0.5),
    "distilgpt2": ("DistilGPT-2, 32 tokens", 0.6),
}
TOLERANCE = 1e-3
SPARE_BYTES = 300e6
Shape = tuple[int, ...]


def measure(*names: str) -> Iterator[Comparison]:
    for name in names or NETWORKS:
        folder, (title, at_most) = exported(name), NETWORKS[name]
        times = _times(folder)
        ours = times.pop("nnefkit")
        for peer, theirs in times.items():
            limit = at_most if peer == "tract" and cores() == 1 else None
            yield Comparison(title, ours, peer, theirs, limit)
        if cores() == 1:
            yield _first_run(title, folder)
            yield _memory(title, folder)


def exported(name: str) -> Path:
    folder = CACHE / name
    if not (folder / "expected.npy").exists():
        command = [sys.executable, "-m", "benchmarks.exporting", name, str(folder)]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return folder


def _in_tract(folder: Path) -> tract.Runnable:
    return tract.nnef().with_tract_transformers().load(folder / "nnef").into_runnable()


def _first_run(title: str, folder: Path) -> Comparison:
    inputs = dict(np.load(folder / "inputs.npz"))

    def ours() -> None:
        nnefkit.load(folder / "nnef").run(inputs)
        gc.collect()  # or the next round would find its packed weights ready

    times = in_turns({"ours": ours, "tract": lambda: _in_tract(folder).run([*inputs.values()])}, 3)
    return Comparison(f"{title}: load and first run", times["ours"], "tract", times["tract"])


def _times(folder: Path) -> dict[str, Sample]:
    model, inputs = nnefkit.load(folder / "nnef"), dict(np.load(folder / "inputs.npz"))
    runnable = _in_tract(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    # Threads that spin after a run would take time from the next contender.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    contenders: dict[str, Callable[[], Any]] = {
        "nnefkit": lambda: model.run(inputs)["output"],
        "tract": lambda: runnable.run([inputs[name] for name in model.inputs])[0].to_numpy(),
        "onnxruntime": lambda: session.run(None, inputs)[0],
    }
    expected = np.load(folder / "expected.npy")
    for name, run in contenders.items():
        np.testing.assert_allclose(run(), expected, TOLERANCE, TOLERANCE, err_msg=name)
    return in_turns(contenders | {"bare products": _bare_products(model, inputs)}, rounds=15)


def _bare_products(model: nnefkit.Model, inputs: dict[str, Array]) -> Callable[[], object]:
    """One `np.matmul` for each product and convolution, on operands that are already laid out."""
    plan = Runner(model.graph, reference=True).plan(tuple(inputs[n].shape for n in model.inputs))
    scratch: dict[tuple[str, Shape], Array] = {}

    def reused(role: str, shape: Shape) -> Array:
        return scratch.setdefault((role, shape), np.ones(shape, np.float32))

    calls = [
        (np.ones(a, np.float32), reused("operand", b), reused("result", (*a[:-1], b[-1])))
        for node in plan.nodes
        for a, b in _products_of(node)
    ]
    return lambda: [np.matmul(*call) for call in calls]


def _products_of(node: Node) -> list[tuple[Shape, Shape]]:
    """The shapes of the operands, with the weights on the left."""
    result, shapes = (
        NO_SYMBOLS.shape(node.output),
        [NO_SYMBOLS.shape(tensor) for tensor in node.inputs],
    )
    if node.op.name == "conv":
        depth = prod(shapes[1][1:])
        return [((result[1], depth), (depth, prod(result[2:])))]
    if node.op.name == "matmul":
        (*stack, rows, columns), depth = result, shapes[0][-1]
        return [((*stack, columns, depth), (*stack, depth, rows))]
    if node.op.name == "tract_transformers_sdpa":
        (*heads, queries, width), keys = result, shapes[1][-2]
        scores = ((*heads, keys, width), (*heads, width, queries))
        return [scores, ((*heads, width, keys), (*heads, keys, queries))]
    return []


def _memory(title: str, folder: Path) -> Comparison:
    weights = sum(path.stat().st_size for path in (folder / "nnef").rglob("*.dat"))
    usage = python("-m", "nnefkit", "run", folder / "nnef", "--inputs", folder / "inputs.npz")
    ours, allowed = Sample([usage.peak_bytes], "B"), Sample([2 * weights + SPARE_BYTES], "B")
    return Comparison(f"{title}: peak memory", ours, "2 x weights + 300 MB", allowed, 1)
