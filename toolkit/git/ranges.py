"""The models that differ between two revisions."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath, PurePosixPath

from attrs import frozen

from nnefkit.git.command import git, top_folder
from nnefkit.git.lfs import Unfetched
from nnefkit.git.owners import Owners
from nnefkit.git.revisions import LINK, SUBMODULE, read_objects, resolve, tree_entries
from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.files import GRAPH, QUANT, is_litter
from nnefkit.nnef.files.archives import ARCHIVE_SUFFIXES, MODEL_SUFFIXES, read_archive

# A revision never has a slash at either end, which tells a range from a path such as ../model.
_REVISION = r"(?![/\\.])(?:[^:{.]|\.(?!\.)|\{[^}]*\})*(?<![/\\])"
_RANGE = re.compile(rf"({_REVISION}|)(\.\.\.?)({_REVISION})")
_SUFFIXES = (".nnef", ".dat", QUANT, *ARCHIVE_SUFFIXES)


@frozen
class ChangedModel:
    """A model whose files differ. `old` and `new` are `REVISION:PATH`, or None if absent."""

    path: str
    old: str | None
    new: str | None


def is_range(text: str) -> bool:
    """A path that exists is never taken for a range."""
    return bool(_RANGE.fullmatch(text)) and not os.path.lexists(text)


def changed_models(text: str, path: str | None = None) -> list[ChangedModel]:
    """For `OLD..NEW`, or `OLD...NEW`, which starts where they forked. `path` narrows the search."""
    old, new = map(_Revision, _ends(text))
    scope = _from_top(path) if path else PurePosixPath()
    if path and not any(file.is_relative_to(scope) for file in (*old.ids, *new.ids)):
        raise Error(f"neither end of {text} has this path", "git", path=path)
    files = [file for file in old.ids | new.ids if old.ids.get(file) != new.ids.get(file)]
    models = {model for file in files for side in (old, new) for model in side.models_of(file)}
    found = []
    for model in sorted(models):
        root = model.parent if model.name == GRAPH else model
        holds_scope = scope != root and model in old.models_of(scope) + new.models_of(scope)
        if (root.is_relative_to(scope) or holds_scope) and any(s.has(model) for s in (old, new)):
            name = "/".join(root.parts)
            ends = (f"{side.name}:{name}" if model in side.ids else None for side in (old, new))
            found.append(ChangedModel(name or ".", *ends))
    return found


def _ends(text: str) -> tuple[str, str]:
    match = _RANGE.fullmatch(text)
    assert match is not None
    old, new = match[1] or "HEAD", match[3] or "HEAD"
    commits = []
    for name in (old, new):
        if not (found := resolve(f"{name}^{{}}")):
            message = f"there is no such file, and git has no revision '{name}'"
            raise Error(message + _shallow_hint(), "git", path=text)
        commits.append(found[0])
    if match[2] == "..":
        return old, new
    if not (fork := git("merge-base", *commits, statuses=(0, 1)).strip()):
        raise Error(f"these have no commit in common{_shallow_hint()}", "git", path=text)
    return git("rev-parse", "--short", fork).strip(), new


def _shallow_hint() -> str:
    is_shallow = git("rev-parse", "--is-shallow-repository").strip() == "true"
    return "; this clone is shallow, so fetch more of its history" if is_shallow else ""


def _from_top(path: str) -> PurePosixPath:
    """As for `git diff`, the user's path starts at the current folder."""
    folder, name = os.path.split(os.path.abspath(path))
    whole = os.path.join(os.path.realpath(folder), name)
    return PurePosixPath(Path(os.path.relpath(whole, top_folder())).as_posix())


class _Revision:
    """The files of one revision that a model could read, with their ids."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ids: dict[PurePath, str] = {}
        self._texts: dict[PurePath, list[PurePath]] = {}
        found = resolve(f"{name}^{{tree}}")
        for mode, id, text in tree_entries(found[0]) if found else ():
            path = PurePosixPath(text)
            if mode == SUBMODULE or any(map(is_litter, path.parts)):
                continue
            if mode == LINK and text.lower().endswith(_SUFFIXES):  # it changes with its target
                id, kind = resolve(f"{name}:{text}") or (id, "blob")
                if kind != "blob":
                    continue
            self.ids[path] = id
            if path.suffix == ".nnef":
                self._texts.setdefault(path.parent, []).append(path)
        self._owners = Owners(self._texts_in)

    def models_of(self, path: PurePath) -> list[PurePath]:
        may_be_read = path in self.ids and path.name.lower().endswith(_SUFFIXES)
        return self._owners.of(path) if may_be_read else []

    def has(self, model: PurePath) -> bool:
        """An archive under a name such as data.tgz counts if it holds a model, or may."""
        name = model.name.lower()
        if model not in self.ids or name.endswith((".nnef", *MODEL_SUFFIXES)):
            return model in self.ids
        blob = self._read(model)
        try:
            read_archive(blob)
        except Error as error:
            return isinstance(blob, Unfetched) or error.code == "limit"
        return True

    def _texts_in(self, folder: PurePath) -> Iterator[tuple[str, Blob]]:
        return ((path.name, self._read(path)) for path in self._texts.get(folder, ()))

    def _read(self, path: PurePath) -> Blob:
        location = f"{self.name}:{path}"
        return read_objects({location: self.ids[path]})[location]
