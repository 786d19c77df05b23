import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import nnefkit
from support import ROOT, floats, graph_text, invoke

from .repositories import fork, git, kinds, needs_lfs

BODY = """v = variable(shape = [3], label = 'v');
    a = relu(x);
    w = variable(shape = [3], label = 'w');
    b = a * v;
    c = b + w;
    y = exp(c);"""


def version(*replacements, v=0, w=0):
    text = graph_text(BODY, {"x": (3,)})
    for old, new in replacements:
        text = text.replace(old, new)
    seeds = {label: seed for label, seed in (("v", v), ("w", w)) if seed is not None}
    return nnefkit.loads(text, {label: floats(3, seed=seed) for label, seed in seeds.items()})


def branches(ours, theirs, path="-it's kws.nnef.tgz"):
    fork(*(lambda m=m: m.save(path) for m in (version(), ours, theirs)))
    return f"./{path}"


def three(base, ours, theirs, suffix=".tar"):
    paths = [f"{name}{suffix}" for name in ("base", "ours", "theirs")]
    for model, path in zip((base, ours, theirs), paths, strict=True):
        model.save(path)
    return paths


def members(path):
    with tarfile.open(path) as archive:
        return {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}


def assert_is(path, expected):
    merged = nnefkit.load(path)
    assert merged.dumps() == expected.dumps() and nnefkit.diff(merged, expected).changes == []


@pytest.mark.parametrize("lfs", [False, pytest.param(True, marks=needs_lfs)])
def test_git_merges_archives_after_the_setup(lfs):
    invoke("git-setup")
    if lfs:
        git("lfs", "install", "--local")
        with open(".gitattributes", "a") as attributes:
            attributes.write("*.tgz filter=lfs\n")
    path = branches(version(("relu", "tanh"), v=1), version(("exp", "abs"), w=2))
    git("merge", "other")
    assert_is(path, version(("relu", "tanh"), ("exp", "abs"), v=1, w=2))
    assert Path(path).read_bytes()[:2] == b"\x1f\x8b" and git("status", "--porcelain") == ""
    assert (int(git("cat-file", "-s", f"HEAD:{path}")) < 140) == lfs


def test_a_conflict_is_named_keeps_both_sides_and_can_be_settled():
    invoke("git-setup")
    ours, theirs = version(("relu", "tanh"), w=1), version(("relu", "abs"), v=3, w=2)
    path = branches(ours, theirs, "kws.tgz")
    said = git("merge", "other", status=1)
    assert "conflict in kws.tgz/graph.nnef" in said and "conflict in kws.tgz/w.dat" in said
    held = members(path)
    assert re.search(rb"(?s)<<< ours.*tanh.*===.*abs.*>>> theirs", held["graph.nnef"])
    for name, seed in (("w.dat", 1), ("w.dat.theirs", 2), ("v.dat", 3)):
        np.testing.assert_array_equal(np.frombuffer(held[name][128:], "f4"), floats(3, seed=seed))
    checked = invoke("check", path)
    assert checked.status == 1 and checked.out.count("merge conflict") == 2
    assert kinds(":2:kws.tgz", "main:kws.tgz") == kinds(":3:kws.tgz", "other:kws.tgz") == []
    assert invoke("merge :1:kws.tgz :2:kws.tgz :3:kws.tgz --prefer ours -o kws.tgz").status == 0
    assert_is(path, version(("relu", "tanh"), v=3, w=1))


def test_edits_that_merge_as_text_but_do_not_fit_are_a_conflict():
    ours = version(("v = v", "u = v"), ("a * v", "a * u"))
    done = invoke("merge", *three(version(), ours, version(("exp(c)", "exp(c + v)"))))
    assert done.status == 1 and "undefined-name" in done.err and "ours.tar/graph.nnef:" in done.err


