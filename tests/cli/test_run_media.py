import numpy as np
import pytest
import soundfile
from PIL import Image

from support import TRACT, invoke, model_of

SAMPLES = (np.sin(np.arange(1001) / 5) * 0.8).astype(np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(shape, line, body="y = x * 0.5;"):
    model_of(body, {"x": shape}, header=TRACT).save("m")
    return invoke(f"run m {line}")


@pytest.mark.parametrize(
    ("shape", "flags"),
    [(["160 * S"], ""), (["160 * S"], "--pulse 160"), (["N", 1, "S"], ""), ([1, 1200, 1], "")],
)
def test_sound_keeps_its_length_its_rate_and_its_encoding(shape, flags):
    soundfile.write("in.WAV", SAMPLES, 22050, "PCM_24")
    assert run(shape, f"--input x=in.WAV --output out.wav {flags}").status == 0
    samples, rate = soundfile.read("out.wav")
    assert (rate, soundfile.info("out.wav").subtype) == (22050, "PCM_24")
    np.testing.assert_allclose(samples, SAMPLES / 2, atol=3e-7)


@pytest.mark.parametrize("shape", [[1, 2, "S"], ["S", 2], ["S"]])
def test_stereo_fills_two_channels_or_is_averaged(shape):
    stereo = np.stack([SAMPLES, SAMPLES / 4], axis=1)
    soundfile.write("in.wav", stereo, 8000, "FLOAT")
    done = run(shape, "--input x=in.wav --output out.wav")
    assert ("averaged" in done.err) == (2 not in shape)
    wanted = stereo if 2 in shape else stereo.mean(axis=1)
    np.testing.assert_allclose(soundfile.read("out.wav")[0], wanted / 2, atol=1e-7)


def test_sound_that_does_not_fit_is_refused_and_clipping_is_reported():
    soundfile.write("in.wav", SAMPLES, 8000)
    assert "1,001 samples" in run([1, 1000], "--input x=in.wav").err
    assert "axis of samples" in run([1, "S", 80], "--input x=in.wav").err
    assert "--sample-rate" in run(["S"], "--random --output out.wav").err
    assert "clipped" in run(["S"], "--input x=in.wav --output out.wav", "y = x * 2.0;").err
    assert soundfile.read("out.wav")[0][8] > 0.999


@pytest.mark.parametrize("name", ["in.wav", "in.png"])
def test_a_damaged_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"RIFF damaged")
    done = run(["S"] if "wav" in name else [3, 4, 4], f"--input x={name}")
    assert (done.status, done.err.startswith(name)) == (1, True)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
@pytest.mark.parametrize(
    ("shape", "result"),
    [([1, 3, 4, 6], (1, 3, 4, 6)), (["N", "H", "W", 3], (1, 8, 10, 3)), ([3, 5, 5], (3, 5, 5))],
)
def test_a_picture_takes_the_layout_and_the_size_of_the_input(mode, shape, result):
    Image.new("RGB", (10, 8), (255, 51, 0)).convert(mode).save("in.png")
    flags = "--mean 0.5,0.1,0 --std 0.25 --output y.npy"
    assert run(shape, f"--input x=in.png {flags}", "y = copy(x);").status == 0
    pixels = np.load("y.npy")
    assert pixels.shape == result
    channels_last = np.moveaxis(pixels, result.index(3), -1).reshape(-1, 3)
    np.testing.assert_allclose(channels_last, [[2, 0.4, 0]] * len(channels_last), atol=1e-6)


def test_a_photo_is_turned_upright_and_16_bits_are_scaled():
    image, exif = Image.fromarray(np.uint16([[0, 13107, 65535]])), Image.Exif()
    exif[0x0112] = 6  # taken with the camera turned
    image.save("in.png", exif=exif)
    assert run([1, 1, "H", "W"], "--input in.png --output y.npy", "y = copy(x);").status == 0
    np.testing.assert_allclose(np.load("y.npy"), [[[[0], [0.2], [1]]]], atol=1e-6)


def test_top_lists_the_largest_items():
    np.save("x.npy", np.float32([[1, 8, np.nan, 4]]))
    rows = run([1, 4], "--input x=x.npy --top 2").out.splitlines()[-2:]
    assert [row.split() for row in rows] == [["1", "4.0"], ["3", "2.0"]]
