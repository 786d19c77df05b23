"""What `check --target` reports: statements that the target refuses or computes differently."""

from collections.abc import Iterator

from nnefkit.conversion.storage import submodel_labels, used_files
from nnefkit.conversion.targets import READERS, converted
from nnefkit.conversion.tract import layout
from nnefkit.conversion.tract.files import file_fixes
from nnefkit.grammar.errors import Diagnostic, Error, Fix, Note
from nnefkit.grammar.limits import LimitError
from nnefkit.grammar.source import Span
from nnefkit.nnef.deserializer.model import elaborate, submodel_files
from nnefkit.nnef.dialect import KHRONOS, TRACT, Dialect, dialect_named
from nnefkit.nnef.files import inner_path
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.rewriting import Outcome
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.graph_quant import unwrapped

CODE = "portability"


def warnings(text: TextModel, graph: Graph, target: str) -> list[Diagnostic]:
    """One warning for each such statement, and for each line outside the statements.

    An error inside a fragment is reported once, where it stands, however many statements call it.
    """
    remedy = f"'nnefkit convert --to {target}' fixes that"
    found: dict[object, Diagnostic] = {}
    for diagnostic in _findings(text, graph, dialect_named(target), remedy):
        found.setdefault((diagnostic.span or diagnostic.path, diagnostic.message), diagnostic)
    return sorted(found.values(), key=lambda found: found.span.start if found.span else -1)


def fitting_submodels(text: TextModel, graph: Graph, target: Dialect) -> set[str]:
    """The labels of the submodels that the target finds, and reads alike, where they lie.

    Each has symbols of its own, but tract takes those in its results for the caller's.
    """
    labels = submodel_labels(graph) if target is TRACT else set()
    paths = [(label, path) for label, path in layout.loaded_models(text.files) if label in labels]
    return {
        label
        for label, path in paths
        if layout.is_found(label, path, text.files)
        and [other for other, _ in paths].count(label) == 1
        and (inner := _portable_submodel(text, graph, label, path))
        and not inner.symbols()
    }


def file_changes(
    text: TextModel, graph: Graph, target: Dialect
) -> Iterator[tuple[str, str, str | None]]:
    """Each other file that the target fails on: its path, the reason, and any text to fix it."""
    if target is not TRACT:
        return
    yield from file_fixes(text, graph)
    called = {inner_path(label, "submodel") for label in submodel_labels(graph)}
    inside = tuple(f"{label}/" for label in called)
    for label, path in layout.loaded_models(text.files):
        is_unused = label not in called and not path.startswith(inside)
        if is_unused and not _portable_submodel(text, graph, label, path):
            reason = "tract loads this model though nothing uses it, and may fail on it"
            yield path, f"{reason}; move it out", None


def _portable_submodel(text: TextModel, graph: Graph, label: str, path: str) -> Graph | None:
    try:
        inner = TextModel.parse(submodel_files(text.files, label), text.library, TRACT)
        if not layout.loads_whole(path, inner, text.files, used_files(text, graph)):
            return None
        body = elaborate(inner, "required").valid_graph()
    except LimitError:
        raise
    except Error:
        return None
    return None if any(_findings(inner, body, TRACT, "")) else body


def _findings(text: TextModel, graph: Graph, target: Dialect, remedy: str) -> Iterator[Diagnostic]:
    document, reader = text.document, READERS[target](text, graph)
    changes: dict[int | None, Outcome] = {}
    _, outcomes = converted(graph, target, True, fitting_submodels(text, graph, target))
    for change in sorted(outcomes, key=lambda change: not change.error):
        changes.setdefault(change.origin.statement, change)
    for index, statement in enumerate(reader.top.statements):
        if index in changes:
            yield _of_change(changes[index], remedy)
        elif (incompatibility := reader.incompatibility(statement)) and incompatibility.certain:
            yield _warning(
                f"{incompatibility.reason}; {remedy}", document.span(incompatibility.place)
            )
    for name, incompatibility in reader.fragment_incompatibilities.items():
        is_checked = target is KHRONOS and name not in document.callees
        if incompatibility.certain and (incompatibility.even_unused or is_checked):
            yield _warning(
                f"{incompatibility.reason}; {remedy}", document.span(incompatibility.place)
            )
    for fix in reader.fixes():
        span = Span(document.source, fix.edit.start, fix.edit.end)
        yield _warning(f"{fix.reason}; {remedy}", span, fix=Fix("Fix it", span, fix.edit.text))
    for path, reason, content in file_changes(text, graph, target):
        message = reason if content is None else f"{reason}; {remedy}"
        yield Diagnostic(CODE, message, path=text.files.display(path), severity="warning")


def _of_change(change: Outcome, remedy: str) -> Diagnostic:
    origin = change.origin
    assert change.op is not None
    message = change.reason or f"{change.purpose.format(op=unwrapped(change.op).name)}; {remedy}"
    outermost = origin.chain()[-1]
    notes = [Note(f"in '{origin.within}', called here", outermost.span)] if origin.caller else []
    return _warning(message, origin.span, *notes)


def _warning(message: str, span: Span | None, *notes: Note, fix: Fix | None = None) -> Diagnostic:
    return Diagnostic(CODE, message, span, notes=notes, fix=fix, severity="warning")
