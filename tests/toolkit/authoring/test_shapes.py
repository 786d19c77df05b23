import numpy as np
import pytest

import nnefkit
from support import KHRONOS, TRACT, floats, invoke, model_of, run_in_tract

TABLE = floats(32, 4)
# Each body is written out for a batch {n} and a length {s}, as an exporter would.
EXPORTS = {
    "heads": """h = reshape(x, shape = [{n}, {s}, 2, 2]);
        t = reshape(transpose(h, axes = [0, 2, 1, 3]), shape = [{n2}, {s}, 2]);
        a = matmul(softmax(matmul(t, t, transposeB = true), axes = [2]), t);
        y = reshape(a, shape = [{n}, 2, {s}, 2]);""",
    "rows": "r = reshape(x, shape = [{ns}, 4]); y = reshape(r * r, shape = [{n}, {s}, 4]);",
    "pairs": """w = variable(shape = [32, 4], label = 'table');
        y = matmul(reshape(x, shape = [{n}, {half}, 8]), reshape(w, shape = [1, 8, 16]));""",
    "positions": """w = variable(shape = [32, 4], label = 'table');
        y = x + unsqueeze(slice(w, axes = [0], begin = [0], end = [{s}]), axes = [0]);""",
    "range": """i = tract_core_cast(tract_core_range(0, {s}, step = 1), to = 'f32');
        y = x * unsqueeze(i, axes = [0]);""",
    "tile": """m = mean_reduce(x, axes = [1]);
        y = concat([x, tile(m, repeats = [1, {s}, 1])], axis = 2);""",
    "last": "y = slice(x, axes = [1], begin = [{s1}], end = [{s}]);",
    "first": "y = slice(x, axes = [1], begin = [0], end = [1]);",
    "difference": """a = slice(x, axes = [1], begin = [1], end = [{s}]);
        y = a - slice(x, axes = [1], begin = [0], end = [{s1}]);""",
    "other axis": "y = slice(concat([x, x], axis = 2), axes = [2], begin = [0], end = [4]) * 4.0;",
    "measured": "n = shape_of(x)[1]; y = reshape(x, shape = [{n}, n, 2, 2]);",
}


def exported(body, n, s, header=TRACT):
    numbers = {"n": n, "s": s, "n2": 2 * n, "ns": n * s, "half": s // 2, "s1": s - 1}
    tensors = {"table": TABLE} if "table" in body else {}
    return model_of(body.format(**numbers), {"x": [n, s, 4]}, header=header, tensors=tensors)


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize(("old", "new"), [((1, 4), (3, 10)), ((2, 12), (4, 6))])
def test_an_export_becomes_the_export_of_the_new_size(name, old, new):
    model, wanted = exported(EXPORTS[name], *old), exported(EXPORTS[name], *new)
    assert model.with_shapes({"x": [*new, 4]}).dumps() == wanted.dumps()
    x = {"x": floats(*new, 4)}
    symbolic = model.with_shapes({"x": ["N", "2 * S", 4]})
    results = [each.run(x, reference=True)["y"] for each in (symbolic, wanted)]
    np.testing.assert_array_equal(*results, strict=True)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = reshape(x, shape = [1, 3, 4, 4]);", r"which of \[3, 4\]"),
        ("y = reshape(x, shape = [1, 4, 12]);", r"which of \[4, 12\]"),
        ("y = slice(x, axes = [1], begin = [0], end = [6]);", "from the start"),
        ("y = slice(x, axes = [1], begin = [8], end = [12]);", "from the start"),
        ("y = tile(mean_reduce(x, axes = [1]), repeats = [1, 12, 1]);", "whether 12"),
        ("y = gather(x, [11], axis = 1);", "fixed positions"),
        ("y = sum_reduce(x, axes = [1]) / 12.0;", "12 items"),
        ("y = max_pool(x, size = [1, 12, 1], stride = [1, 12, 1]);", "window"),
        ("y = x + tile([[[1.0]]], repeats = [1, 12, 1]) + tract_core_range(12, 13, 1);", "starts"),
    ],
)
def test_what_cannot_be_told_is_refused(body, reason):
    with pytest.raises(nnefkit.Error, match=reason):
        exported(body, 1, 12).with_shapes({"x": [1, 24, 4]})


@pytest.mark.parametrize("length", [20, "S"])
def test_every_statement_in_the_way_is_listed(length):
    body = "w = variable(shape = [1, 12, 4], label = 'w');\na = x + w;\nb = x * w;\ny = a + b;"
    model = model_of(body, {"x": [1, 12, 4]}, header=TRACT, tensors={"w": floats(1, 12, 4)})
    with pytest.raises(nnefkit.Error, match="these 2 statements") as caught:
        model.with_shapes({"x": [1, length, 4]})
    assert {"x + w", "x * w"} <= {note.span.text for note in caught.value.diagnostic.notes}


@pytest.mark.parametrize("length", [9, "S"])
@pytest.mark.parametrize(
    "make",
    [
        lambda s: np.triu(np.full((s, s), -np.inf, np.float32), 1),
        lambda s: np.tri(s, k=-1, dtype=bool),
        lambda s: np.eye(s, dtype=np.float32),
        lambda s: np.zeros((s, s), np.float32),
        lambda s: np.arange(s)[None],
    ],
)
def test_a_stored_mask_is_made_anew(make, length):
    body = f"m = variable(shape = {list(make(6).shape)}, label = 'm');"
    body += "y = x + tract_core_cast(m, to = 'f32');"
    model = model_of(body, {"x": [6, 6]}, header=TRACT, tensors={"m": make(6)})
    changed, x = model.with_shapes({"x": [length, length]}), {"x": floats(9, 9)}
    for result in (changed.run(x), run_in_tract(changed, x)):
        np.testing.assert_array_equal(result["y"], x["x"] + make(9).astype(np.float32))


