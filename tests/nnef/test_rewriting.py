"""Rules, the passes that apply them, and the patterns that they match."""

import pytest

import nnefkit
from nnefkit.nnef.builder import Names
from nnefkit.nnef.patterns import either, match, op
from nnefkit.nnef.rewriting import Declined, Rewriter, Rule, rewrite
from nnefkit.registry.standard.binary import MUL, SUB
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.unary import NEG
from support import model_of

TO_SUB = Rule("to-sub", ("neg",), lambda g, node: g.apply(SUB, 0.0, *g.operands(node)), "negates")
TO_NEG = Rule("to-neg", ("abs",), lambda g, node: g.apply(NEG, *g.operands(node)), "measures")


def graph_of(body):
    return model_of(body, {"x": [2], "z": [2]}).graph


def calls(graph):
    return [node.op.name for node in graph.nodes if node.inputs]


def decline(g, node):
    g.apply(MUL, *g.operands(node), 2.0)
    raise Declined("not today")


def test_a_pass_applies_the_first_rule_that_does_not_decline_and_leaves_its_input():
    graph = graph_of("y = neg(x);")
    result = rewrite(graph, [Rule("shy", ("neg",), decline), TO_SUB])
    assert (calls(graph), calls(result.graph)) == (["neg"], ["sub"])
    assert list(map(str, result.outcomes)) == [
        "graph.nnef:7: y: not rewritten: not today",
        "graph.nnef:7: y: rewritten",
    ]


def test_only_a_repeating_pass_offers_what_a_rule_builds_to_the_rules():
    graph = graph_of("y = abs(x);")
    rewriter = Rewriter(graph, [TO_SUB, TO_NEG], graph.library)
    assert calls(rewrite(graph, [TO_SUB, TO_NEG]).graph) == ["neg"]
    result = rewriter.run()
    assert calls(result) == ["sub"] and result.outputs[0].name == "y"
    assert [outcome.rule for outcome in rewriter.outcomes] == [TO_NEG.name, TO_SUB.name]


def test_a_rule_cannot_change_a_shape():
    graph = graph_of("a = neg(x); y = abs(a);")
    rules = [
        Rule("sum", ("neg",), lambda g, n: g.apply(SumReduce(axes=(0,)), *g.operands(n))),
        TO_NEG,
    ]
    with pytest.raises(nnefkit.Error, match="the rule sum would turn"):
        rewrite(graph, rules[:1])
    with pytest.raises(nnefkit.Error, match="the rule sum would turn"):
        Rewriter(graph, rules[:1], graph.library).run()
    tolerant = Rewriter(graph, rules, graph.library, tolerant=True)
    tolerant.run()
    assert [change.error.line for change in tolerant.outcomes if change.error] == [7, 7]


@pytest.mark.parametrize(
    ("body", "fits"),
    [
        ("y = mul(x, sigmoid(x));", True),
        ("y = mul(tanh(x), x);", True),
        ("y = mul(x, sigmoid(z));", False),
        ("y = add(x, sigmoid(x));", False),
    ],
)
def test_a_name_in_a_pattern_stands_for_one_tensor(body, fits):
    gate = either(op("sigmoid", "a", name="gate"), op("tanh", "a", name="gate"))
    graph = graph_of(body)
    found = match(graph, op("mul", "a", gate, commutes=True), graph.outputs[0])
    assert (found is not None) == fits
    assert not fits or (found["a"], found["gate"].inputs) == (graph.inputs[0], [graph.inputs[0]])


def test_fresh_names_stay_close_to_their_stem():
    names = Names(["a", "a_1"])
    assert [names.fresh(stem) for stem in ("a", "b", "a", "b")] == ["a_2", "b", "a_3", "b_1"]
