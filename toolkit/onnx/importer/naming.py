"""Short names for tensors, and a heading for each layer, from the paths of the source's modules."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

import onnx

from nnefkit.grammar.syntax import KEYWORDS
from nnefkit.nnef.dumper.statements import MISREAD_BY_TRACT

Path = tuple[str, ...]
LONGEST_NAME = 48
_MOST_WORDS = 4
_NUMBERED = re.compile(r".*\d\Z")
_MADE_UP_LABEL = re.compile(r"onnx::|val_\d|const|[\d_]+\Z", re.IGNORECASE)


def identifier(text: str) -> str:
    """A plain NNEF name that is close to a text."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[-LONGEST_NAME:].lstrip("_")
    is_usable = name[:1].isalpha() and name not in KEYWORDS and not MISREAD_BY_TRACT.match(name)
    return name if is_usable else f"t_{name}".rstrip("_")


def module_path(node: onnx.NodeProto, weights: Iterable[str | None]) -> Path | None:
    """The modules around a node, outermost first; None if neither it nor its weights tell.

    PyTorch's older exporter and TensorFlow's put the path in the node's name, and PyTorch's newer
    one in its metadata. Other exporters at least name a weight after its module.
    """
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return _path(re.findall(r"'([^']*)'", entry.value)[:-1])
    if "/" in node.name:
        return _path(node.name.split("/")[:-1])
    for label in weights:
        if label and not _MADE_UP_LABEL.match(label):
            module = re.fullmatch(r"(.+)[./_](?:weight|bias|kernel|[wb](?:_?\d)?)", label, re.I)
            if module and not _MADE_UP_LABEL.match(module[1]):
                return _path(module[1].split("/"))
    return None


def _path(scopes: Sequence[str]) -> Path:
    """An index stays with its list, as in `layer.0`, and a scope may repeat those around it."""
    path: list[str] = []
    for scope in scopes:
        parts = re.findall(r"[^.]+(?:\.\d+(?![^.]))*", scope)
        for start in range(len(path)):
            outer = ".".join(path[start:])
            if f"{scope}.".startswith(f"{outer}."):
                del path[start:]
                break
        path += parts
    return tuple(path)


def without_common_start(paths: Iterable[Path]) -> dict[Path, Path]:
    """Each path less the wrappers that are around all of them."""
    paths = list(dict.fromkeys(paths))
    start = 0
    while deeper := [path for path in paths if len(path) > start]:
        if len({path[start] for path in deeper}) > 1 or all(len(p) == start + 1 for p in deeper):
            break
        start += 1
    return {path: path[start:] for path in paths}


def layer_of(path: Path) -> Path:
    """A layer is an item of a list of modules, or else a module at the top."""
    ends = [end + 1 for end, part in enumerate(path) if _NUMBERED.match(part)]
    return path[: ends[0] if ends else 1]


def short_names(paths: Iterable[Path]) -> dict[Path, str]:
    """For each module, the numbered parts of its path and as few last ones as tell it apart."""
    names: dict[Path, str] = {}
    pending = list(dict.fromkeys(paths))
    for count in range(1, _MOST_WORDS + 1):
        candidates = {path: _abbreviated(path, count) for path in pending}
        uses = Counter([*candidates.values(), *names.values()])
        names |= {p: n for p, n in candidates.items() if uses[n] == 1 or count == _MOST_WORDS}
        pending = [path for path in pending if path not in names]
    return names


def _abbreviated(path: Path, count: int) -> str:
    path = tuple(part for part in path if part != "self")
    outer = path[:-count]
    kept = [
        *(filter(_NUMBERED.match, outer) if any(map(_NUMBERED.match, path)) else outer[:1]),
        *path[-count:],
    ]
    words = (re.sub(r"(?<=\D)\.(?=\d)", "", part) for part, _ in groupby(kept))
    snake = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", "_".join(words)).lower()
    return identifier(snake) if path else ""
