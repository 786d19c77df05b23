"""What `check --target` reports: each statement that a peer would refuse or compute differently."""

from collections.abc import Iterator

from nnefkit.conversion.storage import file_mends
from nnefkit.conversion.targets import READERS, converted
from nnefkit.grammar.errors import Diagnostic, Fix, Note
from nnefkit.grammar.source import Span
from nnefkit.nnef.facts import Dialect
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.rewriting import Change
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.graph_quant import unwrapped

CODE = "portability"


def warnings(text: TextModel, graph: Graph, target: Dialect) -> list[Diagnostic]:
    """One warning for each such statement, and for each line outside the statements.

    A fault inside a fragment is reported once, where it stands, however many statements call it.
    """
    remedy = f"'nnefkit convert --to {target}' mends that"
    found: dict[object, Diagnostic] = {}
    for diagnostic in _findings(text, graph, target, remedy):
        found.setdefault((diagnostic.span or diagnostic.path, diagnostic.message), diagnostic)
    return sorted(found.values(), key=lambda found: found.span.start if found.span else -1)


def _findings(text: TextModel, graph: Graph, target: Dialect, remedy: str) -> Iterator[Diagnostic]:
    document, reader = text.document, READERS[target](text, graph)
    changes: dict[int | None, Change] = {}
    for change in sorted(converted(graph, target, tolerant=True)[1], key=lambda c: not c.error):
        changes.setdefault(change.node.origin.statement, change)
    for index, statement in enumerate(reader.top.statements):
        if index in changes:
            yield _of_change(changes[index], remedy)
        elif (objection := reader.objection(statement)) and objection.certain:
            yield _warning(f"{objection.reason}; {remedy}", document.span(objection.place))
    for name, objection in reader.fragment_objections.items():
        is_checked = target == "khronos" and name not in document.callees
        if objection.certain and (objection.even_unused or is_checked):
            yield _warning(f"{objection.reason}; {remedy}", document.span(objection.place))
    for mend in reader.mends():
        span = Span(document.source, mend.edit.start, mend.edit.end)
        yield _warning(f"{mend.reason}; {remedy}", span, fix=Fix("Mend it", span, mend.edit.text))
    for path, reason, content in file_mends(text, graph, target):
        message = reason if content is None else f"{reason}; {remedy}"
        yield Diagnostic(CODE, message, path=text.files.display(path), severity="warning")


def _of_change(change: Change, remedy: str) -> Diagnostic:
    origin = change.node.origin
    if change.rule:
        message = f"{change.rule.purpose.format(op=unwrapped(change.node.op).name)}; {remedy}"
    else:
        assert change.error is not None
        message = change.error.message
    outermost = origin.chain()[-1]
    notes = [Note(f"in '{origin.within}', called here", outermost.span)] if origin.caller else []
    return _warning(message, origin.span, *notes)


def _warning(message: str, span: Span | None, *notes: Note, fix: Fix | None = None) -> Diagnostic:
    return Diagnostic(CODE, message, span, notes=notes, fix=fix, severity="warning")
