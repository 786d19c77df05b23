import difflib

import numpy as np
import pytest

import nnefkit
from support import KHRONOS, TRACT, assert_same, floats, model_of, run_in_khronos

TEXT = """version 1.0;

graph net(x) -> (y)
{
    x = external<scalar>(shape = [1, 2, 8]);  # features

    # The first layer.
    w1 = variable<scalar>(shape = [3,2,3], label = "layer1/w");
    c1 = conv(x, w1,
              stride = [1],  # every frame
              padding = [(1, 1)]);
    r1 = relu(c1);  # keeps it sparse

    # The second layer.
    w2 = variable<scalar>(shape = [3, 3, 1], label = 'w2');
    c2 = conv(r1, w2);
    y = add(c2, r1);
}
"""
WEIGHTS = {"layer1/w": floats(3, 2, 3), "w2": floats(3, 3, 1, seed=1)}
X = {"x": floats(1, 2, 8, seed=2)}


@pytest.fixture
def model():
    return nnefkit.loads(TEXT, WEIGHTS)


def changes(old, new):
    lines = difflib.ndiff(old.dumps().splitlines(), new.dumps().splitlines())
    changed = [line[0] + line[2:].strip() for line in lines if line[0] in "+-"]
    return sorted(changed, key=lambda line: line[0] == "+")


def inner(model, name):
    return model.run(X, outputs=[name])[name]


def test_setting_an_argument_changes_its_line_alone(model):
    edited = model.edit().set_arguments("c1", stride=(2,)).finish()
    assert changes(model, edited) == [
        "-stride = [1],  # every frame",
        "+stride = [2],  # every frame",
    ]
    np.testing.assert_allclose(inner(edited, "c1"), inner(model, "c1")[..., ::2], rtol=1e-5)
    assert model.dumps() == TEXT


def test_a_new_argument_follows_the_layout_of_the_others(model):
    edited = model.edit().set_arguments("c1", border="reflect").set_arguments("c2", groups=1)
    assert changes(model, edited.finish()) == [
        "-padding = [(1, 1)]);",
        "-c2 = conv(r1, w2);",
        "+padding = [(1, 1)],",
        "+border = 'reflect');",
        "+c2 = conv(r1, w2, groups = 1);",
    ]


@pytest.mark.parametrize(
    ("parameter", "left"), [("stride", "padding = [(1, 1)]"), ("padding", "stride = [1]")]
)
def test_none_restores_a_default_and_keeps_comments(model, parameter, left):
    text = model.edit().set_arguments("c1", **{parameter: None}).finish().dumps()
    assert parameter not in text and left in text and "# every frame" in text


def test_an_array_as_an_argument_becomes_a_weight(model):
    bias = np.array([[1.0, 2.0, 3.0]])
    edited = model.edit().set_arguments("c2", bias=bias).finish()
    assert "c2_bias = variable<scalar>(shape = [1, 3], label = 'c2_bias');" in edited.dumps()
    np.testing.assert_allclose(inner(edited, "c2"), inner(model, "c2") + bias[..., None], rtol=1e-5)


def test_a_string_for_an_operand_names_a_tensor(model):
    edited = model.edit().set_arguments("y", y="c1").finish()
    assert changes(model, edited) == ["-y = add(c2, r1);", "+y = add(c2, c1);"]


@pytest.mark.parametrize("key", ["w1", "layer1/w"])
def test_replacing_a_weight_leaves_the_text(model, key):
    edited = model.edit().replace_weight(key, 2.0 * WEIGHTS["layer1/w"].astype(float)).finish()
    assert edited.dumps() == TEXT
    assert inner(edited, "w1").dtype == np.float32
    np.testing.assert_allclose(inner(edited, "c1"), 2 * inner(model, "c1"), rtol=1e-5)


def test_a_model_may_be_invalid_between_edits(model):
    editor = model.edit().replace_weight("w1", floats(5, 2, 3))
    with pytest.raises(nnefkit.Error, match="conv") as caught:
        editor.finish()
    assert caught.value.line == 16
    assert editor.replace_weight("w2", floats(5, 5, 1)).finish().outputs["y"].shape == (1, 5, 8)


def test_inserting_rewires_every_reader(model):
    edited = model.edit().insert("r1", "clamp", 0, 1, name="limited").finish()
    assert changes(model, edited) == [
        "-c2 = conv(r1, w2);",
        "-y = add(c2, r1);",
        "+limited = clamp(r1, 0.0, 1.0);",
        "+c2 = conv(limited, w2);",
        "+y = add(c2, limited);",
    ]
    assert "r1 = relu(c1);  # keeps it sparse\n    limited" in edited.dumps()


def test_inserting_after_an_output_gives_a_new_output(model):
    edited = model.edit().insert("y", "softmax", name="p").finish()
    assert list(edited.outputs) == ["p"]
    assert_same(edited.run(X), run_in_khronos(edited, X))


def test_an_inserted_operation_waits_for_its_later_operand(model):
    edited = model.edit().insert("r1", "mul", "c2", name="gated").finish()
    assert "c2 = conv(r1, w2);\n    gated = mul(r1, c2);\n    y = add(c2, gated);" in edited.dumps()


def test_inserting_adds_the_extension_line(model):
    edited = model.edit().insert("y", "softsign").finish()
    assert "extension tract_registry nnefkit_activations;" in edited.dumps()
    assert edited.dialect == "khronos"


def test_append_names_several_results(model):
    editor = model.edit().append("moments", "y", axes=[2], name=["mean", "variance"])
    edited = editor.set_outputs(["variance", "y"]).finish()
    expected = model.run(X)["y"].var(2, keepdims=True)
    np.testing.assert_allclose(edited.run(X)["variance"], expected, rtol=1e-4)


