"""Past a limit the refusal names it. The caps stop a missing check from taking the machine."""

import gzip
import os
import resource
import tarfile

import numpy as np
import pytest
from attrs import fields_dict

import nnefkit
from nnefkit.grammar.limits import Limits
from support import KHRONOS, ROOT, TRACT, graph_text, invoke, model_of, run_command

UNARY = "(x: tensor<scalar>, n: integer) -> (y: tensor<scalar>)"
ENDLESS = f"{KHRONOS}\nfragment f{UNARY} {{ y = f(x, n = n + 1); }}"
DOUBLING = f"{KHRONOS}\nfragment f{UNARY} {{ y = f(f(x, n = n - 1), n = n - 1) if n > 0 else -x; }}"
SYMBOLS = "\n".join([TRACT, *(f"extension tract_symbol {name};" for name in "ABCDEFGH")])
SUM = "(A + B + C + D + E + F + G + H + 1)"
GRAPHS = [
    ("nesting", "y = " + "(" * 100_000 + "x" + ")" * 100_000 + ";", ""),
    ("nesting", "y = " + "-" * 100_000 + "x;", KHRONOS),
    ("recursion", "y = f(x, n = 0);", ENDLESS),
    ("expansion", "y = f(x, n = 60);", DOUBLING),
    ("expansion", "a = f(x, n = 12); b = f(a, n = 15); y = f(b, n = 15);", DOUBLING),
    ("array_items", "y = add_n([x] * 2000000000);", KHRONOS),
    ("array_items", "a = [[[0] * 900] * 900] * 900; y = reshape(x, shape = a[0][0]);", KHRONOS),
    ("array_items", "a = 'ab' * 2000000000; y = neg(x);", KHRONOS),
    ("dimension_size", f"y = tile(x, repeats = [{' * '.join([SUM] * 30)}]);", SYMBOLS),
    ("run_bytes", "y = tile(x, repeats = [100000000000]);", ""),
    ("run_bytes", "y = constant(shape = [100000, 100000], value = [1.0]);", ""),
]


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def assert_refused(path, limit):
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = run_command("run", path, "--random", preexec_fn=cap, env=one_thread)
    assert done.returncode == 1 and f"the limit '{limit}'" in done.stderr, done.stderr[-500:]
    assert len(done.stderr) < 5000


@pytest.mark.parametrize(("limit", "body", "header"), GRAPHS, ids=[row[0] for row in GRAPHS])
def test_a_graph_past_a_limit(tmp_path, limit, body, header):
    (tmp_path / "graph.nnef").write_text(graph_text(body, {"x": [1]}, header=header))
    assert_refused(tmp_path, limit)


def test_a_huge_text(tmp_path):
    with open(tmp_path / "graph.nnef", "wb") as text:
        text.truncate(4 << 30)
    assert_refused(tmp_path, "text_bytes")


@pytest.mark.parametrize(
    ("limit", "name"), [("unpacked_bytes", "w.dat"), ("text_bytes", "graph.nnef")]
)
def test_an_archive_that_claims_too_much(tmp_path, limit, name):
    member = tarfile.TarInfo(name)
    member.size = Limits().unpacked_bytes + (1 if limit == "unpacked_bytes" else -1)
    (tmp_path / "m.tgz").write_bytes(gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(4096)))
    assert_refused(tmp_path / "m.tgz", limit)


def test_memory_that_is_allowed_but_absent_is_an_error(tmp_path):
    model_of("y = exp(tile(x, repeats = [1000000000]));", {"x": [1]}).save(tmp_path)
    done = run_command(
        "run", tmp_path, "--random", preexec_fn=cap, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    )
    assert done.returncode == 1 and "memory" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("target", ["m", "m.tar"])
@pytest.mark.parametrize("limit", ["archive_members", "nodes", "text_bytes", "run_bytes"])
def test_limits_can_be_changed(tmp_path, target, limit):
    body = "w = variable<scalar>(shape = [9], label = 'w'); y = add(x, w);"
    model_of(body, {"x": [9]}, tensors={"w": np.ones(9, "f4")}).save(tmp_path / target)
    assert (
        f"limit '{limit}' is 1 " in invoke(f"run --random --limit {limit}=1", tmp_path / target).err
    )
    with nnefkit.limits(**{limit: 1}), pytest.raises(nnefkit.Error, match=limit):
        nnefkit.load(tmp_path / target).run({"x": np.ones(9)})
    assert nnefkit.load(tmp_path / target).run({"x": np.ones(9)})["y"].sum() == 18


def test_nesting_of_100_is_within_the_limits():
    model = model_of("y = " + "neg(" * 100 + "x" + ")" * 100 + ";", {"x": [1]})
    assert model.flatten().run({"x": [3]})["y"].tolist() == [3]


def test_the_docs_state_every_limit_with_its_value():
    page = (ROOT / "docs/limits.md").read_text()
    for name, limit in fields_dict(Limits).items():
        assert f"| `{name}` | {limit.default:,} |" in page
