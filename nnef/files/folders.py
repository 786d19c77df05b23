"""Finds a model's files, given a folder, an archive or a graph's text file."""

import os
import stat
from pathlib import Path

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef.blobs import Blob, FileBlob, LinkBlob, file_error
from nnefkit.nnef.files import (
    GRAPH,
    QUANT,
    Files,
    decode,
    is_litter,
    loose_name,
    no_graph,
    paths_named_in,
)
from nnefkit.nnef.files.archives import ARCHIVE_SUFFIXES, is_archive, read_archive

StrPath = str | os.PathLike[str]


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
    return FileBlob(path.absolute(), str(path), status)


def files_beside(path: Path, text: str) -> Files:
    """Only the files that a text names, for a graph that may lie among unrelated ones."""
    tops = {loose_name(named.partition("/")[0]) for named in paths_named_in(text)}
    suffixes = ("", ".dat", *(f".nnef{suffix}" for suffix in ARCHIVE_SUFFIXES))
    return read_folder(path.parent, {QUANT, *(top + end for top in tops for end in suffixes)})


def read_folder(root: Path, only: set[str] | None = None) -> Files:
    """Every file below a folder; with `only`, below those of its entries, by loose name."""
    blobs: dict[str, Blob] = {}
    files = Files("" if root == Path() else str(root), blobs)
    pending, count = [(root.absolute(), "")], 0
    while pending:
        folder, prefix = pending.pop()
        with os.scandir(folder) as listing:
            entries = [e for e in listing if prefix or only is None or loose_name(e.name) in only]
        count += len(entries)
        if count > current_limits().archive_members:
            raise past_limit("archive_members", "the folder holds too many files", path=root)
        for entry in sorted(entries, key=lambda entry: entry.name):
            path = prefix + entry.name
            if is_litter(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((folder / entry.name, f"{path}/"))
            elif entry.is_symlink() and not _may_follow(entry):
                if entry.name in (GRAPH, QUANT):
                    raise Error("this is a link to no file", "file", path=files.display(path))
                blobs[path] = LinkBlob(files.display(path), os.readlink(entry))
            elif entry.is_file():
                blobs[path] = FileBlob(folder / entry.name, files.display(path), entry.stat())
    return files


def _may_follow(link: os.DirEntry[str]) -> bool:
    return (link.name in (GRAPH, QUANT) or link.name.endswith(".dat")) and os.path.isfile(link)
