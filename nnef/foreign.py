"""Files that people mistake for NNEF, recognised so that the message can say what they are."""

import re

from nnefkit.grammar.errors import Error

_KNOWN = [
    (
        rb"version https://git-lfs",
        "this is a Git LFS pointer, not the file it stands for; run 'git lfs pull'",
    ),
    (
        rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]",
        "this is an ONNX model; convert it to NNEF first",
    ),
    (rb"PK\x03\x04", "this is a zip archive; an NNEF model is a folder, a .tar or a .tgz"),
    (rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd", "this is packed with bzip2, xz or zstd; use gzip"),
    (rb"\x93NUMPY", "this is a numpy .npy file"),
    (rb"(?s)....TFL3", "this is a TensorFlow Lite model; convert it to NNEF first"),
]


def refuse_foreign(head: bytes, path: object = None) -> None:
    for pattern, message in _KNOWN:
        if re.match(pattern, head):
            raise Error(message, "foreign-file", path=path)
