"""Finds every independent error of a model, and what deserves a warning."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from attrs import define, evolve

from nnefkit.checking import extensions, repeats, suspicious, unreached, unused
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Diagnostic, Error
from nnefkit.grammar.limits import building_trees
from nnefkit.grammar.parser import parse_leniently, parse_quantization_leniently
from nnefkit.grammar.source import Source
from nnefkit.nnef.deserializer.model import Elaboration, elaborate
from nnefkit.nnef.dialect import dialect_named, dialect_of
from nnefkit.nnef.files import GRAPH, QUANT, THEIRS_SUFFIX, Files, decode
from nnefkit.nnef.files.folders import StrPath
from nnefkit.nnef.index import Resolution
from nnefkit.nnef.text_model import TextModel, detect_dialect
from nnefkit.onnx.source import as_files, read_model
from nnefkit.registry.catalogue import Catalogue
from nnefkit.registry.registry import Registry

if TYPE_CHECKING:
    from nnefkit.model import Model


@define
class Analysis:
    """All that is known of a text, however invalid. `elaboration` holds its valid statements."""

    model: TextModel
    elaboration: Elaboration
    resolutions: list[Resolution]
    diagnostics: list[Diagnostic]

    @property
    def document(self) -> syntax.Document:
        return self.model.document


def check(
    model: "StrPath | Model",
    *,
    dialect: str | None = None,
    weights: bool = True,
    target: str | None = None,
    registries: Iterable[Registry] = (),
) -> list[Diagnostic]:
    """The errors and warnings of a model or a path, in the order of the text.

    Without `weights`, tensor files are not looked at. With `target`, there is also a warning for
    each statement that this target would refuse or compute differently.
    """
    dialect, target = (None if name is None else dialect_named(name) for name in (dialect, target))
    try:
        if isinstance(model, str | os.PathLike):
            source_files = read_model(model)
            files = as_files(source_files)
            dialect = dialect if files is source_files else None  # an import has its own
        else:
            files, dialect = model.text.files, dialect or model.dialect
            registries = [*registries, *getattr(model.text.library, "own", ())]
        source = decode(files.blobs[GRAPH])
        registries = Catalogue(registries=registries).own
    except Error as error:
        return [error.diagnostic]
    return analyse(
        source, files, dialect=dialect, weights=weights, target=target, registries=registries
    ).diagnostics


def analyse(
    source: Source,
    files: Files | None = None,
    *,
    dialect: str | None = None,
    weights: bool = True,
    target: str | None = None,
    registries: Iterable[Registry] = (),
) -> Analysis:
    """Check a text, saved or not, in place of the graph among `files`. No error in it raises."""
    with building_trees():
        document, found = _parse(source)
        catalogue = Catalogue(registries=registries)
        try:
            dialect = dialect or detect_dialect(document, files, catalogue)
        except Error as error:
            dialect, found = dialect_of(document), [*found, error.diagnostic]
        library = catalogue.in_dialect(dialect)
        model = TextModel(document, files or Files("", {}), library)
        found += _read_quantization(model) + _unresolved(model.files)
        elaboration = elaborate(model, "required" if weights and files else "ignored")
        resolutions = model.index.resolutions
        found += elaboration.diagnostics
        if not any(diagnostic.code == "limit" for diagnostic in found):
            found += unreached.errors(model, elaboration)
        errors = {diagnostic.code for diagnostic in found if diagnostic.severity == "error"}
        found += extensions.unknown(document)
        if library.dialect.checks_declarations and target is None and not document.is_library:
            found += extensions.missing(document, resolutions)
        found += unused.warnings(model, elaboration, errors, weights)
        if "limit" not in errors:
            found += suspicious.warnings(model, elaboration)
        is_complete = document.graph and all(d.code != "unchecked" for d in found)
        if target and not errors and is_complete:
            found += extensions.libraries(model, target)
            found += _portability(model, elaboration, target)
        return Analysis(model, elaboration, resolutions, repeats.capped(_ordered(found, source)))


def _parse(source: Source) -> tuple[syntax.Document, list[Diagnostic]]:
    """Nothing of a text is looked at further if it is past a limit or in another language."""
    try:
        document, errors = parse_leniently(source)
    except Error as error:
        errors = [error.diagnostic]
    else:
        if not any(problem.code == "unsupported-version" for problem in errors):
            return document, errors
    return syntax.Document(source, None, [], [], None, [], [], frozenset()), errors


def _read_quantization(model: TextModel) -> list[Diagnostic]:
    """Give the model the entries that can be parsed, and return the errors of the others."""
    model.quantization, errors = None, list[Diagnostic]()
    try:
        if source := model.files.source(QUANT):
            model.quantization, errors = parse_quantization_leniently(source)
    except Error as error:
        errors = [error.diagnostic]
    return errors


def _unresolved(files: Files) -> list[Diagnostic]:
    message = "a merge conflict left this file; keep one version under the plain name"
    paths = [path for path in files.blobs if path.endswith(THEIRS_SUFFIX)]
    return [Diagnostic("conflict", message, path=files.display(path)) for path in paths]


def _portability(model: TextModel, elaboration: Elaboration, target: str) -> list[Diagnostic]:
    from nnefkit.conversion import portability  # slow to import, and seldom wanted

    try:
        return portability.warnings(model, elaboration.graph, target)
    except Error as error:
        return [error.diagnostic]


def _ordered(diagnostics: list[Diagnostic], source: Source) -> list[Diagnostic]:
    placed = [d if d.file else evolve(d, path=source.name) for d in diagnostics]
    return sorted(
        placed, key=lambda d: (d.file != source.name, d.file, d.span.start if d.span else 0)
    )
