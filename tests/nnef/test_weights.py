import struct

import nnef
import numpy as np
import pytest

import nnefkit
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.files.tensor_file import Weight, encode, encode_q4_0

DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


def tensor_file(shape, bits, item_type, data, length=None, signed=0):
    extents = [*shape, *[0] * 8][:8]
    length = len(data) if length is None else length
    fields = (b"\x4e\xef", 1, 0, length, len(shape), *extents, bits, item_type, signed)
    return struct.pack("<2sBBII8IIII", *fields).ljust(128, b"\0") + data


def read(content):
    return Weight.open(Blob("w.dat", content)).read()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (11,), (2, 3, 2)])
def test_khronos_and_we_read_each_other(tmp_path, dtype, shape):
    array = np.asarray(np.random.default_rng(0).integers(0, 3, shape)).astype(dtype)
    (tmp_path / "ours").write_bytes(encode(array))
    with open(tmp_path / "ours", "rb") as ours, open(tmp_path / "theirs", "wb") as theirs:
        np.testing.assert_array_equal(nnef.read_tensor(ours), array)
        nnef.write_tensor(theirs, array)
    np.testing.assert_array_equal(read((tmp_path / "theirs").read_bytes()), array, strict=True)


def test_byte_order_and_memory_layout_do_not_matter():
    array = np.arange(6, dtype="f4").reshape(2, 3)
    assert encode(np.asfortranarray(array.astype(">f4"))) == encode(array)


@pytest.mark.parametrize(
    ("content", "items"),
    [
        (tensor_file([3], 4, 1, b"\x1f\x80"), [1, 15, 8]),
        (tensor_file([3], 4, 4, b"\x1f\x80"), [1, -1, -8]),
        (tensor_file([2], 8, 1, b"\xff\x01", signed=1), [-1, 1]),
        (tensor_file([2], 8, 5, b"\x00\x07"), [False, True]),
    ],
)
def test_odd_item_types(content, items):
    assert read(content).tolist() == items


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "4E EF"),
        (tensor_file([1], 32, 0, bytes(4))[:100], "ends after 100"),
        (tensor_file([2**31, 2**31], 32, 0, bytes(4)), "takes"),
        (tensor_file([2**29], 32, 0, bytes(4), length=2**31), "file holds 4"),
        (tensor_file([1] * 9, 32, 0, bytes(4)), "rank 9"),
        (tensor_file([1], 24, 0, bytes(3)), "24 bits"),
        (tensor_file([1], 8, 0x10, bytes(1)), "0x10"),
    ],
)
def test_a_bad_header_is_refused_before_anything_is_allocated(content, message):
    with pytest.raises(nnefkit.Error, match=message) as caught:
        read(content)
    assert caught.value.file == "w.dat"


@pytest.mark.parametrize(
    "content",
    [
        *(encode((np.arange(22).reshape(2, 11) % 3).astype(dtype)) for dtype in DTYPES),
        tensor_file([3], 4, 4, b"\x1f\x80"),
        encode_q4_0(np.array([[0.5]], "f2"), np.arange(32).reshape(1, 32) % 16 - 8, (1, 32)),
    ],
    ids=[*DTYPES, "i4-packed", "q4_0"],
)
@pytest.mark.parametrize("count", [1, 9, 100])
def test_the_first_items_are_those_of_the_whole_tensor(content, count):
    first = Weight.open(Blob("w.dat", content)).first_items(count)
    np.testing.assert_array_equal(first, read(content).ravel()[:count], strict=True)
