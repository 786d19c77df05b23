"""What users build on: their own rules, graphs without text, and the traits of operations."""

import pickle
import sys

import numpy as np
import pytest

import nnefkit
from nnefkit.costs import costs
from nnefkit.nnef import patterns
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.rewriting import Declined, Rule
from nnefkit.registry.catalogue import Catalogue
from nnefkit.registry.standard.binary import ADD, MUL
from standard_graphs import standard_graph
from support import ROOT, assert_same

TEXT = """version 1.0;
graph g(x) -> (z)
{
    x = external(shape = [2]);  # stays
    n = neg(x);
    y = neg(n);
    z = sqr(y);
}
"""
TWICE = patterns.op("neg", patterns.op("neg", "x", one_reader=True))


def cancel(g, node):
    found = patterns.match(g, TWICE, node.output)
    return found and found["x"]


@pytest.mark.parametrize("repeat", [False, True])
@pytest.mark.parametrize(
    "replace",
    [
        lambda g, node: g.apply(MUL, *node.operands * 2),
        lambda g, node: g.apply(MUL, *g.operands(node) * 2),
    ],
)
def test_a_rule_may_read_its_operands_either_way(replace, repeat):
    rules = [Rule("cancel", ("neg",), cancel), Rule("multiply", ("sqr",), replace)]
    result = nnefkit.loads(TEXT).rewrite([*rules, "lower"], repeat=repeat)
    assert [(o.rule, o.line) for o in result.report] == [("cancel", 6), ("multiply", 7)]
    assert "z = mul(y, y);" in result.dumps() and "# stays" in result.dumps()
    assert "neg" not in result.dumps()
    assert result.run({"x": [2, -3]})["z"].tolist() == [4, 9]


def test_a_rule_that_declines_changes_no_byte():
    def decline(g, node):
        raise Declined("not today")

    result = nnefkit.loads(TEXT).rewrite(Rule("never", ("sqr",), decline))
    assert result.dumps() == TEXT and [o.reason for o in result.report] == ["not today"]


def test_a_rule_that_never_ends_is_refused():
    again = Rule("again", ("sqr",), lambda g, node: g.apply(node.op, *node.operands))
    with pytest.raises(nnefkit.Error, match="keeps applying"):
        nnefkit.loads(TEXT).rewrite(again, repeat=True)


@pytest.mark.parametrize("dialect", ["khronos", "tract"])
@pytest.mark.parametrize("seed", range(10))
def test_a_graph_becomes_a_model_with_the_same_numbers(seed, dialect):
    model, inputs = standard_graph(seed, dialect)
    written = nnefkit.Model.from_graph(model.graph)
    assert nnefkit.loads(written.dumps()).dialect == dialect
    assert_same(written.run(inputs), model.run(inputs), 0, 0)


def test_a_graph_with_symbols_and_state_becomes_a_model():
    model = nnefkit.load(ROOT / "examples/front_end")
    inputs = {"spectrum": np.random.default_rng(0).normal(size=(5, 4, 2))}
    assert_same(nnefkit.Model.from_graph(model.graph).run(inputs), model.run(inputs), 0, 0)


def test_a_built_graph_gets_readable_text():
    g = Builder(Catalogue())
    x = g.parameter("x", nnefkit.Fact(np.dtype("float32"), (1, 2)))
    g.stem = "scaled"
    y = g.apply(ADD, g.apply(MUL, x, g.variable(np.float32([[2, 3]]), "gain")), 1.0)
    y.name, y.given = "y", True
    model = nnefkit.Model.from_graph(g.finish("net", [x], [y]), {"y": "the bias"})
    assert "\n\n    # the bias\n    y = add(scaled_mul, 1.0);\n" in model.dumps()
    assert model.run({"x": [[1, 1]]})["y"].tolist() == [[3, 4]]
    assert nnefkit.check(model) == []


def test_a_type_that_the_dialect_lacks_is_refused():
    g = Builder(Catalogue())
    x = g.parameter("x", nnefkit.Fact(np.dtype("float16"), (2,)))
    with pytest.raises(nnefkit.Error, match="float16"):
        nnefkit.Model.from_graph(g.finish("net", [x], [g.apply(MUL, x, x)]))


def test_a_definition_outlives_the_declaration_before_it():
    heading = "fragment twice(x: tensor<scalar>) -> (y: tensor<scalar>)"
    fragments = f"{heading};\n{heading} {{ y = add(x, x); }}\n"
    text = TEXT.replace("graph", fragments + "graph").replace("neg(x)", "twice(x)")
    result = nnefkit.loads(text).rewrite(Rule("copy", ("sqr",), lambda g, n: n.operands[0]))
    assert result.run({"x": [1, 2]})["z"].tolist() == [-2, -4]


def test_a_gru_sequence_states_its_cost():
    g = nnefkit.GraphBuilder(dialect="tract")
    w, r, h = (np.zeros(shape, np.float32) for shape in [(12, 3), (12, 4), (2, 1, 4)])
    y, _ = g.tract_core_gru_seq(g.input("x", [2, 5, 3]), w, r, initial_h=h, hidden=4, chunk=1)
    assert costs(g.finish(y).graph).multiply_adds == 2 * 5 * (w.size + r.size)


def test_the_recursion_limit_is_left_as_it_was():
    before = sys.getrecursionlimit()
    deep = "(" * 90 + "x" + " + 1.0)" * 90
    model = nnefkit.loads(TEXT.replace("neg(x)", deep))
    assert model.flatten().to_dialect("tract").run({"x": [0, 1]})["z"].tolist() == [8100, 8281]
    assert nnefkit.diff(model, model.edit().rename(n="m").finish()).equivalent
    assert sys.getrecursionlimit() == before


def test_a_dialect_is_its_name():
    dialect = nnefkit.loads(TEXT).graph.dialect
    assert dialect == "khronos" and pickle.loads(pickle.dumps(dialect)) is dialect
