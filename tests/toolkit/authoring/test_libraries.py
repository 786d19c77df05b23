import pickle
from pathlib import Path

import numpy as np
import pytest

import nnefkit
from support import TRACT, graph_text, invoke, run_in_khronos, run_in_tract

BLOCKS = """\
fragment twice(x: tensor<scalar>) -> (y: tensor<scalar>)
{
    y = x * 2.0;
}

# Four times x, in pairs.
fragment block(x: tensor<scalar>) -> (y: tensor<scalar>)
{
    y = reshape(twice(twice(x)), shape = [2, -1]);
}
"""
ENABLE = "extension tract_registry blocks;\n"
X = {"x": np.arange(4, dtype=np.float32)}
FOUR_TIMES = [[0, 4], [8, 12]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("blocks.nnef").write_text(BLOCKS)


def fragment(name, body):
    return f"fragment {name}(x: tensor<scalar>) -> (y: tensor<scalar>) {{ y = {body}; }}\n"


def saved(body="y = block(x);", header=ENABLE, inputs=X):
    Path("m").mkdir(exist_ok=True)
    Path("m/graph.nnef").write_text(graph_text(body, inputs, header=header))
    return "m"


def load(path, *names):
    return nnefkit.load(path, registries=[nnefkit.Registry.from_file(f"{n}.nnef") for n in names])


@pytest.mark.parametrize("start", ["", "version 1.0;\n\n", "\ufeff"])
def test_a_library_checks_and_formats(start):
    Path("blocks.nnef").write_text(start + BLOCKS.replace("x * 2.0", "x*2.0"))
    assert nnefkit.check("blocks.nnef") == []
    assert invoke("fmt blocks.nnef").status == 0
    assert Path("blocks.nnef").read_text() == start + BLOCKS


def test_the_errors_of_a_library_are_found_without_a_model():
    Path("blocks.nnef").write_text(f"{TRACT}\n" + BLOCKS.replace("twice(x))", "twice(z))"))
    assert [(d.code, d.line) for d in nnefkit.check("blocks.nnef")] == [("undefined-name", 10)]


def test_a_graph_file_that_was_cut_short_is_no_library():
    Path("graph.nnef").write_text("version 1.0;\n" + BLOCKS)
    assert "expected 'graph'" in nnefkit.check("graph.nnef")[-1].message
    with pytest.raises(nnefkit.Error, match="--library"):
        nnefkit.load("blocks.nnef")


def test_a_model_runs_with_a_library_and_keeps_its_text():
    model = load(saved(), "blocks")
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert each.run(X)["y"].tolist() == FOUR_TIMES
    assert model.dumps() == Path("m/graph.nnef").read_text()
    assert nnefkit.check(model) == []


def test_a_flattened_or_converted_model_stands_alone():
    model = load(saved(), "blocks")
    model.flatten().save("flat")
    assert nnefkit.load("flat").run(X)["y"].tolist() == FOUR_TIMES
    assert run_in_tract(model.to_dialect("tract"), X)["y"].tolist() == FOUR_TIMES
    assert run_in_khronos(model.to_dialect("khronos"), X)["y"].tolist() == FOUR_TIMES
    assert "# Four times x" in model.to_dialect("khronos").dumps()
    assert "portability" in [d.code for d in nnefkit.check(model, target="tract")]


def test_an_error_leads_into_the_library():
    (error,) = nnefkit.check(load(saved(inputs={"x": [3]}), "blocks"))
    assert (error.file, error.line) == ("blocks.nnef", 9)
    assert error.notes[-1].span.text == "block(x)"


def test_the_line_that_enables_a_library_is_offered():
    (error,) = nnefkit.check(load(saved(header=""), "blocks"))
    assert (error.code, error.fix.text.strip()) == ("missing-extension", ENABLE.strip())


@pytest.mark.parametrize("name", ["blocks", "blocks.nnef", "../blocks", "./blocks.nnef"])
def test_a_text_cannot_name_a_file_to_load(name):
    path = saved(header=f"extension tract_registry {name};")
    Path("m/blocks.nnef").write_text(BLOCKS)
    assert nnefkit.check(path)[0].code == "unknown-registry"


def test_a_library_keeps_its_own_helper_where_the_model_has_a_namesake():
    header = ENABLE + fragment("twice", "x + 1.0")
    model = load(saved("y = block(twice(x));", header), "blocks")
    for each in (model, nnefkit.loads(model.to_dialect("khronos").dumps())):
        assert each.run(X)["y"].tolist() == [[4, 8], [12, 16]]


def test_a_fragment_may_not_hide_an_operation_from_a_library():
    Path("blocks.nnef").write_text(fragment("block", "relu(x)"))
    with pytest.raises(nnefkit.Error, match="'relu' of the model would hide"):
        load(saved(header=ENABLE + fragment("relu", "x")), "blocks").run(X)


def test_a_library_may_enable_another_and_brings_its_dialect():
    text = f"{ENABLE}{TRACT}\n" + fragment("deep", "tract_core_cast(block(x), to = 'i64')")
    Path("more.nnef").write_text(text)
    model = load(saved("y = deep(x);", "extension tract_registry more;"), "more", "blocks")
    assert model.dialect == "tract"
    assert run_in_tract(model.to_dialect("tract"), X)["y"].tolist() == FOUR_TIMES


def test_a_name_that_two_libraries_define_is_ambiguous():
    Path("more.nnef").write_text(fragment("block", "x"))
    with pytest.raises(nnefkit.Error, match="blocks and more both define 'block'"):
        load(saved(header=ENABLE + "extension tract_registry more;"), "blocks", "more").run(X)


@pytest.mark.parametrize("line", ["check m", "run m --random", "info m", "graph m", "diff m m"])
def test_commands_take_libraries(line, monkeypatch):
    saved()
    assert invoke(f"{line} --library blocks.nnef").status == 0
    monkeypatch.setenv("NNEFKIT_LIBRARY", "blocks.nnef")
    assert invoke(line).status == 0


def test_ops_lists_a_library():
    assert "# blocks\nblock(x: tensor<scalar>)" in invoke("ops --library blocks.nnef").out
    assert "Four times x, in pairs." in invoke("ops block --library blocks.nnef").out
