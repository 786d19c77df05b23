"""Git LFS: its pointers, the files that it has fetched, and how to get the others."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import IO

from nnefkit.git.command import git, spooled
from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import Blob, Bytes, FileBlob

_POINTER = re.compile(rb"version https://git-lfs\S*\s(?s:.*?)oid sha256:([0-9a-f]{64})\s")
_LONGEST_POINTER = 1024


class Unfetched(Blob):
    """A file of which the clone has only the pointer. A model that never reads it still loads."""

    def __init__(self, name: str, digest: str, commit: Callable[[], str]) -> None:
        super().__init__(name, b"")
        self.size = 1  # unknown; an empty file would never be read, and would pass for one
        self.digest, self._commit = digest, commit

    def advice(self) -> str:
        """`git lfs pull` would fetch only what is checked out, and obey `lfs.fetchexclude`."""
        remotes = git("remote").split()
        remote = "origin" if "origin" in remotes or not remotes else remotes[0]
        return f"run 'git lfs fetch --exclude= {shlex.quote(remote)} {self._commit()}'"

    def read(self, start: int = 0, count: int | None = None) -> Bytes:
        message = f"this is a Git LFS pointer to a file that the clone lacks; {self.advice()}"
        raise Error(message, "foreign-file", path=self.name)


def pointed_to(blob: Blob) -> str | None:
    """The SHA-256 that a pointer holds; None for any other file."""
    if isinstance(blob, Unfetched):
        return blob.digest
    found = _POINTER.match(bytes(blob.read())) if blob.size <= _LONGEST_POINTER else None
    return found[1].decode() if found else None


def follow_pointers(blobs: dict[str, Blob], commit_of: Callable[[str], str]) -> dict[str, Blob]:
    """Put files in place of their pointers. `commit_of` finds a commit that has one of them."""
    digests = {name: digest for name, blob in blobs.items() if (digest := pointed_to(blob))}
    if not digests:
        return blobs
    store = _store()

    def followed(name: str, digest: str) -> Blob:
        path = store / digest[:2] / digest[2:4] / digest
        if path.is_file():
            return FileBlob(path, name, path.stat())
        return Unfetched(name, digest, lambda: commit_of(name))

    return blobs | {name: followed(name, digest) for name, digest in digests.items()}


def smudge(pointer: Blob, path: str) -> Blob:
    """The file behind a pointer, which LFS downloads if it must."""
    content = spooled("lfs", "smudge", "--", path, stdin=bytes(pointer.read()))
    return Blob(pointer.name, content)


def clean(content: IO[bytes]) -> bytes:
    """Store a file in LFS. Gives its pointer."""
    return git("lfs", "clean", stdin=content).encode()


def _store() -> Path:
    """A relative `lfs.storage` starts at git's own folder."""
    common = git("rev-parse", "--git-common-dir").removesuffix("\n")
    storage = git("config", "--get", "lfs.storage", statuses=(0, 1)).removesuffix("\n")
    return Path(common, storage or "lfs", "objects").absolute()
