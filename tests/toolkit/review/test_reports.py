import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import nnefkit
from nnefkit.arrays.statistics import statistics
from nnefkit.costs import costs
from nnefkit.draw.formats import as_dot, as_mermaid
from nnefkit.draw.select import draw
from nnefkit.grammar.literals import spell_name
from nnefkit.review import diff, run_both
from support import TRACT, floats, graph_text, invoke

NETWORK = """w = variable(shape = [4, 2, 3], label = 'w');
    pre = abs(x);
    c = conv(pre, w, padding = [(0, 0)], stride = [1]);
    r = relu(c);
    y = elu(r, alpha = 1.0);"""


def network(*replacements, weights=None):
    text = graph_text(NETWORK, {"x": (1, 2, 9)})
    for old, new in replacements:
        text = text.replace(old, new)
    return nnefkit.loads(text, {"w": floats(4, 2, 3) if weights is None else weights})


STRIDED = ("stride = [1]", "stride = [2]")


def test_the_text_tells_the_edit_and_its_consequences_once():
    result = diff(network(), network(STRIDED, ("alpha = 1.0", "alpha = 2.0"), ("pre", "size")))
    assert str(result) == (
        "different: 2 attribute, 1 renamed\n"
        "  output y: float32[1, 4, 7] -> y: float32[1, 4, 4]\n"
        "  parameters 24 (unchanged)\n"
        "  multiply-adds 168 -> 96 (-42.9%)\n\n"
        "attribute c (conv)  graph.nnef:8 -> graph.nnef:8\n"
        "  stride: [1] -> [2]\n"
        "  so c: float32[1, 4, 7] -> float32[1, 4, 4], and 2 more tensors after it\n\n"
        "attribute y (elu)  graph.nnef:10 -> graph.nnef:10\n"
        "  alpha: 1.0 -> 2.0\n\n"
        "renamed pre -> size"
    )


def test_shapes_are_blamed_on_a_removed_step():
    old = network(("relu(c)", "relu(p)"), ("r = ", "p = mean_reduce(c, axes = [2]); r = "))
    (change,) = diff(old, network()).changes
    assert (change.kind, [shape.name for shape in change.shapes]) == ("removed", ["r", "y"])


@pytest.mark.parametrize(
    "inserted, edits, cause",
    [
        ("i = exp(pre); j = sin(i);", [STRIDED], "c"),
        ("i = tile(pre, repeats = [1, 1, 2]); j = sin(i);", [], "i"),
        ("i = tile(pre, repeats = [1, 1, 2]); j = sin(i);", [("(0, 0)", "(0, 1)")], "i"),
        ("i = unsqueeze(pre, axes = [0]); j = squeeze(i, axes = [0]);", [STRIDED], "c"),
    ],
)
def test_shapes_are_blamed_on_an_added_step_only_if_it_changed_them(inserted, edits, cause):
    new = network(("c = conv(pre", f"{inserted} c = conv(j"), *edits)
    blamed = {c.new: [shape.name for shape in c.shapes] for c in diff(network(), new).changes}
    assert {name: shapes for name, shapes in blamed.items() if shapes} == {cause: ["c", "r", "y"]}


def test_many_retrained_tensors_are_a_table_with_the_worst_first():
    def model(scale):
        body = "".join(f"w{i} = variable(shape = [4], label = 'w{i}');" for i in range(14))
        body += f"y = concat([{', '.join(f'w{i}' for i in range(14))}], axis = 0);"
        tensors = {f"w{i}": floats(4, seed=i) * np.float32(1 + scale * (i + 1)) for i in range(14)}
        tensors["w2"][0] = np.nan if scale else 0
        return nnefkit.loads(graph_text(body, {}), tensors)

    result = diff(model(0), model(0.01))
    assert re.findall(r"(?m)^  (w\d+)", str(result)) == [f"w{i}" for i in range(13, 3, -1)]
    assert "1 new NaN" in result.groups[0].summary and "and 3 more rows" in str(result)
    assert len(re.findall(r"(?m)^\| `w\d+`", result.to_markdown(everything=True))) == 13


