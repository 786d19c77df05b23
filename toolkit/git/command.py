"""Calls git. No shell is involved, and callers put a user's words only after `--` or on stdin."""

import mmap
import os
import subprocess
import tempfile
from collections.abc import Container
from typing import IO

from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import Bytes, file_error


def git(
    *arguments: str,
    stdin: bytes | IO[bytes] = b"",
    into: IO[bytes] | None = None,
    cwd: str | None = None,
    statuses: Container[int] = (0,),
) -> str:
    """What git prints, unless that goes `into` a file. Any other status raises git's complaint."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
        )
    except (OSError, ValueError) as error:
        raise Error(f"git cannot be run: {error}", "git") from None
    if done.returncode not in statuses:
        complaint = os.fsdecode(done.stderr).strip().rpartition("\n")[2]
        raise Error(f"git: {complaint.removeprefix('fatal: ') or 'it failed'}", "git")
    return os.fsdecode(done.stdout or b"")


def spooled(*arguments: str, stdin: bytes) -> Bytes:
    """What git prints. It waits in an unnamed file, so that only the parts in use take memory."""
    try:
        with tempfile.TemporaryFile() as spool:
            git(*arguments, stdin=stdin, into=spool)
            if not os.fstat(spool.fileno()).st_size:
                return b""
            return memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise file_error(error, tempfile.gettempdir()) from error


def top_folder() -> str:
    return git("rev-parse", "--show-toplevel").removesuffix("\n")
