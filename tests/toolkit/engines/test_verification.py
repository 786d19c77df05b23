"""`--verify` and the engines, against the real runtimes."""

import numpy as np
import pytest

import nnefkit
from nnefkit.engines import engine_named
from nnefkit.engines.tolerance import Tolerance
from nnefkit.engines.verification import verify
from support import TRACT, assert_same, floats, invoke, model_of

X = {"x": floats(1, 2, 8)}
ELU = "a = tanh(x); b = elu(a, alpha = 0.5); y = b * 2.0;"


@pytest.mark.parametrize("engine", ["tract", "khronos", "onnxruntime"])
def test_an_engine_gets_the_model_converted(engine):
    model = model_of(ELU, {"x": [1, 2, "S"]}, header=TRACT)
    assert_same(model.run(X, ["b", "y"], engine=engine), model.run(X, ["b", "y"]))


def test_the_first_tensor_that_differs_is_named():
    model = model_of(ELU, X, header=TRACT)  # unconverted, so tract ignores the alpha
    with pytest.raises(nnefkit.Error, match="'b' is the first tensor that differs in tract"):
        verify(model.graph, model.text, model.graph, engine_named("tract"))


def test_a_difference_writes_nothing(tmp_path):
    model_of(ELU, X, header=TRACT).save(source := tmp_path / "source")
    done = invoke("convert --verify", source, target := tmp_path / "target")
    assert done.status == 1 and "differs in tract" in done.err and not target.exists()
    done = invoke("convert --verify --to tract", source, target)
    assert done.status == 0 and "Verified in tract" in done.out and target.exists()


def test_what_the_runtime_lacks_is_said(tmp_path):
    body = "i = argmax_pool(x, size = [1, 1, 2]); y = tanh(x);"
    model_of(body, X, "i, y").save(tmp_path / "source")
    done = invoke("convert --verify --to khronos", tmp_path / "source", tmp_path / "target")
    assert done.status == 0 and "'i' could not be checked" in done.out and "y matches" in done.out


def test_float16_is_judged_by_the_norm_and_by_the_largest_item():
    expected = np.concatenate([np.ones(40_000, np.float32), np.full(60_000, 1e-3, np.float32)])
    by_norm, by_items = Tolerance(0.02, by_norm=True), Tolerance(0.02)
    assert by_norm.compare(expected + 0.005, expected).agrees
    assert not by_items.compare(expected + 0.005, expected).agrees
    assert not by_norm.compare(expected + 0.019, expected).agrees
    for wrong in (0.1, np.nan):
        assert not by_norm.compare(np.append(expected[:-1], wrong), expected).agrees