def test_a_long_constant_is_cut_to_where_it_differs():
    def model(items):
        return nnefkit.loads(graph_text(f"y = constant(shape = [500], value = {items});", {}))

    text = str(diff(model([1.0] * 500), model([1.0] * 300 + [7.5] + [1.0] * 199)))
    assert "7.5" in text and len(text) < 400


@pytest.mark.parametrize("items_per_run", [1, run_both.ITEMS_PER_RUN])
def test_a_run_names_the_first_tensor_that_differs(monkeypatch, items_per_run):
    monkeypatch.setattr(run_both, "ITEMS_PER_RUN", items_per_run)
    old, new = network(), network(("c =", "d ="), ("(c)", "(d)"), weights=floats(4, 2, 3) + 1)
    inputs = {"x": floats(1, 2, 9)}
    run = diff(old, new).run_both(inputs).run
    assert (run.first.old, run.first.new, run.first_place.line) == ("c", "d", 8)
    largest = np.abs(old.run(inputs)["y"] - new.run(inputs)["y"]).max()
    assert run.outputs[0].distance.largest == pytest.approx(largest)


def test_a_run_feeds_a_renamed_input_and_compares_other_shapes():
    renamed = network(("(x)", "(image)"), (" x =", " image ="))
    run = diff(network(), renamed).run_both().run
    assert run.first is None and run.outputs[0].distance.changed == 0
    assert diff(network(), network(STRIDED)).run_both().run.first.new_fact == "float32[1, 4, 4]"
    assert (
        "must have the shape" in diff(network(), network((", 9]", ", 8]"))).run_both().run.failure
    )


def test_the_command_keeps_the_json_contract_and_exit_statuses(tmp_path):
    network().save(tmp_path / "old")
    network(("pre", "size")).save(tmp_path / "renamed.tgz")
    network(STRIDED).save(tmp_path / "new")
    same = invoke("diff --format json", tmp_path / "old", tmp_path / "renamed.tgz")
    assert (same.status, json.loads(same.out)["equivalent"]) == (0, True)
    other = invoke("diff --format json --run", tmp_path / "old", tmp_path / "new")
    (change,) = json.loads(other.out)["changes"]
    assert (other.status, change["kind"], change["old"], change["new"]) == (
        1,
        "attribute",
        "c",
        "c",
    )
    assert change["arguments"] == [{"name": "stride", "old": "[1]", "new": "[2]"}]
    assert change["new_place"]["line"] == 8
    assert invoke("diff", tmp_path / "old", tmp_path / "missing").status == 2
    (tmp_path / "new" / "w.dat").write_bytes(b"\x4e\xef")
    broken = invoke("diff", tmp_path / "old", tmp_path / "new")
    assert broken.status == 2 and "w.dat" in broken.err
    for folder in ("old", "new"):
        (tmp_path / folder / "w.dat").unlink()
    assert invoke("diff --run", tmp_path / "old", tmp_path / "old").status == 2


HOSTILE = '"]\x1b[2J ``` <img src=x> @all | \\N `'


def hostile(op):
    name = spell_name(HOSTILE)
    return nnefkit.loads(
        graph_text(f"{name} = {op}(x); y = exp({name});", {"x": (2,)}, header=TRACT)
    )


def test_a_name_stays_text_everywhere():
    result = diff(hostile("relu"), hostile("tanh")).run_both()
    assert result.counts == {"replaced": 1}
    assert "\x1b" not in str(result) + result.to_markdown()
    outside = re.sub(r"(?ms)^(`{3,})\w+\n.*?^\1$", "", result.to_markdown())
    assert outside.strip() == f"### Model {str(result).splitlines()[0]}"
    picture = draw(hostile("relu"))
    label = re.search(r'<b>relu</b><br/>(.*)"\]:::plain', as_mermaid(picture))[1]
    assert not set(label) & set('"<>`|\\@')
    assert "<img" not in as_dot(picture)