def test_removing_takes_along_the_weights_that_only_it_used(model):
    edited = model.edit().remove("c2").finish()
    assert [line for line in changes(model, edited) if line[0] == "+"] == ["+y = add(r1, r1);"]
    assert set(edited.text.files.blobs) == {"graph.nnef", "layer1/w.dat"}


def test_removing_an_insertion_restores_the_text(model):
    assert model.edit().insert("c1", "tanh", name="t").remove("t").finish().dumps() == TEXT


def test_renames_are_simultaneous_and_reach_the_quantization():
    entry = '"{}": linear_quantize(min = -4.0, max = 4.0, bits = 8);  # measured\n'
    model = nnefkit.loads(TEXT, WEIGHTS, quantization=entry.format("c1"))
    edited = model.edit().rename(c1="c2", c2="c1", x="audio").finish()
    assert edited.text.quantization.source.text == entry.format("c2")
    assert_same(edited.run({"audio": X["x"]}), model.run(X))


def test_a_rename_leaves_loop_variables_and_keywords_alone():
    body = "axes = neg(x); y = sum_reduce(add_n([for axes in [axes, x] yield axes]), axes = [0]);"
    model = model_of(body, {"x": [2]}, header=KHRONOS)
    text = model.edit().rename(axes="n").finish().dumps()
    assert "n = neg(x); y = sum_reduce(add_n([for axes in [n, x] yield axes]), axes = [0]);" in text


def test_other_outputs_drop_what_is_no_longer_needed(model):
    edited = model.edit().set_outputs("r1").finish()
    assert "second layer" not in edited.dumps() and "w2.dat" not in edited.text.files.blobs
    assert edited.dumps().endswith("r1 = relu(c1);  # keeps it sparse\n}\n")
    np.testing.assert_array_equal(edited.run(X)["r1"], inner(model, "r1"))


def test_extract_cuts_out_a_subgraph(model):
    part = model.edit().extract(["r1"], ["y"]).finish()
    assert list(part.inputs) == ["r1"] and "layer1/w.dat" not in part.text.files.blobs
    assert_same(part.run({"r1": inner(model, "r1")}), model.run(X))


def test_extract_keeps_the_former_inputs_that_it_needs(model):
    assert list(model.edit().extract("c2", "y").finish().inputs) == ["c2", "x"]


def test_extract_through_one_result_of_several():
    model = model_of("[a, b] = split(x, axis = 0, ratios = [1, 1]); y = sub(a, b);", {"x": [2]})
    part = model.edit().extract("a", "y").finish()
    assert part.run({"a": [10], "x": [1, 2]})["y"].tolist() == [8]


def test_extract_keeps_types_and_symbols():
    body = "h = tract_core_cast(x, to = 'f16'); y = neg(h);"
    model = model_of(body, {"x": ["S", 2]}, header=f"{TRACT}\nextension tract_symbol S;")
    assert str(model.edit().extract("h", "y").finish().inputs["h"]) == "float16[S, 2]"


def test_pruning_keeps_the_update_of_a_variable_that_is_read():
    body = (
        "v = variable<scalar>(shape = [1], label = 'v'); s = add(v, x);"
        "u = update(v, s); y = neg(v); z = neg(s);"
    )
    model = model_of(body, {"x": [1]}, "y, z", tensors={"v": np.zeros(1, np.float32)})
    session = model.edit().extract("x", "y").finish().session()
    assert [session.run({"x": [1]})["y"].item() for _ in range(3)] == [0, -1, -2]


def test_a_name_assigned_again_means_its_last_assignment():
    model = model_of("a = neg(x); b = exp(a); a = abs(b); y = add(a, b);", {"x": [1]}, header=TRACT)
    text = model.edit().insert("a", "sqr", name="s").finish().dumps()
    assert "b = exp(a);" in text and "y = add(s, b);" in text
    with pytest.raises(nnefkit.Error, match="assigned again"):
        model.edit().remove("b")


def test_a_model_with_an_unknown_operation_can_be_edited():
    model = model_of("a = mystery(x, k = 1); y = neg(a);", {"x": [1]})
    assert "mystery(x, k = 2)" in model.edit().set_arguments("a", k=2).finish().dumps()


def test_line_ends_are_kept():
    model = nnefkit.loads(TEXT.replace("\n", "\r\n"), WEIGHTS)
    text = model.edit().insert("c1", "tanh").remove("r1").set_outputs("c1_tanh").finish().dumps()
    assert text.count("\n") == text.count("\r\n") == text.count("\r")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda e: e.set_arguments("c1", groups=1, strides=[2]), "did you mean 'stride'"),
        (lambda e: e.set_arguments("c11", groups=1), "did you mean 'c1'"),
        (lambda e: e.set_arguments("c1", stride={}), "cannot be a dict"),
        (lambda e: e.insert("c1", "rleu"), "did you mean 'relu'"),
        (lambda e: e.insert("c1", "relu", name="y"), "is taken"),
        (lambda e: e.insert("c1", "tract_core_shape_of"), "to_dialect"),
        (lambda e: e.rename(c1="c2"), "is taken"),
        (lambda e: e.rename(c1="graph"), "cannot name a tensor"),
        (lambda e: e.remove("w1"), "in use"),
        (lambda e: e.replace_weight("c1", [1.0]), "no variable"),
        (lambda e: e.replace_weight("w1", [1e60]), "the weight 'w1'"),
        (lambda e: e.set_outputs([]), "at least one output"),
    ],
)
def test_a_refused_edit_changes_nothing(model, edit, message):
    editor = model.edit()
    with pytest.raises(nnefkit.Error, match=message):
        edit(editor)
    assert editor.finish().dumps() == TEXT
