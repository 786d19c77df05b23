"""Stored values, as the specification has them: byte order, codes, shared labels and updates."""

import struct

import numpy as np
import pytest

import nnefkit
from nnefkit.nnef.files.tensor_file import encode

HEADER = """version 1.0;
extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;
"""


def saved(tmp_path, body, quant=None, dat=None, fragments=""):
    text = f"{HEADER}{fragments}\ngraph g(x) -> (y) {{ x = external(shape = [2]); {body} }}"
    nnefkit.loads(text, {"w": np.float32([1, 2])}, quantization=quant).save(tmp_path / "m")
    if dat:
        (tmp_path / "m/w.dat").write_bytes(dat)
    return nnefkit.load(tmp_path / "m")


def tensor_file(bits, item_type, data, parameters=b""):
    fields = struct.pack(
        "<2sBBII8III", b"\x4e\xef", 1, 0, len(data), 1, 2, *[0] * 7, bits, item_type
    )
    return (fields + parameters).ljust(128, b"\0") + data


def result(model):
    return model.run({"x": [0.3, 0.8]})["y"].tolist()


W = "w = variable(shape = [2], label = 'w');"


@pytest.mark.parametrize("size", [3, 5, 6, 7])
def test_items_of_any_number_of_bytes_are_little_endian(tmp_path, size):
    data = b"".join(n.to_bytes(size, "little", signed=True) for n in (258, -70000))
    body = "y = variable<integer>(shape = [2], label = 'w');"
    assert result(saved(tmp_path, body, dat=tensor_file(8 * size, 4, data))) == [258, -70000]


def test_a_range_in_the_header_decodes_the_codes(tmp_path):
    dat = tensor_file(8, 2, bytes([0, 255]), struct.pack("<ff", -1, 3))
    model = saved(tmp_path, W + "y = copy(w);", dat=dat)
    assert result(model) == result(model.to_dialect("tract")) == [-1, 3]


@pytest.mark.parametrize("codes", [np.uint8([0, 16]), np.int8([-1, 3])])
def test_stored_codes_must_fit_their_entry(tmp_path, codes):
    entry = '"w": linear_quantize(min = 0.0, max = 15.0, bits = 4);'
    body = W + "y = x + w;"
    (error,) = nnefkit.check(saved(tmp_path, body, entry, encode(codes, quantized=True)))
    assert "from 0 to 15" in error.message
    fitting = encode(np.uint8([0, 15]), quantized=True)
    assert result(saved(tmp_path, W + "y = copy(w);", entry, fitting)) == [0, 15]


def test_variables_of_one_label_have_one_shape(tmp_path):
    model = saved(tmp_path, W + "v = variable(shape = [1], label = 'w'); y = x + w + v;")
    assert [d.code for d in nnefkit.check(model, weights=False) if d.severity == "error"] == [
        "shape"
    ]


@pytest.mark.parametrize("updated", ["w", "v"])
def test_variables_of_one_label_have_one_value(tmp_path, updated):
    model = saved(tmp_path, W + W.replace("w =", "v =") + f"a = update({updated}, x); y = w + v;")
    for form in (model, model.flatten()):
        session = form.session()
        assert [session.run({"x": [5, 6]})["y"].tolist() for _ in "12"] == [[2, 4], [10, 12]]


@pytest.mark.parametrize(
    "body",
    [
        "y = update(x, x);",
        W + "a = update(w, x); y = update(a, x);",
        W + "a = update(w, x); y = update(w, a);",
    ],
)
def test_check_reports_an_update_that_cannot_run(tmp_path, body):
    assert "argument" in [d.code for d in nnefkit.check(saved(tmp_path, body))]


def test_an_updated_variable_stays_on_its_levels(tmp_path):
    entry = '"w": linear_quantize(min = 0.0, max = 3.0, bits = 2);'
    model = saved(tmp_path, W + "a = update(w, x); y = copy(w);", entry)
    assert model.flatten().flatten().dumps() == model.flatten().dumps()
    for form in (model, model.flatten()):
        session = form.session()
        assert [session.run({"x": [0.3, 7]})["y"].tolist() for _ in "12"] == [[1, 2], [0, 3]]


def test_an_entry_may_name_a_fragment(tmp_path):
    fragment = """fragment to_steps(x: tensor<scalar>, step: scalar) -> (y: tensor<scalar>)
        { y = round(x / step) * step; }"""
    entries = '"x": to_steps(step = 0.25); "y": to_steps(step = 0.5);'
    model = saved(tmp_path, "y = x * 3.0;", entries, fragments=fragment)
    assert [d.code for d in nnefkit.check(model)] == ["unused-weights"]
    for form in (model, model.flatten(), model.to_dialect("tract"), model.to_dialect("khronos")):
        assert result(form) == [1.0, 2.5]
