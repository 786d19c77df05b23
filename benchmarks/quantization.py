"""The error of quantized models, against that of torch-to-nnef's and onnxruntime's quantizers.

An error is the norm of the difference from the float32 outputs, relative to theirs. It is measured
on other samples than those of the calibration.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization

import nnefkit
from benchmarks.measuring import CACHE, Comparison, Sample
from benchmarks.models import CORPUS, exported
from nnefkit.engines.samples import Arrays, made_up
from nnefkit.nnef.facts import Array

AT_MOST, SAMPLES = 1.2, 16


def measure() -> Iterator[Comparison]:
    folder = exported("resnet50")
    yield _int8("ResNet-50", nnefkit.load(folder / "nnef"), folder / "model.onnx")
    if CORPUS.is_dir():
        small = nnefkit.load(CORPUS / "changes/resnet-finetuned/old.nnef.tgz")
        small.save(CACHE / "small-resnet.onnx")
        yield _int8("A small ResNet", small, CACHE / "small-resnet.onnx")
        yield _q4_0("A small transformer", CORPUS / "changes/transformer-q4")


def _q4_0(title: str, folder: Path) -> Comparison:
    model, theirs = (nnefkit.load(folder / f"{name}.nnef.tgz") for name in ("old", "new"))
    calibration, trial = _samples(model)
    ours = model.quantize("q4_0", calibration)
    errors = [_error(model, _first_output(each), trial) for each in (ours, theirs)]
    return Comparison(f"{title}: error as Q4_0", errors[0], "torch-to-nnef", errors[1], AT_MOST)


def _int8(title: str, model: nnefkit.Model, onnx_file: Path) -> Comparison:
    calibration, trial = _samples(model)
    folded, quantized = CACHE / "folded.onnx", CACHE / "int8.onnx"
    quantization.quant_pre_process(onnx_file, folded, skip_symbolic_shape=True)
    quantization.quantize_static(folded, quantized, _Reader(calibration), per_channel=True)
    session = onnxruntime.InferenceSession(quantized)
    ours = _error(model, _first_output(model.quantize("int8", calibration)), trial)
    theirs = _error(model, lambda inputs: session.run(None, inputs)[0], trial)
    return Comparison(f"{title}: error as int8", ours, "quantize_static", theirs, AT_MOST)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: Sequence[Arrays]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self._samples, None)


def _samples(model: nnefkit.Model) -> tuple[list[Arrays], list[Arrays]]:
    samples = [made_up(model.graph, seed) for seed in range(2 * SAMPLES)]
    return samples[:SAMPLES], samples[SAMPLES:]


def _first_output(model: nnefkit.Model) -> Callable[[Arrays], Array]:
    return lambda inputs: next(iter(model.run(inputs).values()))


def _error(model: nnefkit.Model, run: Callable[[Arrays], Array], trial: list[Arrays]) -> Sample:
    exact, rounded = (np.stack(list(map(each, trial))) for each in (_first_output(model), run))
    return Sample([float(np.linalg.norm(rounded - exact) / np.linalg.norm(exact))], "share")
