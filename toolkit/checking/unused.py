"""Warnings for what a model holds but never uses."""

from collections.abc import Collection, Iterator

from attrs import evolve

from nnefkit.checking.repeats import MOST_OF_A_KIND
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Diagnostic
from nnefkit.grammar.source import Span
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.deserializer.model import Elaboration
from nnefkit.nnef.files import GRAPH
from nnefkit.nnef.index import Resolution, updaters
from nnefkit.nnef.library import Library
from nnefkit.nnef.text_model import TextModel

# After one of these, what looks unused may be just what the faulty text meant to use.
_HIDES_USES = {"syntax", "undefined-name", "unknown-operation", "unassigned", "duplicate"}


def warnings(
    model: TextModel,
    elaboration: Elaboration,
    resolutions: list[Resolution],
    errors: Collection[str],
    weights: bool,
) -> Iterator[Diagnostic]:
    """`errors` holds the codes of the errors found."""
    if model.document.graph is None or not _HIDES_USES.isdisjoint(errors):
        return
    reached = {id(resolution) for resolution in reachable(resolutions, model.library)}
    updating = updaters(resolutions, model.library)
    for resolution in resolutions:
        if id(resolution) in reached:
            yield from _tensors(model, resolution, updating)
        else:
            name = resolution.owner.name
            message = f"the fragment '{name.name}' is never called"
            yield _warning("unused-fragment", message, model.document.span(name))
    yield from _entries(model, resolutions)
    if weights and not errors:
        yield from _tensor_files(model, elaboration)


def reachable(resolutions: list[Resolution], library: Library) -> list[Resolution]:
    """The graph, the metadata, and the fragments that they call or name, in the text's order."""
    fragments: dict[str, list[Resolution]] = {}
    pending = []
    for resolution in resolutions:
        owner = resolution.owner
        if isinstance(owner, syntax.Fragment) and not library.is_metadata(owner):
            fragments.setdefault(owner.name.name, []).append(resolution)
        else:
            pending.append(resolution)
    while pending and fragments:
        for name in _mentions(pending.pop(), library):
            pending += fragments.pop(name, [])
    unreached = {id(resolution) for group in fragments.values() for resolution in group}
    return [resolution for resolution in resolutions if id(resolution) not in unreached]


def _mentions(resolution: Resolution, library: Library) -> Iterator[str]:
    """A fragment is called by name, by an operator, or as the body that a string names."""
    yield from (call.callee.name for call in resolution.calls)
    yield from (string.value for string in resolution.strings)
    for node in resolution.operators:
        if isinstance(node, syntax.Unary):
            yield library.operator(node.operator, 1)
        else:
            yield from (library.operator(symbol, 2) for symbol in node.operators if symbol != "in")


def _tensors(model: TextModel, resolution: Resolution, updating: set[str]) -> Iterator[Diagnostic]:
    """A statement of which no result is used. One with several cannot leave any out."""
    owner = resolution.owner
    used = {id(use.definition) for use in (*resolution.uses, *resolution.results)}
    inputs = {n.name for n in owner.inputs} if isinstance(owner, syntax.GraphDefinition) else ()
    for statement in owner.body.statements if owner.body else ():
        assert isinstance(statement, syntax.Assignment)
        names = syntax.names_in(statement.target)
        if not names or any(id(name) in used or name.name.startswith("_") for name in names):
            continue
        if updating.isdisjoint(syntax.callees_in(statement.value)):
            what = "the input " * (names[0].name in inputs) + f"'{names[0].name}'"
            message = f"{what} is never used" if len(names) == 1 else "none of these is ever used"
            yield _warning("unused-tensor", message, model.document.span(statement.target))


def _entries(model: TextModel, resolutions: list[Resolution]) -> Iterator[Diagnostic]:
    quantization = model.quantization
    if quantization is None:
        return
    names = dict.fromkeys(name.name for found in resolutions[::-1] for name in found.definitions)
    strays = [entry.name for entry in quantization.entries if entry.name.name not in names]
    for index, name in enumerate(strays):
        message = f"the graph has no tensor '{name.name}', so this entry does nothing"
        span = Span(quantization.source, name.start, name.end)
        candidates = names if index <= MOST_OF_A_KIND else ()
        error = misspelt(message, "unused-quantization", name.name, candidates, span)
        yield evolve(error.diagnostic, severity="warning")


def _tensor_files(model: TextModel, elaboration: Elaboration) -> Iterator[Diagnostic]:
    """Files in a folder with a graph of its own belong to that model."""
    blobs = model.files.blobs
    others = tuple(path.removesuffix(GRAPH) for path in blobs if path.endswith(f"/{GRAPH}"))
    for path in blobs:
        if (
            path.endswith(".dat")
            and path not in elaboration.weights
            and not path.startswith(others)
        ):
            message = (
                f"no variable has the label '{path.removesuffix('.dat')}'; this file is unused"
            )
            place = model.files.display(path)
            yield Diagnostic("unused-weights", message, path=place, severity="warning")


def _warning(code: str, message: str, span: Span) -> Diagnostic:
    return Diagnostic(code, message, span, severity="warning")
