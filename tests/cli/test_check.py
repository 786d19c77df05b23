import json
import subprocess
import sys

import pytest

from support import TRACT, graph_text, invoke


@pytest.fixture
def write(tmp_path):
    def write(body, name="m"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "graph.nnef").write_text(graph_text(body, {"x": [2, 3]}), "utf-8")
        return tmp_path / name

    return write


def test_text_marks_the_place_without_colour(write):
    path = write("y = rleu(x);")
    result = invoke("check", path)
    assert (result.status, result.err.strip()) == (1, "1 error")
    assert result.out.splitlines() == [
        f"{path}/graph.nnef:6:9: error[unknown-operation]: "
        "there is no operation 'rleu'; did you mean 'relu'?",
        "    6 |     y = rleu(x);",
        "      |         ^^^^",
    ]


def test_warnings_fail_only_when_strict(write):
    path = write("dead = exp(x); y = neg(x);")
    assert [invoke(line, path).status for line in ("check", "check --strict")] == [0, 1]
    assert invoke("check --strict", write("y = neg(x);", "sound")).status == 0


def test_json_covers_every_model(write, tmp_path):
    paths = write("y = matmul(x, x);"), write("y = neg(x);", "sound"), tmp_path / "absent"
    shape, absent = json.loads(invoke("check --format json", *paths).out)
    assert list(shape) == ["severity", "code", "message", "file", "line", "column"]
    assert (shape["line"], shape["column"], absent["line"]) == (6, 9, None)
    assert "note: 'x' is float32[2, 3]" in shape["message"]
    assert json.loads(invoke("check --format json", paths[1]).out) == []


def test_options_reach_the_check(write):
    path = write("w = variable(shape = [1], label = 'w'); y = sum_reduce(add(x, w), [1]);")
    lines = ["check --no-weights", "check --dialect tract", "check --no-weights --dialect tract"]
    assert [invoke(line, path).status for line in lines] == [1, 1, 0]


@pytest.mark.parametrize("format", ["text", "github"])
def test_a_model_s_text_stays_text(write, format):
    path = write("y = pad(x, padding = [], border = '\x1b[2J%0A\n::stop-commands::x');", "a,b")
    out = invoke(f"check --format {format}", path).out
    assert "\x1b" not in out and "\n::" not in out
    if format == "github":
        assert out.startswith("::error file=") and "a%2Cb/graph.nnef,line=6," in out
        assert "%250A" in out and out.count("\n") == 1


def test_nothing_heavy_is_imported(write):
    command = [sys.executable, "-X", "importtime", "-m", "nnefkit", "check", write("y = neg(x);")]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "nnefkit.nnef.deserializer.model" in imports
    assert not [name for name in (" rich", ".conversion", ".interpreter") if name in imports]


def test_a_quantization_file_stands_for_its_model(write):
    folder = write("y = neg(x);")
    (folder / "graph.quant").write_text('"z": linear_quantize(min = 0.0, max = 1.0, bits = 8);')
    done = invoke("check --format json", folder / "graph.quant", folder / "graph.nnef")
    assert [found["code"] for found in json.loads(done.out)] == ["unused-quantization"]


def test_ignored_arguments_and_extensions_do_not_flood(tmp_path):
    header = TRACT + "".join(f"extension FOREIGN_{n};" for n in range(30))
    text = graph_text("y = x;" + "y = neg(y, 1);" * 30, {"x": [1]}, header=header)
    (tmp_path / "graph.nnef").write_text(text)
    found = json.loads(invoke("check --format json", tmp_path).out)
    assert len(found) == 20 and "20 more arguments are ignored" in found[-1]["message"]
