"""Judging a conversion by the target that it is for."""

import tempfile
from pathlib import Path

import nnef

import nnefkit
from nnefkit.conversion.portability import warnings
from nnefkit.engines import engine_named
from nnefkit.engines.runner import Loaded
from support import assert_same


def run_in_target(model, inputs):
    """What the tool of the model's dialect computes from its files as they are."""
    return Loaded(engine_named(model.dialect), model.text, model.graph).run(inputs)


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
