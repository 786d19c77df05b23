"""Small models with weights, and the judging of their quantized forms."""

import numpy as np

import nnefkit
from nnefkit.arrays.random import random_inputs
from support import KHRONOS, TRACT, floats, model_of

CONVOLUTIONS = """
    # the first layer
    a = conv(x, stem_weight, stem_bias, padding = [(1, 1)]);
    b = batch_normalization(a, bn_mean, bn_variance, bn_offset, bn_scale, epsilon = 0.001);
    c = relu(b);
    d = conv(c, body_weight, 0.0, padding = [(2, 0)], groups = 2);  # causal
    e = d + c;
    y = conv(e, head_weight, head_bias);"""


def network(body, inputs, weights, outputs="y", dialect="tract", header="", **options):
    """`weights` maps labels to arrays or shapes. A variable's name is its label without dots."""
    tensors = {
        label: given if isinstance(given, np.ndarray) else floats(*given, seed=seed) / 4
        for seed, (label, given) in enumerate(weights.items(), 10)
    }
    variables = "\n    ".join(
        f"{label.replace('.', '_')} = variable<scalar>(shape = {list(t.shape)}, label = '{label}');"
        for label, t in tensors.items()
    )
    header = f"{TRACT if dialect == 'tract' else KHRONOS}\n{header}"
    return model_of(variables + body, inputs, outputs, header, tensors=tensors, **options)


def convolutions(dialect="tract", length=20, **changes):
    weights = {
        "stem.weight": (8, 4, 3),
        "stem.bias": (1, 8),
        **{f"bn.{name}": (1, 8) for name in ("mean", "offset", "scale")},
        "bn.variance": floats(1, 8) ** 2 + 0.1,
        "body.weight": (8, 4, 3),
        "head.weight": (6, 8, 1),
        "head.bias": (1, 6),
    } | {name.replace("_", "."): array for name, array in changes.items()}
    return network(CONVOLUTIONS, {"x": (1, 4, length)}, weights, dialect=dialect)


def samples_for(model, count=4):
    return [random_inputs(model.graph, seed) for seed in range(count)]


def relative(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)


def stored_types(model):
    weights = [
        item for n in model.graph.all_nodes() for item in model.graph.library.stored(n.op).items()
    ]
    return {label: w.block_format.name if w.block_format else w.dtype.name for label, w in weights}


def quantized(model, kind, within, samples=None, tmp_path=None, **options):
    """The quantized model, once nnefkit and tract are seen to stay within a relative error."""
    samples = samples or samples_for(model)
    result = model.quantize(kind, samples, **options)
    if tmp_path:
        result.save(tmp_path / "saved")
        assert nnefkit.load(tmp_path / "saved").dumps() == result.dumps()
    assert (result.inputs, result.outputs) == (model.inputs, model.outputs)
    want = model.run(samples[0])
    for engine in ("numpy", "tract"):
        for name, array in result.run(samples[0], engine=engine).items():
            assert array.dtype == want[name].dtype
            assert relative(array, want[name]) < within, (engine, name)
    return result
