"""Saves files so that a crash or a full disk leaves the old version or the new one, whole."""

import ctypes
import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import Blob, FileBlob, LinkBlob, file_error
from nnefkit.nnef.files import (
    ASIDE_PREFIX,
    GRAPH,
    QUANT,
    Files,
    decode,
    is_litter,
    loose_name,
    paths_named_in,
)
from nnefkit.nnef.files.archives import ARCHIVE_SUFFIXES, write_archive
from nnefkit.nnef.files.folders import StrPath, files_beside, read_file

_AT_FDCWD, _SWAP = -100, 2


def save_files(files: Files, location: StrPath) -> None:
    """Write an archive if the name ends like one, and else a folder."""
    path = Path(location)
    _check_paths(files, path)
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        with replacing(path) as output:
            write_archive(files, output, gzipped=path.suffix.lower() != ".tar")
        return
    try:
        _save_folder(files, (path.parent if path.name == GRAPH else path).resolve())
    except OSError as error:
        raise file_error(error, path) from error


def replace_file(location: StrPath, content: bytes) -> None:
    with replacing(location) as output:
        output.write(content)


@contextmanager
def replacing(location: StrPath) -> Iterator[IO[bytes]]:
    """A file that takes the place of another once it is complete. A link is not written through."""
    path = Path(location)
    try:
        if path.exists() and not path.is_file():
            raise Error("this exists, and is not a plain file", "file", path=path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with _aside(path.parent) as aside:
            with _durable(aside, like=path) as output:
                yield output
            FileBlob.keep_contents([path])
            os.replace(aside, path)
    except OSError as error:
        raise file_error(error, path) from error


def _check_paths(files: Files, target: Path) -> None:
    """What is saved must open on file systems that ignore letter case and Unicode forms."""
    seen: dict[str, str] = {}
    for path in files.blobs:
        other = seen.setdefault(loose_name(path), path)
        if other != path:
            message = f"'{other}' and '{path}' would be one file where letter case is ignored"
            raise Error(message, "path", path=target)
        if any(map(is_litter, path.split("/"))):
            raise Error(f"'{path}' is a name that loading skips", "path", path=target)
        if clash := next((str(p) for p in Path(path).parents if p.as_posix() in files.blobs), None):
            raise Error(f"'{clash}' cannot be both a file and a folder", "path", path=target)


def _save_folder(files: Files, folder: Path) -> None:
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _aside(folder.parent) as staged:
            _write_all(dict(files.blobs), staged, folder)
            os.rename(staged, folder)
        return
    if not folder.is_dir():
        message = (
            f"this is a file; a model is saved as a folder, or as {', '.join(ARCHIVE_SUFFIXES)}"
        )
        raise Error(message, "file", path=folder)
    stale = _stale_files(files, folder)
    # Where letter case is ignored, removing a stale file would remove its namesake too.
    namesakes = set(map(loose_name, stale))
    changed = {
        path: blob
        for path, blob in files.blobs.items()
        if not _holds(folder, path, blob) or loose_name(path) in namesakes
    }
    if QUANT in stale and not (folder / GRAPH).exists():
        message = "this file belongs to no model, and would change the numbers of the one saved"
        raise Error(message, "file", path=folder / QUANT)
    if not changed and not stale:
        return
    with _aside(folder) as staged:
        _write_all(changed, staged, folder)
        FileBlob.keep_contents([folder / path for path in (*changed, *stale)])
        if len(changed) + len(stale) == 1:
            _move_in(staged.name, list(changed), stale, folder)
        else:
            _move_in_unseen(staged.name, list(changed), stale, folder)


def _holds(folder: Path, path: str, blob: Blob) -> bool:
    """Whether the folder has this file already. Raises if writing it there would not be safe."""
    target = folder / path
    for parent in Path(path).parents[:-1]:
        if (folder / parent).is_symlink() or (folder / parent).is_file():
            raise Error(
                f"'{path}' cannot be written, as this is no folder", "path", path=folder / parent
            )
    if isinstance(blob, LinkBlob):
        return os.path.lexists(target)
    if target.is_dir() and not target.is_symlink():
        raise Error("this is a folder, where the model has a file", "path", path=target)
    if isinstance(blob, FileBlob) and blob.is_file(target):
        return True
    if not target.is_file() or target.stat().st_size != blob.size:
        return False
    pairs = zip(read_file(target).chunks(), blob.chunks(), strict=True)
    return all(bytes(old) == bytes(new) for old, new in pairs)


def _stale_files(new: Files, folder: Path) -> list[str]:
    """The quantization and weights of the folder's present model that the new one does without.

    A weight that the new graph names but lacks stays: it may be the only copy.
    """
    text = (folder / GRAPH).read_text("utf-8", "replace") if (folder / GRAPH).is_file() else ""
    old, named = files_beside(folder / GRAPH, text), paths_named_in(decode(new.blobs[GRAPH]).text)
    kept = {*new.blobs, *(old.tensor_path(label) for label in named if not new.tensor_path(label))}
    paths = [QUANT, *(old.tensor_path(label) for label in paths_named_in(text, "label"))]
    return [p for p in dict.fromkeys(paths) if p and p in old.blobs and p not in kept]


def _write_all(blobs: dict[str, Blob], staged: Path, folder: Path) -> None:
    staged.mkdir()
    for path, blob in blobs.items():
        (staged / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(blob, LinkBlob):
            os.symlink(blob.target, staged / path)
            continue
        with _durable(staged / path, like=folder / path) as output:
            output.write(blob.read())


def _move_in(staged: str, changed: list[str], stale: list[str], folder: Path) -> None:
    """The graph goes first and comes last, so that no one ever reads a mix of two models."""
    if len(changed) + len(stale) > 1 and (folder / GRAPH).exists():
        if GRAPH in changed:
            os.unlink(folder / GRAPH)
        else:
            os.replace(folder / GRAPH, folder / staged / GRAPH)
            changed = [*changed, GRAPH]
    for path in stale:
        os.unlink(folder / path)
    for path in sorted(changed, key=lambda path: path == GRAPH):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        os.replace(folder / staged / path, folder / path)


def _move_in_unseen(staged: str, changed: list[str], stale: list[str], folder: Path) -> None:
    """Change a folder while a finished copy, made of hard links, stands in for it.

    The folder itself then comes back, since shells and editors may have it open.
    """
    with _aside(folder.parent) as twin:
        try:
            shutil.copytree(folder, twin, symlinks=True, copy_function=os.link)
        except OSError as error:
            if _is_disk_full(error):
                raise
        else:
            _move_in(staged, changed, stale, twin)
            shutil.rmtree(twin / staged)
            if _exchange(twin, folder):
                _move_in(staged, changed, stale, twin)
                _exchange(twin, folder)
                return
    # No swap here (Windows, a mount point): if the renames fail, keep what would finish them.
    pending = folder / f"{staged}-unfinished"
    os.rename(folder / staged, pending)
    _move_in(pending.name, changed, stale, folder)
    shutil.rmtree(pending)


def _is_disk_full(error: OSError) -> bool:
    return os.strerror(errno.ENOSPC) in str(error)


def _exchange(a: Path, b: Path) -> bool:
    """Swap two paths in one step, where the system can; Python has no call for it."""
    first, second = os.fsencode(a), os.fsencode(b)
    if sys.platform == "darwin":
        return bool(ctypes.CDLL(None).renamex_np(first, second, _SWAP) == 0)
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and rename(_AT_FDCWD, first, _AT_FDCWD, second, _SWAP) == 0


@contextmanager
def _aside(parent: Path) -> Iterator[Path]:
    """A name for work in progress. Whatever is left under it is removed."""
    path = parent / f"{ASIDE_PREFIX}{secrets.token_hex(6)}"
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()


@contextmanager
def _durable(path: Path, like: Path) -> Iterator[IO[bytes]]:
    """A new file with the permissions of the one it will replace, on disk before it is renamed."""
    with open(path, "xb") as output:
        if like.is_file() and not like.is_symlink():
            shutil.copymode(like, path)
        yield output
        output.flush()
        if os.path.lexists(like):
            os.fsync(output.fileno())
