"""Helpers for the import tests: models in ONNX's text syntax, with onnxruntime as the judge."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import nnefkit
from nnefkit.checking import check
from nnefkit.grammar.formatter import format_graph
from support import assert_same

from .exporting import run_file


def onnx_model(signature, body, opset=18, functions="", **initializers):
    """`signature` is as in `(float[N, 3] x) => (y)`. A model needs no types for its outputs."""
    opsets = f'"": {opset}, "com.microsoft": 1, "local": 1'
    heading = f"<ir_version: 10, opset_import: [{opsets}]>"
    proto = onnx.parser.parse_model(f"{heading} g {signature} {{ {body} }} {functions}")
    for name, array in initializers.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return proto


def imported(proto, **options):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(proto, Path(folder, "model.onnx"))
        return nnefkit.load(Path(folder, "model.onnx"), **options)


def assert_imports(proto, *calls, **tolerances):
    """One import is clean text, and gives onnxruntime's results for each set of inputs."""
    model = imported(proto)
    assert [str(diagnostic) for diagnostic in check(model)] == []
    assert format_graph(model.text.document.source) == model.dumps()
    for inputs in calls:
        actual, expected = model.run(inputs), run_file(proto.SerializeToString(), inputs)
        assert_same(actual, expected, **tolerances)
        assert [a.dtype for a in actual.values()] == [a.dtype for a in expected.values()]
    return model
