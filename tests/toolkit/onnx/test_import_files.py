"""The text that an import gives, and the files that it takes or refuses."""

import numpy as np
import onnx
import pytest

import nnefkit
from nnefkit.onnx.importer.table import operator_table
from support import ROOT, assert_same, floats, invoke

from .importing import assert_imports, imported, onnx_model

X = {"x": floats(2, 16)}


def dense(seed=0):
    weights = {"w": floats(16, 16, seed=seed), "b": floats(16)}
    return onnx_model("(float[batch, 16] x) => (y)", "h = Gemm(x, w, b) y = Relu(h)", **weights)


def test_names_come_from_modules_and_labels_from_initializers():
    body = """["/blocks.0/fc/MatMul"] h = MatMul(x, "blocks.0.fc.weight")
        ["/blocks.1/fc/MatMul"] k = MatMul(h, "blocks.1.fc.weight")
        ["/blocks.1/act/Relu"] y = Relu(k)"""
    weights = {f"blocks.{n}.fc.weight": floats(16, 16, seed=n) for n in range(2)}
    proto = onnx_model("(float[batch, 16] x) => (y)", body, **weights)
    model = assert_imports(proto, X)
    assert list(model.weights) == list(weights)
    assert "    # blocks.1\n" in model.dumps() and "blocks0_fc = " in model.dumps()
    assert imported(proto).dumps() == model.dumps()


def test_inputs_and_outputs_keep_names_that_are_no_identifiers():
    signature = '(float[2] "input:0", int32[2] "graph") => ("out/1", "0")'
    proto = onnx_model(signature, '"0" = Neg("graph") "out/1" = Abs("input:0")')
    assert_imports(proto, {"input:0": floats(2), "graph": np.int32([1, 2])})


def test_a_spelt_out_layer_norm_is_one_call():
    body = """m = ReduceMean<axes = [-1]>(x) d = Sub(x, m) p = Pow(d, two)
        v = ReduceMean<axes = [-1]>(p) e = Add(v, epsilon) s = Sqrt(e) n = Div(d, s)
        a = Mul(n, gain) y = Add(a, gain)"""
    constants = {"two": np.float32(2), "epsilon": np.float32(1e-3), "gain": floats(16)}
    model = assert_imports(onnx_model("(float[2, 16] x) => (y)", body, 11, **constants), X)
    assert "y = layer_norm(" in model.dumps()


def test_shapes_fix_a_dynamic_axis():
    assert str(imported(dense()).inputs["x"]) == "float32[batch, 16]"
    assert imported(dense(), shapes={"x": [3, 16]}).outputs["y"].shape == (3, 16)


def test_one_error_lists_every_operator_that_is_refused():
    body = "a = local.Odd(x) b = local.Odd(a) c = Det(x) y = Add(b, c)"
    with pytest.raises(nnefkit.Error, match=r"Det \(1 node\), local.Odd \(2 nodes\)"):
        imported(onnx_model("(float[9, 9] x) => (y)", body))


def test_a_file_cut_anywhere_gets_a_message(tmp_path):
    content, path = dense().SerializeToString(), tmp_path / "cut.onnx"
    for length in range(0, len(content) - 40, 37):
        path.write_bytes(content[:length])
        with pytest.raises(nnefkit.Error, match="cut.onnx"):
            nnefkit.load(path)


def test_a_changed_byte_gives_a_model_or_a_message(tmp_path):
    proto = onnx_model("(float[N, 2] x) => (y)", "y = Gemm<transB = 1>(x, w)", w=floats(2, 2))
    content, path, refused = proto.SerializeToString(), tmp_path / "model.onnx", 0
    for place in range(len(content)):
        for byte in (0, 7, 255):
            path.write_bytes(content[:place] + bytes([byte]) + content[place + 1 :])
            try:
                assert nnefkit.load(path).outputs
            except nnefkit.Error:
                refused += 1
    assert refused > len(content)


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    onnx.save(dense(), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def test_external_data(external):
    assert_same(nnefkit.load(external).run(X), imported(dense()).run(X))
    external.with_name("data").unlink()
    with pytest.raises(nnefkit.Error, match="'data' is missing"):
        nnefkit.load(external)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_stays_in_the_folder(external, way):
    outside = external.with_name("data").rename(external.parent.with_name("data"))
    external.with_name("link").symlink_to(outside)
    proto = onnx.load(external, load_external_data=False)
    for tensor in proto.graph.initializer:
        locations = {"parent": "../data", "absolute": str(outside), "link": "link"}
        tensor.external_data[0].value = locations[way]
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(nnefkit.Error) as caught:
        nnefkit.load(external)
    assert caught.value.code == "path"


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("check --strict a.onnx", 0, ""),
        ("info a.onnx --shape x=3,16", 0, "float32[3, 16]"),
        ("run a.onnx --random", 0, "float32[16, 16]"),
        ("graph a.onnx", 0, "relu"),
        ("diff a.onnx b.onnx", 1, "weights"),
        ("convert a.onnx out --to tract --verify", 0, "Verified in tract"),
    ],
)
def test_commands_take_onnx_files(tmp_path, monkeypatch, line, status, words):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "a.onnx")
    onnx.save(dense(seed=1), "b.onnx")
    done = invoke(line)
    assert done.status == status and words in done.out, done.err


def test_the_documented_table_is_current():
    assert operator_table() in (ROOT / "docs/onnx.md").read_text()
