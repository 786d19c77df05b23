"""A three-way merge of models, file by file."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from attrs import define

from nnefkit.checking import analyse
from nnefkit.git import lfs
from nnefkit.git.command import git
from nnefkit.git.revisions import find_file, find_files, is_revision
from nnefkit.grammar.errors import Diagnostic, Error
from nnefkit.nnef.blobs import Blob, LinkBlob, file_error
from nnefkit.nnef.files import GRAPH, THEIRS_SUFFIX, Files, decode
from nnefkit.nnef.files.archives import is_archive, read_archive, write_archive
from nnefkit.nnef.files.atomic import replace_file, replacing
from nnefkit.nnef.files.save import save_files
from nnefkit.registry.registry import Registry

Side = Literal["ours", "theirs"]
_MARKER = re.compile(rb"^<{7} ours\r?$", re.MULTILINE)
_BINARY_WITHIN = 8000  # git looks this far for a NUL


@define
class Merge:
    """The outcome of a merge. `errors` are those of the result that neither side had."""

    files: Files
    conflicts: list[str]
    errors: list[Diagnostic]


@define
class _Version:
    """One of the three inputs, and how it was packed. `archive` is None for a folder."""

    files: Files
    archive: Blob | None = None
    is_in_lfs: bool = False


def merge_into(
    locations: tuple[str, str, str],
    output: str | None = None,
    name: str | None = None,
    prefer: Side | None = None,
    dialect: str | None = None,
    registries: Sequence[Registry] = (),
) -> Merge:
    """Merge the base, ours and theirs into `output`, or else into ours, in the form that it has.

    `name` is what messages call the model, since git passes temporary files.
    """
    target = output or locations[1]
    if is_revision(target):
        raise Error("a revision cannot take the result; give --output", "usage", path=target)
    base, ours, theirs = (_read(location, name) for location in locations)
    for version, location in ((ours, locations[1]), (theirs, locations[2])):
        if GRAPH not in version.files.blobs:
            raise Error("this file is empty", "file", path=name or location)
    result = merge(base.files, ours.files, theirs.files, name or target, prefer)
    if not result.conflicts:
        check = partial(_errors, dialect=dialect, registries=registries)
        result.errors = _new_errors(result.files, (ours.files, theirs.files), check)
    if output is None and ours.archive:
        _repack(result.files, ours, target)
    else:
        save_files(result.files, target)
        if output is None:
            _remove(ours.files.blobs.keys() - result.files.blobs.keys(), Path(target))
    return result


def merge(base: Files, ours: Files, theirs: Files, place: str, prefer: Side | None) -> Merge:
    """Where the sides conflict and none is preferred, the result holds both."""
    merged: dict[str, Blob | None] = {}
    conflicts = []
    for path in sorted(ours.blobs.keys() | theirs.blobs.keys()):
        old, mine, other = (files.blobs.get(path) for files in (base, ours, theirs))
        if _same(mine, other) or _same(old, other):
            merged[path] = mine
        elif _same(old, mine):
            merged[path] = other
        elif (
            mine and other and not path.endswith(".dat") and all(map(_is_text, (old, mine, other)))
        ):
            text = _merge_text(old, mine, other, prefer)
            merged[path] = Blob(path, text)
            if lines := _marked_lines(text):
                conflicts.append(f"{path}: both sides changed the same lines; see {lines}")
        elif prefer:
            merged[path] = mine if prefer == "ours" else other
        else:
            aside = path + THEIRS_SUFFIX
            while aside in ours.blobs or aside in theirs.blobs:
                aside += THEIRS_SUFFIX
            merged[path], merged[aside] = mine, other or Blob(aside, b"")
            conflicts.append(f"{path}: {_describe(old, mine, other, aside)}")
    blobs = {path: blob for path, blob in merged.items() if blob}
    files = Files(place, blobs | {GRAPH: Blob(f"{place}/{GRAPH}", blobs[GRAPH].read())})
    return Merge(files, conflicts, [])


def _read(location: str, name: str | None) -> _Version:
    """Git gives a merge driver an empty base for a file that both sides added, and LFS pointers."""
    blob = Blob(location, b"") if location == os.devnull else find_file(location)
    if blob is None or os.path.basename(location) == GRAPH:
        return _Version(find_files(location))
    if not blob.head(1):
        return _Version(Files(location, {}))
    if is_in_lfs := bool(name and lfs.pointed_to(blob)):
        blob = lfs.smudge(blob, name or location)
    blob = Blob(name or location, blob.read())
    if not is_archive(blob):
        message = "this is no archive or folder; git merge-file merges a text"
        raise Error(message, "foreign-file", path=blob.name)
    return _Version(read_archive(blob), blob, is_in_lfs)


def _same(a: Blob | None, b: Blob | None) -> bool:
    if a is None or b is None:
        return a is b
    if isinstance(a, LinkBlob) or isinstance(b, LinkBlob):
        return isinstance(a, LinkBlob) and isinstance(b, LinkBlob) and a.target == b.target
    return a.holds_the_same(b)


def _is_text(blob: Blob | None) -> bool:
    return blob is None or not isinstance(blob, LinkBlob) and b"\0" not in blob.head(_BINARY_WITHIN)


def _merge_text(base: Blob | None, ours: Blob, theirs: Blob, prefer: Side | None) -> bytes:
    sides = {"ours": ours, "base": base, "theirs": theirs}
    options = [word for name in sides for word in ("-L", name)] + (
        [f"--{prefer}"] if prefer else []
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, blob in sides.items():
            Path(folder, name).write_bytes(blob.read() if blob else b"")
        paths = [os.path.join(folder, name) for name in sides]
        git("merge-file", *options, "--", *paths, statuses=range(128))  # the count of conflicts
        return Path(folder, "ours").read_bytes()


def _marked_lines(text: bytes) -> str:
    lines = [str(n) for n, line in enumerate(text.split(b"\n"), 1) if _MARKER.match(line)]
    if len(lines) > 1:
        return f"{len(lines):,} conflict markers, the first on line {lines[0]}"
    return f"the conflict marker on line {lines[0]}" if lines else ""


def _describe(base: Blob | None, ours: Blob | None, theirs: Blob | None, aside: str) -> str:
    if ours is None:
        return f"we removed it and they changed it; theirs is {aside}"
    if theirs is None:
        return f"we changed it and they removed it; ours stays, and an empty {aside} marks it"
    return f"both sides {'changed' if base else 'added'} it; ours stays, and theirs is {aside}"


def _new_errors(
    merged: Files, sides: Sequence[Files], check: Callable[[Files], list[Diagnostic]]
) -> list[Diagnostic]:
    """Edits that merge as text may not fit together, as a new name and a new use of the old."""

    def key(error: Diagnostic, files: Files) -> tuple[str, str]:
        return error.code, error.message.replace(f"{files.place}/", "")

    errors, known = check(merged), Counter[tuple[str, str]]()
    for side in sides if errors else ():
        known |= Counter(key(error, side) for error in check(side))
    known.subtract(key(error, merged) for error in errors)
    return [error for error in errors if known[key(error, merged)] < 0]


def _errors(files: Files, dialect: str | None, registries: Sequence[Registry]) -> list[Diagnostic]:
    try:
        source = decode(files.blobs[GRAPH])
        found = analyse(source, files, dialect=dialect, registries=registries).diagnostics
    except Error as error:
        found = [error.diagnostic]
    return [diagnostic for diagnostic in found if diagnostic.severity == "error"]


def _repack(files: Files, like: _Version, target: str) -> None:
    """With the compression and the top folder that ours has, whatever the file is called."""
    assert like.archive is not None
    top = like.files.place.removeprefix(like.archive.name).lstrip("/")
    packed = Files("", {f"{top}/{path}" if top else path: b for path, b in files.blobs.items()})
    gzipped = like.archive.head(2) == b"\x1f\x8b"
    if not like.is_in_lfs:
        with replacing(target) as output:
            write_archive(packed, output, gzipped)
        return
    with tempfile.TemporaryFile() as spool:
        write_archive(packed, spool, gzipped)
        spool.flush()
        spool.seek(0)
        replace_file(target, lfs.clean(spool))


def _remove(paths: set[str], target: Path) -> None:
    """Saving a folder removes only the files that its graph named."""
    for path in paths:
        try:
            ((target.parent if target.name == GRAPH else target) / path).unlink(missing_ok=True)
        except OSError as error:
            raise file_error(error, path) from error
