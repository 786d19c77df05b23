"""Finds the models that a changed file belongs to."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath

from nnefkit.grammar.errors import Error
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.files import GRAPH, QUANT, decode, loose_name, paths_named_in
from nnefkit.nnef.files.archives import ARCHIVE_SUFFIXES, MODEL_SUFFIXES
from nnefkit.nnef.files.folders import read_file

_DEFINES_GRAPH = re.compile(r"^[^#\r\n]*?\bgraph\s+\S+\s*\(", re.MULTILINE)


class Owners:
    """A search for models among some files. `texts_in` gives a folder's `.nnef` files by name."""

    def __init__(self, texts_in: Callable[[PurePath], Iterable[tuple[str, Blob]]]) -> None:
        self._graphs_in = cache(lambda folder: _graphs(texts_in(folder)))

    def of(self, path: PurePath) -> list[PurePath]:
        """The graph files and archives of the models. A submodel stands for the model around it."""
        found = [path] if path.name.lower().endswith(ARCHIVE_SUFFIXES) else []
        is_tensor = path.name.lower().endswith(".dat")
        for folder in path.parents:
            inner = path.relative_to(folder).as_posix()
            for name, labels in self._graphs_in(folder).items():
                submodels = [model for model in found if _label(model, folder) in labels]
                # A label may be computed, so the nearest graph.nnef need not name its tensors.
                reads = is_tensor and (
                    name == GRAPH and not found or _label(path, folder) in labels
                )
                if submodels or reads or inner in (name, QUANT):
                    found = [*(model for model in found if model not in submodels), folder / name]
        return found


def owners_on_disk() -> Owners:
    def texts_in(folder: PurePath) -> list[tuple[str, Blob]]:
        paths = sorted(Path(folder).glob("*.nnef"))
        return [(path.name, read_file(path)) for path in paths if path.is_file()]

    return Owners(texts_in)


def _graphs(texts: Iterable[tuple[str, Blob]]) -> dict[str, set[str]]:
    """What each graph may use as a label. A file of fragments alone is no model."""
    graphs = {}
    for name, blob in texts:
        text = ""
        with suppress(Error):  # whoever loads the model reports that
            text = decode(blob).text
        if name == GRAPH or _DEFINES_GRAPH.search(text):
            graphs[name] = set(map(loose_name, paths_named_in(text)))
    return graphs


def _label(path: PurePath, folder: PurePath) -> str:
    """What a graph in a folder would call a tensor file or a submodel."""
    inner = loose_name(path.relative_to(folder).as_posix())
    ends = (".dat", f"/{GRAPH}", *MODEL_SUFFIXES)
    return next((inner.removesuffix(end) for end in ends if inner.endswith(end)), "")
