import errno
import os
import subprocess
import sys

import pytest

import nnefkit
from support import invoke

UNTIDY = b"version 1.0;\ngraph g(x)->(y){x=external(shape=[1]);y=neg(x);}"
TIDY = b"version 1.0;\n\ngraph g(x) -> (y)\n{\n    x = external(shape = [1]);\n    y = neg(x);\n}\n"


@pytest.fixture
def graph(tmp_path):
    (tmp_path / "graph.nnef").write_bytes(UNTIDY)
    return tmp_path / "graph.nnef"


def fmt(*arguments, stdin=b""):
    command = [sys.executable, "-m", "nnefkit", "fmt", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


def test_a_folder_is_searched_for_graphs_and_quantizations(tmp_path, graph):
    (tmp_path / "sub é").mkdir()
    files = {"sub é/a.nnef": UNTIDY, "graph.quant": b'"y":f(a=1);', "._a.nnef": b"\0", "n": UNTIDY}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert invoke("fmt", tmp_path).status == 0
    contents = [(tmp_path / name).read_bytes() for name in (graph, *files)]
    assert contents == [TIDY, TIDY, b'"y": f(a = 1);\n', b"\0", UNTIDY]


def test_check_writes_nothing_and_a_tidy_file_is_not_touched(graph):
    assert invoke("fmt --check", graph).status == 1
    assert graph.read_bytes() == UNTIDY
    graph.write_bytes(TIDY)
    inode = graph.stat().st_ino
    assert [invoke(line, graph).status for line in ("fmt --check", "fmt")] == [0, 0]
    assert graph.stat().st_ino == inode


def test_diff_writes_nothing(graph):
    graph.write_bytes(before := TIDY.replace(b"y = ", b"y="))
    lines = invoke("fmt --diff", graph).out.splitlines()
    assert lines[2:] == [
        "@@ -3,5 +3,5 @@",
        " graph g(x) -> (y)",
        " {",
        "     x = external(shape = [1]);",
        "-    y=neg(x);",
        "+    y = neg(x);",
        " }",
    ]
    assert graph.read_bytes() == before


def test_standard_input_keeps_its_bytes():
    def windows(text):
        return b"\xef\xbb\xbf# \xc3\xa9\r\n" + text.replace(b"\n", b"\r\n")

    assert fmt("-", stdin=windows(UNTIDY)) == windows(TIDY)
    assert fmt("-", stdin=b'# q\n"y":f(a=1);') == b'# q\n"y": f(a = 1);\n'


def test_a_faulty_file_is_left_alone_and_stops_no_other(tmp_path, graph):
    (tmp_path / "bad.nnef").write_bytes(faulty := UNTIDY.replace(b"=neg", b"=$"))
    nnefkit.load(graph).save(tmp_path / "m.tgz")
    result = invoke("fmt", tmp_path / "m.tgz", tmp_path / "absent", tmp_path)
    assert result.status == 1
    assert all(word in result.err for word in ("bad.nnef:2:", "archive", "absent"))
    assert ((tmp_path / "bad.nnef").read_bytes(), graph.read_bytes()) == (faulty, TIDY)


def test_a_full_disk_leaves_the_old_text(tmp_path, graph, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    assert invoke("fmt", graph).status == 1
    assert (os.listdir(tmp_path), graph.read_bytes()) == (["graph.nnef"], UNTIDY)


def test_a_link_is_never_written_through(tmp_path, graph):
    (tmp_path / "m").mkdir()
    (tmp_path / "m" / "graph.nnef").symlink_to(graph)
    assert invoke("fmt", tmp_path / "m").status == 0
    assert (graph.read_bytes(), (tmp_path / "m" / "graph.nnef").read_bytes()) == (UNTIDY, TIDY)
