"""`graph.quant` in Khronos's dialect."""

import nnef
import numpy as np
import pytest

import nnefkit
from nnefkit.interpreter.runner import Runner
from nnefkit.registry.graph_quant import without_entries
from support import KHRONOS, assert_same, floats, graph_text, model_of

HALVES = (
    "zero_point_linear_quantize(zero_point = 4, scale = 0.5, bits = 4, signed = false, "
    "symmetric = false)"
)
X = np.float32([[-9, -0.25, 0.2], [0.8, 1.25, 9]])
X_IN_HALVES = np.float32([[-2, -0.5, 0], [1, 1.5, 5.5]])


def results(model, inputs):
    """The outputs, once flattening and dropping the entries are seen to keep them."""
    outputs, flat = model.run(inputs), model.flatten()
    assert flat.flatten().dumps() == flat.dumps()
    assert_same(flat.run(inputs), outputs, 0, 0)
    bare = without_entries(model.graph)
    assert not any(
        bare.library.quantizations(n.op) or n.output.fact.quantization for n in bare.nodes
    )
    assert_same(Runner(bare).run(inputs), outputs, 0, 0)
    return outputs


@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [
        ("y", "y = copy(x);", X_IN_HALVES),
        ("y", "y = relu(x);", np.maximum(X_IN_HALVES, 0)),
        ("x", "y = mul(x, 0.1);", X_IN_HALVES * np.float32(0.1)),
        ("x", "y = transpose(x, axes = [1, 0]);", X_IN_HALVES.T),
        (
            "b",
            "[a, b] = split(x, axis = 0, ratios = [1, 1]); y = add(a, b);",
            X[:1] + X_IN_HALVES[1],
        ),
        ("a", "a, b = pair(x); y = add(a, b);", X_IN_HALVES - X),
        ("c", "c = constant(shape = [], value = [0.8]); y = mul(x, c);", X),
        ("unused", "y = copy(x);", X),
    ],
)
def test_an_entry_rounds_its_tensor_alone(name, body, expected):
    header = f"""{KHRONOS}
        fragment pair(x: tensor<scalar>) -> (p: tensor<scalar>, q: tensor<scalar>)
        {{ p = copy(x); q = neg(p); }}"""
    model = model_of(body, {"x": X}, header=header, quantization=f'"{name}": {HALVES};')
    np.testing.assert_array_equal(results(model, {"x": X})["y"], expected, strict=True)


def test_values_for_each_channel():
    entry = '"y": linear_quantize(min = 0.0, max = [[3.0, 6.0, 30.0]], bits = 2);'
    inputs = {"x": np.float32([[1.2, 1.2, 12], [5, 5, 4]])}
    model = model_of("y = copy(x);", inputs, quantization=entry)
    np.testing.assert_allclose(results(model, inputs)["y"], [[1, 2, 10], [3, 6, 0]])


def test_flattening_keeps_the_entry_on_its_operation(tmp_path):
    entries = f'# measured\n"y": {HALVES};\n'
    model_of("y = relu(x);", {"x": X}, quantization=entries).flatten().save(tmp_path / "m")
    assert (tmp_path / "m/graph.quant").read_text() == entries
    graph = nnef.load_graph(str(tmp_path / "m"))
    assert [op.name for op in graph.operations] == ["external", "relu"]
    assert graph.tensors["y"].quantization["scale"] == 0.5


def test_an_entry_makes_plain_integers_codes():
    body, tensors = "y = variable(shape = [2], label = 'w');", {"w": np.uint8([0, 5])}
    model = model_of(body, {}, tensors=tensors, quantization=f'"y": {HALVES};')
    assert results(model, {})["y"].tolist() == [-2, 0.5]


def with_codes(folder, codes, entry):
    body = f"w = variable(shape = {list(codes.shape)}, label = 'stored'); y = add(x, w);"
    (folder / "graph.nnef").write_text(graph_text(body, {"x": ()}))
    (folder / "graph.quant").write_text(entry)
    with open(folder / "stored.dat", "wb") as file:
        nnef.write_tensor(file, codes, quantized=True)
    return nnefkit.load(folder)


@pytest.mark.parametrize(
    ("codes", "algorithm", "expected"),
    [
        (np.uint8([0, 5, 15]), HALVES, [-2, 0.5, 5.5]),
        (np.uint8([0, 51, 255]), "linear_quantize(min = -1.0, max = 4.0, bits = 8)", [-1, 0, 4]),
        (
            np.int8([-127, 0, 127]),
            "min_max_linear_quantize(min = 1.0, max = 3.0, bits = 8, signed = true, "
            "symmetric = true)",
            [1, 2, 3],
        ),
        (
            np.int32([-70000, 3]),
            "zero_point_linear_quantize(zero_point = [0, 1], scale = [0.5, 2.0], bits = 32, "
            "signed = true, symmetric = false)",
            [-35000, 4],
        ),
    ],
)
def test_stored_codes_are_decoded(tmp_path, codes, algorithm, expected):
    model = with_codes(tmp_path, codes, f'"w": {algorithm};')
    np.testing.assert_allclose(results(model, {"x": np.float32(0)})["y"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (f'"stored": {HALVES};', "needs an entry in graph.quant"),
        ('"w": logarithmic_quantize(max = 1.0, bits = 8);', "does not say how"),
    ],
)
def test_codes_that_cannot_be_decoded(tmp_path, entry, message):
    with pytest.raises(nnefkit.Error, match=message):
        with_codes(tmp_path, np.uint8([1]), entry).flatten()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('"y": linear_quantise(min = 0.0, max = 1.0, bits = 8);', "did you mean 'linear_quantize'"),
        ('"x": linear_quantize(min = 0.0, bits = 8);', "needs 'max'"),
        ('"y": linear_quantize(min = 0.0, max = 1.0, bits = 8, sign = true);', "no parameter"),
        ('"y": linear_quantize(min = 0.0, max = [1.0, 2.0, 3.0], bits = 8);', "do not broadcast"),
        ('"y": linear_quantize(min = 0.0, max = [], bits = 8);', "must hold numbers"),
        ('"y": linear_quantize(min = 0.0, max = ["a"], bits = 8);', "must hold numbers"),
        ('"y": linear_quantize(min = 0.0, max = 1.0, bits = 0);', "'bits' must be"),
        ('"i": linear_quantize(min = 0.0, max = 1.0, bits = 8);', "only scalars"),
    ],
)
def test_a_bad_entry_is_shown_in_its_file(entry, message):
    body = "i = argmax_reduce(x, axes = [0]); y = copy(x);"
    with pytest.raises(nnefkit.Error, match=f"(?si)graph.quant:1:.*{message}"):
        model_of(body, {"x": floats(2)}, quantization=entry).flatten()