def test_an_error_that_a_side_had_already_is_no_conflict():
    paths = three(version(), version(("relu", "mystery")), version(w=1))
    assert invoke("merge", *paths).status == 0
    assert_is("ours.tar", version(("relu", "mystery"), w=1))


@pytest.mark.parametrize("suffix", [".tar", ""])
def test_a_removed_file(suffix):
    without = version(("    w = variable(shape = [3], label = 'w');\n", ""), (" + w", ""), w=None)
    assert invoke("merge", *three(version(), version(v=1), without, suffix)).status == 0
    assert sorted(nnefkit.load(f"ours{suffix}").text.files.blobs) == ["graph.nnef", "v.dat"]
    done = invoke("merge", *three(version(), without, version(w=1), suffix))
    assert done.status == 1 and "w.dat: we removed it and they changed it" in done.err
    assert "w.dat.theirs" in nnefkit.load(f"ours{suffix}").text.files.blobs


def test_the_top_folder_stays_and_the_base_may_be_empty():
    version().save("top")
    Path("top/notes.txt").write_text("ours")
    with tarfile.open("ours", "w") as archive:
        archive.add("top")
    version().save("theirs.tgz")
    Path("base").touch()
    assert invoke("merge base ours theirs.tgz").status == 0
    assert sorted(members("ours")) == [
        f"top/{n}" for n in ("graph.nnef", "notes.txt", "v.dat", "w.dat")
    ]


def test_what_is_no_model_is_left_alone():
    paths = three(version(), version(v=1), version())
    Path("theirs.tar").write_bytes(Path("theirs.tar").read_bytes()[:700])
    before = Path("ours.tar").read_bytes()
    done = invoke("merge", *paths)
    assert done.status == 2 and "theirs.tar" in done.err and Path("ours.tar").read_bytes() == before


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_check_names_conflict_markers_and_nothing_else(newline):
    conflict = "<<<<<<< HEAD\na = relu(x);\n||||||| base\n=======\na = abs(x);\n>>>>>>> other"
    version().save("m")
    text = version().dumps().replace("    a = relu(x);", conflict).replace("    y", "=======\n y")
    Path("m/graph.nnef").write_text(text, newline=newline)
    Path("m/graph.quant").write_text("<<<<<<< HEAD\n=======\n>>>>>>> other", newline=newline)
    found = nnefkit.check("m")
    assert [d.line for d in found] == [7, 16, 1]
    assert all("merge conflict marker" in d.message for d in found)


def test_the_hook_checks_the_model_of_a_tensor_file():
    hook = (ROOT / ".pre-commit-hooks.yaml").read_text()
    command, pattern = re.search(r"(?s)entry: nnefkit (.*?)\n.*?files: '(.*?)'", hook).groups()
    version().save("models/kws")
    Path("notes.dat").write_text("of no model")
    changed = ["models/kws/v.dat", "models/kws/w.dat", "notes.dat"]
    assert all(re.search(pattern, path) for path in changed)
    assert invoke(command, *changed).status == 0
    Path("models/kws/w.dat").write_bytes(b"\x4e\xef")
    done = invoke(command, *changed)
    assert done.status == 1 and done.out.count("error[") == 1 and "w.dat" in done.out
    assert invoke("check notes.dat").status == 1


@needs_lfs
def test_a_tensor_in_lfs_that_conflicts_or_is_not_fetched():
    git("lfs", "install", "--local")
    git("lfs", "track", "*.dat")
    branches(version(w=1), version(w=2), "kws")
    git("merge", "other", status=1)
    assert "run 'git checkout --ours' or '--theirs'" in invoke("check kws").out
    git("checkout", "--theirs", "kws/w.dat")
    assert_is("kws", version(w=2))
    shutil.rmtree(".git/lfs/objects")
    done = invoke("merge :1:kws :2:kws :3:kws -o merged")
    assert done.status == 2 and "git lfs fetch" in done.err and not Path("merged").exists()
    assert git("rev-parse", "other").strip() in invoke("show :3:kws/w.dat").out
