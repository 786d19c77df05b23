"""Edits that could lose a weight, an entry or a type without a word."""

from unittest import mock

import numpy as np
import pytest

import nnefkit
from nnefkit.checking import check
from nnefkit.nnef.text_model import TextModel
from support import KHRONOS, TRACT, assert_same, floats, model_of

VARIABLE = "w = variable<scalar>(shape = [2], label = 'w');"
X = {"x": np.float32([0.3, -1.7])}
W = {"w": np.float32([2, 3])}
LOOP = f"""{TRACT}
fragment step(frame: tensor<scalar>) -> (out: tensor<scalar>) {{ h = neg(frame); out = abs(h); }}"""
SCAN = """y = tract_core_scan(
    body = "step", scan = [("frame", {}, 0, 1)], full = [], state = [],
    output = [("out", "full", 0, 1)]
);"""


def entry(name):
    settings = "zero_point = 0, scale = 0.5, bits = 8, signed = true, symmetric = false"
    return f'"{name}": zero_point_linear_quantize({settings});\n'


def test_a_variable_takes_its_values_to_a_new_label():
    model = model_of(f"{VARIABLE} y = mul(x, w);", X, tensors=W)
    edited = model.edit().set_arguments("w", label="layer/scale").finish()
    assert set(edited.text.files.blobs) == {"graph.nnef", "layer/scale.dat"}
    assert_same(edited.run(X), model.run(X))


def test_a_label_that_leaves_the_model_can_be_corrected():
    model = model_of(VARIABLE.replace("'w'", "'../w'") + "y = mul(x, w);", X, tensors=W)
    edited = model.edit().set_arguments("w", label="w").finish()
    assert_same(edited.run(X), {"y": X["x"] * W["w"]})


def test_readers_of_a_removed_statement_get_the_data_and_not_the_weight():
    model = model_of(f"{VARIABLE} s = mul(w, x); y = neg(s);", X, tensors=W)
    assert_same(model.edit().remove("s").finish().run(X), {"y": -X["x"]})


def test_several_statements_are_removed_at_once():
    model = model_of("a = exp(x); b = abs(a); c = neg(b); y = sin(c);", X, "y, c")
    edited = model.edit().remove("y", "b", "a").finish()
    assert_same(edited.run(X), {"c": -X["x"]})


@pytest.mark.parametrize(
    "edit", [lambda e: e.remove("b"), lambda e: e.rename(a="b", b="a")], ids=["remove", "rename"]
)
def test_no_loop_variable_captures_a_tensor(edit):
    body = "a = exp(x); b = abs(a); y = add_n([for a in [x, x] yield a * b]);"
    with pytest.raises(nnefkit.Error, match="'a'"):
        edit(model_of(body, X, header=KHRONOS).edit())


@pytest.mark.parametrize("update", ["neg(update(v, x))", "keep(v, x)"])
def test_pruning_keeps_a_nested_update(update):
    fragment = "fragment keep(a: tensor<scalar>, b: tensor<scalar>) -> (c: tensor<scalar>)"
    header = f"{KHRONOS}\n{fragment} {{ c = update(a, b); }}"
    body = f"v = variable<scalar>(shape = [2], label = 'w'); u = {update}; y = neg(v);"
    model = model_of(body, X, header=header, tensors=W)
    assert "unused-tensor" not in [warning.code for warning in check(model)]
    session = model.edit().extract("x", "y").finish().session()
    assert_same(session.run(X), {"y": -W["w"]})
    assert_same(session.run(X), {"y": -X["x"]})


@pytest.mark.parametrize(("dtype", "operand"), [("f2", [0.5, 2]), ("f8", [0.1, 1]), ("i8", 3)])
def test_numbers_take_the_type_of_the_tensor_beside_them(dtype, operand):
    inputs = {"x": np.array([1, 2], dtype)}
    edited = (
        model_of("y = neg(x);", inputs, header=TRACT).edit().insert("x", "mul", operand).finish()
    )
    expected = -inputs["x"] * np.array(operand, dtype)
    np.testing.assert_array_equal(edited.run(inputs)["y"], expected, strict=True)


def test_a_misspelt_argument_is_refused_though_tract_would_ignore_it():
    with pytest.raises(nnefkit.Error, match="did you mean 'alpha'"):
        model_of("y = neg(x);", X, header=TRACT).edit().insert("x", "elu", alhpa=0.5)


