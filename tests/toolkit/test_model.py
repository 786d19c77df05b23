import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import nnefkit
from support import ROOT, TRACT, assert_same, floats, model_of

BODY = "w = variable<scalar>(shape = [8, 4, 3], label = 'w'); c = conv(x, w); y = relu(c);"
SYMBOLS = f"{TRACT}\nextension tract_symbol S;"


@pytest.fixture
def model():
    return model_of(BODY, {"x": [1, 4, "S"]}, header=SYMBOLS, tensors={"w": floats(8, 4, 3)})


@pytest.mark.parametrize("target", ["model", "model.tgz"])
def test_a_pickle_needs_no_file(tmp_path, model, target):
    model.save(tmp_path / "here" / target)
    loaded, inputs = nnefkit.load(tmp_path / "here" / target), {"x": floats(1, 4, 9)}
    expected, pickled = loaded.run(inputs), pickle.dumps(loaded)
    (tmp_path / "here").rename(tmp_path / "gone")
    assert_same(pickle.loads(pickled).run(inputs), expected)


def test_a_pickle_keeps_a_chosen_dialect():
    assert (
        pickle.loads(pickle.dumps(model_of("y = neg(x);", {"x": [1]}, dialect="tract"))).dialect
        == "tract"
    )


def test_models_and_errors_cross_processes(model):
    inputs = {"x": floats(1, 4, 9)}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(pool.submit(model.run, inputs).result(), model.run(inputs))
        with pytest.raises(nnefkit.Error, match="did you mean 'relu'") as caught:
            pool.submit(model_of("y = rleu(x);", {"x": [1]}).run, {"x": [1]}).result()
    assert (caught.value.code, caught.value.line) == ("unknown-operation", 6)


def test_threads_share_a_model(model):
    inputs = [{"x": floats(1, 4, 2000 + index % 3, seed=index)} for index in range(48)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.run, inputs))
    for given, result in zip(inputs, results, strict=True):
        assert_same(result, model.run(given, reference=True))


def test_a_session_can_be_copied_pickled_and_reset():
    model, inputs = nnefkit.load(ROOT / "examples/front_end"), {"spectrum": floats(5, 4, 2)}
    session = model.session()
    first = session.run(inputs)
    twins = [copy.copy(session), copy.deepcopy(session), pickle.loads(pickle.dumps(session))]
    second = session.run(inputs)
    assert not np.allclose(first["band_levels"], second["band_levels"])
    for twin in twins:
        assert_same(twin.run(inputs), second)
    session.reset()
    assert_same(session.run(inputs), first)


def test_neither_side_can_change_the_others_arrays():
    weight, x = np.float32([1, 2]), np.float32([3, 4])
    body = "w = variable<scalar>(shape = [2], label = 'w'); y = copy(x);"
    model = model_of(body, {"x": [2]}, "y, w", tensors={"w": weight})
    weight[:] = 0
    for result in model.run({"x": x}).values():
        result[:] = -1
    assert x.tolist() == [3, 4] and model.run({"x": x})["w"].tolist() == [1, 2]


@pytest.mark.parametrize(
    "form", [np.float64, np.asfortranarray, np.ndarray.tolist, lambda a: a.astype(">f4")]
)
def test_inputs_in_other_forms_give_the_same(model, form):
    x = floats(1, 4, 9)
    result = model.run({"x": form(x)})
    assert result["y"].dtype == np.float32
    assert_same(result, model.run({"x": x}))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "'count' .* is missing"),
        ({"cuont": [1, 2]}, "did you mean 'count'"),
        ({"count": [1, 2, 3]}, r"shape \[2\], but has \[3\]"),
        ({"count": [1.5, 2]}, "1.5"),
        ({"count": [2**40, 2]}, "cannot hold"),
        ({"count": ["a", "b"]}, "must be int32"),
        ({"count": [[1], 2]}, "not an array"),
        ([1, 2], "dictionary"),
    ],
)
def test_wrong_inputs_say_what_was_expected(inputs, message):
    with pytest.raises(nnefkit.Error, match=message):
        model_of("y = copy(count);", {"count": np.zeros(2, np.int32)}).run(inputs)


def test_any_inner_tensor_can_be_returned(model):
    results = model.run({"x": floats(1, 4, 9)}, outputs=["c", "y"])
    assert results["c"].min() < 0
    np.testing.assert_array_equal(results["y"], np.maximum(results["c"], 0))


def test_a_faulty_model_still_loads_and_saves(tmp_path):
    model = model_of("w = variable<scalar>(shape = [1], label = 'w'); y = mystery(w);", {})
    model.save(tmp_path / "copy")
    assert nnefkit.load(tmp_path / "copy").dumps() == model.dumps()
    with pytest.raises(nnefkit.Error, match="mystery"):
        model.flatten()


def test_unmarked_text_for_tract_is_told_its_remedy():
    body = "w = [1.0, 2.0]; y = add(x, w);"
    with pytest.raises(nnefkit.Error, match="--dialect tract"):
        model_of(body, {"x": [2]}).flatten()
    assert model_of(body, {"x": [2]}, dialect="tract").run({"x": [1, 1]})["y"].tolist() == [2, 3]


def test_every_public_name_resolves():
    assert all(getattr(nnefkit, name).__name__ == name for name in nnefkit.__all__)
