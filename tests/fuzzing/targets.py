"""Each reader as a function of bytes, with sound samples to mutate. Only `Error` may come out."""

import gzip
import io
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import nnefkit
from nnefkit.arrays.io import read_arrays
from nnefkit.arrays.random import random_inputs
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.files import decode
from nnefkit.nnef.files.archives import read_archive
from nnefkit.nnef.files.tensor_file import Weight, encode

SAMPLES = Path(__file__).parent / "samples"
# Small limits keep each trial short, and get exercised themselves.
LIMITS = {
    "expansion": 300,
    "nodes": 2000,
    "array_items": 3000,
    "run_bytes": 1 << 20,
    "unpacked_bytes": 1 << 20,
}
WEIGHTS = {"w": np.ones((2, 2, 3), np.float32), "codes": np.arange(4, dtype=np.uint8).reshape(2, 2)}
QUANTIZED = """version 1.0;
graph g(x) -> (y)
{
    x = external<scalar>(shape = [2, 2]);
    w = variable<scalar>(shape = [2, 2], label = 'codes');
    y = add(x, w);
}
"""


def exercise(model):
    """A model that is sound must be written back, and what was written must load."""
    graph = model.graph
    with suppress(nnefkit.Error):
        model.run(random_inputs(graph))
    flat = model.flatten()
    try:
        assert list(flat.outputs) == list(model.outputs)
    except nnefkit.Error as error:
        assert error.code == "limit", f"the flattened text is faulty: {error}"


def text(data):
    exercise(nnefkit.loads(decode(Blob("graph.nnef", data)).text, WEIGHTS))


def quantization(data):
    entries = decode(Blob("graph.quant", data)).text
    with suppress(nnefkit.Error):
        exercise(nnefkit.loads(QUANTIZED, WEIGHTS, "tract", quantization=entries))
    floats = {"codes": np.ones((2, 2), np.float32)}
    exercise(nnefkit.loads(QUANTIZED, floats, "khronos", quantization=entries))


def weights(data):
    weight = Weight.open(Blob("w.dat", data))
    assert weight.read().shape == weight.shape


def archive(data):
    for packed in (data, gzip.compress(with_checksums(data), 0), with_checksums(data)):
        with suppress(nnefkit.Error):
            for path, blob in read_archive(Blob("m.tgz", packed)).blobs.items():
                assert ".." not in path.split("/") and not path.startswith("/")
                assert len(blob.read()) == blob.size


def arrays(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        read_arrays(file.name)


def with_checksums(data):
    """Mutated tar headers would otherwise all fail on their checksum."""
    blocks = [bytearray(data[start : start + 512]) for start in range(0, len(data), 512)]
    for block in blocks:
        if block[257:262] == b"ustar":
            block[148:156] = b"%06o\0 " % (sum(block) - sum(block[148:156]) + 256)
    return b"".join(blocks)


def attempt(target, data):
    with nnefkit.limits(**LIMITS):
        try:
            TARGETS[target](data)
        except nnefkit.Error as error:
            assert str(error)


def samples(target):
    if target == "text":
        return [path.read_bytes() for path in sorted(SAMPLES.glob("*.nnef"))]
    if target == "quantization":
        return [path.read_bytes() for path in sorted(SAMPLES.glob("*.quant"))]
    if target == "weights":
        return [encode(np.ones((2, 9), dtype)) for dtype in ("f4", "f2", "i1", "u8", "?")]
    if target == "archive":
        tars = [_tar(format) for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)]
        return [*tars, gzip.compress(tars[0], mtime=0)]
    return [_saved(save) for save in (np.save, np.savez, np.savez_compressed)]


def _tar(format):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=format) as tar:
        for name in ("m/graph.nnef", "m/" + "é" * 60 + ".dat", "m/link.dat"):
            member = tarfile.TarInfo(name)
            if "link" in name:
                member.type, member.linkname = tarfile.SYMTYPE, "graph.nnef"
            else:
                member.size = 4
            tar.addfile(member, io.BytesIO(b"data"))
    return output.getvalue().rstrip(b"\0").ljust(4608, b"\0")


def _saved(save):
    output = io.BytesIO()
    save(output, np.ones((2, 3), np.float32))
    return output.getvalue()


TARGETS = {target.__name__: target for target in (text, quantization, weights, archive, arrays)}
