"""A stable text of a model or of one of its files, made to be compared line by line."""

from hashlib import sha256

from nnefkit.arrays.statistics import Stored, statistics
from nnefkit.git.lfs import Unfetched, pointed_to
from nnefkit.git.revisions import find_file, find_model
from nnefkit.grammar.errors import Error, printable
from nnefkit.grammar.formatter import format_graph, format_quantization
from nnefkit.grammar.source import BYTE_ORDER_MARK, LINE_END
from nnefkit.nnef import dims
from nnefkit.nnef.blobs import Blob, LinkBlob
from nnefkit.nnef.files import GRAPH, LFS_ADVICE, QUANT, Files, decode
from nnefkit.nnef.files.archives import MODEL_SUFFIXES, is_archive, read_archive
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.onnx.source import as_files, holds_onnx

DIGEST_LENGTH = 16
DEEPEST_ARCHIVE = 4
_FORMATTERS = {GRAPH: format_graph, QUANT: format_quantization}


def show(location: str) -> str:
    """Of a folder, an archive, a graph's file or a tensor file. Raises on what is none of those."""
    blob = find_file(location)
    if blob and (pointer := _pointer(blob)):
        return pointer
    if blob and (location.lower().endswith(".dat") or blob.head(2) == b"\x4e\xef"):
        return _tensor(blob)
    return show_files(as_files(find_model(location)))


def show_files(files: Files) -> str:
    return "\n".join(map(printable, _model(files, "", 0)))


def show_for_git(path: str) -> str:
    """Git gives up on the whole diff if this fails, so any file gets some text."""
    blob = find_file(path)
    if blob is None:
        return show(path)
    try:
        if _pointer(blob) or blob.head(2) == b"\x4e\xef" or is_archive(blob) or holds_onnx(blob):
            return show(path)
        return decode(blob).text.removesuffix("\n")
    except Error as error:
        return printable(_unreadable(blob, error))


def _model(files: Files, prefix: str, depth: int) -> list[str]:
    lines: list[str] = []
    for path in sorted(files.blobs, key=lambda path: (path != GRAPH, path != QUANT, path)):
        blob, name = files.blobs[path], prefix + path
        try:
            if isinstance(blob, LinkBlob):
                lines.append(f"{name}: a link that is not followed")
            elif pointer := _pointer(blob):
                lines.append(f"{name}: {pointer}")
            elif path.rpartition("/")[2] in _FORMATTERS:
                lines += [f"{name}:", *_text(blob, path.rpartition("/")[2]), ""]
            elif path.endswith(".dat"):
                lines.append(f"{name}: {_tensor(blob)}")
            elif path.endswith(MODEL_SUFFIXES) and depth < DEEPEST_ARCHIVE:
                lines += _model(read_archive(blob), f"{name}/", depth + 1)
            else:
                lines.append(f"{name}: {_opaque(blob)}")
        except Error as error:
            lines.append(f"{name}: {_unreadable(blob, error)}")
    return lines


def _text(blob: Blob, kind: str) -> list[str]:
    source = decode(blob)
    try:
        text = _FORMATTERS[kind](source)
    except Error:  # a syntax error is best seen in the text as it is
        text = source.text
    return LINE_END.split(text.removeprefix(BYTE_ORDER_MARK).expandtabs(4).rstrip())


def _tensor(blob: Blob) -> str:
    weight = Weight.open(blob)
    stored, found = Stored(blob.name, weight), statistics(weight.read())
    figures = {
        "min": found.least,
        "max": found.greatest,
        "mean": found.mean,
        "std": found.deviation,
    }
    counts = {"zeros": found.zeros, "NaN": found.nan, "infinite": found.infinite}
    return "  ".join(
        [stored.type_name + dims.show(weight.shape), f"digest {stored.digest()[:DIGEST_LENGTH]}"]
        + [f"{name} {value:.5g}" for name, value in figures.items() if value is not None]
        + [f"{name} {count}" for name, count in counts.items() if count]
    )


def _pointer(blob: Blob) -> str | None:
    if not (digest := pointed_to(blob)):
        return None
    advice = blob.advice() if isinstance(blob, Unfetched) else LFS_ADVICE
    return f"a Git LFS pointer to sha256 {digest}; {advice}"


def _opaque(blob: Blob) -> str:
    return f"{blob.size} bytes  sha256 {sha256(blob.read()).hexdigest()[:DIGEST_LENGTH]}"


def _unreadable(blob: Blob, error: Error) -> str:
    """Git's temporary files have a new name each time, which must not show."""
    return f"{_opaque(blob)}  ({error.message.replace(blob.name, '')})"
