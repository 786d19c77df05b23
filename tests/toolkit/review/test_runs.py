import json

import numpy as np
import pytest

import nnefkit
from nnefkit.arrays.random import random_inputs
from nnefkit.review import diff, run_both
from support import KHRONOS, TRACT, floats, graph_text, invoke

from .stacks import normed, stack

T = "tensor<scalar>"


def model(body, shape=(2, 4), header=KHRONOS, outputs="y", **options):
    return nnefkit.loads(graph_text(body, {"x": shape}, outputs, header), **options)


def names(run):
    return [tensor.new for tensor in run.tensors]


def test_the_figures_of_an_output():
    inputs = {"x": np.float32([[1, 2, 3, 4], [4, -9, 2, 1]])}
    result = diff(model("y = copy(x);"), model("y = abs(x);")).run_both(inputs, tolerance=2)
    (output,) = result.run.outputs
    assert output.distance.relative == pytest.approx(18 / 132**0.5)
    assert (output.cosine, output.top_agreement) == (pytest.approx(-30 / 132), 0.5)
    assert str(result).startswith("outputs agree: relative difference 1.57, tolerance 2\n")
    assert "cosine -0.227273, top item agrees in 50%" in str(result)


@pytest.mark.parametrize(
    "new, status",
    [
        (model("y = x * 1.00001;"), 0),
        (model("y = x * 1.001;"), 1),
        (model("y = select(x > 0.0, x, log(-1.0 + 0.0 * x));"), 1),
        (model("y = select(x > 0.0, x, 1.0 / (0.0 * x));"), 1),
        (model("z = copy(x);", outputs="z"), 1),
        (model("y = copy(x); z = copy(x);", outputs="y, z"), 1),
        (model("y = reshape(x, shape = [1, 2, 4]);"), 1),
        (model("y = copy(x);", shape=(3, 4)), 1),
        (model("y = copy(x);", shape=("S", 4), header=TRACT), 1),
        (model("w = variable(shape = [1], label = 'absent'); y = x * w;"), 2),
    ],
)
def test_the_tolerance_decides_the_exit_status(tmp_path, new, status):
    model("y = copy(x);").save(tmp_path / "old")
    new.save(tmp_path / "new")
    done = invoke("diff --tolerance 1e-4 --format json", tmp_path / "old", tmp_path / "new")
    report = json.loads(done.out, parse_constant=pytest.fail)
    assert (done.status, report["run"]["agree"]) == (status, status == 0)


def test_a_nan_that_goes_away_or_zeros_that_do_not_stay_are_no_agreement():
    for old in ("y = log(x);", "y = 0.0 * x;"):
        assert not diff(model(old), model("y = log(abs(x));")).run_both(tolerance=1).run.agree
    same = diff(model("y = log(x);"), model("y = log(x);")).run_both(tolerance=0)
    assert same.run.agree and "not finite in both models" in str(same).splitlines()[0]


@pytest.mark.parametrize("tolerance", [-1, float("nan"), "1"])
def test_a_tolerance_is_a_number(tolerance):
    with pytest.raises(nnefkit.Error, match="tolerance"):
        diff(stack(), stack()).run_both(tolerance=tolerance)


def test_quantized_outputs_compare_by_what_they_stand_for():
    def quantized(zero_point):
        body = f"y = tract_core_cast(x, to = 'QU8(Z:{zero_point} S:0.05)');"
        return model(body, header=TRACT)

    assert diff(quantized(120), quantized(130)).run_both(tolerance=0).run.agree


@pytest.mark.parametrize("items_per_run", [1, run_both.ITEMS_PER_RUN])
def test_every_tensor_is_measured_and_the_first_past_the_tolerance_named(
    monkeypatch, items_per_run
):
    monkeypatch.setattr(run_both, "ITEMS_PER_RUN", items_per_run)
    scales = {"blocks.0.up.weight": 1.00001, "blocks.2.down.weight": 1.1}
    old, new = stack(), stack(change=lambda label, array: array * scales.get(label, 1))
    inputs = {"x": floats(3, 8)}
    run = diff(old, new).run_both(inputs, tolerance=1e-3).run
    steps = [f"b{n}__{step}" for n in range(4) for step in ("up", "act", "down", "sum")]
    assert names(run) == ["x", *steps, "y"]
    before, after = old.run(inputs, steps), new.run(inputs, steps)
    for tensor in run.tensors[1:-1]:
        a, b = before[tensor.old], after[tensor.new]
        assert tensor.error == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(a), abs=1e-6)
    assert (run.first.new, run.first.layer) == ("b2__down", "blocks.2.down")
    assert diff(old, new).run_both(inputs).run.first.new == "b0__up"


