import numpy as np
import pytest

import nnefkit
from support import assert_same, floats, run_in_khronos, run_in_tract


def test_the_text_holds_what_was_said_and_the_peers_agree():
    g = nnefkit.GraphBuilder("net")
    x = g.input("x", [1, 2, 8])
    c = g.conv(x, floats(3, 2, 3).astype(float), stride=(2,), padding=[[1, 1]], name="c")
    assert c.shape == (1, 3, 4)
    model = g.finish(y=g.relu(c) * 2)
    assert model.dumps() == (
        "version 1.0;\n\ngraph net(x) -> (y)\n{\n"
        "    x = external<scalar>(shape = [1, 2, 8]);\n"
        "    c_filter = variable<scalar>(shape = [3, 2, 3], label = 'c_filter');\n"
        "    c = conv(x, c_filter, stride = [2], padding = [(1, 1)]);\n"
        "    relu_1 = relu(c);\n"
        "    y = mul(relu_1, 2.0);\n}\n"
    )
    inputs = {"x": floats(1, 2, 8)}
    assert_same(model.run(inputs), run_in_khronos(model, inputs))
    assert_same(model.run(inputs), run_in_tract(model, inputs))


def test_operators_take_arrays_and_numbers_on_either_side():
    g, w, value = nnefkit.GraphBuilder(), floats(3, 3, seed=1), floats(3, 3)
    x = g.input("x", [3, 3])
    y = g.select(g.and_(x > 0, x <= 1), (w @ x - 1) / 2, 1 - (-x) ** 2 + w * x)
    expected = np.where((value > 0) & (value <= 1), (w @ value - 1) / 2, 1 - value**2 + w * value)
    assert_same(g.finish(y=y).run({"x": value}), {"y": expected})


def test_equality_and_logic_are_operations_too():
    g = nnefkit.GraphBuilder()
    x = g.input("x", [4])
    y = g.select((x == 0) | ~(x < 2) & (x != 3), x + [10, 20, 30, 40], -1)
    assert g.finish(y=y).run({"x": [0, 1, 2, 3]})["y"].tolist() == [10, -1, 32, -1]
    with pytest.raises(nnefkit.Error, match="no truth value"):
        g.select(0 < x < 1, x, 0)


def test_several_results_come_as_a_tuple_or_a_list():
    g = nnefkit.GraphBuilder()
    a, b = g.split(g.input("x", [2, 3]), axis=1, ratios=[1, 2])
    mean, _ = g.moments(g.concat([b, a], axis=1), axes=[0], name=["mean", "variance"])
    assert g.finish(mean).run({"x": [[1, 2, 3], [3, 4, 5]]})["mean"].tolist() == [[3, 4, 2]]


def test_symbols_and_exact_types_in_tracts_dialect():
    g = nnefkit.GraphBuilder(dialect="tract")
    x = g.input("x", ["S", 4], np.float16)
    model = g.finish(y=g.reshape(x + np.ones((1, 4)), shape=[x.shape[0] * 2, 2]))
    assert str(model.outputs["y"]) == "float16[2 * S, 2]"
    inputs = {"x": floats(3, 4).astype(np.float16)}
    assert_same(model.run(inputs), run_in_tract(model, inputs), 1e-3)


def test_a_symbol_cannot_take_a_tensors_name():
    g = nnefkit.GraphBuilder(dialect="tract")
    g.input("n", [], np.int64)
    with pytest.raises(nnefkit.Error, match="'n' is taken"):
        g.input("x", ["n"])


def test_khronos_reads_an_infinite_bound():
    g = nnefkit.GraphBuilder()
    model = g.finish(y=g.clamp(abs(g.input("x", [2])), 1, np.inf))
    assert run_in_khronos(model, {"x": np.float32([0, -3])}, ["clamp"])["y"].tolist() == [1, 3]


