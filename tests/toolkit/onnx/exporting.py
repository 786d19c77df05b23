"""Helpers for the export tests: the saved file, judged by ONNX's checker and by onnxruntime."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from support import assert_same


def exported(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.onnx"))
        proto = onnx.load(Path(folder, "model.onnx"))
    onnx.checker.check_model(proto, full_check=True)
    return proto


def operators(model):
    return Counter(node.op_type for node in exported(model).graph.node)


def run_file(model, inputs):
    """`model` is a path or the bytes of a file."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options)
    feed = {n: a.astype(object) if a.dtype.kind == "U" else a for n, a in inputs.items()}
    outputs = zip(session.get_outputs(), session.run(None, feed), strict=True)
    return {port.name: a.astype(str) if a.dtype == object else a for port, a in outputs}


def assert_exports(model, *calls, **tolerances):
    """For each set of inputs, the one file gives what the reference kernels give."""
    content = exported(model).SerializeToString()
    for inputs in calls:
        typed = {name: np.asarray(inputs[name], fact.dtype) for name, fact in model.inputs.items()}
        actual, expected = run_file(content, typed), model.run(inputs, reference=True)
        assert_same(actual, expected, **tolerances)
        for name, array in expected.items():
            assert actual[name].dtype == array.dtype or array.dtype.kind == "U"
