"""Compares a model's fast plan with its reference kernels."""

import numpy as np

import nnefkit
from nnefkit.interpreter.runner import Runner
from support import TRACT, graph_text

HEADER = f"{TRACT}\nextension tract_registry tract_transformers;"


def model_with(body, inputs, weights=(), outputs="y", header=HEADER):
    weights = dict(weights)
    declared = "".join(
        f"{name} = variable(label = '{name}', shape = {list(array.shape)});\n"
        for name, array in weights.items()
    )
    return nnefkit.loads(graph_text(declared + body, inputs, outputs, header), weights)


def steps_of(model, inputs):
    plan = model.runner().plan(tuple(inputs[name].shape for name in model.inputs))
    return [node.op.name for node in plan.nodes]


def assert_as_reference(model, inputs, tolerance=2e-5):
    """Equal in NaNs and infinities. Elsewhere, equal relative to the item or a typical one."""
    for array in inputs.values():
        array.flags.writeable = False
    expected, actual = Runner(model.graph, reference=True).run(inputs), model.run(inputs)
    for name, want in expected.items():
        sizes = np.abs(want[np.isfinite(want) & (want != 0)], dtype=float)
        typical = np.quantile(sizes, 0.75) if sizes.size else 0
        np.testing.assert_allclose(actual[name], want, tolerance, tolerance * typical, strict=True)
    for name, again in model.run(inputs).items():
        np.testing.assert_allclose(again, actual[name], tolerance, tolerance * typical)


def spoilt(array, *values, seed=0):
    """A copy with each value put in one random place."""
    result = array.copy()
    result.flat[np.random.default_rng(seed).choice(array.size, len(values), False)] = values
    return result
