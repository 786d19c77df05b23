"""What a caller can count on, whatever the plan does inside."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnefkit
from nnefkit.interpreter.kernels import memory
from nnefkit.interpreter.runner import MOST_PLANS, Runner
from plans import HEADER, assert_as_reference, model_with, steps_of
from support import assert_same, floats

SYMBOLIC = f"{HEADER}\nextension tract_symbol S;"
CELL = """
fragment cell(x: tensor<scalar>, h: tensor<scalar>, w: tensor<scalar>) -> (next: tensor<scalar>)
{ next = tanh(%s); }
"""


def residual_block():
    body = "a = relu(conv(x, w)); b = sigmoid(conv(a, w) + a); y = softmax(b * 2.0);"
    return model_with(body, {"x": (1, 32, 20, 20)}, {"w": floats(32, 32, 3, 3) / 17})


def test_a_later_run_leaves_earlier_results_alone():
    runner, x = residual_block().runner(), floats(1, 32, 20, 20)
    with np.errstate(all="ignore"):
        (first,) = runner.run_arrays([x], {})
        corner, kept = first[0, :2], first[0, :2].copy()
        del first
        for _ in range(3):
            runner.run_arrays([-x], {})
    np.testing.assert_array_equal(corner, kept)


def test_results_are_the_callers_own():
    x, w = floats(80, 80), floats(80, 80, seed=1)
    model = model_with(
        "a = copy(x); b = copy(w); c = exp(x); d = copy(c);", {"x": x}, {"w": w}, "a, b, c, d"
    )
    results = model.run({"x": x})
    for name in "abc":
        assert results[name].flags.c_contiguous
        results[name][...] = 0
    expected = {"a": floats(80, 80), "b": w, "c": np.exp(x), "d": np.exp(x)}
    assert_same(model.run({"x": x}), expected)
    assert_same({"d": results["d"]}, {"d": expected["d"]})


@pytest.mark.parametrize(
    "view",
    [
        "transpose(a, axes = [1, 0])",
        "reshape(a, shape = [1, 80, 80])",
        "slice(a, axes = [0], begin = [1], end = [80])",
        "tract_core_broadcast(a, shape = [2, 80, 80])",
    ],
)
def test_a_tensor_is_not_overwritten_while_a_view_of_it_lives(view):
    inputs = {"x": floats(80, 80)}
    for body in ("y = a * 2.0; z = v + 1.0;", "z = v + 1.0; y = a * 2.0;"):
        model = model_with(f"a = exp(x); v = {view}; {body}", inputs, outputs="y, z")
        assert_as_reference(model, inputs)


def test_strings_may_come_as_objects():
    words = np.array(["a", "bc"])
    model = model_with("y = copy(x);", {"x": words})
    np.testing.assert_array_equal(model.run({"x": words.astype(object)})["y"], words, strict=True)


def test_threads_share_a_model():
    model, inputs = residual_block(), [{"x": floats(1, 32, 20, 20, seed=i)} for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.run, inputs))
    for given, result in zip(inputs, results, strict=True):
        assert_same(result, model.run(given))


def test_memory_is_lent_again_only_once_no_view_is_left():
    array = memory.empty((100, 100))
    address, view = array.ctypes.data, array.T[3:]
    del array
    other = memory.empty((100, 100))
    assert not np.may_share_memory(other, view)
    del view
    assert memory.empty((100, 100)).ctypes.data == address


def test_plans_share_equal_weights_only():
    weights = floats(200, 200)
    other = weights.copy()
    other[0, 1] += 1
    kept = memory.packed(weights)
    assert memory.packed(weights) is kept
    np.testing.assert_array_equal(memory.packed(other), other)


def test_plans_are_kept_but_not_without_bound():
    runner = model_with("y = exp(x);", {"x": ("S",)}, header=SYMBOLIC).runner()
    first = runner.plan(((1,),))
    assert runner.plan(((1,),)) is first
    for length in range(MOST_PLANS):
        runner.plan(((2 + length,),))
    assert runner.plan(((1,),)) is not first


def test_constants_and_shape_arithmetic_leave_no_step():
    body = "n = tract_core_shape_of(exp(x)); y = x * exp(w) + tract_core_cast(n, to = 'f32');"
    model = model_with(body, {"x": (5,)}, {"w": floats(1)})
    assert steps_of(model, {"x": floats(5)}) == ["mul", "add"]


@pytest.mark.parametrize("reference", [False, True])
def test_an_error_names_its_statement(reference):
    inputs = {"x": floats(4), "i": np.array([9])}
    model = model_with("a = exp(x);\nb = tract_core_gather(a, i, axis = 0);\ny = exp(b);", inputs)
    with pytest.raises(nnefkit.Error, match="index 9") as caught:
        Runner(model.graph, reference).run(inputs)
    span = caught.value.diagnostic.span
    assert model.dumps()[span.start : span.end].startswith("tract_core_gather")


def test_the_memory_limit_holds_for_a_model_that_has_run():
    model, inputs = residual_block(), {"x": floats(1, 32, 20, 20)}
    model.run(inputs)
    for most in (10_000, 300_000):  # for the tensors, then for the windows
        with nnefkit.limits(run_bytes=most), pytest.raises(nnefkit.Error, match="run_bytes"):
            model.run(inputs)


def test_windows_that_would_pass_the_memory_limit_are_refused_at_their_statement():
    inputs = {"x": floats(1, 1, 1024, 1024)}
    model = model_with("y = conv(x, w);", inputs, {"w": floats(1, 1, 300, 300)})
    with pytest.raises(nnefkit.Error, match="run_bytes") as caught:
        model.run(inputs)
    assert caught.value.diagnostic.span.text.startswith("conv")


def test_plans_for_other_shapes_do_not_multiply_derived_weights():
    weights = {"w": floats(500, 500).astype("f2"), "f": floats(100, 100, 5)}
    body = """wide = unsqueeze(tract_core_cast(w, to = 'f32') * 0.1, axes = [0]);
        y = matmul(conv(x, f * 0.5) * 2.0, wide);"""
    runner = model_with(body, {"x": ("S", 100, 500)}, weights, header=SYMBOLIC).runner()
    runner.plan(((1, 100, 500),))
    tracemalloc.start()
    try:
        runner.plan(((2, 100, 500),))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < weights["f"].nbytes / 2


def test_progress_and_profile_count_the_steps():
    model, inputs, calls = residual_block(), {"x": floats(1, 32, 20, 20)}, []
    expected = model.runner().run(inputs, progress=lambda *call: calls.append(call))
    assert calls == [(done, 5) for done in range(1, 6)]
    profile = model.runner().profile(inputs)
    assert_same(profile.outputs, expected)
    steps = {row.name: row.steps for row in profile.by_operation}
    assert steps == {"conv": 2, "sigmoid": 1, "mul": 1, "softmax": 1}
    assert {row.name: row.steps for row in profile.by_statement} == {"a": 1, "b": 2, "y": 2}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("cell", "state", "depth"),
    [
        ("matmul(squeeze(x, axes = [1]), w) + h", (2, 3), 4),
        ("matmul(x, unsqueeze(w, axes = [0])) + h", (2, 1, 3), 4),
        ("matmul(concat([h, squeeze(x, axes = [1]), h], axis = 1), w)", (2, 3), 10),
        ("tract_core_einsum([x, w], expr = 'btk,kn->bn', acc = 'f32') + h", (2, 3), 4),
    ],
)
def test_a_scans_input_product_leaves_the_loop(cell, state, depth, step):
    body = f"""y = tract_core_scan(body = 'cell', scan = [('x', x, 1, {step})], full = [('w', w)],
        state = [('h', h, 'next')], output = [('next', 'full', 0, {step})], skip = 2);"""
    weights = {"w": floats(depth, 3), "h": floats(*state)}
    model = model_with(body, {"x": (2, "S", 4)}, weights, header=SYMBOLIC + CELL % cell)
    assert "matmul" in steps_of(model, {"x": floats(2, 9, 4)})
    session, reference, state = model.session(), Runner(model.graph, reference=True), {}
    for length in (9, 1, 6):
        inputs = {"x": floats(2, length, 4, seed=length)}
        assert_same(session.run(inputs), reference.run(inputs, state))
