"""A model's files from disk, or from git as `REVISION:PATH`. Nothing is checked out."""

import os
import re

from nnefkit.git.command import git, spooled, top_folder
from nnefkit.git.lfs import follow_pointers
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef.blobs import Blob, LinkBlob
from nnefkit.nnef.files import GRAPH, QUANT, Files, decode, is_litter, no_graph, paths_named_in
from nnefkit.nnef.files.archives import is_archive, read_archive
from nnefkit.nnef.files.folders import read_file, read_files
from nnefkit.onnx.source import OnnxSource, holds_onnx, read_model

Entry = tuple[str, str, str]
"""The mode, the id and the path of a file in git."""
LINK, SUBMODULE = "120000", "160000"
_IN_INDEX = re.compile(r":(?:([0-3]):)?(.*)", re.DOTALL)
_OTHER_HEADS = ("MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD")
_OBJECT = re.compile(r"([0-9a-f]+) (\w+) ([0-9]+)")


def find_model(location: str) -> Files | OnnxSource:
    """`find_files`, for a location that may also be an ONNX file."""
    if not is_revision(location):
        return read_model(location)
    blob = find_file(location)
    if blob is None or not holds_onnx(blob):
        return find_files(location)
    folder = location[: max(location.rfind("/"), location.rfind(":")) + 1]
    return OnnxSource(blob, lambda path: find_file(folder + path))


def find_files(location: str) -> Files:
    """A path that exists is never taken for a revision."""
    if not is_revision(location):
        return read_files(location)
    try:
        blob = _single_file(location)
        if blob is None:
            return _model_folder(location)
        if is_archive(blob):
            return read_archive(blob)
        cut = max(location.rfind("/"), location.rfind(":")) + 1
        if location[cut:] == GRAPH:
            return _model_folder(location[:cut])
        stems = {QUANT, *(path.partition("/")[0] for path in paths_named_in(decode(blob).text))}
        listing = _listing(location[:cut])
        named = {p: entry for p, entry in listing.items() if p.lower().startswith(_lower(stems))}
        return _files(location[:cut], named).changed({GRAPH: blob})
    except Error as error:
        raise _at(location, error) from None


def find_file(location: str) -> Blob | None:
    """The one file that a location names; None for a folder."""
    if not is_revision(location):
        return None if os.path.isdir(location) else read_file(location)
    try:
        return _single_file(location)
    except Error as error:
        raise _at(location, error) from None


def is_revision(location: str) -> bool:
    return ":" in os.path.splitdrive(location)[1] and not os.path.lexists(location)


def _at(location: str, error: Error) -> Error:
    return error if error.file else Error(error.message, error.code, path=location)


def _lower(stems: set[str]) -> tuple[str, ...]:
    return tuple(stem.lower() for stem in stems)


def resolve(name: str) -> tuple[str, str] | None:
    """The id and the type of an object, through any links within the repository."""
    if "\n" in name or "\0" in name:
        return None
    answer = git("cat-file", "--batch-check", "--follow-symlinks", stdin=os.fsencode(f"{name}\n"))
    found = _OBJECT.fullmatch(answer.strip())
    return (found[1], found[2]) if found else None


def _single_file(location: str) -> Blob | None:
    found = resolve(location)
    if not found and (staged := _IN_INDEX.fullmatch(location)) and staged[1]:
        found = resolve(f":0:{staged[2]}")
    return read_objects({location: found[0]})[location] if found and found[1] == "blob" else None


def _model_folder(location: str) -> Files:
    listing = _listing(location)
    if GRAPH not in listing:
        raise no_graph(Files(location.rstrip("/"), {path: Blob(path, b"") for path in listing}))
    return _files(location, listing)


def tree_entries(id: str) -> list[Entry]:
    return re.findall(r"(\d+) \w+ (\w+)\t([^\0]*)\0", git("ls-tree", "-rz", "--full-tree", id))


def _index_entries(path: str, stage: str) -> list[Entry]:
    """During a merge, a stage holds the files in conflict, and shares the others."""
    folder = os.path.normpath(path)
    start = None if re.match(r"\.\.?(/|$)", path) else top_folder()
    text = git("--literal-pathspecs", "ls-files", "-sz", "--", folder, cwd=start)
    entries = []
    for mode, id, its_stage, name in re.findall(r"(\d+) (\w+) (\d)\t([^\0]*)\0", text):
        if its_stage in ("0", stage):
            entries.append((mode, id, os.path.relpath(name, folder)))
        elif stage == "0":
            sides = f":2:{path} for ours, :3:{path} for theirs or :1:{path} for the base"
            raise Error(f"{name} has a merge conflict; give {sides}", "git")
    return entries


def _listing(location: str) -> dict[str, tuple[str, str]]:
    """The mode and the id of each file below a folder, by its path in there."""
    if staged := _IN_INDEX.fullmatch(location):
        rows = _index_entries(staged[2], staged[1] or "0")
    else:
        rows = tree_entries(found[0]) if (found := resolve(location)) else []
    if not rows:
        message = "there is no such file, and git has no such revision or no such path in it"
        raise Error(f"{message} (paths start at the repository's top, or with ./)", "git")
    if len(rows) > current_limits().archive_members:
        raise past_limit("archive_members", "the folder holds too many files")
    return {
        path: (mode, id)
        for mode, id, path in rows
        if mode != SUBMODULE and not any(map(is_litter, path.split("/")))
    }


def _files(location: str, listing: dict[str, tuple[str, str]]) -> Files:
    prefix = location if location.endswith((":", "/")) else f"{location}/"
    ids, blobs = {}, dict[str, Blob]()
    for path, (mode, id) in listing.items():
        if mode != LINK:
            ids[prefix + path] = id
        elif (target := resolve(prefix + path)) and target[1] == "blob" and target[0] != id:
            ids[prefix + path] = target[0]
        elif path in (GRAPH, QUANT):
            raise Error("this is a link to no file in the repository", "file", path=prefix + path)
        else:
            blobs[path] = LinkBlob(prefix + path, "")
    blobs |= {name.removeprefix(prefix): blob for name, blob in read_objects(ids).items()}
    return Files(location.rstrip("/"), blobs)


def read_objects(ids: dict[str, str]) -> dict[str, Blob]:
    """Files by their names in messages, given their ids."""
    if not ids:
        return {}
    request = "".join(f"{id}\n" for id in ids.values()).encode()
    headers = git("cat-file", "--batch-check", stdin=request).splitlines()
    sizes = [int(found[3]) for found in map(_OBJECT.fullmatch, headers) if found]
    if len(sizes) != len(ids):
        raise Error("the repository lacks the contents of some files", "git")
    if sum(sizes) > current_limits().unpacked_bytes:
        raise past_limit("unpacked_bytes", f"the files have {sum(sizes):,} bytes")
    content, blobs, start = spooled("cat-file", "--batch", stdin=request), {}, 0
    for name, header, size in zip(ids, headers, sizes, strict=True):
        start += len(header) + 1
        blobs[name] = Blob(name, content[start : start + size])
        start += size + 1
    return follow_pointers(blobs, lambda name: _commit_with(name, ids[name]))


def _commit_with(location: str, id: str) -> str:
    """A commit that has a file. For one in the index, that is the commit that brought it."""
    revision = location.partition(":")[0]
    if revision and (found := resolve(f"{revision}^{{commit}}")):
        return found[0]
    heads = [head for head in _OTHER_HEADS if resolve(head)]
    commits = git("log", "--all", *heads, "--format=%H", "--no-patch", f"--find-object={id}", "--")
    return commits.split()[-1] if commits else "HEAD"
