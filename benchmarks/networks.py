"""Four pretrained networks, against tract, onnxruntime and their bare matrix products."""

import gc
from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np
import onnxruntime

import nnefkit
from benchmarks.measuring import Comparison, Sample, cores, in_turns, python
from benchmarks.models import Network, in_tract, pretrained
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Node

# For each: what the report calls it, and the most of tract's time that it may take on one core.
NETWORKS = {
    "resnet50": ("ResNet-50", 0.7),
    "minilm": ("MiniLM, 128 tokens", 0.93),
    "whisper": ("Whisper-tiny encoder", 0.42),
    "distilgpt2": ("DistilGPT-2, 32 tokens", 0.31),
}
SPARE_BYTES = 300e6
Shape = tuple[int, ...]


def measure(*names: str) -> Iterator[Comparison]:
    for name in names or NETWORKS:
        network, (title, at_most) = pretrained(name), NETWORKS[name]
        times = _times(network)
        ours = times.pop("nnefkit")
        for other, theirs in times.items():
            yield Comparison(title, ours, other, theirs, at_most if other == "tract" else None)
        yield _first_run(title, network)
        yield _memory(title, network)


def _first_run(title: str, network: Network) -> Comparison:
    inputs = network.inputs()

    def ours() -> None:
        nnefkit.load(network.path).run(inputs)
        gc.collect()  # or the next round would find its packed weights ready

    def theirs() -> None:
        in_tract(network.path).run([*inputs.values()])

    times = in_turns({"ours": ours, "tract": theirs}, 3)
    return Comparison(f"{title}: load and first run", times["ours"], "tract", times["tract"])


def _times(network: Network) -> dict[str, Sample]:
    model, inputs, runnable = nnefkit.load(network.path), network.inputs(), in_tract(network.path)
    contenders: dict[str, Callable[[], Any]] = {
        "nnefkit": lambda: list(model.run(inputs).values()),
        "tract": lambda: [y.to_numpy() for y in runnable.run([inputs[n] for n in model.inputs])],
    }
    if network.onnx:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cores()
        session = onnxruntime.InferenceSession(network.onnx, options)
        contenders["onnxruntime"] = lambda: session.run(None, inputs)
    for name, run in contenders.items():
        network.verify(name, run())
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
    result, *shapes = (dims.known(tensor.fact.shape) for tensor in (node.output, *node.inputs))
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


def _memory(title: str, network: Network) -> Comparison:
    weights = sum(path.stat().st_size for path in network.path.rglob("*.dat"))
    usage = python("-m", "nnefkit", "run", network.path, "--inputs", network.inputs_path)
    ours, allowed = Sample([usage.peak_bytes], "B"), Sample([2 * weights + SPARE_BYTES], "B")
    return Comparison(f"{title}: peak memory", ours, "2 x weights + 300 MB", allowed, 1)