def test_a_picture_folds_weights_in_and_puts_shapes_on_edges():
    picture = draw(network())
    assert [box.lines[0] for box in picture.boxes.values()] == [
        "x",
        "abs",
        "conv",
        "relu",
        "elu",
        "y",
    ]
    assert list(picture.boxes.values())[2].lines == [
        "conv",
        "c",
        "filter [4, 2, 3]",
        "padding = [(0, 0)]",
    ]
    assert [arrow.label for arrow in picture.arrows] == ["[1, 2, 9]"] * 2 + ["[1, 4, 7]"] * 3
    assert len(draw(network(), around=["r"], distance=1).boxes) == 3


def test_nested_calls_have_shapes_even_if_an_attributes_file_is_absent():
    body = "e = variable(shape = [], label = 'e'); y = exp(elu(x, alpha = e) * 2.0);"
    picture = draw(nnefkit.loads(graph_text(body, {"x": ("S", 2)}, header=TRACT)))
    assert [arrow.label for arrow in picture.arrows] == ["[S, 2]"] * 4


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_reads_the_dot(tmp_path):
    hostile("relu").save(tmp_path / "model")
    text = invoke("graph --format dot", tmp_path / "model").out
    done = subprocess.run(["dot", "-Tsvg"], input=text, capture_output=True, text=True, check=True)
    assert "&lt;img" in done.stdout and not done.stderr


def test_show_is_the_same_for_any_container_and_layout(tmp_path):
    network().save(tmp_path / "folder")
    network((" = ", "=")).save(tmp_path / "packed.tgz")
    text = invoke("show", tmp_path / "folder").out
    assert text == invoke("show", tmp_path / "packed.tgz").out
    line = invoke("show", tmp_path / "folder" / "w.dat").out
    assert f"w.dat: {line}" in text
    assert (
        line.startswith("float32[4, 2, 3]  digest ") and f"max {floats(4, 2, 3).max():.5g}" in line
    )


def test_statistics_span_chunks():
    array = floats(100_000) + np.linspace(0, 50, 100_000, dtype=np.float32)
    found = statistics(np.append(array, [np.nan, np.inf]))
    assert (found.nan, found.infinite, found.greatest) == (1, 1, array.max())
    assert (found.mean, found.deviation) == pytest.approx((array.mean(), array.std()), rel=1e-5)


def test_a_change_far_into_a_large_tensor_is_seen():
    def model(array):
        text = graph_text("y = variable(shape = [300000], label = 'w');", {})
        return nnefkit.loads(text, {"w": array})

    array = floats(300_000)
    other = array.copy()
    other[-1] += 1
    assert diff(model(array), model(other)).changes[0].values.changed == 1


TURN = """fragment turn(p: tensor<scalar>, m: tensor<scalar>) -> (r: tensor<scalar>)
    { r = matmul(p, m); }"""
LOOP = """tract_core_scan(body = 'turn', scan = [('p', a, 0, 1)], full = [('m', w)], state = [],
    output = [('r', 'full', 0, 1)])"""


@pytest.mark.parametrize(
    "call, shape, filter, count",
    [
        ("conv(a, w, groups = 2)", (2, 4, "S"), (6, 2, 3), "72 * S"),
        ("deconv(a, w, stride = [2])", (1, 4, 5), (6, 4, 3), "360"),
        ("separable_conv(a, w, w)", (1, 1, 5), (1, 1, 3), "30"),
        ("matmul(a, w, transposeA = true)", (3, 5), (3, 7), "105"),
        ("linear(a, w)", ("S", 3), (7, 3), "21 * S"),
        (
            "tract_core_einsum([a, w], expr = 'bk,kn->bn', acc = 'f32', output = '')",
            (2, 3),
            (3, 5),
            "30",
        ),
        (LOOP, ("S", 3), (3, 5), "15 * S"),
        ("a * w", (2, 3), (2, 3), "0"),
    ],
)
def test_costs(call, shape, filter, count):
    variable = f"variable(shape = {list(filter)}, label = 'w');"
    text = graph_text(
        f"w = {variable} twin = {variable} y = {call};", {"a": shape}, header=TRACT + TURN
    )
    found = costs(nnefkit.loads(text).graph)
    assert (found.parameters, str(found.multiply_adds)) == (np.prod(filter), count)
