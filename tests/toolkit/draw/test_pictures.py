import re
import sys
from xml.etree import ElementTree

import pytest

import nnefkit
from nnefkit.costs import costs
from nnefkit.draw.folding import folded
from nnefkit.draw.formats import as_mermaid
from nnefkit.draw.page import model_view
from nnefkit.draw.select import draw
from nnefkit.draw.tree import Edge, Item, nest
from support import TRACT, graph_text, invoke

from .networks import hostile, residual


def titles(picture):
    return [box.lines[0] for box in picture.boxes.values()]


def links(picture):
    return {tuple(picture.boxes[k].lines[0] for k in (a.source, a.target)) for a in picture.arrows}


def assert_fits(text):
    assert 0 < len(re.findall(r"-\.?->", text)) <= 500 and len(text) <= 50_000


def test_each_depth_opens_a_level_and_then_the_fragments():
    picture = draw(residual(), depth=0)
    assert titles(picture)[:4] == ["x", "blocks.0", "blocks.1", "blocks.2"]
    assert list(picture.boxes.values())[1].lines[1:] == ["4 operations", "32 parameters"]
    assert {("x", "blocks.0"), ("blocks.0", "blocks.1")} <= links(picture)
    assert {arrow.label for arrow in picture.arrows} == {"[2, 4]"}
    assert "swish" in titles(draw(residual())) and "sigmoid" not in titles(draw(residual()))
    inside = {("matmul", "sigmoid"), ("matmul", "mul"), ("sigmoid", "mul"), ("mul", "matmul")}
    assert inside <= links(draw(residual(), depth=9))


def test_a_scan_opens_to_its_body():
    header = f"""{TRACT}
    fragment step(x: tensor<scalar>, h: tensor<scalar>) -> (next: tensor<scalar>)
    {{ next = tanh(x + h); }}"""
    body = """y = tract_core_scan(body = 'step', scan = [('x', x, 0, 1)], full = [],
        state = [('h', [[0.0, 0.0]], 'next')], output = [('next', 'full', 0, 1)]);"""
    model = nnefkit.loads(graph_text(body, {"x": (5, 2)}, header=header))
    assert titles(draw(model)) == ["x", "tract_core_scan step", "y"]
    assert {"h", "add", "tanh"} <= set(titles(draw(model, depth=1)))


def test_arithmetic_on_shapes_shows_as_its_value():
    body = """s = tract_core_shape_of(x); n = squeeze(slice(s, [0], [0], [1]), axes = [0]);
    y = reshape(x, shape = [n, 2, 2]);"""
    model = nnefkit.loads(graph_text(body, {"x": ("S", 4)}, header=TRACT))
    boxes = [box.lines for box in draw(model).boxes.values()]
    assert boxes == [["x"], ["reshape", "y", "shape = [S, 2, 2]"], ["y"]]


def test_layers_fold_until_mermaid_takes_them(tmp_path):
    residual(range(110)).save(tmp_path / "m")
    done = invoke("graph", tmp_path / "m")
    assert_fits(done.out)
    assert "blocks.109" in done.out and "Folded to --depth" in done.err
    assert "past Mermaid's" in invoke("graph --depth 9", tmp_path / "m").err
    assert invoke("graph --format dot", tmp_path / "m").out.count(" -> ") == 5 * 110 + 2


def awkward(kind, op="relu"):
    names = [f"t{i}" for i in range({"dense": 60}.get(kind, 700))]
    if kind == "chain":
        lines = [f"{b} = {op}({a});" for a, b in zip(["x", *names], names, strict=False)]
    elif kind == "dense":
        reads = [", ".join(["x", *names[:i]]) for i in range(len(names))]
        lines = [f"{n} = {op}_n([{r}]);" for n, r in zip(names, reads, strict=True)]
    elif kind == "split":
        lines = [f"[{', '.join(names)}] = unstack(x, axis = 0);"]
        lines += [f"y = {op}_n([{', '.join(names)}]);"]
    else:
        lines = [f"{name} = {op}(x);" for name in names]
    outputs = {"outputs": ", ".join(names), "split": "y"}.get(kind, names[-1])
    return nnefkit.loads(graph_text("\n".join(lines), {"x": (700,)}, outputs))


@pytest.mark.parametrize("kind", ["chain", "dense", "split", "outputs"])
def test_a_graph_without_layers_fits_too(kind):
    assert_fits(as_mermaid(draw(awkward(kind, "add" if kind in ("dense", "split") else "relu"))))
    if kind in ("dense", "split"):
        report = nnefkit.diff(awkward(kind, "add"), awkward(kind, "max")).to_markdown()
        assert_fits(re.search("(?s)```mermaid(.*?)```", report)[1])


def test_svg_needs_no_graphviz_on_the_path_and_keeps_text_as_text(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    for name, model, wanted in (("a", residual(), "blocks.2"), ("b", hostile(), "</script>")):
        model.save(tmp_path / f"{name}.tar")
        root = ElementTree.fromstring(invoke("graph --format svg", tmp_path / f"{name}.tar").out)
        assert wanted in "".join(root.itertext())
        assert not [e for e in root.iter() if e.tag.endswith(("script", "img", "image"))]
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    done = invoke("graph --format svg", tmp_path / "a.tar")
    assert done.status == 1 and "pip install 'nnefkit[draw]'" in done.err


def test_the_counts_of_the_layers_add_up_to_the_models():
    model = residual()
    root, expected = model_view(model)["items"][0], costs(model.graph)
    assert (root["parameters"], root["multiplyAdds"]) == (96, "192")
    assert (expected.parameters, expected.multiply_adds) == (96, 192)


def test_loose_operations_ahead_of_the_layers_are_one_box():
    items = [Item("operation", "abs", f"t{i}", operations=1) for i in range(30)]
    for index, item in enumerate(items[1:], 1):
        item.reads.append(Edge(items[index - 1], "", ""))
        item.layer = (f"block{index // 10}",) if 10 <= index < 29 else ()
    assert titles(folded(nest(items), 0)) == ["t0 .. t9", "block1", "block2", "abs"]


def test_long_edges_fold_an_svg_further_or_are_refused(tmp_path):
    names = [f"t{i}" for i in range(140)]
    body = "".join(f"{b} = add({a}, x);" for a, b in zip(["x", *names], names, strict=False))
    nnefkit.loads(graph_text(body, {"x": (2,)}, names[-1])).save(tmp_path / "m")
    assert "t0 .. t21" in invoke("graph --format svg", tmp_path / "m").out
    done = invoke("graph --format svg --depth 0", tmp_path / "m")
    assert done.status == 1 and "too large to lay out" in done.err
