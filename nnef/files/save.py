"""Saves files so that a crash or a full disk leaves the old version or the new one, whole."""

import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import Blob, FileBlob, LinkBlob, file_error
from nnefkit.nnef.files import (
    ASIDE_PREFIX,
    DIALECT_FILE,
    GRAPH,
    QUANT,
    Files,
    decode,
    is_litter,
    loose_name,
    paths_named_in,
)
from nnefkit.nnef.files.archives import ARCHIVE_SUFFIXES, MODEL_SUFFIXES, write_archive
from nnefkit.nnef.files.atomic import (
    aside,
    copy_owner,
    durable,
    exchange,
    locked,
    remove_tree,
    rename_all,
    replacing,
)
from nnefkit.nnef.files.folders import StrPath, files_beside, read_file

_OTHER_ARCHIVES = (
    ".zip",
    ".gz",
    ".xz",
    ".txz",
    ".bz2",
    ".tbz",
    ".tbz2",
    ".zst",
    ".tzst",
    ".lz4",
    ".7z",
    ".rar",
)
_REPLACED = f"{ASIDE_PREFIX}replaced"


def save_files(files: Files, location: StrPath) -> None:
    """Write an archive if the name ends like one, and else a folder."""
    path = Path(location)
    path = path.parent if path.name == GRAPH else path
    try:
        files = _without_target(files, path)
        _check_paths(files, path)
        if path.name.lower().endswith(ARCHIVE_SUFFIXES):
            with replacing(path) as output:
                write_archive(files, output, gzipped=path.suffix.lower() != ".tar")
        elif path.suffix.lower() in _OTHER_ARCHIVES and not path.is_dir():
            message = f"an archive cannot be {path.suffix}; use {', '.join(ARCHIVE_SUFFIXES)}"
            raise Error(message, "file", path=path)
        else:
            folder = path.resolve()
            folder.parent.mkdir(parents=True, exist_ok=True)
            with locked(folder.parent):  # the folder itself is swapped out for a while
                _save_folder(files, folder)
    except OSError as error:
        raise file_error(error, path) from error


def _without_target(files: Files, target: Path) -> Files:
    """What an earlier save left at a target inside the model's own folder is no part of it."""
    if not os.path.lexists(target):
        return files
    target, inside = target.parent.resolve() / target.name, set[str]()
    resolved = cache(Path.resolve)
    for path, blob in files.blobs.items():
        if isinstance(blob, FileBlob) and blob.path.as_posix().endswith(f"/{path}"):
            root = resolved(blob.path.parents[path.count("/")])
            if root in target.parents and (root / path).is_relative_to(target):
                inside.add(path)
    for label in paths_named_in(decode(files.blobs[GRAPH]).text, "label") if inside else ():
        ends = (".dat", f"/{GRAPH}", *MODEL_SUFFIXES)
        if any(label + end in inside for end in ends):
            raise Error(f"the model itself reads '{label}' from here", "path", path=target)
    return files.changed(dict.fromkeys(inside))


def _check_letter_case(files: Files, staged: Path, target: Path) -> None:
    """Two paths that differ only by case can be saved where the file system tells them apart."""
    seen: dict[str, str] = {}
    for path in files.blobs:
        other = seen.setdefault(loose_name(path), path)
        if other != path and _ignores_case(staged):
            message = f"'{other}' and '{path}' would be one file here, as letter case is ignored"
            raise Error(f"{message}; save an archive", "path", path=target)


def _ignores_case(staged: Path) -> bool:
    return staged.with_name(staged.name.upper()).exists()


def _check_paths(files: Files, target: Path) -> None:
    for path in files.blobs:
        if any(map(is_litter, path.split("/"))):
            raise Error(f"'{path}' is a name that loading skips", "path", path=target)
        if clash := next((str(p) for p in Path(path).parents if p.as_posix() in files.blobs), None):
            raise Error(f"'{clash}' cannot be both a file and a folder", "path", path=target)


def _save_folder(files: Files, folder: Path) -> None:
    if not folder.exists():
        with aside(folder.parent) as staged:
            _write_all(files, list(files.blobs), staged, folder)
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
    changed = [
        path
        for path, blob in files.blobs.items()
        if not _holds(folder, path, blob) or loose_name(path) in namesakes
    ]
    for path in () if (folder / GRAPH).exists() else (*stale, *changed):
        if os.path.lexists(folder / path):
            message = "saving would replace or remove this file, and its folder holds no model"
            raise Error(message, "file", path=folder / path)
    if not changed and not stale:
        return
    with aside(folder) as staged:
        _write_all(files, changed, staged, folder)
        FileBlob.keep_contents([folder / path for path in (*changed, *stale)])
        if len(changed) + len(stale) > 1:
            _move_in_unseen(staged.name, changed, stale, folder)
        elif changed:
            rename_all([(staged / changed[0], folder / changed[0])])
        else:
            os.unlink(folder / stale[0])


