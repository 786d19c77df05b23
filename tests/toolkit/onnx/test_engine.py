import os
import pickle
import sys

import numpy as np
import onnxruntime
import pytest

import nnefkit
from support import TRACT, assert_same, floats, invoke, model_of

CPU = "CPUExecutionProvider"
X = {"x": floats(4, 3)}


@pytest.fixture
def model():
    return model_of("h = x * 2.0; y = softmax(h);", {"x": ["S", 3]}, header=TRACT)


@pytest.fixture
def sessions(monkeypatch):
    opened, original = [], onnxruntime.InferenceSession

    def recording(*arguments, **options):
        opened.append(original(*arguments, **options))
        return opened[-1]

    monkeypatch.setattr(onnxruntime, "InferenceSession", recording)
    return opened


def test_one_session_serves_every_length_on_the_cores_that_the_process_has(model, sessions):
    for x in (floats(4, 3), floats(3, 9).T, [[1, 2, 3]]):
        assert_same(model.run({"x": x}, engine="onnxruntime"), model.run({"x": x}))
    (session,) = sessions
    assert session.get_session_options().intra_op_num_threads == len(os.sched_getaffinity(0))
    assert_same(pickle.loads(pickle.dumps(model)).run(X, engine="onnxruntime"), model.run(X))


def test_inner_tensors(model):
    assert_same(model.run(X, ["h", "x"], engine="onnxruntime"), {"h": X["x"] * 2, **X})


def test_an_export_that_needs_numbers_gets_them_from_the_inputs():
    model = model_of("y = argmax_pool(x, size = [2, 1]);", {"x": ["S", 3]}, header=TRACT)
    assert_same(model.run(X, engine="onnxruntime"), model.run(X))


@pytest.mark.parametrize("providers", [[CPU], CPU, [(CPU, {"use_arena": "0"})]])
def test_providers_pass_through(model, sessions, providers):
    for _ in range(2):
        assert_same(model.run(X, engine="onnxruntime", providers=providers), model.run(X))
    assert [session.get_providers() for session in sessions] == [[CPU]]


def test_a_provider_that_is_not_there_is_no_silent_run_on_the_processor(model):
    with pytest.raises(nnefkit.Error, match=f"no provider 'Abacus' here; it has .*{CPU}"):
        model.run(X, engine="onnxruntime", providers=["Abacus"])
    with pytest.raises(nnefkit.Error, match="only the engine 'onnxruntime' has providers"):
        model.run(X, providers=[CPU])


def test_bad_inputs_and_failures_are_errors():
    model = model_of("y = gather(x, i);", {"x": floats(3), "i": np.int32([0])})
    with pytest.raises(nnefkit.Error, match="must have the shape"):
        model.run({"x": floats(4), "i": [0]}, engine="onnxruntime")
    with pytest.raises(nnefkit.Error, match="onnxruntime failed in the run.*out of data bounds"):
        model.run({"x": floats(3), "i": [5]}, engine="onnxruntime")


def test_without_the_extra_it_says_what_to_install(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(nnefkit.Error, match=r"pip install 'nnefkit\[onnx\]'"):
        model.run(X, engine="onnxruntime")


def test_the_command(model, tmp_path, sessions):
    model.save(tmp_path / "m")
    np.savez(tmp_path / "x.npz", **X)
    np.savez(tmp_path / "y.npz", **model.run(X))
    line = f"run --engine onnxruntime --provider {CPU} --inputs {tmp_path}/x.npz --expect"
    assert invoke(line, tmp_path / "y.npz", tmp_path / "m").status == 0 and len(sessions) == 1
