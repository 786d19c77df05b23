"""Finds a model's files, given a folder, an archive or a graph's text file."""

import os
import re
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.grammar.parser import parse_quantization
from nnefkit.nnef.blobs import Blob, FileBlob, LinkBlob, file_error
from nnefkit.nnef.files import (
    DIALECT_FILE,
    GRAPH,
    QUANT,
    Files,
    decode,
    is_litter,
    loose_name,
    no_graph,
    paths_named_in,
)
from nnefkit.nnef.files.archives import MODEL_SUFFIXES, is_archive, read_archive
from nnefkit.nnef.files.tensor_file import Weight

StrPath = str | os.PathLike[str]

_BAD_LINK = "this link leads to no valid file of its kind, so it is not followed"
_STARTS_AS_NNEF = re.compile(r"\ufeff?(?:\s|#[^\r\n]*+)*+version\s+\d")


def read_files(location: StrPath) -> Files:
    path = Path(location)
    try:
        if path.is_dir():
            files = read_folder(path)
            if GRAPH not in files.blobs:
                raise no_graph(files)
            return files
        blob = read_file(path)
        if is_archive(blob):
            return read_archive(blob)
        if path.suffix.lower() == ".dat":
            raise Error("this is a tensor file; give the model's folder", "foreign-file", path=path)
        if path.name == GRAPH:
            return read_folder(path.parent)
        return files_beside(path, decode(blob).text).changed({GRAPH: blob})
    except OSError as error:
        raise file_error(error, error.filename or path) from error


def read_file(location: StrPath) -> FileBlob:
    path = Path(location)
    try:
        status = path.stat()
    except OSError as error:
        raise file_error(error, path) from error
    except ValueError as error:
        raise Error(str(error), "file", path=path) from None
    if not stat.S_ISREG(status.st_mode):
        raise Error("this is not a plain file", "file", path=path)
    blob = FileBlob(path.absolute(), str(path), status)
    is_text = path.suffix in (".nnef", ".quant")
    if is_text and path.is_symlink() and not is_archive(blob) and not _is_of_its_kind(blob):
        raise Error(_BAD_LINK, "file", path=path)
    return blob


def files_beside(path: Path, text: str) -> Files:
    """Only the files that a text names, for a graph that may lie among unrelated ones."""
    tops = {loose_name(named.partition("/")[0]) for named in paths_named_in(text)}
    suffixes = ("", ".dat", *MODEL_SUFFIXES)
    return read_folder(
        path.parent, {QUANT, DIALECT_FILE, *(top + end for top in tops for end in suffixes)}
    )


def read_folder(root: Path, only: set[str] | None = None) -> Files:
    """Every file below a folder; with `only`, below those of its entries, by loose name.

    A link can lead anywhere, so all that is taken from behind one must be a valid file of a model.
    A linked folder is entered only if a graph names a path through it.
    """
    blobs: dict[str, Blob] = {}
    files = Files("" if root == Path() else str(root), blobs)
    pending, count, linked = [(root.absolute(), "", False)], 0, set[Path]()
    named_folders = cache(lambda: _folders_named_in(root, blobs))
    while pending:
        folder, prefix, is_behind_link = pending.pop()
        with os.scandir(folder) as listing:
            entries = [e for e in listing if prefix or only is None or loose_name(e.name) in only]
        count += len(entries)
        if count > current_limits().archive_members:
            raise past_limit("archive_members", "the folder holds too many files", path=root)
        for entry in sorted(entries, key=lambda entry: entry.name):
            path, place = prefix + entry.name, folder / entry.name
            if is_litter(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((place, f"{path}/", is_behind_link))
                continue
            is_file = os.path.isfile(entry) if entry.is_symlink() else entry.is_file()
            blob = FileBlob(place, files.display(path), entry.stat()) if is_file else None
            if blob and (not (is_behind_link or entry.is_symlink()) or _is_of_its_kind(blob)):
                blobs[path] = blob
            elif entry.is_symlink() and not is_behind_link:
                if entry.name in (GRAPH, QUANT):
                    raise Error(_BAD_LINK, "file", path=files.display(path))
                blobs[path] = LinkBlob(files.display(path), os.readlink(entry))
                linked.update([place] if os.path.isdir(place) else [])
        while linked and not pending:
            path = (place := linked.pop()).relative_to(root.absolute()).as_posix()
            if path in named_folders():
                del blobs[path]
                pending.append((place, f"{path}/", True))
    return files


def _folders_named_in(root: Path, blobs: dict[str, Blob]) -> set[str]:
    """The folders that the strings of the graphs at and below a root lead into."""
    texts = [(PurePosixPath(p).parent, b) for p, b in blobs.items() if Path(p).name == GRAPH]
    if GRAPH not in blobs and (root / GRAPH).is_file():
        texts.append((PurePosixPath(), read_file(root / GRAPH)))
    named = [home / path for home, blob in texts for path in paths_named_in(decode(blob).text)]
    return {str(folder) for path in named for folder in (path, *path.parents)}


def _is_of_its_kind(blob: FileBlob) -> bool:
    """Whether a file is what its name says. A graph may have errors, but must start as one."""
    with suppress(Error):
        if blob.path.suffix == ".dat":
            return bool(Weight.open(blob))
        if blob.path.suffix == ".nnef":
            return bool(_STARTS_AS_NNEF.match(decode(blob).text))
        if blob.path.suffix == ".quant":
            return not blob.size or bool(parse_quantization(decode(blob)).entries)
        if blob.path.name.endswith(MODEL_SUFFIXES):
            return bool(read_archive(blob))
    return False
