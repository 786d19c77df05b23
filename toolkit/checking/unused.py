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
from nnefkit.nnef.index import Resolution
from nnefkit.nnef.text_model import TextModel

# After one of these, what looks unused may be just what the invalid text meant to use.
_HIDES_USES = {"syntax", "undefined-name", "unknown-operation", "unassigned", "duplicate"}


def warnings(
    model: TextModel, elaboration: Elaboration, errors: Collection[str], weights: bool
) -> Iterator[Diagnostic]:
    """`errors` holds the codes of the errors found."""
    if not _HIDES_USES.isdisjoint(errors):
        return
    if model.document.graph is None:  # any fragment of a library may be called
        for resolution in model.index.resolutions:
            yield from (*_parameters(model, resolution), *_tensors(model, resolution))
        return
    reached = {id(resolution) for resolution in model.index.used_resolutions}
    for_entries = model.fragments_for_entries()
    for resolution in model.index.resolutions:
        if id(resolution) in reached or resolution.owner.name.name in for_entries:
            yield from (*_parameters(model, resolution), *_tensors(model, resolution))
        else:
            name = resolution.owner.name
            message = f"the fragment '{name.name}' is never called"
            yield _warning("unused-fragment", message, model.document.span(name))
    yield from _entries(model)
    if weights and not errors:
        yield from _tensor_files(model, elaboration)


def _parameters(model: TextModel, resolution: Resolution) -> Iterator[Diagnostic]:
    owner = resolution.owner
    if isinstance(owner, syntax.Fragment) and owner.body:
        used = {id(use.definition) for use in (*resolution.uses, *resolution.results)}
        for name in (parameter.name for parameter in owner.parameters):
            if id(name) not in used and not name.name.startswith("_"):
                message = f"{owner.name.name} never reads its parameter '{name.name}'"
                yield _warning("unused-parameter", message, model.document.span(name))


def _tensors(model: TextModel, resolution: Resolution) -> Iterator[Diagnostic]:
    """A statement of which no result is used. One with several cannot leave any out."""
    owner = resolution.owner
    used = {id(use.definition) for use in (*resolution.uses, *resolution.results)}
    inputs = {n.name for n in owner.inputs} if isinstance(owner, syntax.GraphDefinition) else ()
    for statement in owner.body.assignments if owner.body else ():
        names = syntax.names_in(statement.target)
        if not names or any(id(name) in used or name.name.startswith("_") for name in names):
            continue
        if model.index.updaters.isdisjoint(syntax.callees_in(statement.value)):
            what = ("the input " if names[0].name in inputs else "") + f"'{names[0].name}'"
            message = f"{what} is never used" if len(names) == 1 else "none of these is ever used"
            yield _warning("unused-tensor", message, model.document.span(statement.target))


def _entries(model: TextModel) -> Iterator[Diagnostic]:
    quantization = model.quantization
    if quantization is None:
        return
    names = dict.fromkeys(
        name.name for found in model.index.resolutions[::-1] for name in found.definitions
    )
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
