"""Whatever happens during a save, the old model or the new one is there, whole."""

import builtins
import errno
import itertools
import os
import signal
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnefkit
from nnefkit.arrays.io import read_arrays, write_arrays
from nnefkit.nnef.files import save
from support import model_of

STEPS = ["replace", "rename", "unlink", "link", "mkdir", "rmdir", "fsync", "chmod", "symlink"]


def model_with(**weights):
    lines = [f"{n} = variable<scalar>(shape = [2], label = 'w/{n}');" for n in weights]
    tensors = {f"w/{name}": np.full(2, value, np.float32) for name, value in weights.items()}
    return model_of(" ".join(lines) + f" y = add({', '.join(weights)});", {}, tensors=tensors)


def result(path):
    return nnefkit.load(path).run({})["y"][0]


def fail_at(number, fault, patch):
    """Make the step of that number, among all that touch the disk, call `fault` first."""
    steps = itertools.count(1)

    def failing(function):
        def step(*args, **kwargs):
            if next(steps) == number:
                fault()
            return function(*args, **kwargs)

        return step

    for name in STEPS:
        patch.setattr(os, name, failing(getattr(os, name)))
    patch.setattr(builtins, "open", failing(open))
    patch.setattr(save, "exchange", failing(save.exchange))
    return steps


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


