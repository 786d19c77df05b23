"""Edits the symbols of a text."""

from collections.abc import Iterable

from nnefkit.editing.draft import Draft
from nnefkit.grammar.edits import removal
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import PLAIN_NAME
from nnefkit.nnef import dims
from nnefkit.nnef.assertions import parse_assertion
from nnefkit.nnef.dialect import ASSERT_EXTENSION, SYMBOL_EXTENSION
from nnefkit.nnef.text_model import TextModel


def declare(draft: Draft, symbols: Iterable[str]) -> None:
    """Raises if a tensor or a parameter would hide one of the symbols."""
    index = draft.model.index
    hidden = {name.name for name in index.resolutions[-1].definitions}
    for symbol in sorted(symbols):
        if symbol in hidden:
            raise Error(f"'{symbol}' names a tensor; give the symbol another name", "duplicate")
        if symbol not in index.symbols:
            draft.add_extension(SYMBOL_EXTENSION, symbol)


def replace_symbols(model: TextModel, values: dims.Symbols) -> TextModel:
    """The model with other dimensions wherever its own text names some symbols."""
    draft, document = Draft(model), model.document
    text, new_symbols = document.source.text, dims.symbols_in(values.values())
    for resolution in model.index.resolutions:
        local = {name.name for name in resolution.definitions}
        for name in (use.name for use in resolution.uses if use.definition is None):
            if name.name in values:
                if hidden := local & dims.symbols_in([values[name.name]]):
                    message = f"'{min(hidden)}' is taken here; give the symbol another name"
                    raise Error(message, "duplicate", document.span(name))
                spelling = str(values[name.name])
                is_item = text[name.start - 2 : name.start].strip() in ("[", ",", "=") and (
                    text[name.end] in ",])"
                )
                is_word = spelling.isdigit() or PLAIN_NAME.match(spelling)
                draft.replace([name], spelling if is_word or is_item else f"({spelling})")
    undeclared = sorted(new_symbols - model.index.symbols)
    for line in document.extensions:
        if line.name == SYMBOL_EXTENSION and line.rest in values.keys() - new_symbols:
            new = f"{SYMBOL_EXTENSION} {undeclared.pop(0)}" if undeclared else None
        elif line.name == ASSERT_EXTENSION:
            assertion = parse_assertion(line.rest, document.span(line))
            if assertion.symbols.isdisjoint(values):
                continue
            bound = assertion.bound(values)
            new = f"{ASSERT_EXTENSION} {bound}" if bound.symbols else None
        else:
            continue
        if new:
            draft.replace([line], f"extension {new};")
        else:
            draft.edits.append(removal(text, line.start, line.end))
    declare(draft, undeclared)
    return draft.result()
