"""Changes the extents of a model's inputs, and the numbers that an exporter derived from them.

`tracing` evaluates the text with a symbol for each changed extent. Its `rules` put an unknown in
place of each number that might be one, and the shape rules of later operations give the equations
that `unknowns` solves. So a number follows because of what it meets, and not for its value.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from nnefkit.authoring.shapes.tracing import Tracer
from nnefkit.authoring.shapes.unfolding import unfolded
from nnefkit.authoring.shapes.writing import Writer
from nnefkit.authoring.symbols import declare, replace_symbols
from nnefkit.editing import statements
from nnefkit.editing.draft import Draft
from nnefkit.editing.extents import read_shape
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Diagnostic, Error, Note
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef import dims
from nnefkit.nnef.deserializer.model import Elaboration, elaborate
from nnefkit.nnef.dims import Dim, Shape
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.pinned import pins
from nnefkit.nnef.text_model import TextModel

MOST_STATEMENTS_LISTED = 20
# What these give would be written as a number if a call were inlined, and then stay behind.
_FOLLOWING_BUILT_INS = {"shape_of", "tract_core_shape_of", "scalar"}


def with_shapes(model: TextModel, before: Elaboration, shapes: Mapping[str, Any]) -> TextModel:
    """The model with other extents for some inputs. It stays in its dialect."""
    old, original = before.valid_graph(), (model, before)
    wanted = {name: _checked(old, name, shape) for name, shape in by_input(shapes).items()}
    request = ", ".join(f"{name} = {dims.show(shape)}" for name, shape in wanted.items())
    try:
        if values := _symbol_values(old, wanted):
            model = replace_symbols(model, values)
            before = _checked_model(model)
        if any(input_fact(before.graph, name).shape != wanted[name] for name in wanted):
            model = _carried(model, before, wanted)
            before = _checked_model(model)
        _check_result(old, before.graph, wanted)
    except _Refusal as refusal:
        if computing := unfolded(*original):
            return with_shapes(computing, elaborate(computing), wanted)
        raise refusal.error(request) from None
    return model


def by_input(values: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        raise Error(
            f"expected a dictionary with the inputs' names as keys, not {values!r}", "usage"
        )
    return values


def input_fact(graph: Graph, name: str) -> Fact:
    facts = {tensor.name: tensor.fact for tensor in graph.inputs}
    if name not in facts:
        message = f"the model has no input '{name}'; its inputs are {', '.join(facts) or 'none'}"
        raise misspelt(message, "input", str(name), facts)
    return facts[name]


class _Refusal(Exception):
    def __init__(self, problems: Iterable[Diagnostic]) -> None:
        self.problems = list({(p.span, p.message): p for p in problems}.values())

    def error(self, request: str) -> Error:
        """An error in a fragment is listed with the statement of the graph that calls it."""
        notes = []
        for problem in self.problems[:MOST_STATEMENTS_LISTED]:
            notes += [Note(problem.message, problem.span), *problem.notes[-1:]]
        if (more := len(self.problems) - MOST_STATEMENTS_LISTED) > 0:
            notes.append(Note(f"and {more} more"))
        count = len(self.problems)
        places = "this statement" if count == 1 else f"these {count} statements"
        message = f"the change to {request} cannot be carried through {places}"
        return Error(message, "shape", path=self.problems[0].file, notes=notes)


def _checked(graph: Graph, name: str, shape: Any) -> Shape:
    fact, extents = input_fact(graph, name), read_shape(shape)
    if len(extents) != fact.rank:
        message = f"the input '{name}' is {fact}, so it needs {fact.rank} extents"
        raise Error(f"{message}, not {dims.show(extents)}", "shape")
    return extents


def _symbol_values(graph: Graph, wanted: Mapping[str, Shape]) -> dict[str, Dim]:
    """The old symbols that come to one new value on every given axis."""
    pairs = [
        pair
        for n, new in wanted.items()
        for pair in zip(input_fact(graph, n).shape, new, strict=True)
    ]
    found = (dims.solve_for(old, new) for old, new in pairs if isinstance(old, dims.Symbolic))
    values = dict(filter(None, found))
    for old, new in pairs:
        if dims.substitute(old, values) != new:
            values = {n: v for n, v in values.items() if n not in dims.symbols_in([old])}
    return {name: value for name, value in values.items() if value != dims.symbol(name)}


def _carried(
    model: TextModel, before: Elaboration, wanted: Mapping[str, Shape], may_inline: bool = True
) -> TextModel:
    tracer, draft = Tracer(model, before, wanted), Draft(model)
    used = statements.needed(draft, [i for i, _ in draft.body.defining(draft.body.graph.outputs)])
    if problems := tracer.problems({*used}):
        raise _Refusal(problems)
    writer = Writer(draft)
    writer.write(tracer.sites)
    if writer.tangled:
        inlined = _inlined(model, before.graph, writer.tangled, may_inline)
        return _carried(inlined, elaborate(inlined), wanted, may_inline=False)
    declare(draft, dims.symbols_in(dim for shape in wanted.values() for dim in shape))
    if not writer.replaces_names:
        return draft.result()
    spared, draft = statements.unused_names(draft), Draft(draft.result())
    statements.sweep(draft, spared)
    return draft.result()


def _inlined(model: TextModel, graph: Graph, tangled: set[int], may_inline: bool) -> TextModel:
    """The model with the fragments that some statements call written out, each number apart."""
    index, document = model.index, model.document
    chosen = [document.statements[position] for position in sorted(tangled)]

    def computes_from_shapes(statement: syntax.Syntax) -> bool:
        roots = [statement, *(index.declared[name] for name in index.reachable([statement]))]
        return any(_FOLLOWING_BUILT_INS.intersection(syntax.callees_in(root)) for root in roots)

    if stuck := [s for s in chosen if not may_inline or computes_from_shapes(s)]:
        message = "an extent is computed or shared in a fragment; make it a parameter of its own"
        raise _Refusal(Diagnostic("shape", message, document.span(s)) for s in stuck)
    starts = {statement.start for statement in chosen}
    return write(model, graph, graph, lambda statement: statement.start not in starts)


def _checked_model(model: TextModel) -> Elaboration:
    elaboration = elaborate(model)
    if errors := [d for d in elaboration.diagnostics if d.severity == "error"]:
        raise _Refusal(errors)
    return elaboration


def _check_result(old: Graph, new: Graph, wanted: Mapping[str, Shape]) -> None:
    """Shape rules pass what they cannot tell, so a symbol may fit a statement only in name."""
    known = {pin.node.outputs[0].name for pin in pins(old) if pin.node.outputs}
    problems = [
        pin.node.origin.locate(Error(str(pin), "shape")).diagnostic
        for pin in pins(new)
        if not pin.node.outputs or pin.node.output.name not in known
    ]
    lost = old.input_symbols() - new.input_symbols()
    for node in new.own_nodes():
        if left := sorted(lost & node.op.symbols()):
            error = Error(f"no input tells the value of {left[0]} any more", "shape")
            problems.append(node.origin.locate(error).diagnostic)
        elif node.op.is_input and wanted.get(node.output.name) not in (
            None,
            node.output.fact.shape,
        ):
            error = Error(f"this gives {node.output.fact}", "shape")
            problems.append(node.origin.locate(error).diagnostic)
    if problems:
        raise _Refusal(problems)
