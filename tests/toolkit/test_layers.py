import pytest

import nnefkit
from nnefkit.layers import block_of, common_layer, layer_name, layers_of_graph
from nnefkit.outline.model import Outline
from support import graph_text

STEPS = ("up", "act", "down", "sum")


def residual(name, label):
    """Three blocks. `name` and `label` are formats that take a block's number and a step."""
    body, x = "", "x"
    for block in range(3):
        up, act, down, total = (
            name.format(block, step, 4 * block + place) for place, step in enumerate(STEPS)
        )
        for place, step in enumerate(("up", "down")):
            text = label.format(block, step, 2 * block + place)
            body += f"{step}{block}w = variable(shape = [4, 4], label = '{text}');"
        body += f"{up} = linear({x}, up{block}w); {act} = relu({up});"
        body += f"{down} = linear({act}, down{block}w); {total} = add({x}, {down});"
        x = total
    return nnefkit.loads(graph_text(f"{body} y = exp({x});", {"x": (1, 4)}))


def layers(model, *ops):
    body = Outline(model.text).graph
    pairs = zip(body.steps, body.layers, strict=True)
    return [layer_name(layer) for step, layer in pairs if step.op in ops]


@pytest.mark.parametrize("label", ["blocks.{0}.{1}.weight", "/blocks.{0}/{1}/Gemm.b.0"])
@pytest.mark.parametrize("name", ["t{2}", "_{0}__{1}__out", "net_blocks_{0}_{1}", "b{0}__{1}"])
def test_labels_place_every_statement_however_names_are_spelt(name, label):
    model = residual(name, label)
    products = [f"blocks.{block}.{step}" for block in range(3) for step in ("up", "down")]
    assert layers(model, "linear") == layers(model, "variable") == products
    assert layers(model, "relu") == layers(model, "add") == ["blocks.0", "blocks.1", "blocks.2"]
    assert layers(model, "external", "output") == ["", ""]


@pytest.mark.parametrize("name", ["blocks_{0}_{1}", "blocks__{0}__{1}"])
def test_names_serve_where_labels_say_nothing(name):
    assert layers(residual(name, "w{2}"), "add") == ["blocks.0", "blocks.1", "blocks.2"]


@pytest.mark.parametrize("name", ["t{2}", "{1}_{0}", "{1}_op_{0}"])
def test_regions_serve_where_nothing_is_named(name):
    model = residual(name, "w{2}")
    sums = layers(model, "add")
    assert len(set(sums)) == 3 and layers(model, "relu") == sums


def test_a_branch_belongs_to_the_layer_that_it_leads_to():
    body = """a = variable(shape = [4, 4], label = 'first/w'); b = variable(shape = [4, 4],
        label = 'second/w'); t0 = linear(x, a); t1 = relu(t0); t2 = sqr(t1); t3 = linear(t2, b);
        y = add(t1, t3);"""
    model = nnefkit.loads(graph_text(body, {"x": (1, 4)}))
    assert layers(model, "relu", "sqr", "add") == ["first", "second", "second"]


def test_nodes_have_the_layers_of_their_statements():
    model = residual("t{2}", "blocks.{0}.{1}.weight")
    model = nnefkit.loads(
        model.dumps(),
        {f"blocks.{b}.{s}.weight": [[0.0] * 4] * 4 for b in range(3) for s in ("up", "down")},
    )
    found = layers_of_graph(model.graph)
    assert set(found) == set(model.graph.nodes)
    assert found[model.graph.producers[model.graph.tensors["t6"]]] == ("blocks.1", "down")


def test_blocks_and_common_layers():
    layer = ("model", "encoder", "layer.3", "attention")
    assert block_of(layer) == layer[:3]
    assert block_of(("model", "pooler", "dense"), ("model",)) == ("model", "pooler")
    assert common_layer([layer, layer[:2] + ("layer.4",)]) == layer[:2]
