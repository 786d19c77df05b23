"""Shapes that change at every run: a growing cache, and signals of any length."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import nnefkit
from benchmarks.layers import dilated_stack
from benchmarks.measuring import CACHE, Comparison, Sample, in_turns, python
from benchmarks.models import TOLERANCE, in_tract, smollm2_step
from benchmarks.sketch import Sketch
from nnefkit.nnef.facts import Array

FEW, MANY, LONGEST = 100, 1_000, 2_000
# SmolLM2-135M's sizes. Three heads of queries share each head of keys.
LAYERS, WIDTH, HIDDEN, WORDS, KEY_HEADS, HEAD = 30, 576, 1536, 49152, 3, 64
_FRAGMENTS = """
fragment rms_norm(x: tensor<scalar>, gain: tensor<scalar>) -> (y: tensor<scalar>)
{ y = x * rsqrt(mean_reduce(x * x, axes = [1]) + 0.00001) * gain; }

fragment rotary(x: tensor<scalar>, angles: tensor<scalar>) -> (y: tensor<scalar>)
{
    low = slice(x, axes = [2], begin = [0], end = [32]);
    high = slice(x, axes = [2], begin = [32], end = [64]);
    y = x * cos(angles) + concat([neg(high), low], axis = 2) * sin(angles);
}
"""


def measure() -> Iterator[Comparison]:
    if network := smollm2_step():
        yield _tokens("SmolLM2-135M", network.path, network.inputs())
    else:
        net, caches = _decoder()
        net.model(*caches).save(CACHE / "decoder")
        yield _tokens("SmolLM2-135M's layers", CACHE / "decoder", net.inputs)
    peaks = [Sample([python("-m", __name__, str(n)).peak_bytes], "B") for n in (MANY, FEW)]
    yield Comparison(f"{MANY:,} lengths: peak memory", peaks[0], f"{FEW} lengths", peaks[1], 1.05)


def _tokens(title: str, path: Path, inputs: dict[str, Array]) -> Comparison:
    """Each output after the first is a cache, which the last inputs take in the same order."""
    model, runnable = nnefkit.load(path), in_tract(path)
    ours: list[Any] = [inputs[name] for name in model.inputs]
    theirs, first = ours.copy(), len(model.inputs) - len(model.outputs) + 1

    def our_token() -> Array:
        logits, *ours[first:] = model.run(dict(zip(model.inputs, ours, strict=True))).values()
        return logits

    def their_token() -> Any:
        logits, *theirs[first:] = runnable.run(theirs)
        return logits.to_numpy()

    for _ in range(2):
        np.testing.assert_allclose(our_token(), their_token(), TOLERANCE, TOLERANCE)
    times = in_turns({"ours": our_token, "tract": their_token}, rounds=25)
    work = f"{title}: one more token"
    return Comparison(work, times["ours"], "tract", times["tract"], 0.7)


def _decoder() -> tuple[Sketch, list[str]]:
    net, caches = Sketch(1, WIDTH, fragments=_FRAGMENTS, length=4), list[str]()
    angles = net.input("angles", 1, 1, HEAD)

    def linear(x: str, outputs: int, inputs: int = WIDTH) -> str:
        weights = net.weight(outputs, inputs, spread=inputs**-0.5)
        return net.then(f"matmul({x}, {weights}, transposeB = true)")

    def heads(x: str, sharing: int) -> str:
        projected = linear(x, KEY_HEADS * sharing * HEAD)
        return f"reshape({projected}, shape = [{KEY_HEADS}, {sharing}, {HEAD}])"

    def cached(new: str) -> str:
        past = net.input(f"past{len(caches)}", KEY_HEADS, "S", HEAD)
        caches.append(net.then(f"concat([{past}, {new}], axis = 1)"))
        return net.last

    for _ in range(LAYERS):
        x, normed = net.last, net.then(f"rms_norm({net.last}, {net.weight(1, WIDTH, spread=1)})")
        k, v = cached(f"rotary({heads(normed, 1)}, {angles})"), cached(heads(normed, 1))
        scores = f"matmul(rotary({heads(normed, 3)}, {angles}), {k}, transposeB = true) * 0.125"
        mixed = f"reshape(matmul(softmax({scores}, axes = [2]), {v}), shape = [1, {WIDTH}])"
        x = net.then(f"{x} + {linear(mixed, WIDTH)}")
        normed = net.then(f"rms_norm({x}, {net.weight(1, WIDTH, spread=1)})")
        gate = linear(normed, HIDDEN)
        gated = f"{gate} * sigmoid({gate}) * {linear(normed, HIDDEN)}"
        net.then(f"{x} + {linear(gated, WIDTH, HIDDEN)}")
    linear(net.last, WORDS)
    return net, caches


def _run_lengths(how_many: int) -> None:
    """The longest comes first, so that only what earlier runs leave behind can raise the peak."""
    net = dilated_stack("S", LONGEST)
    model = net.model()
    for length in range(LONGEST, LONGEST - how_many, -1):
        model.run({"x": net.inputs["x"][..., :length]})


if __name__ == "__main__":  # a process of its own, for its peak memory
    _run_lengths(int(sys.argv[1]))