NEW_MODELS = {
    "one weight": {"a": 1, "b": 29},
    "all weights": {"a": 10, "b": 20},
    "graph and weights": {"a": 10, "c": 20},
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("target", ["model", "model.nnef.tgz"])
@pytest.mark.parametrize("change", NEW_MODELS)
def test_a_kill_at_any_step_leaves_one_whole_version(tmp_path, target, change):
    old, new, seen = model_with(a=1, b=2), model_with(**NEW_MODELS[change]), set()
    for number in itertools.count(1):
        path = tmp_path / str(number) / target
        old.save(path)
        if (child := os.fork()) == 0:
            try:
                fail_at(number, kill, pytest.MonkeyPatch())
                new.save(path)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        seen.add(result(path))
        if status != -signal.SIGKILL:
            break
    assert status == 0 and result(path) == 30 and seen == {3, 30}


@pytest.mark.parametrize("target", ["model", "model.nnef.tgz"])
@pytest.mark.parametrize("change", NEW_MODELS)
def test_a_full_disk_at_any_step_leaves_one_whole_version(tmp_path, target, change):
    old, new, refusals = model_with(a=1, b=2), model_with(**NEW_MODELS[change]), 0
    for number in itertools.count(1):
        path = tmp_path / str(number) / target
        old.save(path)
        with pytest.MonkeyPatch.context() as patch:
            steps, saved = fail_at(number, fill_disk, patch), True
            try:
                new.save(path)
            except nnefkit.Error as error:
                saved, refusals = False, refusals + 1
                assert "No space" in error.message
        assert result(path) == (30 if saved else 3)
        if next(steps) <= number:
            break
    assert refusals


def test_a_full_disk_leaves_the_old_arrays(tmp_path, monkeypatch):
    write_arrays(tmp_path / "y.npz", {"y": np.ones(2)})
    monkeypatch.setattr(os, "fsync", lambda descriptor: fill_disk())
    with pytest.raises(nnefkit.Error, match="No space"):
        write_arrays(tmp_path / "y.npz", {"y": np.zeros(2)})
    assert read_arrays(tmp_path / "y.npz")["y"].tolist() == [1, 1]
    assert os.listdir(tmp_path) == ["y.npz"]


def test_where_folders_cannot_be_swapped_saving_still_works(tmp_path, monkeypatch):
    monkeypatch.setattr(save, "exchange", lambda a, b: False)
    model_with(a=1, b=2).save(tmp_path / "m")
    model_with(a=10, c=20).save(tmp_path / "m")
    assert result(tmp_path / "m") == 30
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["a.dat", "c.dat", "graph.nnef", "m", "w"]


@pytest.mark.parametrize("target", ["model", "model.tar", "model.nnef.tgz"])
def test_saving_over_the_source_keeps_both_models_alive(tmp_path, target):
    model_with(a=1, b=2).save(tmp_path / target)
    loaded = nnefkit.load(tmp_path / target)
    loaded.edit().replace_weight("a", [5, 5]).rename(b="c").finish().save(tmp_path / target)
    assert result(tmp_path / target) == 7
    assert loaded.run({})["y"][0] == 3


def test_only_the_old_models_own_files_are_removed(tmp_path):
    model_with(a=1, b=2).save(tmp_path)
    others = [tmp_path / name for name in ("notes.txt", "w/input.dat", ".git/HEAD")]
    for other in others:
        other.parent.mkdir(exist_ok=True)
        other.write_text("mine")
    identity = tmp_path.stat().st_ino
    model_with(a=10, c=20).save(tmp_path)
    assert [other.read_text() for other in others] == ["mine"] * 3
    assert not (tmp_path / "w/b.dat").exists() and tmp_path.stat().st_ino == identity


def test_a_link_is_replaced_and_never_written_through(tmp_path):
    model_with(a=1, b=2).save(tmp_path / "m")
    (tmp_path / "m/w/a.dat").rename(tmp_path / "cached")
    (tmp_path / "m/w/a.dat").symlink_to(tmp_path / "cached")
    before = (tmp_path / "cached").read_bytes()
    model_with(a=28, b=2).save(tmp_path / "m")
    assert result(tmp_path / "m") == 30 and (tmp_path / "cached").read_bytes() == before


def test_a_linked_subfolder_is_not_written_into(tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "m/w").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(nnefkit.Error, match="no folder"):
        model_with(a=1, b=2).save(tmp_path / "m")
    assert not os.listdir(tmp_path / "elsewhere")


def test_labels_that_differ_in_case_alone_are_refused_only_where_case_is_ignored(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(save, "_ignores_case", lambda staged: True)
    with pytest.raises(nnefkit.Error, match="letter case"):
        model_with(a=1, A=2).save(tmp_path / "m")
    assert not os.listdir(tmp_path)
    model_with(a=1, A=2).save(tmp_path / "m.tar")
    assert result(tmp_path / "m.tar") == 3


@pytest.mark.parametrize("suffix", [".tar", ".tgz", ".tar.gz"])
def test_archives_are_reproducible_and_anonymous(tmp_path, suffix):
    model_with(b=2, a=1).save(tmp_path / "folder")
    model_with(b=2, a=1).save(tmp_path / f"first{suffix}")
    nnefkit.load(tmp_path / "folder").save(tmp_path / f"second{suffix}")
    assert (tmp_path / f"first{suffix}").read_bytes() == (tmp_path / f"second{suffix}").read_bytes()
    with tarfile.open(tmp_path / f"first{suffix}") as archive:
        assert {(m.uname, m.gname, m.uid, m.mtime) for m in archive} == {("", "", 0, 0)}


def test_other_files_travel_with_the_model(tmp_path):
    model_with(a=1, b=2).save(tmp_path / "m")
    (tmp_path / "m/LICENSE").write_bytes(b"\xff terms")
    nnefkit.load(tmp_path / "m").flatten().save(tmp_path / "m.tgz")
    nnefkit.load(tmp_path / "m.tgz").save(tmp_path / "copy")
    assert (tmp_path / "copy/LICENSE").read_bytes() == b"\xff terms"


def test_a_file_changed_after_loading_is_noticed(tmp_path):
    model_with(a=1, b=2).save(tmp_path)
    model = nnefkit.load(tmp_path)
    (tmp_path / "w/a.dat").write_bytes(b"other")
    with pytest.raises(nnefkit.Error, match="changed since"):
        model.run({})


def test_saving_a_text_without_its_weights_keeps_those_that_are_there(tmp_path):
    model = model_with(a=1, b=2)
    model.save(tmp_path)
    nnefkit.loads(model.dumps().replace("add(", "sub(")).save(tmp_path)
    assert result(tmp_path) == -1


def test_a_label_may_change_its_letter_case(tmp_path):
    model_with(a=1, b=2).save(tmp_path)
    model_with(A=1, b=2).save(tmp_path)
    assert sorted(os.listdir(tmp_path / "w")) == ["A.dat", "b.dat"] and result(tmp_path) == 3


@pytest.mark.parametrize("change", NEW_MODELS)
def test_without_a_swap_a_failed_save_still_leaves_the_old_model(tmp_path, change):
    for number in itertools.count(1):
        path = tmp_path / str(number)
        model_with(a=1, b=2).save(path)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(save, "exchange", lambda a, b: False)
            steps, expected = fail_at(number, fill_disk, patch), 30
            try:
                model_with(**NEW_MODELS[change]).save(path)
            except nnefkit.Error:
                expected = 3
        assert result(path) == expected
        if next(steps) <= number:
            break


def test_saves_at_once_leave_one_whole_model(tmp_path):
    models = [model_with(a=n, b=10 * n) for n in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda model: model.save(tmp_path / "m"), models * 3))
    assert result(tmp_path / "m") % 11 == 0 and os.listdir(tmp_path) == ["m"]


def test_no_file_is_replaced_in_a_folder_without_a_model(tmp_path):
    (tmp_path / "w").mkdir()
    (tmp_path / "w/a.dat").write_text("mine")
    with pytest.raises(nnefkit.Error, match="holds no model"):
        model_with(a=1, b=2).save(tmp_path)
    assert (tmp_path / "w/a.dat").read_text() == "mine"


@pytest.mark.parametrize("target", ["copy", "out/copy.tgz"])
def test_a_target_inside_the_source_is_not_packed_into_itself(tmp_path, target):
    model_with(a=1, b=2).save(tmp_path / "m")
    for _ in range(2):
        nnefkit.load(tmp_path / "m").save(tmp_path / "m" / target)
    saved = nnefkit.load(tmp_path / "m" / target).text.files.blobs
    assert sorted(saved) == ["graph.nnef", "w/a.dat", "w/b.dat"]


@pytest.mark.parametrize("name", ["m.zip", "m.tar.xz", "m.GZ"])
def test_an_archive_of_another_kind_is_refused(tmp_path, name):
    with pytest.raises(nnefkit.Error, match="an archive cannot be"):
        model_with(a=1, b=2).save(tmp_path / name)


@pytest.mark.parametrize("target", ["m", "m.tgz"])
def test_a_model_reloads_in_the_dialect_that_it_had(tmp_path, target):
    plain = model_with(a=1, b=2)
    as_tract = nnefkit.loads(plain.dumps(), dialect="tract")
    for model in (as_tract, plain, as_tract.edit().rename(a="c").finish()):
        model.save(tmp_path / target)
        again = nnefkit.load(tmp_path / target)
        assert (again.dialect, again.dumps()) == (model.dialect, model.dumps())


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="descriptors cannot be counted")
def test_weights_hold_no_descriptors(tmp_path):
    body = "y = variable(shape = [300000], label = 'w');"
    model_of(body, {}, tensors={"w": np.ones(300000, np.float32)}).save(tmp_path / "m")
    before, model = len(os.listdir("/dev/fd")), nnefkit.load(tmp_path / "m")
    assert model.run({})["y"].sum() == 300000 and len(os.listdir("/dev/fd")) == before
