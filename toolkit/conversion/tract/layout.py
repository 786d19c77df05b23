"""Where tract's loader finds a submodel among a model's files, and what it takes for one.

It loads every file of a kind that it knows, whether used or not, and files it under a key. A folder
with a `graph.nnef` then claims each key that starts with its name, and keeps only the last part.
"""

import posixpath
from collections.abc import Iterable, Iterator

from nnefkit.nnef.dialect import TRACT_CORE
from nnefkit.nnef.files import GRAPH, QUANT, Files
from nnefkit.nnef.text_model import TextModel

ARCHIVES = (".nnef.tgz", ".nnef.tar")


def key_of(path: str) -> str | None:
    """None for a file that tract skips."""
    if any(part.startswith(".") for part in path.split("/")):
        return None
    if posixpath.basename(path) in (GRAPH, QUANT):
        return path
    if path.endswith(ARCHIVES):
        return posixpath.splitext(path[: -len(ARCHIVES[0])])[0]  # it cuts off one suffix too many
    return path.removesuffix(".dat") if path.endswith(".dat") else None


def loaded_models(files: Files) -> Iterator[tuple[str, str]]:
    """The label and the path of each model that tract loads along with this one."""
    for path in files.blobs:
        folder, name = posixpath.split(path)
        if key_of(path) and path.endswith(ARCHIVES):
            yield path[: -len(ARCHIVES[0])], path
        elif key_of(path) and name == GRAPH and folder and "/" not in folder:
            yield folder, path


def loads_whole(path: str, inner: TextModel, files: Files, outer_paths: Iterable[str]) -> bool:
    """Whether the inner model gets its own files, and none of the `outer_paths`."""
    keys = {other: key for other in files.blobs if (key := key_of(other))}
    if path.endswith(ARCHIVES):
        is_at_top = inner.files.place == files.blobs[path].name
        return is_at_top and list(keys.values()).count(keys[path]) == 1
    folder = posixpath.dirname(path)
    claimed = {other for other, key in keys.items() if key.startswith(folder)}
    is_flat = all(posixpath.dirname(other) == folder for other in claimed)
    # A folder is read by a loader of its own, which has no other registry.
    is_core = set(inner.index.registries) <= {TRACT_CORE}
    return is_flat and is_core and claimed.isdisjoint(outer_paths)


def is_found(label: str, path: str, files: Files) -> bool:
    """Whether a call by this label reaches the model that tract has loaded from a path."""
    if not path.endswith(ARCHIVES):
        return True
    folders = [name for name, other in loaded_models(files) if not other.endswith(ARCHIVES)]
    return key_of(path) == label and not label.startswith(tuple(folders))
