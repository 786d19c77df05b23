"""Files as people really save and pack them, and those that try to reach outside."""

import gzip
import io
import os
import tarfile

import numpy as np
import pytest

import nnefkit
from nnefkit.nnef.files.tensor_file import encode

TEXT = """version 1.0;
# Gewichte für 模型
graph g() -> (y)
{
    w = variable<scalar>(shape = [2], label = 'layer/w');
    y = neg(w);
}
"""
WEIGHT = encode(np.float32([1, 2]))
FILES = {"graph.nnef": TEXT.encode(), "layer/w.dat": WEIGHT}


def folder(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


def archive(path, files, mode="w:gz"):
    """A string as a content makes a link to it."""
    with tarfile.open(path, mode) as output:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            output.addfile(member, io.BytesIO(content))
    return path


def assert_works(path):
    assert nnefkit.load(path).run({})["y"].tolist() == [-1, -2]


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "\ufeff" + TEXT,
        TEXT.replace("    ", "\t"),
        TEXT.rstrip(),
        TEXT + "# the end",
        TEXT.replace("'layer/w'", "'/layer/w'"),
        TEXT.replace("'layer/w'", "'./Layer//W'"),
    ],
)
def test_ordinary_texts_run_and_are_saved_as_they_were(tmp_path, text):
    source = folder(tmp_path / "mes modèles", FILES | {"graph.nnef": text.encode()})
    assert_works(source)
    assert_works(source / "graph.nnef")
    nnefkit.load(source).save(tmp_path / "copy")
    assert (tmp_path / "copy/graph.nnef").read_bytes() == text.encode()
    flat = nnefkit.load(source).flatten().dumps()
    assert flat.startswith("\ufeff") == text.startswith("\ufeff") and ("\r" in flat) == (
        "\r" in text
    )


@pytest.mark.parametrize("prefix", ["", "./", "model/", "./my model/v2/"])
@pytest.mark.parametrize(
    ("name", "mode"), [("m.tgz", "w:gz"), ("M.TAR.GZ", "w:gz"), ("m.tgz", "w"), ("m.nnef", "w:gz")]
)
def test_ordinary_archives(tmp_path, prefix, name, mode):
    litter = {"._graph.nnef": b"\0\5", ".DS_Store": b"\0", "layer/._w.dat": b"\0\5"}
    members = {prefix + path: content for path, content in (litter | FILES).items()}
    assert_works(archive(tmp_path / name, {"._model": b"\0\5"} | members, mode))


def test_links_into_a_cache_are_read(tmp_path):
    cache = folder(tmp_path / "blobs", {"1": TEXT.encode(), "2": WEIGHT, "3": b"secret"})
    (tmp_path / "m/layer").mkdir(parents=True)
    for name, target in {"graph.nnef": "1", "layer/w.dat": "2", "notes": "3"}.items():
        (tmp_path / "m" / name).symlink_to(cache / target)
    assert_works(tmp_path / "m")
    nnefkit.load(tmp_path / "m").save(tmp_path / "m.tar")
    assert_works(tmp_path / "m.tar")
    assert b"secret" not in (tmp_path / "m.tar").read_bytes()


def test_a_link_in_an_archive_may_point_to_a_member(tmp_path):
    assert_works(archive(tmp_path / "m.tgz", FILES | {"layer/w.dat": "../v.dat", "v.dat": WEIGHT}))


@pytest.mark.parametrize(
    "members",
    [{"../evil": b""}, {"a/../../evil": b""}, {"w.dat": "../outside.dat"}, {"w.dat": "w.dat"}],
)
def test_no_member_reaches_outside(tmp_path, members):
    (tmp_path / "outside.dat").write_bytes(WEIGHT)
    with pytest.raises(nnefkit.Error, match="outside"):
        nnefkit.load(archive(tmp_path / "m.tgz", FILES | members))


@pytest.mark.parametrize("label", ["../w", "layer/../../w", "..\\\\w", "C:/w"])
def test_no_label_reaches_outside(tmp_path, label):
    (tmp_path / "w.dat").write_bytes(WEIGHT)
    model = folder(tmp_path / "m", {"graph.nnef": TEXT.replace("layer/w", label).encode()})
    with pytest.raises(nnefkit.Error, match="outside the model") as caught:
        nnefkit.load(model).run({})
    assert caught.value.line == 5


