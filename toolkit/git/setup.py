"""Tells a repository to show tensor files and archives through `nnefkit show`."""

import shlex
import sys
from pathlib import Path

from nnefkit.git.command import git, top_folder
from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import file_error
from nnefkit.nnef.files.archives import ARCHIVE_SUFFIXES
from nnefkit.nnef.files.save import replace_file

DRIVER = "nnef"
SUFFIXES = (".dat", *ARCHIVE_SUFFIXES)
_SETTING = f"diff.{DRIVER}.textconv"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def set_up() -> list[str]:
    """Add what is missing in the repository of the current folder. Says what it did and left."""
    top = top_folder()
    return [*_attributes(top), _converter()]


def _converter() -> str:
    if existing := git("config", "--get", _SETTING, statuses=(0, 1)).strip():
        return f"kept {_SETTING} = {existing}"
    # Without -P, Python would import from the top of the repository, where git runs this.
    command = f"{shlex.quote(Path(sys.executable).as_posix())} -P -m nnefkit show --textconv --"
    git("config", "--local", _SETTING, command)
    return f"set {_SETTING} = {command}"


def _attributes(top: str) -> list[str]:
    samples = "".join(f"model{suffix}\0" for suffix in SUFFIXES).encode()
    answers = git("check-attr", "-z", "--stdin", "diff", stdin=samples, cwd=top).split("\0")[2::3]
    settings = dict(zip(SUFFIXES, answers, strict=True))
    lines = [f"*{suffix} diff={DRIVER}" for suffix in SUFFIXES if settings[suffix] == "unspecified"]
    if lines:
        _insert(Path(top, ".gitattributes"), lines)
    return [f"added to .gitattributes: {line}" for line in lines] + [
        f"kept the diff attribute of *{suffix}: {setting}"
        + (f"; make it diff={DRIVER} to read these files" if setting != DRIVER else "")
        for suffix, setting in settings.items()
        if setting != "unspecified"
    ]


def _insert(path: Path, lines: list[str]) -> None:
    """Of two lines that match a file the later wins, so ours go before any that could matter."""
    if path.is_symlink():
        raise Error("this is a link, which git does not follow", "file", path=path)
    try:
        content = path.read_bytes() if path.exists() else b""
    except OSError as error:
        raise file_error(error, path) from error
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    ours = b"".join(line.encode() + newline for line in lines)
    rest = content.removeprefix(_BYTE_ORDER_MARK)
    if b"diff" in rest or b"binary" in rest:
        replace_file(path, content.removesuffix(rest) + ours + rest)
    else:
        replace_file(path, content + newline * (rest[-1:] not in b"\n") + ours)
