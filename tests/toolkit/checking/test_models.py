"""Checks of whole models: their files, and what is never used."""

import ast
import re

import numpy as np
import pytest

import nnefkit
from nnefkit.checking import check
from nnefkit.nnef.blobs import FileBlob
from support import KHRONOS, ROOT, TRACT, floats, model_of

X = {"x": [2, 3]}
WEIGHT = "w = variable(shape = [2, 3], label = 'layer/w');"


def codes(model, **options):
    return [diagnostic.code for diagnostic in check(model, **options)]


def fragment(name, body="b = neg(a);"):
    return f"fragment {name}(a: tensor<scalar>) -> (b: tensor<scalar>) {{ {body} }}"


@pytest.mark.parametrize("name", ["m", "m.tgz"])
def test_a_path_and_its_model_agree(tmp_path, name):
    model_of("y = rleu(x);", X).save(tmp_path / name)
    (error,) = check(tmp_path / name)
    assert [str(error)] == list(map(str, check(nnefkit.load(tmp_path / name))))
    assert error.file == f"{tmp_path / name}/graph.nnef"


def test_a_fault_of_the_container_is_a_diagnostic(tmp_path):
    assert codes(tmp_path) == ["no-graph"]
    assert codes(tmp_path / "absent") == ["file"]


def test_a_wrong_option_raises():
    with pytest.raises(nnefkit.Error, match="onnx"):
        check(model_of("y = neg(x);", X), target="onnx")


def test_only_the_headers_of_weights_are_read(tmp_path, monkeypatch):
    model_of(f"{WEIGHT} y = add(x, w);", X, tensors={"layer/w": floats(2, 3)}).save(tmp_path)
    read = []
    original = FileBlob.read

    def noting(blob, *stretch):
        content = original(blob, *stretch)
        read.append((blob.path.name, len(content)))
        return content

    monkeypatch.setattr(FileBlob, "read", noting)
    assert codes(tmp_path) == []
    assert {entry for entry in read if entry[0] != "graph.nnef"} == {("w.dat", 128)}


def test_a_missing_weight_hides_no_other_error():
    model = model_of(f"{WEIGHT} y = matmul(x, w);", X, tensors={"layer/W1": floats(2, 3)})
    missing, shape = check(model)
    assert (missing.code, missing.fix.text, shape.code) == ("missing-weights", "layer/W1", "shape")
    assert codes(model, weights=False) == ["shape"]


def test_many_missing_weights_are_counted():
    lines = [f"_{n} = variable(shape = [1], label = 'w{n}');" for n in range(150)]
    found = check(model_of(" ".join(lines) + "y = ghost(x);", X))
    assert [d.code for d in found] == ["missing-weights"] * 10 + ["unknown-operation"]
    assert "140 more" in found[9].message


def test_tract_s_stored_attributes_and_types_are_no_errors_without_weights():
    body = """e = variable(shape = [], label = 'e');
        n = batch_normalization(x, 0.0, 1.0, 0.0, 1.0, epsilon = e);
        mask = variable<scalar>(shape = [2, 3], label = 'mask');
        y = select(mask, n, x);"""
    tensors = {"e": np.float32(1e-5), "mask": np.ones((2, 3), bool)}
    model = model_of(body, X, header=TRACT, tensors=tensors)
    assert codes(model) == []
    assert [(d.code, d.severity) for d in check(model, weights=False)] == [("unchecked", "warning")]
    with pytest.raises(nnefkit.Error):  # the guess never reaches a text or a run
        model_of(body, X, header=TRACT, tensors={"mask": tensors["mask"]}).flatten()


def test_unused_tensors_fragments_and_files():
    header = KHRONOS + fragment("idle") + fragment("used", "t = exp(a); b = neg(a);")
    model = model_of("dead = exp(x); y = used(x);", X, header=header, tensors={"old": floats(1)})
    assert [(d.severity, d.code, d.span and d.span.text) for d in check(model)] == [
        ("warning", "unused-fragment", "idle"),
        ("warning", "unused-tensor", "t"),
        ("warning", "unused-tensor", "dead"),
        ("warning", "unused-weights", None),
    ]
    assert "unused-weights" not in codes(model, weights=False)


