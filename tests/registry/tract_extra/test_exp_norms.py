import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, evaluate, floats, model_of

from ..tract_support import session_in_tract

HEADER = TRACT + "extension tract_registry tract_extra;"


@pytest.mark.parametrize("stateless", ["false", "true"])
@pytest.mark.parametrize(
    ("call", "shape", "state_shape"),
    [
        ("unit_norm(x, s, axis = 1, alpha = 0.6", (2, 3, 4), (2, 4)),
        ("unit_norm(x, s, axis = 0, alpha = 0.9, skip = 4, epsilon = 0.5", (3,), ()),
        ("unit_norm(x, s, axis = 1, alpha = 0.6, complex = true", (2, 3, 2), (2,)),
        (
            "mean_norm(x, s, axis = 2, alpha = 0.7, skip = 1, scaling_factor = 4.0",
            (2, 4, 3),
            (2, 4),
        ),
        ("mean_norm(x, s, axis = 0, alpha = 0.7", (3, 2), (2,)),
    ],
)
def test_a_session_agrees_with_tract(call, shape, state_shape, stateless):
    body = f"y = tract_extra_exp_{call}, stateless = {stateless});"
    model = model_of(body, {"x": shape, "s": state_shape}, header=HEADER).flatten()
    session, peer = model.session(), session_in_tract(model)
    for seed in range(3):
        x, s = floats(*shape, seed=seed), np.full(state_shape, 1 + seed, np.float32)
        assert_same(session.run({"x": x, "s": s}), peer({"x": x, "s": s}))


def test_chunks_of_any_length_join_to_the_whole():
    body = "y = tract_extra_exp_unit_norm(x, [1.0, 2.0], axis = 0, alpha = 0.5, skip = 3);"
    model, x = model_of(body, {"x": ("S", 2)}, header=HEADER), floats(9, 2)
    session = model.session()
    chunks = [session.run({"x": chunk})["y"] for chunk in np.split(x, [2, 2, 5])]
    np.testing.assert_array_equal(np.concatenate(chunks), model.run({"x": x})["y"])


@pytest.mark.parametrize("dtype", ["f2", "f8"])
def test_other_floats_keep_their_type(dtype):
    body = "y = tract_extra_exp_mean_norm(x, 0.0, axis = 0, alpha = 0.5);"
    result = evaluate(body, HEADER, x=np.array([4, 6], dtype))
    np.testing.assert_array_equal(result, np.array([2, 2], dtype), strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("axis = -1", "names axis -1"),
        ("axis = 1", r"a frame's shape, \[2\]"),
        ("axis = 0, skip = -1", "cannot be negative"),
        ("axis = 0, complex = true", "a last axis of 2"),
    ],
)
def test_refusals(arguments, message):
    body = f"y = tract_extra_exp_unit_norm(x, s, alpha = 0.5, {arguments});"
    with pytest.raises(nnefkit.Error, match=message):
        evaluate(body, HEADER, x=floats(2, 3), s=floats(3))


def test_a_frame_cannot_change_its_shape_within_a_session():
    body = "y = tract_extra_exp_mean_norm(x, s, axis = 0, alpha = 0.5);"
    session = model_of(body, {"x": (1, "C"), "s": ("C",)}, header=HEADER).session()
    session.run({"x": floats(1, 1), "s": floats(1)})
    with pytest.raises(nnefkit.Error, match=r"carries a state of \[1\]"):
        session.run({"x": floats(1, 3), "s": floats(3)})
