"""A model's files, by their paths within it, wherever they came from."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath

from attrs import define

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.grammar.parser import GRAPH_FILE
from nnefkit.grammar.source import Source
from nnefkit.grammar.syntax import unquote
from nnefkit.nnef.blobs import Blob, LinkBlob

GRAPH = GRAPH_FILE
QUANT = "graph.quant"
DIALECT_FILE = "graph.dialect"
"""Names the dialect of a model whose text would otherwise be read in the other one."""
ASIDE_PREFIX = ".nnefkit-"
THEIRS_SUFFIX = ".theirs"
"""Marks the other side's version of a file after a merge conflict."""
# In a clone where LFS is not installed, pull alone leaves the pointers in place.
LFS_ADVICE = "run 'git lfs install --local', then 'git lfs pull'"
# Other tools own these, and a model may well sit beside them.
_LITTER = {".DS_Store", "__MACOSX", ".git", ".hg", ".svn", ".dvc", ".venv", ".cache"}


@define(eq=False, slots=False)
class Files:
    """A model's files, by path.

    `place` is what messages call the folder or archive. `blobs` never changes.
    """

    place: str
    blobs: Mapping[str, Blob]

    def display(self, path: str) -> str:
        return f"{self.place}/{path}" if self.place else path

    def source(self, path: str) -> Source | None:
        return decode(self.blobs[path]) if path in self.blobs else None

    def tensor_path(self, label: str) -> str | None:
        """The path of a label's file. Labels ignore letter case, where that leaves one match."""
        path = label_path(label)
        if path in self.blobs:
            return path
        matches = self._by_loose_name.get(loose_name(path), [])
        for folder in () if matches else map(str, PurePosixPath(path).parents):
            if isinstance(self.blobs.get(folder), LinkBlob):
                message = f"'{label}' lies behind this link, which leads to no such tensor file"
                raise Error(message, "file", path=self.display(folder))
        return matches[0] if len(matches) == 1 else None

    def under(self, folder: str) -> "Files":
        prefix = f"{folder}/"
        inside = {p.removeprefix(prefix): b for p, b in self.blobs.items() if p.startswith(prefix)}
        return Files(self.display(folder), inside)

    def changed(self, changes: Mapping[str, Blob | str | None]) -> "Files":
        """These files with some set to a blob or a text, or removed by None."""
        merged = {**self.blobs, **changes}
        blobs = {
            path: Blob(self.display(path), encode(content)) if isinstance(content, str) else content
            for path, content in merged.items()
            if content is not None
        }
        return Files(self.place, blobs)

    @cached_property
    def _by_loose_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.blobs:
            found.setdefault(loose_name(path), []).append(path)
        return found


def loose_name(path: str) -> str:
    """Equal for paths that are one file on macOS, which ignores case and splits accents."""
    return unicodedata.normalize("NFC", path).lower()


def is_litter(name: str) -> bool:
    return name.startswith(("._", ASIDE_PREFIX)) or name in _LITTER


def no_graph(files: Files) -> Error:
    others = sorted(p for p in files.blobs if re.search(r"(?i)\.(nnef|tar|tgz|tar\.gz)\Z", p))
    hint = f"; did you mean {files.display(others[0])}?" if others else ""
    return Error(f"there is no {GRAPH} here{hint}", "no-graph", path=files.place or ".")


def paths_named_in(text: str, argument: str | None = None) -> list[str]:
    """The strings of a text that could be labels, or those given as one argument, unparsed."""
    paths = []
    for match in re.finditer(r"""#[^\r\n]*|(?:\b(\w+)\s*=\s*)?("[^"\r\n]*"|'[^'\r\n]*')""", text):
        if match[2] and argument in (None, match[1]):
            with suppress(Error):
                paths.append(inner_path(unquote(match[2]), "label"))
    return [path for path in paths if path]


def inner_path(name: str, what: str) -> str:
    """A label or member name as a plain relative path. Raises if it would leave the model."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if ".." in parts or "\0" in name or parts and parts[0][1:2] == ":" and len(parts[0]) == 2:
        raise Error(f"the {what} '{name}' points outside the model", "path")
    return "/".join(parts)


def label_path(label: str) -> str:
    path = inner_path(label, "label")
    if not path:
        raise Error("a label cannot be empty", "path")
    return f"{path}.dat"


def decode(blob: Blob) -> Source:
    if blob.size > current_limits().text_bytes:
        raise past_limit("text_bytes", f"the text has {blob.size:,} bytes", path=blob.name)
    content = bytes(blob.read())
    refuse_foreign(content[:64], blob.name)
    try:
        text = content.decode("utf-8")
    except UnicodeDecodeError as error:
        offset = error.start
    else:
        offset = text.find("\0")  # UTF-16 without a mark decodes, but is full of these
        if offset < 0:
            return Source(blob.name, text)
    line = content.count(b"\n", 0, offset) + 1
    message = f"the file is not UTF-8 text (see line {line}); save it as UTF-8"
    raise Error(message, "encoding", path=blob.name)


def encode(text: str) -> bytes:
    try:
        return text.encode("utf-8")
    except UnicodeEncodeError as error:
        raise Error(f"the text cannot be written as UTF-8: {error.reason}", "encoding") from None


ONNX_START = rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]"
_KNOWN = [
    (
        rb"version https://git-lfs\S*\s+<{7}",
        "this Git LFS pointer has a merge conflict; run 'git checkout --ours' or '--theirs' on it",
    ),
    (
        rb"version https://git-lfs",
        f"this is a Git LFS pointer, not the file it stands for; {LFS_ADVICE}",
    ),
    (ONNX_START, "this is an ONNX model, where a text or a tensor file belongs"),
    (rb"PK\x03\x04", "this is a zip archive; an NNEF model is a folder, a .tar or a .tgz"),
    (rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd", "this is packed with bzip2, xz or zstd; use gzip"),
    (rb"\x93NUMPY", "this is a numpy .npy file"),
    (rb"(?s)....TFL3", "this is a TensorFlow Lite model; convert it to NNEF first"),
]


def refuse_foreign(head: bytes, path: object = None) -> None:
    for pattern, message in _KNOWN:
        if re.match(pattern, head):
            raise Error(message, "foreign-file", path=path)
