"""What the exported file looks like, and how it is saved."""

import os

import numpy as np
import onnx
import pytest

import nnefkit
from nnefkit.onnx.exporter import files
from support import TRACT, assert_same, floats, invoke, model_of

from ..streaming.streams import timed_model
from .exporting import assert_exports, exported, run_file

X = {"x": floats(2, 40)}


def dense(seed=0):
    body = "w = variable(shape = [30, 40], label = 'layer/w'); h = linear(x, w); y = relu(h);"
    return model_of(
        body, {"x": ["N", 40]}, header=TRACT, tensors={"layer/w": floats(30, 40, seed=seed)}
    )


def shapes(ports):
    return {
        p.name: [d.dim_param or d.dim_value for d in p.type.tensor_type.shape.dim] for p in ports
    }


def test_names_and_symbols_survive():
    graph = exported(dense()).graph
    assert shapes(graph.input) == {"x": ["N", 40]} and shapes(graph.output) == {"y": ["N", 30]}
    assert [(node.op_type, *node.output) for node in graph.node] == [("MatMul", "h"), ("Relu", "y")]
    assert [tensor.name for tensor in graph.initializer] == ["layer/w"]


def test_outputs_may_be_inputs_constants_or_each_other():
    body = 'i"a/b:0" = neg(x); same = copy(i"a/b:0"); fixed = [1.0, 2.0]; again = copy(x);'
    model = model_of(body, {"x": [2], "unread": [1]}, 'same, x, fixed, i"a/b:0", again', TRACT)
    assert_exports(model, {"x": floats(2), "unread": floats(1)})


def test_a_shared_weight_is_stored_once_and_a_stretched_one_stays_small():
    body = """w = variable(shape = [40, 40], label = 'w');
        stretched = matmul(tile(w, repeats = [900, 1]), x, transposeB = true);
        y = linear(linear(x, w), w) + sum_reduce(stretched, axes = [0, 1]);"""
    model = model_of(body, X, header=TRACT, tensors={"w": floats(40, 40)})
    assert exported(model).ByteSize() < 2.5 * floats(40, 40).nbytes  # as it is, and transposed


def test_each_export_is_the_same():
    assert exported(dense()) == exported(dense())


def test_large_weights_go_beside_the_model_and_replace_only_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES_IN_FILE", 2000)
    path = tmp_path / "model.onnx"
    for seed, data in enumerate(["model.onnx.data", "model.onnx.data_1", "model.onnx.data"]):
        dense(seed).save(path)
        assert sorted(os.listdir(tmp_path)) == ["model.onnx", data]
        onnx.checker.check_model(path, full_check=True)
        assert_same(run_file(path, X), dense(seed).run(X))
    assert_same(dense().run(X, engine="onnxruntime"), dense().run(X))
    monkeypatch.undo()
    (tmp_path / "model.onnx.data_7").write_text("someone else's")
    dense().save(path)
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "model.onnx.data_7"]


@pytest.mark.parametrize("limit", [2000, files.MOST_BYTES_IN_FILE])
def test_a_failed_save_leaves_the_old_model_whole(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(files, "MOST_BYTES_IN_FILE", limit)
    path, replace = tmp_path / "model.onnx", os.replace
    dense().save(path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}

    def failing(source, target):
        if target == path:
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(nnefkit.Error, match="No space"):
        dense(1).save(path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = x * variable(shape = [1], label = 'w');", "'w' is missing"),
        ("y = tile(x, repeats = [T]);", "--set T=N"),
        ("y = argmax_pool(x, size = [2]);", "argmax_pool cannot be exported to ONNX.*--set S=N"),
        ("y = tract_core_cast(x, to = 'string');", "spelt as a string"),
    ],
)
def test_a_refusal_names_the_statement_and_writes_nothing(tmp_path, body, message):
    model = model_of(body, {"x": ["S"]}, header=f"{TRACT} extension tract_symbol T;")
    with pytest.raises(nnefkit.Error, match=message) as caught:
        model.save(tmp_path / "model.onnx")
    assert caught.value.diagnostic.span.line == 6 and not os.listdir(tmp_path)


def test_convert_verifies_the_export(tmp_path, monkeypatch):
    dense().save(tmp_path / "dense")
    done = invoke("convert --verify", tmp_path / "dense", tmp_path / "OUT.ONNX")
    assert done.status == 0 and "Verified in onnxruntime" in done.out and "state" not in done.out
    assert_same(run_file(tmp_path / "OUT.ONNX", X), dense().run(X))

    from nnefkit.onnx.exporter.rules import activations

    wrong = ("Abs", lambda op: {})
    monkeypatch.setitem(activations._OPERATORS, activations.Relu, wrong)
    done = invoke("convert --verify", tmp_path / "dense", tmp_path / "wrong.onnx")
    assert done.status == 1 and "'y' is the first tensor that differs" in done.err
    assert not (tmp_path / "wrong.onnx").exists()


def test_convert_says_that_state_is_not_kept_unless_it_is_exposed(tmp_path):
    timed_model("y = conv(x, w, padding = [(1, 1)]);", weights={"w": (2, 2, 3)}).save(
        tmp_path / "m"
    )
    done = invoke("convert --pulse 2 --verify", tmp_path / "m", tmp_path / "fresh.onnx")
    assert done.status == 0 and "add --expose-state" in done.out and "Verified" in done.out
    done = invoke("convert --pulse 2 --expose-state --verify", tmp_path / "m", tmp_path / "s.onnx")
    assert done.status == 0 and "add --expose-state" not in done.out and "Verified" in done.out
    proto = onnx.load(tmp_path / "s.onnx")
    assert all(f"{port.name}: " in done.out for port in proto.graph.input[1:])
    assert {entry.key: entry.value for entry in proto.metadata_props}["pulse.delay"] == "[1]"


def test_strings_pass_through():
    inputs = {"x": np.array(["a", "bc", "é"])}
    assert_exports(model_of("y = concat([x, ['d']], axis = 0);", inputs, header=TRACT), inputs)
