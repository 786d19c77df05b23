import json
import shutil
import tarfile
from pathlib import Path

import pytest

import nnefkit
from nnefkit.git.ranges import is_range
from support import TRACT, graph_text, invoke

from .repositories import commit, fork, model


def found(*arguments):
    done = invoke("diff --format json", *arguments)
    return {m["path"]: m["status"] for m in json.loads(done.out)["models"]}, done.status


def write_data(text):
    Path("notes.dat").write_text(text)
    Path("models/same/README.md").write_text(text)
    Path("blocks.nnef").write_text(f"version 1.0; # graph {text}(x)")
    with tarfile.open("data.tar.gz", "w:gz") as archive:
        archive.add("notes.dat")


def test_every_kind_of_model_is_found_and_nothing_else(monkeypatch):
    for path in ("models/same", "models/kws é", "models/old", "a.tgz", "loose"):
        model().save(path)
    Path("loose/graph.nnef").rename("loose/small.nnef")
    write_data("one")
    commit()
    for path in ("models/kws é", "a.tgz", "models/new", "b.nnef.tar", "spare"):
        model(seed=1).save(path)
    shutil.move("spare/layer/w.dat", "loose/layer/w.dat")
    shutil.rmtree("spare")
    shutil.rmtree("models/old")
    write_data("two")
    commit()
    inside = {"models/kws é": "changed", "models/new": "added", "models/old": "removed"}
    outside = {"a.tgz": "changed", "b.nnef.tar": "added", "loose/small.nnef": "changed"}
    assert found("HEAD~1..") == (inside | outside, 1)
    assert found("HEAD..HEAD") == ({}, 0)
    text = invoke("diff HEAD~1..HEAD").out
    assert text.startswith("6 models: 3 changed, 2 added, 1 removed\n")
    assert "== added models/new\n  input x: float32[3]\n  output y: float32[3]\n" in text
    monkeypatch.chdir("models")
    assert found("HEAD~1..HEAD", ".") == (inside, 1)
    assert found("HEAD~1..HEAD", "kws é/layer/w.dat") == ({"models/kws é": "changed"}, 1)
    assert found("HEAD~1..HEAD", "same") == ({}, 0)
    for arguments, name in ((["HEAD~1..HEAD", "typo"], "typo"), (["main..typo"], "'typo'")):
        done = invoke("diff", *arguments)
        assert done.status == 2 and name in done.err


def test_three_dots_start_where_the_branches_forked():
    fork(lambda: model().save("a"), lambda: model("tanh").save("a"), lambda: model().save("b"))
    assert found("main..other")[0] == {"a": "changed", "b": "added"}
    assert found("main...other")[0] == {"b": "added"}


def test_a_submodel_and_a_linked_weight_count_for_the_model_that_reads_them():
    body = "y = tract_core_submodel(x, label = 'inner');"
    nnefkit.loads(graph_text(body, {"x": (3,)}, header=TRACT)).save("outer")
    model().save("outer/inner")
    model().save("linked")
    Path("linked/layer/w.dat").unlink()
    Path("linked/layer/w.dat").symlink_to("../../outer/inner/layer/w.dat")
    commit()
    model(seed=1).save("outer/inner")
    commit()
    assert found("HEAD^..HEAD") == ({"linked": "changed", "outer": "changed"}, 1)


def test_a_broken_model_hides_no_other():
    model().save("a")
    model().save("b.tgz")
    commit()
    model("tanh").save("a")
    Path("b.tgz").write_bytes(Path("b.tgz").read_bytes()[:40])
    commit()
    for form in ("text", "markdown", "json"):
        done = invoke(f"diff HEAD^..HEAD --format {form}")
        assert done.status == 2 and "tanh" in done.out and "not a whole tar" in done.out


def test_the_markdown_of_many_models_fits_a_comment():
    names = [f"{'p' * 90}{i}" for i in range(30)]
    for factor in (2.0, 3.0):
        body = "".join(f"{name} = x * {factor + i};\n" for i, name in enumerate(names))
        for count in range(10):
            nnefkit.loads(graph_text(body, {"x": (2,)}, ", ".join(names))).save(f"m{count}")
        commit()
    text = invoke("diff HEAD^..HEAD --format markdown --all").out
    assert 30_000 < len(text) <= 65_536 and text.count("```") % 2 == 0
    assert all(f"| `m{count}` | changed |" in text for count in range(10))
    assert text.count("### Model") == 10


@pytest.mark.parametrize(
    "text", ["../a", "a/../b", "..\\a", "HEAD:../a", "a/..", "HEAD:a..b", ".."]
)
def test_a_path_is_no_range(text):
    assert not is_range(text)


@pytest.mark.parametrize("text", ["v1.0..v1.1", "origin/main...", "..x/y", "main@{10:30}..@^"])
def test_a_range(text):
    assert is_range(text)


def test_a_tolerance_lets_an_added_model_pass_but_no_removed_or_changed_one():
    model().save("a")
    commit()
    model().save("b")
    commit()
    assert invoke("diff HEAD^..HEAD --tolerance 1e-4").status == 0
    assert invoke("diff HEAD..HEAD^ --tolerance 1e-4").status == 1
    model("exp").save("a")
    commit()
    done = invoke("diff HEAD~2..HEAD --tolerance 1e-4 --format html")
    assert done.status == 1 and '"a: changed"' in done.out and '"b: added"' in done.out
