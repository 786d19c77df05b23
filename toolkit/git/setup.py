"""Tells a repository to show tensor files and archives, and to merge archives, with nnefkit."""

import shlex
import sys
from pathlib import Path

from nnefkit.git.command import git, top_folder
from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import file_error
from nnefkit.nnef.files.archives import ARCHIVE_SUFFIXES
from nnefkit.nnef.files.atomic import replace_file

DRIVER = "nnef"
# Git already takes a tensor file as a whole when it merges.
_ATTRIBUTES = {"diff": (".dat", *ARCHIVE_SUFFIXES), "merge": ARCHIVE_SUFFIXES}
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def set_up() -> list[str]:
    """Add what is missing in the repository of the current folder. Says what it did and left."""
    top = top_folder()
    # Without -P, Python would import from the top of the repository, where git runs this.
    nnefkit = f"{shlex.quote(Path(sys.executable).as_posix())} -P -m nnefkit"
    settings = {
        f"diff.{DRIVER}.textconv": f"{nnefkit} show --textconv --",
        f"merge.{DRIVER}.driver": f"{nnefkit.replace('%', '%%')} merge --name %P -- %O %A %B",
        # Git merges several merge bases into one, which has to stay a model that loads.
        f"merge.{DRIVER}.recursive": "binary",
    }
    done = [line for attribute in _ATTRIBUTES for line in _set_attribute(attribute, top)]
    return done + [_configure(key, value) for key, value in settings.items()]


def _configure(key: str, value: str) -> str:
    if existing := git("config", "--get", key, statuses=(0, 1)).strip():
        return f"kept {key} = {existing}"
    git("config", "--local", key, value)
    return f"set {key} = {value}"


def _set_attribute(attribute: str, top: str) -> list[str]:
    suffixes, wanted = _ATTRIBUTES[attribute], f"{attribute}={DRIVER}"
    # The longer name meets both the pattern *.tgz and *.nnef.tgz.
    samples = [f"model{infix}{suffix}" for infix in ("", ".nnef") for suffix in suffixes]
    request = "".join(f"{sample}\0" for sample in samples).encode()
    answers = git("check-attr", "-z", "--stdin", attribute, stdin=request, cwd=top).split("\0")
    settings = dict(zip(samples, answers[2::3], strict=True))
    lines, kept = [], {}
    for suffix in suffixes:
        plain, named = settings[f"model{suffix}"], settings[f"model.nnef{suffix}"]
        if plain == "unspecified":
            lines.append(f"*{suffix} {wanted}")
        else:
            kept[suffix] = plain
        if named != plain:
            kept[f".nnef{suffix}"] = named
    if lines:
        _insert(Path(top, ".gitattributes"), lines)
    return [f"added to .gitattributes: {line}" for line in lines] + [
        f"kept the {attribute} attribute of *{suffix}: {setting}"
        + (f"; for nnefkit, add the line '*{suffix} {wanted}' last" if setting != DRIVER else "")
        for suffix, setting in kept.items()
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
    if any(word in rest for word in (b"diff", b"merge", b"binary")):
        replace_file(path, content.removesuffix(rest) + ours + rest)
    else:
        replace_file(path, content + newline * (rest[-1:] not in b"\n") + ours)
