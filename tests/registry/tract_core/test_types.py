"""Casts between tract's types, and its block-quantized weights."""

import struct

import numpy as np
import pytest

import nnefkit
from support import TRACT, assert_same, evaluate, floats, graph_text, model_of, run_in_tract

NAMES = ["f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "bool"]


@pytest.mark.parametrize(
    "x",
    [
        np.float32([-1e30, -129.5, -0.9, 0, 2.7, 255.5, 1e30, np.inf, np.nan]),
        np.float16([-3.5, 0, 300]),
        np.int64([-129, -1, 0, 256, 2**40 + 1]),
        np.uint8([0, 200]),
        np.array([True, False]),
    ],
    ids=lambda x: x.dtype.name,
)
def test_every_cast_agrees_with_tract(x):
    body = "".join(f"as_{name} = tract_core_cast(x, to = '{name}');" for name in NAMES)
    model = model_of(body, {"x": x}, ", ".join(f"as_{name}" for name in NAMES), TRACT)
    results = model.run({"x": x})
    for name, expected in run_in_tract(model, {"x": x}).items():
        np.testing.assert_array_equal(results[name], expected, name, strict=True)


@pytest.mark.parametrize(
    ("x", "texts"),
    [
        (np.float32([1, 0.1, -1e10, np.nan]), ["1", "0.1", "-10000000000", "NaN"]),
        (np.int8([-3]), ["-3"]),
    ],
)
def test_numbers_become_strings_and_come_back(x, texts):
    assert evaluate("y = tract_core_cast(x, to = 'String');", TRACT, x=x).tolist() == texts
    to = f"{x.dtype.kind}{8 * x.itemsize}"
    body = f"y = tract_core_cast(tract_core_cast(x, to = 'string'), to = '{to}');"
    np.testing.assert_array_equal(evaluate(body, TRACT, x=x), x, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x, to = 'bf16'", "not a datum type"),
        ("x, to = 'ComplexF32'", "not supported"),
        ("x, to = 'QU8(Z:0 S:0)'", "must be positive"),
        ("'ten', to = 'i32'", "no int32 number"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(nnefkit.Error, match=message):
        evaluate(f"y = tract_core_cast({arguments});", TRACT, x=floats(1))


def block_quantized(folder, item_type, pack):
    """A product with a [3, 64] weight in a block format, and the weight's values."""
    codes = np.random.default_rng(0).integers(-8, 8, (6, 32), np.int8)
    scales = np.abs(floats(6, 1)).astype("<f2")
    data = np.hstack([scales.view("u1"), pack(codes, scales)]).tobytes()
    fields = len(data), 2, 3, 64, *[0] * 6, 0xFFFFFFFF, item_type, 0x5452
    header = b"\x4e\xef\x01\x00" + struct.pack("<11I2H", *fields)
    (folder / "w.dat").write_bytes(header.ljust(128, b"\0") + data)
    body = "w = variable(shape = [3, 64], label = 'w'); y = linear(x, w);"
    (folder / "graph.nnef").write_text(graph_text(body, {"x": (2, 64)}, header=TRACT))
    return nnefkit.load(folder), (codes * scales.astype("f4")).reshape(3, 64)


def nibbles(low, high):
    return (low + 8).view("u1") | (high + 8).view("u1") << 4


def with_sums(codes, scales):
    sums = (codes.sum(1, keepdims=True) * scales).astype("<f2")
    return np.hstack([sums.view("u1"), codes.view("u1")])


@pytest.mark.parametrize(
    ("item_type", "pack", "tract_multiplies_it"),
    [
        (0x3040, lambda codes, scales: nibbles(codes[:, :16], codes[:, 16:]), True),
        (0x2040, lambda codes, scales: nibbles(codes[:, ::2], codes[:, 1::2]), True),
        (0x3080, with_sums, False),
        (0x3081, with_sums, False),
    ],
)
def test_block_formats(tmp_path, item_type, pack, tract_multiplies_it):
    model, weight = block_quantized(tmp_path, item_type, pack)
    inputs = {"x": floats(2, 64)}
    assert_same(model.flatten().run(inputs), {"y": inputs["x"] @ weight.T})
    if tract_multiplies_it:  # in float16
        assert_same(model.run(inputs), run_in_tract(model, inputs), atol=0.05)
