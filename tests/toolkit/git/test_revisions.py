import hashlib
import re
import subprocess
from pathlib import Path

import pytest

from support import floats, invoke

from .repositories import commit, fork, git, kinds, model, needs_lfs


def test_git_diff_and_log_read_tensors_and_archives_after_the_setup():
    assert invoke("git-setup").status == 0
    Path("numpy.py").write_text("raise SystemExit('the repository must not be imported from')")
    for version in (0, 1):
        model(seed=version).save("models/kws")
        model(["relu", "tanh"][version]).save("./-packed.nnef.tgz")
        Path("notes.dat").write_text(f"line {version}\n")
        if not version:
            commit()
    text = git("diff")
    assert "Binary" not in text
    assert "-    y = relu(x * w);\n+    y = tanh(x * w);" in text
    assert "-float32[3]  digest" in text and f"max {floats(3, seed=1).max():.5g}" in text
    assert "-line 0\n+line 1" in text
    assert "+float32[3]  digest" in git("log", "-p", "--", "models")


def test_for_git_a_broken_file_gets_a_description():
    for name, content in {
        "cut.dat": b"\x4e\xef\x01",
        "cut.tgz": b"\x1f\x8b",
        "raw.dat": b"\xff",
    }.items():
        Path(name).write_bytes(content)
        assert invoke("show", name).status == 1
        done = invoke("show --textconv", name)
        assert done.status == 0 and done.out.startswith(f"{len(content)} bytes  sha256")


def test_the_setup_leaves_settings_alone_and_can_be_repeated(monkeypatch):
    existing = b"*.tar filter=lfs diff=lfs\r\ndata/*.dat diff=csv"
    attributes = Path(".gitattributes").absolute()
    attributes.write_bytes(existing)
    git("config", "diff.nnef.textconv", "mine")
    monkeypatch.chdir("models")
    assert "kept the diff attribute of *.tar: lfs" in invoke("git-setup").out
    after = attributes.read_bytes()
    invoke("git-setup")
    assert attributes.read_bytes() == after and existing in after
    assert git("config", "diff.nnef.textconv") == "mine\n"
    found = git("check-attr", "diff", "w.dat", "../data/w.dat", "m.tar")
    assert [line.split()[-1] for line in found.splitlines()] == ["nnef", "csv", "lfs"]


def test_outside_a_repository_there_is_a_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for done, status in ((invoke("git-setup"), 1), (invoke("diff HEAD:a HEAD:b"), 2)):
        assert done.status == status and "not a git repository" in done.err


def test_revisions_are_spelt_as_in_git(monkeypatch):
    for version in (model(), model(seed=1)):
        version.save("models/kws é")
        version.save("models/kws.tgz")
        Path("models/kws é/other.nnef").write_text(version.dumps())
        commit()
    model("tanh", 1).save("models/kws é")
    for path in ("kws é", "kws é/", "kws é/graph.nnef", "kws é/other.nnef", "kws.tgz"):
        assert kinds(f"HEAD~1:models/{path}", f"HEAD:models/{path}") == ["weights"]
    assert kinds("HEAD:models/kws é", "models/kws é") == ["replaced"]
    assert kinds(":models/kws é", "HEAD:models/kws é") == []
    monkeypatch.chdir("models")
    assert kinds("HEAD^:./kws é", ":./kws é") == ["weights"]
    assert "HEAD~1:models/kws é/graph.nnef:" in invoke("diff", "HEAD~1:models/kws é", "kws é").out
    assert invoke("show", "HEAD:./kws é/layer/w.dat").out == invoke("show", "kws é/layer/w.dat").out


def test_a_model_at_the_top_with_linked_weights():
    model().save(".")
    Path("layer/w.dat").rename("models/shared.bin")
    Path("layer/w.dat").symlink_to("../models/shared.bin")
    commit()
    assert kinds("HEAD:", ".") == []


@pytest.mark.parametrize(
    "location",
    ["HEAD:models/none", "none:models", "--output=made:x", "HEAD:$(touch made)", "HEAD:models"],
)
def test_a_bad_revision_is_named_and_does_nothing(location):
    model().save("models/kws")
    commit()
    done = invoke("diff --", location, "models/kws")
    assert done.status == 2 and location in done.err
    assert git("status", "--porcelain") == ""


@pytest.mark.parametrize("storage", [None, "store"])
def test_an_lfs_pointer_is_named_or_else_followed(storage):
    if storage:
        git("config", "lfs.storage", storage)
    model().save("models/kws")
    model().save("plain")
    content = Path("plain/layer/w.dat").read_bytes()
    id = hashlib.sha256(content).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize {len(content)}\n"
    Path("models/kws/layer/w.dat").write_text(pointer)
    commit()
    for location in ("HEAD:models/kws", "models/kws"):
        done = invoke("diff", location, "plain")
        assert done.status == 2 and "w.dat" in done.err and "LFS pointer" in done.err
        assert f"LFS pointer to sha256 {id}" in invoke("show", location).out
    stored = Path(".git", storage or "lfs", "objects", id[:2], id[2:4], id)
    stored.parent.mkdir(parents=True)
    stored.write_bytes(content)
    assert kinds("HEAD:models/kws", "plain") == []


@needs_lfs
def test_the_advice_about_lfs_works_in_a_fresh_clone(tmp_path, monkeypatch):
    git("lfs", "install", "--local")
    git("lfs", "track", "*.dat")
    for seed in (0, 1):
        model(seed=seed).save("kws")
        commit()
    git("clone", "--origin", "upstream", Path.cwd().as_uri(), tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    for locations in (("kws", "kws"), ("HEAD~1:kws", "kws")):
        done = invoke("diff", *locations)
        assert done.status == 2
        for advice in re.findall("'(git lfs .*?)'", done.err):
            subprocess.run(advice, shell=True, check=True, capture_output=True)
        assert invoke("diff", *locations).status < 2
    assert kinds("HEAD~1:kws", "kws") == ["weights"]


def test_the_stages_of_a_merge_share_the_files_that_merged():
    fork(*(lambda op=op: model(op).save("kws") for op in ("relu", "tanh", "exp")))
    git("merge", "other", status=1)
    for stage, revision in ((1, "main~1"), (2, "main"), (3, "other")):
        for path in ("kws", "kws/graph.nnef"):
            assert kinds(f":{stage}:{path}", f"{revision}:kws") == []
    assert kinds(":2:kws", ":3:kws") == ["replaced"]
    done = invoke("diff :kws main:kws")
    assert done.status == 2 and "kws/graph.nnef has a merge conflict; give :2:kws" in done.err


def test_a_stage_of_a_model_whose_weights_alone_conflict():
    fork(*(lambda seed=seed: model(seed=seed).save("kws") for seed in range(3)))
    git("merge", "other", status=1)
    assert kinds(":2:kws/graph.nnef", ":3:kws/graph.nnef") == ["weights"]
    assert invoke("diff :kws/graph.nnef main:kws").status == 2


def test_the_setup_says_how_to_override_a_setting_and_that_works():
    Path(".gitattributes").write_text("*.nnef.tgz filter=lfs diff=lfs merge=lfs -text\n")
    lines = re.findall("add the line '(.*)' last", invoke("git-setup").out)
    with open(".gitattributes", "a") as attributes:
        attributes.writelines(f"{line}\n" for line in lines)
    found = git("check-attr", "diff", "merge", "filter", "--", "kws.nnef.tgz")
    assert [line.split()[-1] for line in found.splitlines()] == ["nnef", "nnef", "lfs"]
