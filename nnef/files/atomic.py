"""Changes to the disk that happen as a whole or not at all."""

import ctypes
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import FileBlob, file_error
from nnefkit.nnef.files import ASIDE_PREFIX
from nnefkit.nnef.files.folders import StrPath

if sys.platform != "win32":
    import fcntl

_AT_FDCWD, _SWAP = -100, 2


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
        with aside(path.parent) as pending:
            with durable(pending, like=path) as output:
                yield output
            FileBlob.keep_contents([path])
            os.replace(pending, path)
    except OSError as error:
        raise file_error(error, path) from error


def exchange(a: Path, b: Path) -> bool:
    """Swap two paths in one step, where the system can; Python has no call for it."""
    first, second = os.fsencode(a), os.fsencode(b)
    if sys.platform == "darwin":
        return bool(ctypes.CDLL(None).renamex_np(first, second, _SWAP) == 0)
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and rename(_AT_FDCWD, first, _AT_FDCWD, second, _SWAP) == 0


@contextmanager
def aside(parent: Path) -> Iterator[Path]:
    """A name for work in progress. Whatever is left under it is removed."""
    path = parent / f"{ASIDE_PREFIX}{secrets.token_hex(6)}"
    try:
        yield path
    finally:
        remove_tree(path)
        with suppress(OSError):
            path.unlink()


@contextmanager
def durable(path: Path, like: Path) -> Iterator[IO[bytes]]:
    """A new file with the owner and mode of the one it replaces, on disk before its renaming."""
    with open(path, "xb") as output:
        if like.is_file() and not like.is_symlink():
            copy_owner(like, path)
            shutil.copymode(like, path)
        yield output
        output.flush()
        if os.path.lexists(like):
            os.fsync(output.fileno())


def copy_owner(like: Path, path: Path) -> None:
    """So that root, in a container or in CI, leaves files that their owner can still change."""
    if sys.platform != "win32":
        with suppress(OSError):  # only root may give a file away
            status = like.lstat()
            os.chown(path, status.st_uid, status.st_gid)


def rename_all(moves: list[tuple[Path, Path]]) -> None:
    """Rename files in order. If one fails, those before it are put back."""
    done: list[tuple[Path, Path]] = []
    try:
        for source, target in moves:
            for folder in reversed([f for f in target.parents if not f.exists()]):
                folder.mkdir()
                copy_owner(folder.parent, folder)
            os.replace(source, target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            os.replace(target, source)
        raise


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for other saves into a folder. Some file systems, and Windows, cannot lock one."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):
                stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def remove_tree(folder: Path) -> None:
    """As far as it can be removed. Read-only folders in it are made writable first."""
    for inner, _, _ in os.walk(folder):
        with suppress(OSError):
            os.chmod(inner, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
