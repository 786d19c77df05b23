"""Tar archives, gzipped or not. Nothing is ever extracted under a member's name."""

import gzip
import mmap
import posixpath
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef.blobs import CHUNK, Blob, Bytes, LinkBlob, file_error
from nnefkit.nnef.files import (
    DIALECT_FILE,
    GRAPH,
    QUANT,
    Files,
    inner_path,
    is_litter,
    no_graph,
    refuse_foreign,
)

ARCHIVE_SUFFIXES = (".tar", ".tgz", ".tar.gz")
MODEL_SUFFIXES = tuple(f".nnef{suffix}" for suffix in ARCHIVE_SUFFIXES)
"""How the name of an archive ends that a label can stand for."""
_GZIP_MAGIC = b"\x1f\x8b"
_ALIGNMENT = 64
_READ_AHEAD = 1 << 17
_MOST_UNPACKED_IN_MEMORY = 1 << 20
_MOST_LINKS_IN_A_ROW = 40
# Weights hardly compress, and the higher levels take several times as long.
_COMPRESSION = 1


def is_archive(blob: Blob) -> bool:
    """Told by content; a name alone only decides which complaint a broken file gets."""
    head = blob.head(tarfile.BLOCKSIZE)
    refuse_foreign(head, blob.name)
    named_so = blob.name.lower().endswith(ARCHIVE_SUFFIXES)
    return named_so or head.startswith(_GZIP_MAGIC) or head[257:262] == b"ustar"


def read_archive(blob: Blob) -> Files:
    """The files of an archive. If the model lies in a folder of it, that one is the top."""
    try:
        files = Files(blob.name, _members(blob))
    except (
        tarfile.TarError,
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        ValueError,
        OverflowError,
        IndexError,
        RecursionError,
    ) as error:
        reason = str(error).partition("\n")[0]
        message = f"this is not a whole tar or gzipped tar archive ({reason})"
        raise Error(message, "archive", path=blob.name) from None
    except OSError as error:
        raise file_error(error, blob.name) from error
    except Error as error:
        if error.file:
            raise
        raise Error(error.message, error.code, path=blob.name) from None
    if GRAPH in files.blobs:
        return files
    graphs = [posixpath.dirname(path) for path in files.blobs if path.endswith(f"/{GRAPH}")]
    top = min(graphs, key=len, default=None)
    if top is None or not all(f"{other}/".startswith(f"{top}/") for other in graphs):
        raise no_graph(files)
    model, beside = files.under(top), dict[str, Blob]()
    # What lies beside the model travels with it, but must not pass for one of its own files.
    for path, other in files.blobs.items():
        if not path.startswith(f"{top}/"):
            is_harmless = path not in model.blobs and not path.endswith(
                (".dat", QUANT, DIALECT_FILE)
            )
            beside[path if is_harmless else f"beside-{posixpath.basename(top)}/{path}"] = other
    return Files(model.place, {**beside, **model.blobs})


def write_archive(files: Files, output: IO[bytes], gzipped: bool) -> None:
    """The same files always give the same bytes: no times, no owners, a fixed order."""
    with ExitStack() as stack:
        stream: Any = output
        if gzipped:
            stream = stack.enter_context(gzip.GzipFile("", "wb", _COMPRESSION, output, mtime=0))
        archive = stack.enter_context(
            tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8")
        )
        for path in sorted(files.blobs, key=lambda path: (path != GRAPH, path)):
            blob, member = files.blobs[path], tarfile.TarInfo(path)
            if not isinstance(blob, LinkBlob):
                member.size = blob.size
                archive.addfile(member, _Cursor(blob))
            elif _leads_to_a_file(files, path):
                member.type, member.linkname = tarfile.SYMTYPE, blob.target
                archive.addfile(member)


def _leads_to_a_file(files: Files, path: str) -> bool:
    link = files.blobs[path]
    assert isinstance(link, LinkBlob)
    target = files.blobs.get(_beside(path, link.target))
    return target is not None and not isinstance(target, LinkBlob)


def _beside(path: str, relative: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), relative))