def test_a_scan_takes_its_body_from_the_fragments():
    t = "tensor<scalar>"
    body = f"fragment step(a: {t}, total: {t}) -> (next: {t}) {{ next = a + total; }}"
    g = nnefkit.GraphBuilder(dialect="tract", fragments=body)
    (sums,) = g.tract_core_scan(
        body="step",
        scan=[("a", g.input("x", ["S"]), 0, 1)],
        full=[],
        state=[("total", np.ones(1), "next")],
        output=[("next", "full", 0, 1)],
    )
    assert run_in_tract(g.finish(y=sums), {"x": np.float32([1, 2, 3])})["y"].tolist() == [2, 4, 7]


def test_fragments_become_methods():
    fragment = "fragment twice(x: tensor<scalar>) -> (y: tensor<scalar>) { y = x + x; }"
    g = nnefkit.GraphBuilder(fragments=fragment)
    model = g.finish(y=g.twice(g.input("x", [1])))
    assert run_in_khronos(model, {"x": np.ones(1, "f4")}, ["twice"])["y"].tolist() == [2]


def test_a_shared_weight_is_stored_once_and_an_input_can_be_an_output():
    g = nnefkit.GraphBuilder()
    x, w = g.input("x", [2]), g.weight("w", np.float32([1, 2]), label="shared/w")
    model = g.finish(y=g.softsign(x * w + w), same=x)
    assert set(model.text.files.blobs) == {"graph.nnef", "shared/w.dat"}
    assert_same(model.run({"x": [1, 1]}), {"y": np.float32([2 / 3, 0.8]), "same": np.ones(2)})


@pytest.mark.parametrize("dialect", ["khronos", "tract"])
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: g.conv(x, floats(3, 5, 3)), "conv"),
        (lambda g, x: g.conv(x, floats(3, 2, 3), strides=[2]), "did you mean 'stride'"),
        (lambda g, x: g.rleu(x), "did you mean 'relu'"),
        (lambda g, x: g.relu(x, x), "at most 1"),
        (lambda g, x: g.relu(x, name="x"), "is taken"),
        (lambda g, x: g.relu(x, name="a b"), "cannot name"),
        (lambda g, x: x + np.ones(8), "aligns axes from the left|do not broadcast"),
        (lambda g, x: x + [[1, 2], [3]], "not an array"),
        (lambda g, x: x + nnefkit.GraphBuilder().input("x", [1]) * np.ones(1), "another graph"),
        (lambda g, x: g.weight("w", [1.0], label="../w"), "outside the model"),
        (lambda g, x: x * np.full((1, 1, 1), 1e60), "float32 cannot hold"),
        (lambda g, x: g.input("z", [2.5]), "whole numbers"),
        (lambda g, x: g.input("z", [None, 2]), "whole numbers"),
        (lambda g, x: g.input("z", [2], np.complex64), "no tensors of type complex64"),
        (lambda g, x: g.moments(x, axes=[0], name=["m", "m"]), "a name of its own"),
        (lambda g, x: g.finish(), "at least one output"),
    ],
)
def test_a_mistake_raises_at_its_call_and_leaves_no_trace(dialect, mistake, message):
    g = nnefkit.GraphBuilder(dialect=dialect)
    x = g.relu(g.input("x", [2, 2, 8]))
    before = g.finish(x)
    with pytest.raises(nnefkit.Error, match=message):
        mistake(g, x)
    assert g.finish(x).dumps() == before.dumps()
    assert list(g.finish(x).text.files.blobs) == ["graph.nnef"]


@pytest.mark.parametrize(
    "call",
    [
        lambda g: g.input("x", ["S"]),
        lambda g: g.input("x", [1], np.float16),
        lambda g: nnefkit.GraphBuilder(
            fragments="fragment f(x: tensor<scalar>) -> (y: tensor<scalar>) "
            "{ y = tract_core_erf(x); }"
        ),
        lambda g: g.tract_core_shape_of(g.input("x", [1])),
    ],
)
def test_the_dialect_never_changes_by_itself(call):
    with pytest.raises(nnefkit.Error, match="dialect='tract'"):
        call(nnefkit.GraphBuilder())
