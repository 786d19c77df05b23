"""Judging a conversion by the target that it is for."""

import tempfile
from pathlib import Path

import nnef
import numpy as np

import nnefkit
from nnefkit.conversion.portability import warnings
from support import assert_same, run_in_khronos, run_in_tract

# Khronos's interpreter has these only as compounds, and expands them on request.
LOWERED = [
    *("clamp", "prelu", "moments", "rms_pool", "separable_conv", "separable_deconv", "copy_n"),
    *("batch_normalization", "l2_normalization", "local_response_normalization", "add_n"),
    *("local_mean_normalization", "nearest_downsample", "area_downsample", "nearest_upsample"),
    *("linear_quantize", "min_max_linear_quantize", "zero_point_linear_quantize"),
]


def run_in_target(model, inputs):
    typed = {name: np.asarray(inputs[name], fact.dtype) for name, fact in model.inputs.items()}
    if model.dialect == "tract":
        return run_in_tract(model, typed)
    fragments = [fragment.name.name for fragment in model.text.document.fragments]
    return run_in_khronos(model, typed, LOWERED + fragments)


def parsed_by_khronos(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        return nnef.load_graph(str(Path(folder, "model")))


def warned(model, target):
    return warnings(model.text, model.graph, target)


def converted(model, target, inputs, atol=1e-5, run=True):
    """The conversion, once nnefkit and the target are seen to compute the same from it."""
    want, result = model.run(inputs), model.to_dialect(target)
    assert nnefkit.loads(result.dumps()).dialect == target
    assert_same(result.run(inputs), want, atol=atol)
    assert not warned(result, target)
    if run:
        assert_same(run_in_target(result, inputs), want, atol=atol)
    return result
