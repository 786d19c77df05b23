"""The files beside `graph.nnef` that tract fails on."""

from collections.abc import Iterator

from nnefkit.conversion.storage import submodel_labels, tract_reads, used_files
from nnefkit.conversion.tract.entries import names_without_entry
from nnefkit.conversion.tract.layout import key_of
from nnefkit.grammar.edits import Edit, apply_edits, removal
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import PLAIN_NAME, spell_name, spell_string
from nnefkit.grammar.source import BYTE_ORDER_MARK
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.dumper.entries import dump_entries
from nnefkit.nnef.files import QUANT
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel


def file_fixes(model: TextModel, graph: Graph) -> Iterator[tuple[str, str, str | None]]:
    """For each: its path, the reason, and any text that fixes it."""
    if document := model.quantization:
        edits = dict(_entry_edits(model, graph))
        if edits:
            reason = " and ".join(dict.fromkeys(edits.values()))
            yield QUANT, f"tract {reason}", apply_edits(document.source.text, edits)
    used = used_files(model, graph)
    inside = tuple(f"{label}/" for label in submodel_labels(graph))
    for path, blob in model.files.blobs.items():
        is_unused = path not in used and not path.startswith(inside)
        if is_unused and path.endswith(".dat") and key_of(path) and not _loads_in_tract(blob):
            yield path, "tract fails on this tensor file though nothing uses it; remove it", None


def _entry_edits(model: TextModel, graph: Graph) -> Iterator[tuple[Edit, str]]:
    document = model.quantization
    assert document is not None
    text = document.source.text
    if text.startswith(BYTE_ORDER_MARK):
        yield Edit(0, 1, ""), "reads no byte order mark"
    # In the other dialect no entry stays, so none can reach a tensor by mistake.
    has_codes = graph.dialect.quantizes_to_codes
    stray = names_without_entry(graph) - dump_entries(graph).keys() if has_codes else set()
    for entry in document.entries:
        name = entry.name
        if name.name in stray:
            reason = f"would apply the unused entry '{name.name}' inside an operation"
            yield removal(text, entry.start, entry.end), reason
        elif not text.startswith(('i"', quoted := _quoted(name.name)), name.start):
            reason = 'reads a name only as "name", or as i"name" if it is no plain one'
            yield Edit(name.start, name.end, quoted), reason


def _quoted(name: str) -> str:
    return spell_string(name, '"') if PLAIN_NAME.match(name) else spell_name(name)


def _loads_in_tract(blob: Blob) -> bool:
    try:
        weight = Weight.open(blob)
    except Error:
        return False
    return tract_reads(weight) or weight.bits == 8 * weight.dtype.itemsize
