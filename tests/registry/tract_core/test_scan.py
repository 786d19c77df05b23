import numpy as np
import pytest

import nnefkit
from support import floats

from ..tract_support import assert_session_gives, assert_session_like_tract, tract_model

BODY = """
fragment turn(a: tensor<scalar>, w: tensor<scalar>, h: tensor<scalar>, b: tensor<scalar>,
              c: tensor<scalar>) -> (h2: tensor<scalar>, out: tensor<scalar>, c2: tensor<scalar>)
{
    h2 = tanh(h * w + sum_reduce(a, axes = [0]));
    c2 = c * 0.5 + sum_reduce(b, axes = [1]);
    out = a * h2 + sum_reduce(c2, axes = [0]);
}"""
EVERY_RESULT = "('out', 'full', 0, {step}), ('h2', 'last', 0, 1), ('c2', 'full', 1, {other})"


def scan(step=1, other=1, more="", output=EVERY_RESULT, scanned=None):
    """Two scanned inputs, on different axes, and two states."""
    scanned = f"('a', x, 0, {step}), ('b', z, 1, {other})" if scanned is None else scanned
    body = f"""(y, h, c) = tract_core_scan(body = 'turn', scan = [{scanned}],
        full = [('w', [[0.5, -1.0, 2.0]])],
        state = [('h', [[0.1, 0.2, 0.3]], 'h2'), ('c', [[1.0], [2.0]], 'c2')],
        output = [{output.format(step=step, other=other)}]{more});"""
    return tract_model(body, {"x": ["S", 3], "z": [2, "T"]}, "y, h, c", BODY)


def calls(*lengths):
    return [
        {"x": floats(s, 3, seed=turn), "z": floats(2, t, seed=turn + 9)}
        for turn, (s, t) in enumerate(lengths)
    ]


@pytest.mark.parametrize("more", ["", ", reset_every_turn = true"])
@pytest.mark.parametrize(("step", "other"), [(1, 1), (-1, 1), (-1, -1), (2, 1), (3, -2)])
def test_steps_and_state_across_runs(step, other, more):
    lengths = [(count * abs(step), count * abs(other)) for count in (4, 2, 3)]
    assert_session_like_tract(scan(step, other, more), calls(*lengths))


def test_the_older_outputs_without_a_step():
    model = scan(output="('out', 'full', 0), ('h2', 'last', 0), ('c2', 'full', 1)")
    assert_session_like_tract(model, calls((3, 3)))


def test_a_state_that_the_caller_manages_is_read_at_every_run():
    model, runs = scan(more=", external_state = true"), calls((1, 1), (3, 3), (1, 1))
    assert_session_gives(model, runs, [scan().run(run) for run in runs])


def running_sum(step, more=""):
    """tract leaves the items that these tests look at uninitialised, or misplaces them."""
    fragment = """fragment turn(a: tensor<scalar>, s: tensor<scalar>)
        -> (s2: tensor<scalar>, out: tensor<scalar>)
        { out = a + s; s2 = s + sum_reduce(a, axes = [0]); }"""
    body = f"""(y, last) = tract_core_scan(body = 'turn', scan = [('a', x, 0, {step})], full = [],
        state = [('s', [100.0], 's2')], output = [('out', 'full', 0, {step}), ('s2', 'last', 0, 1)]
        {more});"""
    return tract_model(body, {"x": ["S"]}, "y, last", fragment)


@pytest.mark.parametrize(
    ("step", "more", "runs"),
    [
        (-2, "", [([1, 2, 3, 4], [108, 109, 103, 104], 110)]),
        (2, "", [([1, 2, 3], [101, 102, 106, 103], 106)]),
        (-2, "", [([1, 2, 3], [105, 106, 102, 103], 106)]),
        (1, "", [([], [], 100), ([1], [101], 101), ([], [], 101)]),
        (1, ", skip = 3", [([1, 2], [0, 0], 100), ([3, 4], [0, 104], 104), ([5], [109], 109)]),
        (-1, ", skip = 1", [([1, 2, 3], [103, 102, 0], 103)]),
    ],
    ids=["reverse chunks", "short chunk", "short reverse chunk", "empty", "skip", "reverse skip"],
)
def test_corners(step, more, runs):
    inputs = [{"x": np.array(x, "f4")} for x, _, _ in runs]
    expected = [{"y": np.array(y, "f4"), "last": np.array([last], "f4")} for _, y, last in runs]
    assert_session_gives(running_sum(step, more), inputs, expected)


