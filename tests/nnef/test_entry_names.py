"""An entry of `graph.quant` reaches no other tensor when generated names are printed."""

import numpy as np
import pytest

import nnefkit
from reference_tools import warned
from support import TRACT, assert_same, floats, model_of, run_in_tract

X = {"x": floats(2, 6)}
SCAN = """s = tract_core_scan(body = 'step', scan = [('x', x, 1, 1)], full = [],
    state = [('state', [[0.0], [0.0]], 'h')], output = [('h', 'full', 1, 1)]);"""
DECAY = "h = x + state * 0.5;"
ROUNDED = "{0} = tract_core_cast(x); r = tract_core_cast({0}, to = 'f32');"


def entry(name):
    settings = "zero_point = 0, scale = 0.25, bits = 8, signed = true, symmetric = false"
    return f'"{name}": zero_point_linear_quantize({settings});\n'


def with_scan(step, body, **options):
    heading = "fragment step(x: tensor<scalar>, state: tensor<scalar>) -> (h: tensor<scalar>)"
    return model_of(f"{SCAN} {body}", X, header=f"{TRACT}\n{heading} {{ {step} }}", **options)


@pytest.mark.parametrize(
    ("step", "body", "name"),
    [
        (DECAY, f"{ROUNDED.format('h_mul')} y = r + s;", "h_mul"),
        (f"{ROUNDED.format('y_mul')} h = r + state;", "y = x + s * 0.3;", "y_mul"),
        (DECAY, "y = x + s * 0.3;", "y_mul"),
        (DECAY, "y = x + s;", "h_mul"),
    ],
    ids=["the graph's entry", "a body's entry", "unused, in the graph", "unused, in a body"],
)
def test_an_intermediate_result_takes_no_entry(step, body, name):
    model = with_scan(step, body, quantization=entry(name))
    for printed in (model.flatten(), nnefkit.Model.from_graph(model.graph)):
        np.testing.assert_array_equal(printed.run(X)["y"], model.run(X)["y"])
    assert not warned(model, "tract")
    assert_same(run_in_tract(model, X), model.run(X))


@pytest.mark.parametrize("step", [DECAY, "y_neg = state * 0.5; h = x + y_neg;"])
def test_an_inlined_submodel_keeps_its_entries_to_itself(tmp_path, step):
    inner = "q = tract_core_cast(x); n = neg(q); y = tract_core_cast(n, to = 'f32');"
    submodel = model_of(inner, X, header=TRACT, quantization=entry("q") + entry("n"))
    with_scan(step, "y = copy(s);").save(tmp_path / "m")
    submodel.save(tmp_path / "m/a/sub")
    text = tmp_path / "m/graph.nnef"
    text.write_text(
        text.read_text().replace("copy(s)", "tract_core_submodel([s], label = 'a/sub')")
    )
    model = nnefkit.load(tmp_path / "m")
    converted = model.to_dialect("tract")
    assert "tract_core_submodel" not in converted.dumps() and not warned(converted, "tract")
    np.testing.assert_array_equal(converted.run(X)["y"], model.run(X)["y"])
    assert_same(run_in_tract(converted, X), model.run(X))


def test_tract_applies_an_entry_in_a_scan_body_as_we_do():
    model = with_scan(
        f"{ROUNDED.format('q')} h = r + state;", "y = copy(s);", quantization=entry("q")
    )
    assert not warned(model, "tract")
    assert_same(run_in_tract(model, X), model.run(X))
