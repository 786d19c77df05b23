"""A model's files from disk, or from git as `REVISION:PATH`. Nothing is checked out."""

import mmap
import os
import re
import tempfile
from pathlib import Path

from nnefkit.git.command import git, top_folder
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef.blobs import Blob, FileBlob, LinkBlob, file_error
from nnefkit.nnef.files import GRAPH, QUANT, Files, decode, is_litter, no_graph, paths_named_in
from nnefkit.nnef.files.archives import is_archive, read_archive
from nnefkit.nnef.files.folders import read_file, read_files

LFS_POINTER = re.compile(rb"version https://git-lfs\S*\s(?s:.*?)oid sha256:([0-9a-f]{64})\s")
LONGEST_POINTER = 1024
_LINK, _SUBMODULE = "120000", "160000"
_IN_INDEX = re.compile(r":(?:0:)?(.*)", re.DOTALL)
_OBJECT = re.compile(r"([0-9a-f]+) (\w+) ([0-9]+)")


def find_files(location: str) -> Files:
    """A path that exists is never taken for a revision."""
    if not is_revision(location):
        return read_files(location)
    try:
        blob = _single_file(location)
        if blob is None:
            return _model_folder(location)
        if is_archive(blob):
            return read_archive(blob)
        cut = max(location.rfind("/"), location.rfind(":")) + 1
        if location[cut:] == GRAPH:
            return _model_folder(location[:cut])
        stems = {QUANT, *(path.partition("/")[0] for path in paths_named_in(decode(blob).text))}
        listing = _listing(location[:cut])
        named = {p: entry for p, entry in listing.items() if p.lower().startswith(_lower(stems))}
        return _files(location[:cut], named).changed({GRAPH: blob})
    except Error as error:
        raise _at(location, error) from None


def find_file(location: str) -> Blob | None:
    """The one file that a location names; None for a folder."""
    if not is_revision(location):
        return None if os.path.isdir(location) else read_file(location)
    try:
        return _single_file(location)
    except Error as error:
        raise _at(location, error) from None


def is_revision(location: str) -> bool:
    return ":" in os.path.splitdrive(location)[1] and not os.path.lexists(location)


def _at(location: str, error: Error) -> Error:
    return error if error.file else Error(error.message, error.code, path=location)


def _lower(stems: set[str]) -> tuple[str, ...]:
    return tuple(stem.lower() for stem in stems)


def _resolve(name: str) -> tuple[str, str] | None:
    """The id and the type of an object, through any links within the repository."""
    if "\n" in name or "\0" in name:
        return None
    answer = git("cat-file", "--batch-check", "--follow-symlinks", stdin=os.fsencode(f"{name}\n"))
    found = _OBJECT.fullmatch(answer.strip())
    return (found[1], found[2]) if found else None


def _single_file(location: str) -> Blob | None:
    found = _resolve(location)
    return _read({location: found[0]})[location] if found and found[1] == "blob" else None


def _model_folder(location: str) -> Files:
    listing = _listing(location)
    if GRAPH not in listing:
        raise no_graph(Files(location.rstrip("/"), {path: Blob(path, b"") for path in listing}))
    return _files(location, listing)


def _listing(location: str) -> dict[str, tuple[str, str]]:
    """The mode and the id of each file below a folder, by its path in there."""
    if staged := _IN_INDEX.fullmatch(location):
        folder = os.path.normpath(staged[1])
        start = None if re.match(r"\.\.?(/|$)", staged[1]) else top_folder()
        text = git("--literal-pathspecs", "ls-files", "-sz", "--", folder, cwd=start)
        rows = re.findall(r"(\d+) (\w+) 0\t([^\0]*)\0", text)
        rows = [(mode, id, os.path.relpath(path, folder)) for mode, id, path in rows]
    elif found := _resolve(location):
        text = git("ls-tree", "-rz", "--full-tree", found[0])
        rows = re.findall(r"(\d+) \w+ (\w+)\t([^\0]*)\0", text)
    else:
        rows = []
    if not rows:
        message = "there is no such file, and git has no such revision or no such path in it"
        raise Error(f"{message} (paths start at the repository's top, or with ./)", "git")
    if len(rows) > current_limits().archive_members:
        raise past_limit("archive_members", "the folder holds too many files")
    return {
        path: (mode, id)
        for mode, id, path in rows
        if mode != _SUBMODULE and not any(map(is_litter, path.split("/")))
    }


def _files(location: str, listing: dict[str, tuple[str, str]]) -> Files:
    prefix = location if location.endswith((":", "/")) else f"{location}/"
    ids, blobs = {}, dict[str, Blob]()
    for path, (mode, id) in listing.items():
        if mode != _LINK:
            ids[prefix + path] = id
        elif (target := _resolve(prefix + path)) and target[1] == "blob" and target[0] != id:
            ids[prefix + path] = target[0]
        elif path in (GRAPH, QUANT):
            raise Error("this is a link to no file in the repository", "file", path=prefix + path)
        else:
            blobs[path] = LinkBlob(prefix + path, "")
    blobs |= {name.removeprefix(prefix): blob for name, blob in _read(ids).items()}
    return Files(location.rstrip("/"), blobs)


def _read(ids: dict[str, str]) -> dict[str, Blob]:
    """The contents wait in an unnamed file, so that only those in use take memory."""
    request = "".join(f"{id}\n" for id in ids.values()).encode()
    headers = git("cat-file", "--batch-check", stdin=request).splitlines()
    sizes = [int(found[3]) for found in map(_OBJECT.fullmatch, headers) if found]
    if len(sizes) != len(ids):
        raise Error("the repository lacks the contents of some files", "git")
    if sum(sizes) > current_limits().unpacked_bytes:
        raise past_limit("unpacked_bytes", f"the files have {sum(sizes):,} bytes")
    if not ids:
        return {}
    try:
        with tempfile.TemporaryFile() as spool:
            git("cat-file", "--batch", stdin=request, into=spool)
            content = memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise file_error(error, tempfile.gettempdir()) from error
    blobs, start = {}, 0
    for name, header, size in zip(ids, headers, sizes, strict=True):
        start += len(header) + 1
        blobs[name] = Blob(name, content[start : start + size])
        start += size + 1
    return _through_lfs(blobs)


def _through_lfs(blobs: dict[str, Blob]) -> dict[str, Blob]:
    """Replace pointers whose files Git LFS has fetched. Readers name the others as pointers."""
    pointers = {
        name: found[1].decode()
        for name, blob in blobs.items()
        if blob.size <= LONGEST_POINTER and (found := LFS_POINTER.match(bytes(blob.read())))
    }
    if pointers:
        store = Path(git("rev-parse", "--git-common-dir").removesuffix("\n"), "lfs", "objects")
        for name, id in pointers.items():
            path = store.absolute() / id[:2] / id[2:4] / id
            if path.is_file():
                blobs[name] = FileBlob(path, name, path.stat())
    return blobs
