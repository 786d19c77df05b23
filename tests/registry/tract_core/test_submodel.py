import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, floats, model_of, run_in_tract

from ..tract_support import tract_model

WEIGHTS = {"w": floats(1, 3)}
INNER = "w = variable(shape = [1, 3], label = 'w'); y = a * w; z = sum_reduce(a, axes = [0]);"


def nested(folder, place="sub", label="sub", inner=(2, 3), outer=(2, 3), operands="x"):
    body = f"""w = variable(shape = [1, 3], label = 'w');
        (s, z) = tract_core_submodel({operands}, label = '{label}'); y = s + w;"""
    tract_model(body, {"x": outer}, "y, z", tensors={"w": floats(1, 3, seed=1)}).save(folder / "m")
    model_of(INNER, {"a": inner}, "y, z", TRACT, tensors=WEIGHTS).save(folder / "m" / place)
    return nnefkit.load(folder / "m")


def expected(x):
    return {"y": x * WEIGHTS["w"] + floats(1, 3, seed=1), "z": x.sum(0, keepdims=True)}


@pytest.mark.parametrize("place", ["sub", "sub.nnef.tgz", "sub.nnef.tar"])
def test_a_submodel_survives_flattening_and_packing(tmp_path, place):
    model, x = nested(tmp_path, place), floats(2, 3)
    model.flatten().save(tmp_path / "flat.nnef.tgz")
    flat = nnefkit.load(tmp_path / "flat.nnef.tgz")
    for outputs in (model.run({"x": x}), flat.run({"x": x}), run_in_tract(flat, {"x": x})):
        assert_same(outputs, expected(x))


@pytest.mark.parametrize("inner", ["S", "T", "S + 1"])
def test_its_symbols_are_its_own(tmp_path, inner):
    model = nested(tmp_path, inner=(inner, 3), outer=("2 * S", 3))
    assert str(model.outputs["y"]) == "float32[2 * S, 3]"
    for x in (floats(4, 3), floats(6, 3)):
        assert_same(model.run({"x": x}), expected(x))
    assert_same(model.bind(S=3).run({"x": x}), expected(x))


def test_a_length_that_only_the_run_tells_is_not_the_callers_symbol(tmp_path):
    operands = (
        "tract_core_gather(x, tract_core_range(0, argmax_reduce(x, axes = [0, 1]), 1), axis = 0)"
    )
    model, x = nested(tmp_path, inner=("S", 3), outer=("S", 3), operands=operands), floats(5, 3)
    x[0, 2] = 9
    assert str(model.outputs["y"]) == "float32[?, 3]"
    assert model.flatten().flatten().dumps() == model.flatten().dumps()
    assert_same(model.flatten().run({"x": x}), expected(x[:2]))


def test_its_assertions_hold_for_its_own_symbols(tmp_path):
    nested(tmp_path, inner=("S", 3), outer=("S + 1", 3))
    graph = tmp_path / "m/sub/graph.nnef"
    graph.write_text(graph.read_text().replace("1.0;", "1.0; extension tract_assert S >= 3;"))
    model = nnefkit.load(tmp_path / "m")
    assert_same(model.run({"x": floats(3, 3)}), expected(floats(3, 3)))
    with pytest.raises(nnefkit.Error, match="assertion"):
        model.run({"x": floats(2, 3)})


def test_its_state_carries_over_in_a_session(tmp_path):
    body = "y = tract_transformers_window_kv_sdpa(x, x, x, axis = 2, window = 4);"
    inner = tract_model(body, {"x": [1, 1, 1, 2]})
    outer = tract_model("y = tract_core_submodel([x], label = 'sub');", {"x": [1, 1, 1, 2]})
    outer.save(tmp_path / "m")
    inner.save(tmp_path / "m/sub")
    session, alone = nnefkit.load(tmp_path / "m").session(), inner.session()
    for x in floats(3, 1, 1, 1, 2):
        assert_same(session.run({"x": x}), alone.run({"x": x}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"place": "../outside", "label": "../outside"}, "outside|leave"),
        ({"label": "other"}, "the submodel 'other' is missing"),
        ({"label": ""}, "submodel"),
        ({"label": "."}, "submodel"),
        ({"operands": "[x, x]"}, "has 1 inputs, not 2"),
        ({"inner": (4, 3)}, r"the input 'a' of 'sub' is float32\[4, 3\], but gets"),
        ({"inner": ("3 * S", 3)}, "the input 'a' of 'sub'"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(nnefkit.Error, match=message):
        nested(tmp_path, **options).run({"x": np.zeros((2, 3))})
