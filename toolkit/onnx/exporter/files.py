"""Writes an exported model as one file, or with its weights beside it where it is too large."""

import re
from contextlib import suppress
from pathlib import Path

from nnefkit.nnef.builder import Names
from nnefkit.nnef.facts import Array
from nnefkit.nnef.files.atomic import replace_file, replacing
from nnefkit.onnx.exporter.serializer import Exported, onnx

MOST_BYTES_IN_FILE = 2**31 - 2**24
"""A protocol buffer ends at 2 GiB. The rest is room for the tags of the weights."""
_ALIGNMENT = 2**16  # so that a runtime can map each weight, on Windows too


def fits_one_file(exported: Exported) -> bool:
    weights = sum(array.nbytes for array in exported.weights.values())
    return bool(exported.proto.ByteSize() + weights <= MOST_BYTES_IN_FILE)


def to_bytes(exported: Exported) -> bytes:
    """The model with its weights inside. They move out of `exported`, to spare memory."""
    for tensor in exported.proto.graph.initializer:
        if tensor.name in exported.weights:
            tensor.raw_data = _little_endian(exported.weights.pop(tensor.name)).tobytes()
    return bytes(exported.proto.SerializeToString())


def write(exported: Exported, path: Path) -> None:
    """The old model stays whole until the new one takes its place, with its external data."""
    stale = _own_data_files(path)
    if fits_one_file(exported):
        replace_file(path, to_bytes(exported))
    else:
        taken = (file.name for file in path.parent.glob("*"))
        data = path.with_name(Names(taken).fresh(f"{path.name}.data"))
        _write_data(exported, data)
        try:
            replace_file(path, exported.proto.SerializeToString())
        except BaseException:
            data.unlink()
            raise
    for file in stale:
        with suppress(OSError):
            file.unlink()


def _write_data(exported: Exported, path: Path) -> None:
    with replacing(path) as output:
        for tensor in exported.proto.graph.initializer:
            if (array := exported.weights.get(tensor.name)) is not None:
                output.write(bytes(-output.tell() % _ALIGNMENT if array.nbytes > _ALIGNMENT else 0))
                place = {"location": path.name, "offset": output.tell(), "length": array.nbytes}
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
                output.write(_little_endian(array).data)


def _own_data_files(path: Path) -> list[Path]:
    """The external data of the model at `path`, as far as `write` would have named it."""
    is_own = re.compile(re.escape(path.name) + r"\.data(_\d+)?").fullmatch
    files = [file for file in path.parent.glob("*.data*") if is_own(file.name)]
    if not files or not path.is_file() or path.is_symlink():
        return []
    try:
        old = onnx.load(path, load_external_data=False)
    except Exception:  # protobuf has errors of its own; what is no model owns no data
        return []
    named = {entry.value for tensor in old.graph.initializer for entry in tensor.external_data}
    return [file for file in files if file.name in named]


def _little_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("<"), copy=False)
