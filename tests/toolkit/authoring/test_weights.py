import json
import struct

import numpy as np
import pytest
from safetensors.numpy import save_file

import nnefkit
from support import KHRONOS, TRACT, floats, invoke, model_of

LAYER = f"""{KHRONOS}
fragment layer(x: tensor<scalar>, name: string) -> (y: tensor<scalar>)
{{
    w = variable<scalar>(shape = [64, 64], label = name + '.weight');
    b = variable<scalar>(shape = [1, 64], label = name + '.bias');
    y = linear(x, w, b);
}}"""
STATE = {"a.weight": floats(64, 64), "a.bias": floats(64), "b.weight": floats(64, 64, seed=1)}
STATE["b.bias"] = floats(64, seed=1)
X = {"x": floats(8, 64, seed=2)}


@pytest.fixture
def draft():
    return model_of("a = layer(x, name = 'a'); y = layer(a, name = 'b');", X, header=LAYER)


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz"])
def test_variables_in_fragments_are_filled_by_label(draft, tmp_path, name):
    state = STATE | {"bn.num_batches_tracked": np.array(7)}
    save_file(state, tmp_path / "w.safetensors")
    np.savez(tmp_path / "w.npz", **state)
    model = draft.with_weights(tmp_path / name)
    hidden = X["x"] @ STATE["a.weight"].T + STATE["a.bias"]
    wanted = hidden @ STATE["b.weight"].T + STATE["b.bias"]
    np.testing.assert_allclose(model.run(X)["y"], wanted, atol=1e-3)
    assert model.dumps() == draft.dumps()
    assert (list(model.weights), dict(draft.weights)) == (list(STATE), {})
    np.testing.assert_array_equal(model.weights["a.bias"], STATE["a.bias"][None], strict=True)


def test_every_mismatch_is_listed_at_once(draft):
    state = {"module.a.weight": STATE["a.weight"], "a.bais": STATE["a.bias"]}
    with pytest.raises(nnefkit.Error, match="2 missing, 2 unused, 2 unfit") as caught:
        draft.with_weights(state | {"b.weight": floats(32, 128), "b.bias": floats(8, 8)})
    for line in [
        "'b.weight' is declared as [64, 64], but is [32, 128]",
        "missing: 'a.weight'; the weights have 'module.a.weight'",
        "missing: 'a.bias'; the weights have 'a.bais'",
        "unused: 'a.bais'; the model has 'a.bias'",
    ]:
        assert line in str(caught.value)


def test_some_weights_of_a_whole_model_can_be_replaced(draft):
    model = draft.with_weights(STATE)
    changed = model.with_weights({"a.bias": np.zeros(64), "extra": [1]}, strict=False)
    assert not changed.weights["a.bias"].any()
    np.testing.assert_array_equal(changed.weights["b.weight"], STATE["b.weight"])


def test_bfloat16_is_widened(tmp_path):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [3], "data_offsets": [0, 6]}}).encode()
    items = struct.pack("<3H", 0x3F80, 0xC020, 0x7F00)
    (tmp_path / "w.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + items)
    model = model_of("y = variable(shape = [1, 3], label = 'w');", {})
    filled = model.with_weights(tmp_path / "w.safetensors")
    assert filled.weights["w"].tolist() == [[1.0, -2.5, 2.0**127]]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("w.safetensors", b"\x10" + bytes(9), "cannot be read"),
        ("w.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("w.pt", b"PK\x03\x04", "no pickles"),
    ],
)
def test_a_file_that_holds_no_weights_is_named(draft, tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(nnefkit.Error, match=f"{name}.*{words}"):
        draft.with_weights(tmp_path / name)


def test_random_weights_are_seeded_and_keep_the_size_of_values(draft):
    one, again, other = (draft.with_random_weights(seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(one.weights["a.weight"], again.weights["a.weight"])
    assert not np.array_equal(one.weights["a.weight"], other.weights["a.weight"])
    assert not np.array_equal(one.weights["a.weight"], one.weights["b.weight"])
    assert 0.8 < one.run(X)["y"].std() < 1.25


@pytest.mark.parametrize(
    "use", ["batch_normalization(x, 0.0, v, 0.0, 1.0, epsilon = 0.0)", "x * rsqrt(v + 1e-5)"]
)
def test_a_random_variance_is_positive(use):
    body = f"w = variable(shape = [64], label = 'w'); v = unsqueeze(w, axes = [0]); y = {use};"
    assert model_of(body, X, header=KHRONOS).with_random_weights().weights["w"].min() > 0


def test_the_epsilon_of_an_export_is_filled_or_kept():
    body = "e = variable(shape = [], label = 'e'); y = l2_normalization(x, [1], epsilon = e);"
    model = model_of(body, X, header=TRACT).with_weights({"e": 1e-5})
    assert model.with_random_weights().weights["e"] == np.float32(1e-5)


def test_edits_reach_variables_in_fragments(draft):
    model = draft.with_weights(STATE)
    edited = model.edit().replace_weight("b.bias", np.ones((1, 64))).finish()
    assert edited.weights["b.bias"].min() == 1
    head = model.edit().set_outputs("a").finish()
    assert sorted(head.text.files.blobs) == ["a.bias.dat", "a.weight.dat", "graph.nnef"]


def test_commands_take_weights(draft, tmp_path):
    draft.save(tmp_path / "draft")
    assert "NaN" not in invoke("run --random --weights random", tmp_path / "draft").out
    np.savez(tmp_path / "w.npz", **STATE)
    paths = [tmp_path / name for name in ("w.npz", "draft", "whole")]
    assert invoke("convert --shape x=2,64 --weights", *paths).status == 0
    assert nnefkit.check(tmp_path / "whole") == []
