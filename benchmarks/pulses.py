"""One push of a stream, against tract on the model's pulsed form."""

from collections.abc import Callable, Iterator

import numpy as np

import nnefkit
from benchmarks.measuring import CACHE, Comparison, in_turns
from benchmarks.models import TOLERANCE, from_corpus, in_tract
from benchmarks.sketch import Sketch
from benchmarks.streaming import encoder, encoder_inputs
from nnefkit.nnef.facts import Array

PUSHES = 100
_FRAGMENTS = """
fragment gru(x: tensor<scalar>, h: tensor<scalar>, r: tensor<scalar>) -> (next: tensor<scalar>)
{ next = tract_core_gru_epilogue(x, matmul(h, r, transposeB = true), h, hidden = 256); }

fragment planes(x: tensor<scalar>, channels: integer) -> (y: tensor<scalar>)
{
    by_band = reshape(x, shape = [-1, channels], axis_start = 1, axis_count = 1);
    y = unsqueeze(transpose(by_band, axes = [2, 0, 1]), axes = [0]);
}

fragment rows(x: tensor<scalar>) -> (y: tensor<scalar>)
{
    by_frame = transpose(squeeze(x, axes = [0]), axes = [1, 2, 0]);
    y = reshape(by_frame, shape = [-1], axis_start = 1, axis_count = 2);
}
"""


def measure() -> Iterator[Comparison]:
    if network := from_corpus("denoiser"):
        yield _push("DeepFilterNet 3", nnefkit.load(network.path), network.inputs(), 2)
    else:
        net = _denoiser()
        yield _push("a denoiser's layers", net.model(), net.inputs, 2)
    if network := from_corpus("streaming/deep-filter-front-end"):
        yield _push("a tiny encoder", nnefkit.load(network.path), network.inputs(), 1.5)
    else:
        yield _push("a tiny encoder", encoder(), encoder_inputs(), 1.5)


def _push(title: str, model: nnefkit.Model, inputs: dict[str, Array], most: float) -> Comparison:
    stream, pulsed, path = model.stream("S", 1), model.pulsify("S", 1), CACHE / "pulsed.tar"
    pulsed.to_dialect("tract").save(path)
    state, cut = in_tract(path).spawn_state(), []
    for name, fact in pulsed.inputs.items():
        axis = stream.input_axes[name]
        chunks = np.split(inputs[name], inputs[name].shape[axis] // fact.shape[axis], axis)
        cut.append([chunks[push % len(chunks)].copy() for push in range(PUSHES)])
    pulses = [dict(zip(pulsed.inputs, chunks, strict=True)) for chunks in zip(*cut, strict=True)]
    contenders: dict[str, Callable[[], list[list[Array]]]] = {
        "ours": lambda: [list(stream.push(pulse).values()) for pulse in pulses],
        "tract": lambda: [[y.to_numpy() for y in state.run([*p.values()])] for p in pulses],
    }
    for ours, theirs in zip(*(run()[-1] for run in contenders.values()), strict=True):
        np.testing.assert_allclose(ours, theirs, TOLERANCE, TOLERANCE)
    times = {name: sample.per(PUSHES) for name, sample in in_turns(contenders, 15).items()}
    return Comparison(f"One push of {title}", times["ours"], "tract", times["tract"], most)


def _denoiser() -> Sketch:
    """After DeepFilterNet: bands of a spectrum, separable convolutions, five GRUs, and gains."""
    net = Sketch("S", 960, 2, fragments=_FRAGMENTS, length=20)
    spectrum = net.then("tract_core_fft(x, axis = 1, inverse = false) / 960.0")
    power = f"squeeze(sum_reduce(sqr({spectrum}), axes = [2]), axes = [2])"
    bands = f"log(matmul({power}, abs({net.weight(960, 32)})))"
    net.then(f"tract_extra_exp_mean_norm({bands}, {net.weight(32)}, axis = 0, alpha = 0.99)")
    first = net.weight(64, 1, 3, 3)
    net.then(f"relu(conv(planes({net.last}, channels = 1), {first}, padding = [(2, 0), (1, 1)]))")

    def separable(operation: str, stride: int) -> None:
        padding = (1, 1) if operation == "conv" else (1, 0)
        geometry = f"stride = [1, {stride}], padding = [(0, 0), {padding}], groups = 64"
        net.then(f"{operation}({net.last}, {net.weight(64, 1, 1, 3, spread=0.5)}, {geometry})")
        net.then(f"relu({net.conv(64, 64, 1, 1)})")

    for stride in (2, 2, 1):
        separable("conv", stride)
    net.then(f"relu(matmul(rows({net.last}), {net.weight(512, 256)}))")
    for _ in range(5):
        gates = net.then(f"matmul({net.last}, {net.weight(768, 256)}, transposeB = true)")
        net.then(
            f"tract_core_scan(body = 'gru', scan = [('x', {gates}, 0, 1)], "
            f"full = [('r', {net.weight(768, 256, spread=0.05)})], "
            f"state = [('h', {net.weight(1, 256)}, 'next')], output = [('next', 'full', 0, 1)])"
        )
    net.then(f"planes(relu(matmul({net.last}, {net.weight(256, 512)})), channels = 64)")
    separable("conv", 1)
    for _ in range(2):
        separable("deconv", 2)
    gains = f"matmul(sigmoid(rows({net.conv(1, 64, 1, 3)})), {net.weight(32, 960)})"
    net.then(
        f"tract_core_fft({spectrum} * unsqueeze({gains}, axes = [2]), axis = 1, inverse = true)"
    )
    return net
