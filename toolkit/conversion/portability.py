"""What `check --target` reports: statements that the target refuses or computes differently."""

from collections.abc import Iterator

from nnefkit.conversion.storage import file_fixes
from nnefkit.conversion.targets import READERS, converted
from nnefkit.grammar.errors import Diagnostic, Fix, Note
from nnefkit.grammar.source import Span
from nnefkit.nnef.dialect import KHRONOS, Dialect, dialect_named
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


def _findings(text: TextModel, graph: Graph, target: Dialect, remedy: str) -> Iterator[Diagnostic]:
    document, reader = text.document, READERS[target](text, graph)
    changes: dict[int | None, Outcome] = {}
    for change in sorted(converted(graph, target, tolerant=True)[1], key=lambda c: not c.error):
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
    for path, reason, content in file_fixes(text, graph, target):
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
