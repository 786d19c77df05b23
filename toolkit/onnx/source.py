"""Tells an ONNX file from an NNEF model when one is read, and imports it when its time comes."""

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from attrs import frozen

from nnefkit.extras import import_extra
from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import Blob, FileBlob
from nnefkit.nnef.files import GRAPH, ONNX_START, Files
from nnefkit.nnef.files.folders import StrPath, read_file, read_files


@frozen
class OnnxSource:
    """An ONNX file. `data_file` finds its external data, given a path within its folder."""

    blob: Blob
    data_file: Callable[[str], Blob | None]


def holds_onnx(blob: Blob) -> bool:
    """By its name, or by its first bytes: git and download caches drop the suffix."""
    starts_so = re.match(ONNX_START, blob.head(8)) and not blob.name.endswith((GRAPH, ".dat"))
    return blob.name.lower().endswith(".onnx") or bool(starts_so)


def read_model(path: StrPath) -> Files | OnnxSource:
    if os.path.isfile(path) and holds_onnx(blob := read_file(path)):
        return OnnxSource(blob, partial(_beside, blob))
    return read_files(path)


def as_files(
    source: Files | OnnxSource,
    shapes: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Files:
    """An NNEF model's own files, or those that an import makes. Only that takes the options."""
    if isinstance(source, Files):
        return source
    import_extra("onnx", "onnx", "reading an ONNX model")
    from nnefkit.onnx.importer import convert

    return convert(source, shapes or {}, constants or {})


def _beside(model: FileBlob, location: str) -> Blob | None:
    path = Path(model.name).parent / location
    # A download cache links both files into a store of its own, which counts as their folder.
    folders = model.path.parent.resolve(), model.path.resolve().parent
    if not any(map(Path(os.path.realpath(path)).is_relative_to, folders)):
        raise Error(f"the external data '{location}' is a link out of the model's folder", "path")
    return read_file(path) if os.path.isfile(path) else None
