"""The bytes of a model's files, read on demand."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from weakref import WeakSet

from nnefkit.grammar.errors import Error

Bytes = bytes | memoryview
# A mapping holds a file descriptor, and a model may have thousands of small files.
SMALLEST_MAPPED = 1 << 20
CHUNK = 1 << 20


class Blob:
    """One file's content. `name` is what messages call it."""

    def __init__(self, name: str, content: Bytes) -> None:
        self.name = name
        self.size = len(content)
        self._content: Bytes | None = content

    def head(self, count: int) -> bytes:
        return bytes(self.read()[:count])

    def read(self) -> Bytes:
        assert self._content is not None
        return self._content

    def chunks(self) -> Iterator[Bytes]:
        content = memoryview(self.read())
        return (content[start : start + CHUNK] for start in range(0, self.size, CHUNK))

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob, (self.name, bytes(self.read()))


class FileBlob(Blob):
    """A file on disk, as it was when the model was loaded."""

    _live: "WeakSet[FileBlob]" = WeakSet()

    def __init__(self, path: Path, name: str, status: os.stat_result) -> None:
        self.name, self.size, self._content = name, status.st_size, None
        self.path = path
        self._version = _version(status)
        self._live.add(self)

    def head(self, count: int) -> bytes:
        return bytes(self._load(count)) if self._content is None else super().head(count)

    def read(self) -> Bytes:
        return self._load(self.size) if self._content is None else self._content

    def is_file(self, path: Path) -> bool:
        """Whether `path` is this very file, unchanged since."""
        return path.exists() and _version(path.stat()) == self._version

    @classmethod
    def keep_contents(cls, paths: list[Path]) -> None:
        """Let every model that reads these files outlive their replacement."""
        doomed = {_version(path.stat()) for path in paths if path.exists()}
        for blob in list(cls._live):
            if blob._content is None and blob._version in doomed and blob.is_file(blob.path):
                blob._content = blob.read()

    def _load(self, count: int) -> Bytes:
        try:
            with open(self.path, "rb") as file:
                if _version(os.fstat(file.fileno())) != self._version:
                    message = "the file has changed since the model was loaded; load it again"
                    raise Error(message, "file", path=self.name)
                if count < SMALLEST_MAPPED:
                    return file.read(count)
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise file_error(error, self.name) from error


class LinkBlob(Blob):
    """A link that is not followed. Saving keeps it as a link."""

    def __init__(self, name: str, target: str) -> None:
        super().__init__(name, b"")
        self.target = target

    def __reduce__(self) -> tuple[Any, ...]:
        return LinkBlob, (self.name, self.target)


def file_error(error: OSError, path: object) -> Error:
    return Error(error.strerror or str(error), "file", path=path)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
