"""Tells the path of an ONNX file from that of an NNEF model."""

import os

from nnefkit.nnef.files.folders import StrPath


def is_onnx(path: StrPath) -> bool:
    """A folder that has such a name already holds NNEF, as every folder does."""
    return os.fspath(path).lower().endswith(".onnx") and not os.path.isdir(path)
