import io
import zipfile

import numpy as np
import pytest

from nnefkit.arrays.io import read_arrays
from nnefkit.nnef.files.tensor_file import encode
from support import ROOT, TRACT, floats, invoke, model_of

FRONT_END = ROOT / "examples/front_end"
A, B = np.float32([1, 2]), np.float32([10, 20])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model_of("d = sub(b, a); y = neg(d);", {"a": A, "b": B}).save("m")
    np.savez("io.npz", a=A, b=B, y=A - B)


def test_one_file_may_hold_inputs_and_outputs():
    done = invoke("run m --inputs io.npz --expect io.npz")
    assert done.status == 0 and "-9.0 -18.0" in done.out and "y matches" in done.out


def test_inputs_come_in_any_format_and_results_are_saved(tmp_path):
    np.save("a.npy", A.astype(float))
    (tmp_path / "b.dat").write_bytes(encode(B))
    assert invoke("run m --input a=a.npy --input b=b.dat --tensor d --output out/y.npz").status == 0
    assert {n: a.tolist() for n, a in np.load("out/y.npz").items()} == {
        "y": [-9, -18],
        "d": [9, 18],
    }
    assert invoke("run m --inputs io.npz --output y.dat").status == 0
    assert read_arrays("y.dat")[""].tolist() == [-9, -18]


@pytest.mark.parametrize(
    ("expected", "flags", "status", "message"),
    [
        ({"y": [-9, -18.1]}, "", 1, "1 of 2 values differ; the one at [1] is -18.0, not -18.1"),
        ({"y": [-9, -18.1]}, "--rtol 0.01", 0, "largest difference 0.1"),
        ({"y": [-9, np.nan]}, "--atol 1e9", 1, "differs"),
        ({"y": [[-9, -18]]}, "", 1, "[1, 2] was expected"),
        ({"y": ["a", "b"]}, "", 1, "was expected"),
        ({"d": [9, 18]}, "", 0, "y not compared"),
        ({"arr_0": [-9, -18]}, "", 0, "y matches"),
        ({"yy": [-9, -18]}, "", 1, "did you mean 'y'"),
        ({"a": A}, "", 1, "none of the outputs"),
    ],
)
def test_expect(expected, flags, status, message):
    np.savez("y.npz", **expected)
    done = invoke(f"run m --inputs io.npz --expect y.npz {flags}")
    assert done.status == status and message in done.out + done.err


def test_random_inputs_are_seeded_and_fit_those_given():
    header = f"{TRACT}\nextension tract_symbol S;"
    model_of("y = add(a, b);", {"a": ["S"], "b": ["S"]}, header=header).save("s")
    np.save("a.npy", A)
    assert "float32[2]" in invoke("run s --random --input a=a.npy").out
    assert "float32[5]" in invoke("run s --random --set S=5").out
    assert invoke("run s --random").out == invoke("run s --random").out
    assert invoke("run s --random").out != invoke("run s --random --seed 1").out


def test_pulses_give_what_the_whole_gives():
    np.save("x.npy", floats(11, 4, 2))
    assert invoke("run --inputs x.npy --output y.npz --reference", FRONT_END).status == 0
    assert invoke("run --inputs x.npy --expect y.npz --pulse 4", FRONT_END).status == 0
    assert "float32[7, 2]" in invoke("run --random --set S=7 --pulse 4", FRONT_END).out


def test_the_profile_names_operations_and_lines():
    out = invoke("run --random --profile", FRONT_END).out
    assert "tract_extra_exp_unit_norm" in out and "band_levels (line 25)" in out


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run m", 2, "a: float32[2], b: float32[2]"),
        ("run m --input a", 2, "NAME=FILE"),
        ("run m --random --set S", 2, "NAME=N"),
        ("run m --random --pulse 0", 2, "--pulse"),
        ("run m --random --set S=1", 1, "no symbol 'S'"),
        ("run m --input a=io.npz", 1, "'b' (float32[2]) is missing"),
        ("run m --inputs nowhere.npz", 1, "nowhere.npz"),
        ("run m --inputs m/graph.nnef", 1, "not an .npy, .npz or .dat"),
        ("run m --random --tensor d --output y.npy", 1, "holds one array"),
        ("run nowhere --random", 1, "nowhere"),
    ],
)
def test_mistakes(line, status, message):
    done = invoke(line)
    assert (done.status, done.out) == (status, "") and message in done.err


def test_pickled_arrays_are_never_loaded():
    np.savez("x.npz", a=np.array([{}], object))
    assert "pickled" in invoke("run m --inputs x.npz").err


def test_a_claimed_size_is_not_allocated():
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    assert "header claims" in invoke("run m --inputs x.npz").err


def test_a_member_without_a_name_is_refused():
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr(zipfile.ZipInfo(""), b"")
    assert "cannot be read" in invoke("run m --inputs x.npz").err
