import numpy as np
import pytest

import nnefkit
from support import floats

from ..tract_support import assert_gives, assert_like_tract, assert_refused, tract_model


@pytest.mark.parametrize("dtype", [bool, "i4", "f4"])
@pytest.mark.parametrize("symbol", ["", ", count_symbol = 'n'"])
def test_non_zero(symbol, dtype):
    x = (floats(2, 3, 4) > 0).astype(dtype)
    assert_like_tract(f"y = tract_onnx_non_zero(x{symbol});", x=x)


def test_the_count_of_non_zero_items_serves_as_an_attribute():
    body = """i = tract_onnx_non_zero(x, count_symbol = 'n');
        y = reshape(i, shape = [n]);"""
    model = tract_model(body, {"x": [4]}, header="extension tract_symbol n;")
    assert model.run({"x": [0, 3, 0, 1]})["y"].tolist() == [1, 3]


def test_two_counts_under_one_symbol_are_refused():
    body = """i = tract_onnx_non_zero(x, count_symbol = 'n');
        j = tract_onnx_non_zero(x - 3.0, count_symbol = 'n');
        y = concat([i, j], axis = 1);"""
    assert_refused(body, r"\bn\b", x=np.array([0, 3, 0, 1], "f4"))


@pytest.mark.parametrize("centres", [0, 1])
@pytest.mark.parametrize(("limit", "least"), [(0, ""), (3, ""), (50, ", 0.2")])
def test_non_max_suppression(limit, least, centres):
    call = f"y = tract_onnx_non_max_suppression(b, s, n, 0.2{least}, center_point_box = {centres});"
    assert_like_tract(call, b=np.abs(floats(2, 20, 4)), s=floats(2, 3, 20), n=np.array(limit))


def random_model(dist, seed=", seed = 3"):
    arguments = f"datum_type = 'F32', shape = [20000], dist = '{dist}', parameters = [1.0, 3.0]"
    return tract_model(f"y = tract_onnx_random({arguments}{seed});", {})


@pytest.mark.parametrize(("dist", "mean", "deviation"), [("uniform", 2, 3**-0.5), ("normal", 1, 3)])
def test_random_numbers_have_their_distribution(dist, mean, deviation):
    y = random_model(dist).flatten().run({})["y"]
    assert y.dtype == np.float32
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)


def test_a_seed_repeats_a_session_whose_runs_differ():
    first, second = (random_model("normal").session() for _ in range(2))
    earlier, later = first.run({})["y"], first.run({})["y"]
    np.testing.assert_array_equal([earlier, later], [second.run({})["y"], second.run({})["y"]])
    assert (earlier != later).any()


def test_without_a_seed_every_run_differs():
    model = random_model("uniform", "")
    assert (model.run({})["y"] != model.run({})["y"]).any()


def test_multinomial_draws_by_the_probabilities():
    x = np.array([[1000, -np.inf, 1000 + np.log(3)]], "f4")
    body = "y = tract_onnx_multinomial(x, dtype = 7, sample_size = 20000, seed = 1.5);"
    y = tract_model(body, {"x": x}).flatten().run({"x": x})["y"]
    assert (y.dtype, y.shape) == (np.int64, (1, 20000))
    assert np.bincount(y[0]) / y.size == pytest.approx([0.25, 0, 0.75], abs=0.01)


def test_direct_lookup():
    x = np.array([[0, 2], [-1, 3]], "i4")
    tensors = {"v": np.array([7, 8, 9]), "f": np.array(-5)}
    body = """v = variable(shape = [3], label = 'v'); f = variable(shape = [], label = 'f');
        y = tract_onnx_ml_direct_lookup(x, v, f);"""
    assert_like_tract(body, tensors=tensors, x=x)


@pytest.mark.parametrize(
    ("keys", "items"), [("[7, 9, 7]", [9, 7, 8]), ("['a', 'bb', 'a']", ["bb", "a", "b"])]
)
def test_reverse_lookup(keys, items):
    call = f"y = tract_onnx_ml_reverse_lookup(x, {keys}, fallback = -1);"
    assert_gives(call, np.array([1, 0, -1], "i4"), x=np.array(items))


def bits(number):
    return np.float32(number).view(np.uint32)


def forest(test=5, aggregate="SUM", if_true=1):
    """Two trees; the first tests feature 1 against 0.5, and lets NaN pass."""
    leaves = [[0, bits(1)], [1, bits(2)], [2, bits(-4)], [0, bits(8)], [1, bits(-16)]]
    nodes = [[1, if_true, 2, bits(0.5), test + 256], [0, 2, 0, 0, 0], [2, 3, 0, 0, 0]]
    nodes += [[0, 4, 5, bits(0), 3], [3, 4, 0, 0, 0], [4, 5, 0, 0, 0]]
    tensors = {"trees": [0, 3], "nodes": nodes, "leaves": leaves}
    tensors = {name: np.array(rows, "u4") for name, rows in tensors.items()}
    lines = [f"{n} = variable(shape = {list(t.shape)}, label = '{n}');" for n, t in tensors.items()]
    options = f"max_used_feature = 1, n_classes = 3, aggregate_fn = '{aggregate}'"
    call = f"y = tract_onnx_ml_tree_ensemble_classifier(x, trees, nodes, leaves, {options});"
    return {"body": "\n".join([*lines, call]), "tensors": tensors}


FEATURES = np.array([[-1, 0], [1, 0.5], [-1, 1], [np.nan, np.nan]], "f4")


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MAX", "MIN"])
@pytest.mark.parametrize("test", [1, 2, 3, 4, 5])
def test_tree_ensemble(test, aggregate):
    assert_like_tract(**forest(test, aggregate), x=FEATURES)


def test_a_tree_tests_for_at_least_though_tract_takes_that_for_a_leaf():
    expected = np.array([[8, 0, -4], [1, -14, 0], [9, 2, 0], [1, -14, 0]], "f4")
    assert_gives(**forest(6), expected=expected, x=FEATURES)


@pytest.mark.parametrize(("if_true", "message"), [(0, "form a cycle"), (6, "a node is given as 6")])
def test_a_broken_tree_is_refused(if_true, message):
    assert_refused(**forest(if_true=if_true), message=message, x=FEATURES)


def test_an_operation_needs_its_registry():
    text = tract_model("y = tract_onnx_non_zero(x);", {"x": [2]}).dumps()
    with pytest.raises(nnefkit.Error, match="needs the line 'extension tract_registry tract_onnx"):
        nnefkit.loads(text.replace("extension tract_registry tract_onnx;", "")).flatten()


@pytest.mark.parametrize("interpolator", ["linear", "cubic"])
def test_antialiasing_over_many_items(interpolator):
    arguments = f"interpolator = '{interpolator}', antialias = true"
    body = f"y = tract_onnx_resize(x, [1.0, 0.0625, 1.0], {arguments});"
    assert_like_tract(body, x=floats(2, 48, 3))
