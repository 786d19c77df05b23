"""Parses an ONNX file, and reads its tensors."""

import re
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]
from onnx import TensorProto, helper, numpy_helper

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef.blobs import Blob, Bytes
from nnefkit.nnef.facts import FLOAT32, Array, DType, require_room
from nnefkit.nnef.files import ONNX_START, inner_path, refuse_foreign
from nnefkit.onnx.source import OnnxSource

OLDEST_OPSET = 7
_TYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE"
_DTYPES = {
    code: helper.tensor_dtype_to_np_dtype(code)
    for code in map(TensorProto.DataType.Value, _TYPES.split())
}
_LARGEST_FILE = 2**31


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def dtype_of(code: int) -> DType:
    """The numpy type of one of ONNX's."""
    if code not in _DTYPES:
        raise Error(f"NNEF has no counterpart of the type {type_name(code)}", "unsupported")
    return _DTYPES[code]


def type_code(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def widened_dtype(code: int) -> DType:
    """The type in which a stored tensor is read. It holds every value of a narrower one."""
    name = type_name(code)
    if code not in _DTYPES and name.startswith(("int", "uint")):
        return np.dtype(np.int8 if name.startswith("int") else np.uint8)
    return FLOAT32 if code not in _DTYPES and "float" in name else dtype_of(code)


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH)


class OnnxFile:
    """A parsed model, and the place of its external data."""

    def __init__(self, source: OnnxSource) -> None:
        self.model = _parsed(source.blob)
        self.opsets = {domain_of(each.domain): each.version for each in self.model.opset_import}
        self._source = source
        self._data_files: dict[str, Blob] = {}
        version, newest = self.opsets.get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
        if version < OLDEST_OPSET:
            message = (
                f"the model has opset {version}, and the oldest that is read is {OLDEST_OPSET}"
            )
            raise Error(f"{message}; onnx.version_converter upgrades it", "unsupported")
        if version > newest:
            message = f"the model has opset {version}, but onnx {onnx.__version__} ends at {newest}"
            raise Error(f"{message}: pip install --upgrade onnx", "unsupported")

    def array(self, tensor: TensorProto) -> Array:
        """A tensor's items, in a type that numpy has."""
        dtype, shape = widened_dtype(tensor.data_type), tuple(tensor.dims)
        try:
            require(min(shape, default=0) >= 0, f"the tensor '{tensor.name}' has a negative extent")
            if tensor.data_location == TensorProto.EXTERNAL:
                data = self._external(tensor)
                if tensor.data_type in _DTYPES:
                    return np.frombuffer(data, dtype.newbyteorder("<"), prod(shape)).reshape(shape)
                tensor = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(data))
            return numpy_helper.to_array(tensor).astype(dtype, copy=False)
        except (ValueError, TypeError, OverflowError) as error:
            message = f"the data of the tensor '{tensor.name}' is damaged: {error}"
            raise Error(message, "weights") from None

    def dense_array(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        require_room(sparse.dims, values.dtype)
        try:
            dense = np.zeros(tuple(sparse.dims), values.dtype)
            dense.flat[
                indices
                if indices.ndim == 1
                else np.ravel_multi_index(tuple(indices.T), dense.shape)
            ] = values
        except (ValueError, TypeError, IndexError) as error:
            message = f"the sparse tensor '{sparse.values.name}' is damaged: {error}"
            raise Error(message, "weights") from None
        return dense

    def _external(self, tensor: TensorProto) -> Bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        if location not in self._data_files:
            self._data_files[location] = self._data_file(location)
        blob = self._data_files[location]
        end = offset + int(entries["length"]) if "length" in entries else blob.size
        if not 0 <= offset <= end <= blob.size:
            refuse_foreign(blob.head(64), blob.name)
            message = f"'{tensor.name}' lies at bytes {offset:,} to {end:,} of {location}"
            raise Error(f"{message}, which has {blob.size:,}; is it truncated?", "weights")
        return blob.read(offset, end - offset)

    def _data_file(self, location: str) -> Blob:
        if location.startswith(("/", "\\")):
            raise Error(f"the external data '{location}' points outside the model", "path")
        blob = self._source.data_file(inner_path(location, "external data"))
        if blob is None:
            message = f"the file of weights '{location}' is missing; it belongs beside the model"
            raise Error(message, "missing-weights")
        return blob


def _parsed(blob: Blob) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        if blob.size < _LARGEST_FILE:
            model.ParseFromString(blob.read())
    except DecodeError:
        model.Clear()
    # The list of opsets comes after the graph, so a file that is cut there still parses.
    if not model.graph.output or not model.opset_import:
        if not re.match(ONNX_START, blob.head(8)):
            refuse_foreign(blob.head(64), blob.name)
        raise Error("this is not a whole ONNX model: the file is truncated or corrupt", "invalid")
    require(_has_valid_names(model), "the file is corrupt: a name in it is not UTF-8", "encoding")
    return model


def _has_valid_names(message: Any) -> bool:
    """protobuf hands over a string that it cannot decode as bytes."""
    if isinstance(message, TensorProto):  # listing its fields would copy its data
        return isinstance(message.name, str) and all(map(_has_valid_names, message.external_data))
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            if not all(map(_has_valid_names, [value] if isinstance(value, Message) else value)):
                return False
        elif field.type == field.TYPE_STRING and field.name != "doc_string":
            texts = [value] if isinstance(value, str | bytes) else value
            if bytes in map(type, texts):
                return False
    return True