def test_only_valid_weights_are_read_behind_a_linked_folder(tmp_path):
    folder(tmp_path / "elsewhere", {"w.dat": WEIGHT, "secret.dat": b"secret", "notes": b"secret"})
    model = folder(tmp_path / "m", {"graph.nnef": TEXT.encode()})
    (model / "layer").symlink_to("../elsewhere")
    assert_works(model)
    nnefkit.load(model).save(model)
    nnefkit.load(model).save(tmp_path / "m.tar")
    assert_works(tmp_path / "m.tar")
    assert b"secret" not in (tmp_path / "m.tar").read_bytes()


def test_weights_behind_a_broken_link_are_not_taken_for_absent(tmp_path):
    (folder(tmp_path / "m", {"graph.nnef": TEXT.encode()}) / "layer").symlink_to("../gone")
    with pytest.raises(nnefkit.Error, match="behind this link"):
        nnefkit.diff(tmp_path / "m", tmp_path / "m")


@pytest.mark.parametrize("name", ["graph.quant", "graph.nnef"])
def test_a_link_shows_nothing_of_a_foreign_file(tmp_path, name):
    (tmp_path / "outside").write_text("secret = 1")
    model = folder(tmp_path / "m", {"graph.nnef": TEXT.encode(), "layer/w.dat": WEIGHT})
    (model / name).unlink(missing_ok=True)
    (model / name).symlink_to("../outside")
    for path in (model, model / "graph.nnef"):
        (diagnostic,) = nnefkit.check(path)
        assert diagnostic.code == "file" and "secret" not in str(diagnostic)


def test_files_beside_the_model_in_an_archive_travel_with_it(tmp_path):
    files = {"m/graph.nnef": TEXT.encode(), "m/layer/w.dat": WEIGHT}
    folder(tmp_path / "pack", files | {"README.md": b"notes", "graph.quant": b"not the model's"})
    with tarfile.open(tmp_path / "pack.tgz", "w:gz") as archive:
        archive.add(tmp_path / "pack", ".")
    nnefkit.load(tmp_path / "pack.tgz").save(tmp_path / "out")
    assert_works(tmp_path / "out")
    assert (tmp_path / "out/README.md").read_bytes() == b"notes"


def test_a_pipe_in_the_folder_is_never_opened(tmp_path):
    os.mkfifo(folder(tmp_path, FILES) / "other.dat")
    assert_works(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("graph.nnef", TEXT.encode("utf-16"), "UTF-8"),
        ("graph.nnef", TEXT.encode("utf-16-le"), "UTF-8"),
        ("graph.nnef", TEXT.encode("latin-1", "replace"), r"UTF-8.*line 2"),
        ("graph.nnef", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("layer/w.dat", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("graph.nnef", b"\x08\x07\x12\x07pytorch", "ONNX"),
        ("graph.nnef", TEXT.replace("1.0", "2.0").encode(), "2.0"),
        ("layer/w.dat", WEIGHT[:-1], "holds 7"),
        ("layer/w.dat", WEIGHT + b"\n", "holds 9"),
    ],
)
def test_a_wrong_file_is_named_for_what_it_is(tmp_path, name, content, message):
    with pytest.raises(nnefkit.Error, match=message) as caught:
        assert_works(folder(tmp_path, FILES | {name: content}))
    assert name in str(caught.value)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_an_archive_cut_short_is_refused(tmp_path, mode):
    whole = archive(tmp_path / "m.tgz", FILES, mode).read_bytes()
    for size in [0, 10, 100, len(whole) - 3] if mode == "w:gz" else [0, 600, 1024, 1600, 2048]:
        (tmp_path / "m.tgz").write_bytes(whole[:size])
        with pytest.raises(nnefkit.Error, match="not a whole tar"):
            nnefkit.load(tmp_path / "m.tgz")


def test_a_gzipped_text_is_no_archive(tmp_path):
    (tmp_path / "graph.nnef.gz").write_bytes(gzip.compress(TEXT.encode()))
    with pytest.raises(nnefkit.Error, match="tar"):
        nnefkit.load(tmp_path / "graph.nnef.gz")


def test_a_folder_of_models_suggests_one(tmp_path):
    folder(tmp_path / "kws", FILES)
    with pytest.raises(nnefkit.Error, match="did you mean .*kws/graph.nnef"):
        nnefkit.load(tmp_path)


def test_a_graph_of_another_name_takes_only_the_files_that_it_names(tmp_path):
    folder(tmp_path, {"draft.nnef": TEXT.encode(), "layer/w.dat": WEIGHT, "tax.pdf": b""})
    assert_works(tmp_path / "draft.nnef")
    assert set(nnefkit.load(tmp_path / "draft.nnef").text.files.blobs) == set(FILES)
