"""The bytes of a model's files, read on demand."""

import os
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from nnefkit.grammar.errors import Error

Bytes = bytes | memoryview
CHUNK = 1 << 20


class Blob:
    """One file's content. `name` is what messages call it."""

    def __init__(self, name: str, content: Bytes) -> None:
        self.name = name
        self.size = len(content)
        self._content: Bytes | None = content

    def head(self, count: int) -> bytes:
        return bytes(self.read(0, count))

    def read(self, start: int = 0, count: int | None = None) -> Bytes:
        assert self._content is not None
        return memoryview(self._content)[start:][:count]

    def part(self, name: str, start: int, size: int) -> "Blob":
        """A stretch of this file, such as a member of an archive."""
        return Blob(name, self.read(start, size))

    def chunks(self) -> Iterator[Bytes]:
        return (self.read(start, CHUNK) for start in range(0, self.size, CHUNK))

    def holds_the_same(self, other: "Blob") -> bool:
        pairs = zip_longest(self.chunks(), other.chunks(), fillvalue=b"")
        return all(bytes(mine) == bytes(theirs) for mine, theirs in pairs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob, (self.name, bytes(self.read()))


class FileBlob(Blob):
    """A file on disk, or a stretch of one, as it was when the model was loaded.

    It is opened for each read and never mapped. A mapping would hold a descriptor, change when the
    file does, and keep Windows from replacing the file.
    """

    _by_version: "WeakValueDictionary[tuple[int, ...], WeakSet[FileBlob]]" = WeakValueDictionary()

    def __init__(self, path: Path, name: str, status: os.stat_result, start: int = 0) -> None:
        self.name, self.size, self._content = name, status.st_size, None
        self.path, self._status, self._start = path, status, start
        self._version = _version(status)
        self._of_same_file = self._by_version.setdefault(self._version, WeakSet())
        self._of_same_file.add(self)

    def read(self, start: int = 0, count: int | None = None) -> Bytes:
        if self._content is not None:
            return super().read(start, count)
        left = max(self.size - start, 0)
        try:
            with open(self.path, "rb") as file:
                if _version(os.fstat(file.fileno())) != self._version:
                    message = "the file has changed since the model was loaded; load it again"
                    raise Error(message, "file", path=self.name)
                file.seek(self._start + start)
                return file.read(left if count is None else min(count, left))
        except OSError as error:
            raise file_error(error, self.name) from error

    def part(self, name: str, start: int, size: int) -> Blob:
        if self._content is not None:
            return super().part(name, start, size)
        blob = FileBlob(self.path, name, self._status, self._start + start)
        blob.size = size
        return blob

    @property
    def is_whole_file(self) -> bool:
        return self.size == self._status.st_size

    def is_file(self, path: Path) -> bool:
        """Whether `path` is this very file, unchanged since."""
        return self.is_whole_file and self._lies_in(path)

    @classmethod
    def keep_contents(cls, paths: list[Path]) -> None:
        """Let every model that reads these files outlive their replacement."""
        for path in filter(Path.exists, paths):
            for blob in list(cls._by_version.get(_version(path.stat()), ())):
                if blob._content is None and blob._lies_in(blob.path):
                    blob._content = blob.read()

    def _lies_in(self, path: Path) -> bool:
        return path.exists() and _version(path.stat()) == self._version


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