def test_a_loop_keeps_the_entry_that_it_shared_with_a_renamed_tensor():
    model = model_of(f"h = exp(x); {SCAN.format('x')}", X, "y, h", LOOP, quantization=entry("h"))
    renamed = model.edit().rename(h="k").finish()
    assert renamed.text.quantization.source.text == entry("h") + entry("k")
    assert nnefkit.diff(model, model.edit().set_outputs("y").finish()).counts == {
        "interface": 1,
        "removed": 1,
    }


def test_a_loop_gains_no_entry_by_a_rename():
    model = model_of(f"k = exp(x); {SCAN.format('k')}", X, header=LOOP, quantization=entry("k"))
    editor = model.edit()
    with pytest.raises(nnefkit.Error, match="graph.quant"):
        editor.rename(k="h")
    assert editor.finish().dumps() == model.dumps()


def test_a_cut_keeps_a_grid_that_no_entry_names():
    body = "q = tract_core_cast(x); r = reshape(q, shape = [2, 1]);"
    body += "y = tract_core_cast(r, to = 'f32');"
    model = model_of(body, X, header=TRACT, quantization=entry("q"))
    part = model.edit().extract("r", "y").finish()
    assert_same(part.run(model.run(X, outputs="r")), {"y": np.float32([[0.5], [-1.5]])})


def test_a_cut_gives_a_symbol_to_an_extent_that_the_data_decides():
    inputs = {"x": X["x"], "k": np.int64([1])}
    body = "(v, i) = tract_core_topk(x, k, axis = 0, largest = true); y = neg(v);"
    part = model_of(body, inputs, header=TRACT).edit().extract("v", "y").finish()
    assert part.run({"v": [1, 2, 3]})["y"].tolist() == [-1, -2, -3]


def layers(count):
    lines = [
        f"w{n} = variable<scalar>(shape = [2], label = 'w{n}'); m{n} = mul(t{n}, w{n});"
        f" t{n + 1} = elu(m{n});"
        for n in range(count)
    ]
    tensors = {f"w{n}": floats(2, seed=n) for n in range(count)}
    return model_of("\n    ".join(lines), {"t0": [2]}, f"t{count}", tensors=tensors)


def test_the_text_is_parsed_once_for_a_series_of_edits():
    editor = layers(30).edit()
    with mock.patch.object(TextModel, "parse", wraps=TextModel.parse) as parse:
        for n in range(30):
            editor.set_arguments(f"t{n + 1}", alpha=2).replace_weight(f"w{n}", [1, 1])
        for n in range(30):
            editor.insert(f"m{n}", "neg")
        edited = editor.finish()
    assert parse.call_count == 2
    expected = X["x"]
    for _ in range(30):
        expected = np.where(expected < 0, -expected, 2 * np.expm1(-expected))
    assert_same(edited.run({"t0": X["x"]}), {"t30": expected})


@pytest.mark.parametrize("seed", range(25))
def test_a_series_of_edits_gives_what_they_give_one_by_one(seed):
    random, model = np.random.default_rng(seed), layers(3)
    editor, tensors = model.edit(), ["m0", "m1", "t1", "t2"]
    for turn in range(12):
        n, (a, b), array = random.integers(2), random.choice(tensors, 2), floats(2, seed=turn)
        edit, arguments, keywords = [
            ("set_arguments", [f"t{n + 1}"], {"alpha": turn or None}),
            ("set_arguments", [f"m{n}"], {"y": array}),
            ("set_arguments", [a], {"x": "t0"}),
            ("set_arguments", [a], {"x": array, "unknown": 1}),
            ("replace_weight", [f"w{n}", array], {}),
            ("insert", [a, "add", b], {"name": f"n{turn}"}),
            ("insert", [a, "mul", array], {"name": f"n{turn}"}),
        ][random.integers(7)]
        try:
            model = getattr(model.edit(), edit)(*arguments, **keywords).finish()
        except nnefkit.Error:
            with pytest.raises(nnefkit.Error):
                getattr(editor, edit)(*arguments, **keywords)
        else:
            getattr(editor, edit)(*arguments, **keywords)
            tensors += [f"n{turn}"] * (edit == "insert")
    assert nnefkit.diff(model, editor.finish()).changes == []
