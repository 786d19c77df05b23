"""Kinds of network that the four pretrained ones leave out, with random weights, against tract."""

from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.measuring import CACHE, Comparison, in_turns
from benchmarks.models import TOLERANCE, in_tract
from benchmarks.sketch import Sketch
from nnefkit.nnef.facts import Array

_LSTM_CELL = """
fragment cell(
    x: tensor<scalar>, h: tensor<scalar>, c: tensor<scalar>, w: tensor<scalar>, b: tensor<scalar>
) -> (h_next: tensor<scalar>, c_next: tensor<scalar>)
{
    gates = matmul(concat([x, h], axis = 1), w) + b;
    i = sigmoid(slice(gates, axes = [1], begin = [0], end = [256]));
    g = tanh(slice(gates, axes = [1], begin = [256], end = [512]));
    f = sigmoid(slice(gates, axes = [1], begin = [512], end = [768]));
    o = sigmoid(slice(gates, axes = [1], begin = [768], end = [1024]));
    c_next = f * c + i * g;
    h_next = o * tanh(c_next);
}
"""


def inverted_residuals() -> Sketch:
    net, channels = Sketch(1, 3, 224, 224), 32
    net.conv(channels, 3, 3, 3, stride=2)
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outputs, blocks, first_stride in stages:
        for block in range(blocks):
            skipped, wide = net.last, channels * (6 if outputs > 16 else 1)
            if wide > channels:
                net.then(f"clamp({net.conv(wide, channels, 1, 1)}, 0.0, 6.0)")
            net.conv(wide, 1, 3, 3, stride=1 if block else first_stride, groups=wide)
            net.then(f"clamp({net.last}, 0.0, 6.0)")
            net.conv(outputs, wide, 1, 1)
            if block:
                net.then(f"{net.last} + {skipped}")
            channels = outputs
    return net


def dilated_stack(frames: int | str = 2000, length: int = 1) -> Sketch:
    net = Sketch(1, 128, frames, length=length)
    for layer in range(8):
        skipped = net.last
        net.then(f"relu({net.conv(128, 128, 3, dilation=2**layer)})")
        net.conv(128, 1, 5, groups=128)
        net.then(f"{net.conv(128, 128, 1)} + {skipped}")
    return net


def lstm() -> Sketch:
    net = Sketch(500, 256, fragments=_LSTM_CELL)
    w, b, h = net.weight(512, 1024, spread=0.04), net.weight(1, 1024), net.weight(1, 256)
    net.then(
        f"tract_core_scan(body = 'cell', scan = [('x', x, 0, 1)], full = [('w', {w}), ('b', {b})], "
        f"state = [('h', {h}, 'h_next'), ('c', {h}, 'c_next')], "
        "output = [('h_next', 'full', 0, 1)])"
    )
    return net


# For each: what builds it, and the most of tract's time that it may take.
SKETCHES: dict[str, tuple[Callable[[], Sketch], float | None]] = {
    "MobileNetV2's layers": (inverted_residuals, None),
    "Dilated 1-D convolutions, 2,000 frames": (dilated_stack, None),
    "LSTM of 256 as a scan, 500 steps": (lstm, 1),
}


def measure() -> Iterator[Comparison]:
    return (_compared(title, sketch(), most) for title, (sketch, most) in SKETCHES.items())


def _compared(title: str, net: Sketch, at_most: float | None) -> Comparison:
    model, folder = net.model(), CACHE / "layers.tar"
    model.save(folder)
    runnable = in_tract(folder)
    contenders: dict[str, Callable[[], Array]] = {
        "nnefkit": lambda: model.run(net.inputs)[net.last],
        "tract": lambda: runnable.run([net.inputs["x"]])[0].to_numpy(),
    }
    np.testing.assert_allclose(contenders["nnefkit"](), contenders["tract"](), TOLERANCE, TOLERANCE)
    times = in_turns(contenders, rounds=15)
    return Comparison(title, times["nnefkit"], "tract", times["tract"], at_most)
