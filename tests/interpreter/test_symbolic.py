"""One plan serves all values of a model's symbols, and gives way where its assumptions fail."""

import gc
import tracemalloc

import numpy as np
import pytest

import nnefkit
from nnefkit.interpreter.planner import Planner
from nnefkit.interpreter.runner import MOST_PLANS, Runner
from plans import HEADER, assert_as_reference, model_with, steps_of
from support import floats

SYMBOLIC = f"{HEADER}\nextension tract_symbol S;\nextension tract_symbol T;"
SDPA = "datum_type = 'f32', acc_datum_type = 'f32'"
CELL = """
fragment cell(x: tensor<scalar>, h: tensor<scalar>, w: tensor<scalar>) -> (next: tensor<scalar>)
{ next = tanh(matmul(concat([squeeze(x, axes = [1]), h], axis = 1), w)); }
"""
SCAN = """tract_core_scan(body = 'cell', scan = [('x', x, 1, 1)], full = [('w', w)], skip = %d,
    state = [('h', squeeze(max_reduce(x, axes = [1]), axes = [1]), 'next')],
    output = [('next', 'full', 1, 1)])"""


@pytest.fixture
def plans_made(monkeypatch):
    """The graphs that the fast engine plans for known shapes."""
    made, plan = [], Planner.plan

    def counted(planner, graph):
        made.extend([] if planner.reference else [graph])
        return plan(planner, graph)

    monkeypatch.setattr(Planner, "plan", counted)
    return made


@pytest.mark.parametrize(
    ("body", "filter", "step"),
    [
        ("relu(conv(x, w, stride = [2]) * 3.0)", (5, 16, 3), "conv"),
        ("matmul(transpose(x, axes = [0, 2, 1]), w)", (1, 16, 4200), "matmul"),
        ("tract_core_einsum([x, w], expr = 'bks,kn->sbn', acc = 'f32')", (16, 9), "matmul"),
        (f"tract_transformers_sdpa(t, t, t, {SDPA}, is_causal = true)", (1,), "attention"),
        ("matmul(softmax(matmul(t, x) / 3.0, axes = [2]), t)", (1,), "attention"),
        ("softmax(x, axes = [2]) + mean_reduce(x * x, axes = [0, 2])", (1,), "sum_of_squares"),
        (
            "silu(max_pool(x, size = [1, 1, 3], stride = [1, 1, 2], border = 'ignore'))",
            (1,),
            "silu",
        ),
        (
            "slice(w, axes = [0], begin = [0], end = [S]) * sum_reduce(x, axes = [0, 2])",
            (9,),
            "mul",
        ),
        ("x / tract_core_cast(tract_core_shape_of(x)[2], to = 'f32')", (1,), "div"),
    ],
)
def test_new_lengths_need_no_new_plan(body, filter, step, plans_made):
    body = f"t = transpose(x, axes = [0, 2, 1]); y = {body};"
    model = model_with(body, {"x": ("S", 16, "T")}, {"w": floats(*filter) / 4}, header=SYMBOLIC)
    for batch, length in [(1, 1), (2, 3), (1, 40), (3, 400), (1, 7)]:
        inputs = {"x": floats(batch, 16, length, seed=length)}
        assert_as_reference(model, inputs)
        assert step in steps_of(model, inputs)
    assert not plans_made


@pytest.mark.parametrize("skip", [0, 3])
def test_a_scan_takes_any_batch_and_length(skip, plans_made):
    weights, header = {"w": floats(8, 4)}, SYMBOLIC + CELL
    model = model_with(f"y = {SCAN % skip};", {"x": ("S", "T", 4)}, weights, header=header)
    for batch, length in [(1, 1), (2, 3), (5, 40), (1, 7)]:
        assert_as_reference(model, {"x": floats(batch, length, 4)})
    assert skip or not plans_made


def test_a_growing_cache_needs_one_more_plan_while_it_is_empty(plans_made):
    body = "k = concat([past, x], axis = 0); y = softmax(matmul(x, k, transposeB = true));"
    model = model_with(body, {"x": (1, 8), "past": ("S", 8)}, header=SYMBOLIC)
    for length in range(20):
        assert_as_reference(model, {"x": floats(1, 8), "past": floats(length, 8, seed=1)})
    assert len(plans_made) == 1


@pytest.mark.parametrize(
    ("body", "fitting", "misfit"),
    [
        ("a + b", [(4, 4), (1, 5), (5, 1)], (2, 3)),
        ("tract_core_einsum([a, b], expr = 'k,k->', acc = 'f32')", [(4, 4), (1, 5)], (2, 3)),
        ("a + slice(w, axes = [0], begin = [0], end = [S])", [(6, 1), (2, 1)], (7, 1)),
        ("reshape(a, shape = [-1, 2]) * 2.0", [(6, 1)], (5, 1)),
        (
            "conv(unsqueeze(a, axes = [0, 1]), reshape(w, shape = [1, 1, 6]), padding = [(0, 0)])",
            [(6, 1), (9, 1)],
            (4, 1),
        ),
        ("exp(b)", [(1, 20)], (1, 21)),
    ],
)
def test_lengths_that_do_not_fit_get_the_reference_engines_error(body, fitting, misfit):
    header = f"{SYMBOLIC}\nextension tract_assert T <= 20;"
    model = model_with(f"y = {body};", {"a": ("S",), "b": ("T",)}, {"w": floats(6)}, header=header)
    for a, b in fitting:
        assert_as_reference(model, {"a": floats(a), "b": floats(b, seed=1)})
    messages = []
    for reference in (False, True):
        with pytest.raises(nnefkit.Error) as caught:
            Runner(model.graph, reference).run({"a": floats(misfit[0]), "b": floats(misfit[1])})
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_the_memory_limit_holds_for_each_length():
    model = model_with("y = exp(x) + x;", {"x": ("S",)}, header=SYMBOLIC)
    with nnefkit.limits(run_bytes=10_000):
        model.run({"x": floats(1000)})
        with pytest.raises(nnefkit.Error, match="run_bytes"):
            model.run({"x": floats(2000)})


def test_a_result_does_not_depend_on_the_lengths_that_came_before():
    def model():
        body = "y = softmax(matmul(x, w), axes = [1]);"
        return model_with(body, {"x": ("S", 300)}, {"w": floats(300, 300)}, header=SYMBOLIC)

    used, inputs = model(), {"x": floats(20, 300)}
    for length in (1, 5, 300):
        used.run({"x": floats(length, 300)})
    np.testing.assert_array_equal(used.run(inputs)["y"], model().run(inputs)["y"])


def test_lengths_leave_nothing_behind():
    body = "y = relu(matmul(x, w)) + sum_reduce(x, axes = [1]);"
    model = model_with(body, {"x": ("S", 8)}, {"w": floats(8, 8)}, header=SYMBOLIC)
    runner, kept = model.runner(), []
    tracemalloc.start()
    try:
        for start in (1000, 1000 + 2 * MOST_PLANS):
            for length in range(start, start + 2 * MOST_PLANS):
                runner.plan(((length, 8),))
            gc.collect()
            kept.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert kept[1] < 1.1 * kept[0]