@pytest.mark.parametrize(
    ("body", "header"),
    [
        ("y, variance = moments(x, axes = [1]);", ""),
        ("_probe = exp(x); y = neg(x);", ""),
        ("s = variable(shape = [2, 3], label = 's'); next = update(s, x); y = neg(s);", ""),
        ("y = -x;", TRACT + fragment("neg", "b = a * -1.0;")),
        ("y = outer(x);", KHRONOS + fragment("inner") + fragment("outer", "b = inner(a);")),
        ("y = x; y = y + y;", TRACT),
    ],
)
def test_what_only_looks_unused_gets_no_warning(body, header):
    assert codes(model_of(body, X, header=header), weights=False) == []


def test_a_value_that_is_assigned_over_is_unused():
    (warning,) = check(model_of("y = exp(x);\ny = neg(x);", X, header=TRACT))
    assert (warning.code, warning.line) == ("unused-tensor", 6)


def test_the_specification_s_extension_lines_are_asked_for():
    found = check(model_of("y = f(x) + x;", X, header=fragment("f")))
    assert [d.fix.text.strip() for d in found] == KHRONOS.splitlines()
    assert codes(model_of("y = max(x, -1.0);", X)) == []
    assert codes(model_of("y = neg(x);", X, header="extension tract_core;")) == [
        "unknown-extension"
    ]


def test_every_fault_of_the_quantization_file():
    entry = '"{}": linear_quantize(min = -1.0, max = 1.0, bits = 8);\n'
    text = entry.format("x").replace(":", "") + entry.format("y").replace(",", "", 1)
    found = check(model_of("y = neg(x);", X, quantization=text))
    assert [(d.file, d.line) for d in found] == [("graph.quant", 1), ("graph.quant", 2)]
    (warning,) = check(model_of("y = neg(x);", X, quantization=entry.format("Y")))
    assert (warning.code, warning.fix.text) == ("unused-quantization", "y")


def test_a_target_warns_of_what_its_peer_would_get_wrong():
    model = model_of("y = elu(x, alpha = 0.5);", X)
    assert codes(model) == codes(model, target="khronos") == []
    (warning,) = check(model, target="tract")
    assert (warning.severity, warning.line) == ("warning", 6)


CODE_POSITIONS = {"Diagnostic": 0, "_warning": 0, "require": 2} | dict.fromkeys(
    ["Error", "LimitError", "misspelt", "suggesting"], 1
)


def codes_given(node):
    """The expressions that give a code, in a call or in an assignment to `CODE`."""
    match node:
        case ast.Assign(targets=[ast.Name(id="CODE")]):
            return [node.value]
        case ast.Call(func=ast.Name(id=callee)) if callee in CODE_POSITIONS:
            named = [keyword.value for keyword in node.keywords if keyword.arg == "code"]
            return node.args[CODE_POSITIONS[callee] :][:1] + named
    return []


def test_the_manual_lists_every_code_in_the_source():
    folders = ("grammar", "nnef", "registry", "interpreter", "toolkit")
    trees = (ast.parse(p.read_text("utf-8")) for f in folders for p in (ROOT / f).rglob("*.py"))
    given = [code for tree in trees for node in ast.walk(tree) for code in codes_given(node)]
    in_source = {code.value for code in given if isinstance(code, ast.Constant)}
    manual = (ROOT / "docs" / "diagnostics.md").read_text("utf-8").partition("## Codes")[2]
    assert {"syntax", "portability", "unused-tensor"} <= in_source
    assert sorted(in_source - set(re.findall(r"^\| `([a-z-]+)`", manual, re.MULTILINE))) == []
