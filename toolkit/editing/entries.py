"""Keeps the entries of `graph.quant` with their tensors. An entry applies to all of one name."""

from collections.abc import Collection, Iterator, Mapping

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, line_end, removal
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_string


def following(
    document: syntax.QuantDocument, renames: Mapping[str, str | None], staying: Collection[str]
) -> Iterator[Edit]:
    """The edits for tensors that are renamed, or gone (None), while others keep their names.

    Raises if a tensor would gain an entry.
    """
    text, named = document.source.text, {entry.name.name for entry in document.entries}
    for old, new in renames.items():
        is_left = new in named and (new in staying or new not in renames)
        if new != old and (is_left or old in named and new in staying):
            message = f"the name '{new}' is taken: graph.quant would apply one entry to both"
            raise Error(message, "duplicate")
    for entry in document.entries:
        old, end = entry.name.name, line_end(text, entry.end)
        new = renames.get(old, old)
        if new is None and old not in staying:
            yield removal(text, entry.start, end)
        elif new is not None and new != old:
            key = spell_string(new, '"')
            if old in staying:
                copy = document.source.newline + key + text[entry.name.end : entry.end]
                yield Edit(end, end, copy)
            else:
                yield Edit(entry.name.start, entry.name.end, key)
