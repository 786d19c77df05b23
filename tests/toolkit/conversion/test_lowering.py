"""The rewrite "lower"."""

import pytest

from standard_graphs import standard_graph
from support import TRACT, assert_same, floats, model_of


def compounds(model):
    return [node.op.name for node in model.graph.all_nodes() if node.op.implements("expand")]


@pytest.mark.parametrize("dialect", ["khronos", "tract"])
@pytest.mark.parametrize("seed", range(20))
def test_no_compound_is_left_and_the_numbers_hold(seed, dialect):
    model, inputs = standard_graph(seed, dialect)
    lowered = model.rewrite("lower")
    assert not compounds(lowered) and lowered.dialect == dialect
    assert_same(lowered.run(inputs), model.run(inputs), atol=1e-4)


def test_only_compounds_change_and_their_registry_goes():
    header = "extension tract_registry nnefkit_activations;"
    lowered = model_of("a = neg( x );  # kept\n    y = softsign(a);", {"x": [2]}, header=header)
    lowered = lowered.rewrite("lower")
    assert "a = neg( x );  # kept" in lowered.dumps() and "nnefkit" not in lowered.dumps()
    assert [(outcome.name, outcome.line) for outcome in lowered.report] == [("y", 7)]


def test_a_scans_body_is_lowered_too():
    step = "fragment step(a: tensor<scalar>) -> (t: tensor<scalar>) { t = selu(a); }"
    body = """y = tract_core_scan(body = 'step', scan = [('a', x, 0, 1)], full = [], state = [],
        output = [('t', 'full', 0, 1)]);"""
    inputs = {"x": floats(3, 2)}
    model = model_of(body, inputs, header=f"{TRACT}\n{step}")
    assert not compounds(model.rewrite("lower"))
    assert_same(model.rewrite("lower").run(inputs), model.run(inputs))