class _Cursor:
    """A blob as a file. It reads ahead, since each read of a blob may open a file."""

    def __init__(self, blob: Blob) -> None:
        self.blob, self.position = blob, 0
        self._start, self._ahead = 0, memoryview(b"")

    def read(self, count: int = -1, /) -> bytes:
        count = self.blob.size if count < 0 else count
        if not 0 <= self.position - self._start <= len(self._ahead) - count:
            self._start = self.position
            self._ahead = memoryview(self.blob.read(self.position, max(count, _READ_AHEAD)))
        data = self._ahead[self.position - self._start :][:count]
        self.position += len(data)
        return bytes(data)

    def seek(self, position: int, whence: int = 0, /) -> int:
        self.position = position
        return position

    def tell(self) -> int:
        return self.position


class _Guarded:
    """A stream for `tarfile` to read.

    It keeps `tarfile` from allocating what an extended header claims, or from walking back.
    """

    def __init__(self, stream: Any) -> None:
        self.stream, self.tell, self.last_read = stream, stream.tell, b""

    def read(self, count: int) -> bytes:
        if not 0 <= count <= CHUNK:
            raise ValueError(f"a header claims to be {count:,} bytes long")
        self.last_read = bytes(self.stream.read(count))
        return self.last_read

    def seek(self, position: int) -> int:
        if position < self.tell() - 1:
            raise ValueError("a member has a negative size")
        return int(self.stream.seek(position))


def _members(blob: Blob) -> dict[str, Blob]:
    gzipped = blob.head(2) == _GZIP_MAGIC
    cursor: Any = _Cursor(blob)
    stream: Any = _Guarded(gzip.GzipFile(fileobj=cursor) if gzipped else cursor)
    places: dict[str, tuple[bool, int, int]] = {}
    links: dict[str, str] = {}
    # Unpacked weights wait in an unnamed file, so that only those in use take memory.
    with tempfile.SpooledTemporaryFile(_MOST_UNPACKED_IN_MEMORY) as spool:
        for path, member, archive in _checked(blob.name, stream):
            links.pop(path, None)
            if member.issym() or member.islnk():
                links[path] = _beside(path if member.issym() else "", member.linkname)
            elif not gzipped and not member.issparse():
                places[path] = False, member.offset_data, member.size
            else:
                spool.write(bytes(-spool.tell() % _ALIGNMENT))
                places[path] = True, spool.tell(), member.size
                shutil.copyfileobj(archive.extractfile(member), spool, CHUNK)
        if gzipped:
            stream.read(CHUNK)  # gzip compares its checksum on reaching the end
        unpacked = Blob(blob.name, _contents(spool))
    for path, target in links.items():
        for _ in range(_MOST_LINKS_IN_A_ROW):
            target = links.get(target, target)
        if target in links or target not in places:
            raise Error(f"the link '{path}' points outside the archive's files", "path")
        places[path] = places[target]
    return {
        path: (unpacked if is_unpacked else blob).part(f"{blob.name}/{path}", start, size)
        for path, (is_unpacked, start, size) in places.items()
    }


def _checked(place: str, stream: Any) -> Iterator[tuple[str, tarfile.TarInfo, Any]]:
    """The members that count, each refused on its header if it passes a limit."""
    allowed, total = current_limits(), 0
    with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as archive:
        for count, member in enumerate(archive, 1):
            path = inner_path(member.name, "archive member")
            total = max(total + member.size, member.offset_data)
            if count > allowed.archive_members:
                raise past_limit("archive_members", "the archive has too many members", path=place)
            if total > allowed.unpacked_bytes:
                raise past_limit("unpacked_bytes", "the archive unpacks too large", path=place)
            if posixpath.basename(path) in (GRAPH, QUANT) and member.size > allowed.text_bytes:
                raise past_limit("text_bytes", f"{path} has {member.size:,} bytes", path=place)
            if member.isdir() or not path or any(map(is_litter, path.split("/"))):
                continue
            is_link = member.issym() or member.islnk()
            if member.size < 0 or not (member.isreg() or is_link):
                raise Error(f"the member '{path}' is not a plain file", "archive")
            yield path, member, archive
    # `tarfile` takes a damaged or missing header for the end, and would lose the files after it.
    if stream.last_read != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it is cut short or damaged")


def _contents(spool: IO[bytes]) -> Bytes:
    size = spool.tell()
    spool.seek(0)
    if size <= _MOST_UNPACKED_IN_MEMORY:
        return spool.read()
    return memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