def test_a_scan_within_a_scan_keeps_its_state_too():
    """tract fails on this model, so a plain loop is the judge."""
    fragments = """
    fragment inner(a: tensor<scalar>, s: tensor<scalar>) -> (t: tensor<scalar>) { t = s * 0.5 + a; }
    fragment outer(row: tensor<scalar>) -> (sums: tensor<scalar>) {
        sums = tract_core_scan(body = 'inner', scan = [('a', row, 1, 1)], full = [],
            state = [('s', [[1.0]], 't')], output = [('t', 'full', 1, 1)]);
    }"""
    body = """y = tract_core_scan(body = 'outer', scan = [('row', x, 0, 1)], full = [], state = [],
        output = [('sums', 'full', 0, 1)]);"""
    model = tract_model(body, {"x": ["S", "T"]}, "y", fragments)
    runs, state, expected = [{"x": floats(3, 4)}, {"x": floats(2, 5)}], 1, []
    for run in runs:
        sums = [state := state * 0.5 + item for item in run["x"].flat]
        expected.append({"y": np.array(sums, "f4").reshape(run["x"].shape)})
    assert_session_gives(model, runs, expected)


def test_a_body_whose_result_changes_its_shape_is_refused():
    fragment = """fragment turn(a: tensor<scalar>) -> (i: tensor<integer>)
        { i = tract_onnx_non_zero(a); }"""
    body = """y = tract_core_scan(body = 'turn', scan = [('a', x, 0, 1)], full = [], state = [],
        output = [('i', 'full', 0, 1)]);"""
    with pytest.raises(nnefkit.Error, match="changes its shape from one step to the next"):
        tract_model(body, {"x": [2, 2]}, "y", fragment).run({"x": [[0, 1], [1, 1]]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 2}, "its inputs take 2 and 4 steps"),
        ({"step": 0}, "step cannot be 0"),
        ({"more": ", skip = -1"}, "'skip' cannot be negative"),
        ({"scanned": "('a', x, 0, 1)"}, "no entry of scan, full or state gives 'b'"),
        ({"scanned": "('a', x, 2, 1), ('b', z, 1, 1)"}, "names axis 2, but the rank is 2"),
        ({"scanned": "('aa', x, 0, 1), ('b', z, 1, 1)"}, "no parameter 'aa'"),
        ({"scanned": "('a', x, 0, 1), ('b', [[[1.0, 2.0]]], 1, 1)"}, "the state 'c' is"),
        ({"output": "('out', 'all', 0, 1)"}, "'full' or 'last', not 'all'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(nnefkit.Error, match=message):
        scan(**options).run(*calls((4, 4)))


def test_a_chunk_far_longer_than_the_input_counts_against_the_limit():
    fragment = """fragment turn(a: tensor<scalar>) -> (s: tensor<scalar>)
        { s = sum_reduce(a, axes = [0]); }"""
    body = """y = tract_core_scan(body = 'turn', scan = [('a', x, 0, 1000000)], full = [],
        state = [], output = [('s', 'full', 0, 1)]);"""
    with nnefkit.limits(run_bytes=100_000), pytest.raises(nnefkit.Error, match="run_bytes"):
        tract_model(body, {"x": [2]}, "y", fragment).run({"x": [1, 2]})


def test_strings_that_grow_from_step_to_step_stay_whole():
    fragment = """fragment turn(a: tensor<scalar>) -> (s: tensor<string>)
        { s = tract_core_cast(a, to = 'string'); }"""
    body = """y = tract_core_scan(body = 'turn', scan = [('a', x, 0, 1)], full = [], state = [],
        output = [('s', 'full', 0, 1)]);"""
    result = tract_model(body, {"x": [2]}, "y", fragment).run({"x": [1, 234.5]})
    assert result["y"].tolist() == ["1", "234.5"]
