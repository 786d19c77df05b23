"""What holds for every kind: `keep`, the report, scans, submodels, streams and the command."""

import numpy as np
import pytest

import nnefkit
from support import floats, invoke

from .networks import convolutions, network, quantized, relative, samples_for, stored_types

KINDS = {"float16": ("float16", 0.005), "q4_0": ("Q4_0", 0.2), "int8": ("int8", 0.04)}
DENSE = """
    a = linear(x, blocks_0_up_weight);
    b = linear(a, blocks_1_up_weight);
    y = linear(b, head_weight);"""


def dense(**changes):
    weights = dict.fromkeys(["blocks.0.up.weight", "blocks.1.up.weight", "head.weight"], (32, 32))
    return network(DENSE, {"x": (8, 32)}, weights | changes)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("keep", "kept"),
    [("head", [2]), (["blocks"], [0, 1]), (["blocks.1.*", "a"], [0, 1]), ("*.0.up.weight", [0])],
)
def test_keep_leaves_layers_alone(kind, keep, kept):
    model = dense()
    types = stored_types(model.quantize(kind, samples_for(model, 1), keep=keep)).items()
    weights = [stored for label, stored in types if label.endswith(".weight")]
    assert weights == ["float32" if i in kept else KINDS[kind][0] for i in range(3)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("int4",), "the kinds are float16, q4_0, int8"),
        (("q4_0", None, "haed"), "matches 'haed'.*did you mean 'head'"),
        (("q4_0", None, 3), "takes patterns"),
        (("int8", [floats(8, 32)]), "in sample 1, inputs come as a dictionary"),
        (("int8", [{"x": floats(8, 32)}, {"x": floats(8, 3)}]), "in sample 2, the input 'x'"),
    ],
)
def test_bad_arguments(arguments, words):
    with pytest.raises(nnefkit.Error, match=words):
        dense().quantize(*arguments)


def test_the_report_measures_and_finds_the_costliest_layer():
    outliers = floats(32, 32)
    outliers[:, 0] = 200
    first = floats(32, 32, seed=1)
    first[0] = 0
    model = dense(**{"blocks.0.up.weight": first, "blocks.1.up.weight": outliers})
    samples = samples_for(model, 1)
    result = model.quantize("int8", iter(samples))
    report, error = (
        result.quantization_report,
        relative(*(m.run(samples[0])["y"] for m in (result, model))),
    )
    assert report.outputs["y"].relative == pytest.approx(error)
    assert next(iter(report.layers)) == "blocks.1.up"
    assert (report.bytes_before, report.bytes_after) == (3 * 4096, 3 * (1024 + 128))


@pytest.mark.parametrize("kind", KINDS)
def test_a_gru_is_quantized_and_then_streams(kind):
    call = (
        "(y, z) = tract_core_gru_seq(x = x, w = w, r = r, initial_h = h, hidden = 32, chunk = 1);"
    )
    weights = {"w": (96, 32), "r": floats(96, 32) / 8, "h": (1, 1, 32)}
    model = network(call, {"x": (1, "S", 32)}, weights)
    result = quantized(model, kind, KINDS[kind][1])
    assert stored_types(result)["r"] == stored_types(result)["w"] == KINDS[kind][0]
    x, session = floats(1, 6, 32), result.pulsify("S", 2).session()
    frames = np.concatenate([session.run({"x": part})["y"] for part in np.split(x, 3, 1)], 1)
    assert relative(frames, result.run({"x": x})["y"]) < 0.002


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("place", ["inner", "inner.nnef.tgz"])
def test_a_submodel_is_quantized_in_its_own_files(kind, place, tmp_path):
    (tmp_path / "m").mkdir()
    text = network("[y] = tract_core_submodel([x], label = 'inner');", {"x": (8, 32)}, {}).dumps()
    (tmp_path / "m/graph.nnef").write_text(text)
    dense().save(tmp_path / "m" / place)
    model = nnefkit.load(tmp_path / "m")
    result = quantized(model, kind, KINDS[kind][1], keep="inner/head")
    assert result.dumps() == text and "inner/blocks.1.up" in result.quantization_report.layers
    types = stored_types(result)
    assert (types["blocks.1.up.weight"], types["head.weight"]) == (KINDS[kind][0], "float32")
    assert set(stored_types(model.quantize(kind, samples_for(model), "inner")).values()) == {
        "float32"
    }


@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_the_command_reports_pulses_and_verifies(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convolutions(length="S").save("m")
    for seed in range(2):
        np.savez(f"{seed}.npz", x=floats(1, 4, 30, seed=seed))
    done = invoke(f"convert m small --quantize {kind} --inputs 0.npz 1.npz --pulse 4 --verify")
    assert done.status == 0, done.err
    for words in ("1,144 bytes before", "relative error", "costliest layer", "Verified in tract"):
        assert words in done.out
    assert "last frames are wrong" in done.err
    assert stored_types(nnefkit.load("small"))["body.weight"] == kind


def test_the_command_writes_nothing_without_samples_for_int8(tmp_path):
    dense().save(tmp_path / "m")
    done = invoke("convert --quantize int8", tmp_path / "m", tmp_path / "small")
    assert done.status and "--inputs" in done.err and not (tmp_path / "small").exists()
