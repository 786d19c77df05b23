"""Calls git. No shell is involved, and callers put a user's words only after `--` or on stdin."""

import os
import subprocess
from typing import IO

from nnefkit.grammar.errors import Error


def git(
    *arguments: str,
    stdin: bytes = b"",
    into: IO[bytes] | None = None,
    cwd: str | None = None,
    statuses: tuple[int, ...] = (0,),
) -> str:
    """What git prints, unless that goes `into` a file. Any other status raises git's complaint."""
    try:
        done = subprocess.run(
            ["git", *arguments],
            input=stdin,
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


def top_folder() -> str:
    return git("rev-parse", "--show-toplevel").removesuffix("\n")