def _holds(folder: Path, path: str, blob: Blob) -> bool:
    """Whether the folder has this file already. Raises if writing it there would not be safe."""
    target = folder / path
    if isinstance(blob, FileBlob) and blob.is_file(target):
        return True
    for parent in Path(path).parents[:-1]:
        if (folder / parent).is_symlink() or (folder / parent).is_file():
            raise Error(
                f"'{path}' cannot be written, as this is no folder", "path", path=folder / parent
            )
    if isinstance(blob, LinkBlob):
        return os.path.lexists(target)
    if target.is_dir() and not target.is_symlink():
        raise Error("this is a folder, where the model has a file", "path", path=target)
    if not target.is_file() or target.stat().st_size != blob.size:
        return False
    return read_file(target).holds_the_same(blob)


def _stale_files(new: Files, folder: Path) -> list[str]:
    """The quantization and weights of the folder's present model that the new one does without.

    A weight that the new graph names but lacks stays: it may be the only copy.
    """
    text = (folder / GRAPH).read_text("utf-8", "replace") if (folder / GRAPH).is_file() else ""
    old, named = files_beside(folder / GRAPH, text), paths_named_in(decode(new.blobs[GRAPH]).text)
    kept = {*new.blobs, *(old.tensor_path(label) for label in named if not new.tensor_path(label))}
    paths = [
        QUANT,
        DIALECT_FILE,
        *(old.tensor_path(label) for label in paths_named_in(text, "label")),
    ]
    unused = [p for p in dict.fromkeys(paths) if p and p in old.blobs and p not in kept]
    # What lies behind a linked folder is not this folder's to remove.
    return [p for p in unused if (folder / p).parent.resolve() == (folder / p).parent]


def _write_all(files: Files, paths: list[str], staged: Path, folder: Path) -> None:
    staged.mkdir()
    _check_letter_case(files, staged, folder)
    for path in paths:
        blob = files.blobs[path]
        (staged / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(blob, LinkBlob):
            os.symlink(blob.target, staged / path)
            continue
        with durable(staged / path, like=folder / path) as output:
            output.writelines(blob.chunks())
        if not os.path.lexists(folder / path):
            copy_owner(folder / GRAPH, staged / path)


def _move_in(staged: str, changed: list[str], stale: list[str], folder: Path) -> None:
    """The graph leaves first and comes last, so that no one ever reads a mix of two models."""
    new, old = folder / staged, folder / staged / _REPLACED
    others = [path for path in changed if path != GRAPH]
    leaving = [p for p in dict.fromkeys([GRAPH, *stale, *others]) if os.path.lexists(folder / p)]
    moves = [(folder / path, old / path) for path in leaving]
    moves += [(new / path, folder / path) for path in others]
    rename_all([*moves, ((new if GRAPH in changed else old) / GRAPH, folder / GRAPH)])


def _move_in_unseen(staged: str, changed: list[str], stale: list[str], folder: Path) -> None:
    """Change a folder while a finished copy, made of hard links, stands in for it.

    The folder itself then comes back, since shells and editors may have it open.
    """
    with aside(folder.parent) as twin:
        try:
            shutil.copytree(folder, twin, symlinks=True, copy_function=os.link)
        except OSError:
            pass  # no hard links, or no room for the copy
        else:
            _move_in(staged, changed, stale, twin)
            shutil.rmtree(twin / staged)
            if exchange(twin, folder):
                try:
                    _move_in(staged, changed, stale, twin)
                finally:
                    if (twin / GRAPH).exists():  # whole, in the new version or again in the old
                        with suppress(OSError):  # the copy would then stay, and is whole too
                            exchange(twin, folder)
                return
    # No swap here (Windows, a mount point): a kill must leave what would finish the save.
    pending = folder / f"{staged}-unfinished"
    os.rename(folder / staged, pending)
    try:
        _move_in(pending.name, changed, stale, folder)
    finally:
        if (folder / GRAPH).exists() or not (pending / _REPLACED).exists():
            remove_tree(pending)