def test_weights_are_never_made_anew():
    body = "w = variable(shape = [6, 6], label = 'w'); y = matmul(x, w);"
    model = model_of(body, {"x": [1, 6]}, tensors={"w": np.eye(6, dtype=np.float32)})
    with pytest.raises(nnefkit.Error, match="inner extents"):
        model.with_shapes({"x": [1, 9]})


def test_a_folded_constant_gives_way_to_the_statement_that_computes_it():
    body = """w = variable(shape = [32, 4], label = 'table');
        p = variable(shape = [6, 4], label = 'p');
        y = x + p;
        p = gather(w, tract_core_range(0, 6, step = 1), axis = 0);"""
    model = model_of(body, {"x": [6, 4]}, header=TRACT, tensors={"table": TABLE, "p": TABLE[:6]})
    result = model.with_shapes({"x": [9, 4]}).run({"x": np.zeros((9, 4))})
    np.testing.assert_array_equal(result["y"], TABLE[:9])
    with pytest.raises(nnefkit.Error, match="do not broadcast"):
        model.with_weights({"p": TABLE[1:7]}).with_shapes({"x": [9, 4]})


def test_numbers_in_fragments_follow_call_by_call():
    header = f"""{KHRONOS}
        fragment given(x: tensor<scalar>, n: integer) -> (y: tensor<scalar>)
        {{ y = reshape(x, shape = [n, 2, 2]) / scalar(n); }}
        fragment fixed(x: tensor<scalar>) -> (y: tensor<scalar>)
        {{ y = reshape(x, shape = [6, 4, 1]); }}"""
    body = "y = given(x, n = 6); a = fixed(x); b = fixed(z);"
    model = model_of(body, {"x": [6, 4], "z": [6, 4]}, "y, a, b", header)
    changed = model.with_shapes({"x": [8, 4]})
    assert [fact.shape for fact in changed.outputs.values()] == [(8, 2, 2), (8, 4, 1), (6, 4, 1)]
    assert "given(x, n = 8)" in changed.dumps()
    assert "b = fixed(z);" in changed.dumps()


def test_a_symbol_is_replaced_wherever_it_stands():
    header = f"{TRACT}\nextension tract_symbol S;\nextension tract_assert S >= 2;"
    body = "y = reshape(x + z, shape = [2 * S]);"
    model = model_of(body, {"x": ["S", 2], "z": ["S", 1]}, header=header)
    changed = model.with_shapes({"x": ["T + 1", 2]})
    assert str(changed.inputs["z"]) == "float32[T + 1, 1]"
    assert "2 * (T + 1)" in changed.dumps()
    assert "tract_symbol" not in model.with_shapes({"x": [5, 2]}).dumps()
    with pytest.raises(nnefkit.Error, match="S >= 2 fails"):
        model.with_shapes({"x": [1, 2]})


def test_a_symbol_takes_a_model_to_tract_with_the_padding_that_each_size_has():
    def model(size):
        body = "y = conv(x, constant(shape = [1, 1, 3], value = [1.0, 2.0, 4.0]), stride = [2]);"
        return model_of(body, {"x": [1, 1, size]})

    changed = model(8).with_shapes({"x": [1, 1, "S"]})
    assert changed.dialect == "tract"
    for size in (6, 7):
        x = {"x": floats(1, 1, size)}
        np.testing.assert_allclose(changed.run(x)["y"], model(size).run(x)["y"], rtol=1e-6)


@pytest.mark.parametrize("text", ["x=N,2*S", "x = [N, 2 * S]", "x=(N,S+S,)"])
def test_shapes_as_people_type_them(text, tmp_path):
    model_of("y = neg(x);", {"x": [1, 4]}).save(tmp_path / "m")
    assert "float32[N, 2 * S]" in invoke(f"info --shape '{text}'", tmp_path / "m").out


@pytest.mark.parametrize("shape", ["1x4", "1 4", "1,-1", "1,?", "1,2.5", "1,,4", "1,x", "4", 4])
def test_what_is_no_shape_of_the_input_is_refused(shape):
    with pytest.raises(nnefkit.Error, match="extent|names a tensor"):
        model_of("y = neg(x);", {"x": [1, 4]}).with_shapes({"x": shape})


@pytest.mark.parametrize("header", [KHRONOS, TRACT])
@pytest.mark.parametrize("value", [0.5, list(range(40)), floats(2, 20)])
def test_an_input_becomes_a_constant(header, value):
    model = model_of("y = x * gain;", {"x": [2, 20], "gain": [2, 20]}, header=header)
    changed, x = model.with_constants({"gain": value}), floats(2, 20, seed=1)
    assert list(changed.inputs) == ["x"]
    gain = np.resize(np.float32(value), (2, 20))
    np.testing.assert_array_equal(changed.run({"x": x})["y"], x * gain)


def test_a_constant_keeps_its_type_and_follows_a_symbol(tmp_path):
    inputs = {"x": ["S"], "mask": ["S"], "rate": np.zeros((), np.int64)}
    model = model_of("y = x * mask; r = rate + rate;", inputs, "y, r", TRACT)
    model.save(tmp_path / "m")
    changed = nnefkit.load(tmp_path / "m", constants={"mask": 2, "rate": 16000})
    for result in (changed.run({"x": [1, 2]}), run_in_tract(changed, {"x": np.float32([1, 2])})):
        assert (result["y"].tolist(), result["r"].item()) == ([2, 4], 32000)
    assert model.with_constants({"mask": [1, 0, 1]}).inputs["x"].shape == (3,)
    assert "16000.5" in invoke("info --constant rate=16000.5", tmp_path / "m").err
    assert invoke("info --constant rate=high", tmp_path / "m").status == 2
