"""Finds a model's files in a folder or an archive."""

import gzip
import mmap
import os
import posixpath
import stat
import tarfile
import tempfile
import zlib
from io import BytesIO
from pathlib import Path
from typing import IO

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef.blobs import CHUNK, Blob, Bytes, FileBlob, LinkBlob, file_error
from nnefkit.nnef.files import GRAPH, QUANT, Files, inner_path
from nnefkit.nnef.foreign import refuse_foreign

StrPath = str | os.PathLike[str]
ARCHIVE_SUFFIXES = (".tar", ".tgz", ".tar.gz")
_GZIP_MAGIC = b"\x1f\x8b"
_LONGEST_EXTENDED_HEADER = 1 << 20
# Version control and other tools own these; a model may well sit beside them.
_TOOL_FOLDERS = {".git", ".hg", ".svn", ".dvc", ".venv", ".cache", "__MACOSX"}
ASIDE_PREFIX = ".nnefkit-"


def read_files(location: StrPath) -> Files:
    """The files of a folder, of an archive, or of the folder around a graph's text file."""
    path = Path(location)
    try:
        if path.is_dir():
            files = _folder(path)
            if GRAPH not in files.blobs:
                raise _no_graph(files)
            return files
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Error("this is neither a file nor a folder", "file", path=path)
        blob = FileBlob(path.absolute(), str(path), status)
        if is_archive(blob):
            return read_archive(blob)
        return _around_text(path, blob)
    except OSError as error:
        raise file_error(error, error.filename or path) from error


def is_archive(blob: Blob) -> bool:
    head = blob.head(tarfile.BLOCKSIZE)
    refuse_foreign(head, blob.name)
    named_so = blob.name.lower().endswith(ARCHIVE_SUFFIXES)
    return named_so or head.startswith(_GZIP_MAGIC) or head[257:262] == b"ustar"


def is_litter(name: str) -> bool:
    return name.startswith(("._", ASIDE_PREFIX)) or name == ".DS_Store" or name in _TOOL_FOLDERS


def is_model_file(path: str) -> bool:
    name = posixpath.basename(path)
    return name in (GRAPH, QUANT) or name.endswith(".dat")


def read_archive(blob: Blob) -> Files:
    """The files of a tar archive, gzipped or not. A single top folder is looked through."""
    try:
        blobs = _members(blob.name, _unpacked(blob))
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
        message = f"this is not a whole tar or gzipped tar archive ({error})"
        raise Error(message, "archive", path=blob.name) from None
    except OSError as error:
        raise file_error(error, blob.name) from error
    files = Files(blob.name, blobs)
    while GRAPH not in files.blobs:
        tops = {path.partition("/")[0] for path in files.blobs}
        if len(tops) != 1 or tops & files.blobs.keys():
            raise _no_graph(files)
        files = files.under(tops.pop())
    return files


def _no_graph(files: Files) -> Error:
    others = sorted(p for p in files.blobs if p.lower().endswith((".nnef", *ARCHIVE_SUFFIXES)))
    hint = f"; did you mean {files.display(others[0])}?" if others else ""
    return Error(f"there is no {GRAPH} here{hint}", "no-graph", path=files.place)


def _around_text(path: Path, text: Blob) -> Files:
    """A graph under another name may lie among unrelated files, so it takes only weights."""
    if path.suffix.lower() == ".dat":
        raise Error("this is a tensor file; give the model's folder", "foreign-file", path=path)
    files = _folder(path.parent, weights_only=path.name != GRAPH)
    return files.changed({GRAPH: text})


def _folder(root: Path, weights_only: bool = False) -> Files:
    place = "" if root == Path() else str(root)
    files = Files(place, blobs := dict[str, Blob]())
    pending, entries, most = [(root.absolute(), "")], 0, current_limits().archive_members
    while pending:
        folder, prefix = pending.pop()
        try:
            with os.scandir(folder) as listing:
                found = sorted(listing, key=lambda entry: entry.name)
        except PermissionError:
            if not prefix:
                raise
            continue
        entries += len(found)
        if entries > most:
            raise past_limit("archive_members", "the folder holds too many files", path=root)
        for entry in found:
            path = prefix + entry.name
            if is_litter(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((folder / entry.name, f"{path}/"))
            elif weights_only and not is_model_file(path):
                continue
            elif entry.is_symlink() and not (is_model_file(path) and os.path.isfile(entry)):
                blobs[path] = LinkBlob(files.display(path), os.readlink(entry))
            elif entry.is_file():
                blobs[path] = FileBlob(folder / entry.name, files.display(path), entry.stat())
    for path in (GRAPH, QUANT):
        if isinstance(blobs.get(path), LinkBlob):
            raise Error("this is a link to no file", "file", path=files.display(path))
    return files


def _unpacked(blob: Blob) -> Bytes:
    """The tar stream. A large one goes to an unnamed file, so that weights stay out of memory."""
    if not blob.head(2).startswith(_GZIP_MAGIC):
        return blob.read()
    most = current_limits().unpacked_bytes
    with gzip.open(_Reader(blob.read())) as packed:
        chunk = packed.read(CHUNK)
        if len(chunk) < CHUNK and len(chunk) <= most:
            return chunk
        with tempfile.TemporaryFile() as spool:
            while chunk:
                spool.write(chunk)
                if spool.tell() > most:
                    raise past_limit("unpacked_bytes", "the archive is too large", path=blob.name)
                chunk = packed.read(CHUNK)
            spool.flush()
            return memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))


def _Reader(content: Bytes) -> IO[bytes]:
    return BytesIO(content)


def _members(place: str, stream: Bytes) -> dict[str, Blob]:
    content, allowed = memoryview(stream), current_limits()
    blobs: dict[str, Blob] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=_Reader(stream), mode="r:") as archive:
        for count, member in enumerate(archive, 1):
            if count > allowed.archive_members:
                raise past_limit("archive_members", "the archive has too many members", path=place)
            path = inner_path(member.name, "archive member")
            if member.isdir() or any(map(is_litter, path.split("/"))):
                continue
            if member.issym() or member.islnk():
                base = posixpath.dirname(path) if member.issym() else ""
                links[path] = posixpath.normpath(posixpath.join(base, member.linkname))
            else:
                data = content[member.offset_data : member.offset_data + member.size]
                blobs[path] = Blob(f"{place}/{path}", data)
    return blobs