def test_tensors_inside_fragments():
    def nested(k):
        inner = (
            f"fragment inner(a: {T}, k: scalar) -> (r: {T}) {{ p = exp(a); q = p * k; r = -q; }}"
        )
        outer = (
            f"fragment outer(a: {T}, k: scalar) -> (r: {T}) {{ i = inner(a, k = k); r = sin(i); }}"
        )
        return model(
            f"t = outer(x, k = 1.0); y = outer(t, k = {k});", header=KHRONOS + inner + outer
        )

    run = diff(nested(1.0), nested(2.0)).run_both(tolerance=1e-4).run
    assert names(run) == ["x", "t/i/p", "t/i/q", "t/i", "t", "y/i/p", "y/i/q", "y/i", "y"]
    assert run.first.new == "y/i/q"


def test_tensors_inside_scans():
    def looped(op):
        turn = (
            f"fragment turn(h: {T}, p: {T}) -> (r: {T}) {{ s = h + p; g = {op}(s); r = g * 0.5; }}"
        )
        loop = """zero = [[0.0], [0.0]]; y = tract_core_scan(body = "turn", full = [],
            scan = [("p", x, 1, 1)], state = [("h", zero, "r")], output = [("r", "full", 1, 1)]);"""
        return model(loop, (2, "S"), f"{TRACT}\n{turn}")

    run = diff(looped("tanh"), looped("sin")).run_both(symbols={"S": 5}).run
    assert names(run) == ["x", "y/s", "y/g", "y/r", "y"]
    assert run.tensors[2].new_fact == "float32[5, 2, 1]" and run.tensors[2].differs


def test_tensors_inside_submodels(tmp_path):
    for name, k in (("old", 1.0), ("new", 2.0)):
        body = "t = exp(x); y = tract_core_submodel(t, label = 'sub');"
        model(body, header=TRACT).save(tmp_path / name)
        inner = model(f"p = sin(x); q = p * {k}; y = -q;", ("N", 4), TRACT)
        inner.save(tmp_path / name / "sub")
    run = diff(tmp_path / "old", tmp_path / "new").run_both(tolerance=1e-4).run
    assert names(run) == ["x", "t", "y/p", "y/q", "y/y", "y"]
    assert (run.first.new, run.first.layer) == ("y/q", "sub") and "sub" in run.first_place.file


@pytest.mark.parametrize("edit, name", [("u = log(t);", "u"), ("v = log(t); u = abs(v);", "v")])
def test_the_first_new_nan_is_named_even_in_an_added_statement(edit, name):
    old, new = (model(f"t = sin(x); {u} y = exp(u);") for u in ("u = abs(t);", edit))
    result = diff(old, new).run_both()
    assert result.run.first_not_finite.name == name
    assert f"the first new NaN or infinity is in {name}" in str(result)


def test_a_convolution_that_took_in_its_norm_is_not_blamed():
    run = diff(normed(), normed(folded=True)).run_both(tolerance=1e-4).run
    assert run.agree and run.first is None
    assert (names(run), run.in_doubt) == (["x", "out0", "out1", "out2", "y"], 3)


def test_a_scale_that_moved_is_not_blamed_for_a_later_slip():
    old = model("a = x * 2.0; b = -a; c = b * 3.0; d = sin(c); y = elu(d, alpha = 1.0);")
    new = model("a = x * 3.0; b = -a; c = b * 2.0; d = sin(c); y = elu(d, alpha = 2.0);")
    run = diff(old, new).run_both(tolerance=1e-4).run
    assert (run.first.new, names(run)) == ("y", ["x", "c", "d", "y"])


def test_a_step_that_took_in_its_activation_is_not_blamed():
    old = model("a = abs(x); b = a - 1.0; c = relu(b); y = c * 2.0;")
    new = model("a = abs(x); b = max(a - 1.0, 0.0); c = copy(b); y = c * 2.1;")
    assert diff(old, new).run_both(tolerance=0.1).run.first is None


def embedding(table, lookup="ids", count=6):
    body = f"""ids = tract_core_external(shape = [{count}], datum_type = 'i64');
        mask = tract_core_external(shape = [64], datum_type = 'i64');
        table = variable(shape = {list(table.shape)}, label = 'table');
        y = tract_core_gather(table, {lookup}, axis = 0); z = mask;"""
    text = f"version 1.0;{TRACT}\ngraph g(ids, mask) -> (y, z) {{ {body} }}"
    return nnefkit.loads(text, {"table": table})


@pytest.mark.parametrize(
    "lookup, valid",
    [("ids", range(50)), ("unsqueeze(tract_core_cast(ids, to = 'i32'), axes = [0])", range(50))]
    + [("ids + 2", range(48)), ("ids - 1", range(1, 51)), ("ids * 9", range(2))],
)
def test_made_up_indices_cover_their_table(lookup, valid):
    inputs = random_inputs(embedding(floats(50, 4), lookup, count=64).graph)
    assert set(inputs["ids"]) == set(valid) and set(inputs["mask"]) == {0, 1}


@pytest.mark.parametrize("rows", [5000, 4000])
def test_one_changed_row_of_a_large_table_is_looked_up(rows):
    table = floats(5000, 4)
    other = table[:rows].copy()
    other[1234] += 1
    run = diff(embedding(table), embedding(other)).run_both().run
    assert run.outputs[0].distance.changed == 4
