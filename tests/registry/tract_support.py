"""Compares operations of tract's registries with tract itself, running live."""

from functools import partial

import numpy as np
import pytest

import nnefkit
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef.rewriting import Rule, rewrite
from support import TRACT, assert_same, load_in_tract, model_of

REGISTRIES = "\n".join(
    [TRACT, *(f"extension tract_registry tract_{name};" for name in ("onnx", "transformers"))]
)


def tract_model(body, inputs, outputs="y", header="", **options):
    return model_of(body, inputs, outputs, f"{REGISTRIES}\n{header}", **options)


def session_in_tract(model):
    """A function that runs a model in tract, keeping its state from call to call."""
    return partial(load_in_tract(model).run, fresh=False)


def _expanded(graph):
    def expansion(g, node):
        return node.op.expand(g, *g.operands(node))

    names = {n.op.name for n in graph.nodes if n.op.implements("expand") and not n.conversions}
    return rewrite(graph, [Rule("expand", tuple(names), expansion)]).graph


def assert_session_gives(model, calls, expected, **tolerances):
    """The model, its flattened text, its reference kernels and its expansions all give these."""
    flat = model.flatten()
    assert flat.flatten().dumps() == flat.dumps()
    references = [Runner(graph, reference=True) for graph in (model.graph, _expanded(model.graph))]
    for runner in (model.runner(), flat.runner(), *references):
        state = {}
        for call, wanted in zip(calls, expected, strict=True):
            outputs = runner.run(call, state)
            assert_same(outputs, wanted, **tolerances)
            for name, fact in model.outputs.items():
                assert outputs[name].dtype == wanted[name].dtype == fact.dtype
                pairs = zip(fact.shape, wanted[name].shape, strict=True)
                assert all(told == real for told, real in pairs if isinstance(told, int))


def assert_session_like_tract(model, calls, **tolerances):
    assert_session_gives(model, calls, list(map(session_in_tract(model), calls)), **tolerances)


def assert_like_tract(body, outputs="y", tensors=None, **inputs):
    """Float16 results get the tolerance of that type."""
    model = tract_model(body, inputs, outputs, tensors=tensors)
    narrow = any(array.dtype == np.float16 for array in inputs.values())
    assert_session_like_tract(model, [inputs], **({"rtol": 4e-3, "atol": 4e-3} if narrow else {}))


def assert_gives(body, expected, tensors=None, **inputs):
    """For what tract gets wrong or cannot run: `y` is the expected array."""
    assert_session_gives(tract_model(body, inputs, tensors=tensors), [inputs], [{"y": expected}])


def assert_refused(body, message, tensors=None, **inputs):
    with pytest.raises(nnefkit.Error, match=message):
        tract_model(body, inputs, tensors=tensors).run(inputs)
