"""Gives a graph's symbols values, and checks its shapes again."""

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import LimitError, building_trees
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Symbols
from nnefkit.nnef.facts import Fact, shapes_differ
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Measure, Nested
from nnefkit.nnef.rewriting.copier import Copier


class _BindingError(Error):
    """An error whose message gives the values of the symbols already."""


def bind(graph: Graph, symbols: Symbols) -> Graph:
    """The graph with symbols replaced, by numbers or by other dimensions, and checked again."""
    values = dict(symbols)
    assertions = [assertion.bound(values) for assertion in graph.assertions]
    copier = Copier(graph, inputs=[_bound_input(tensor.fact, values) for tensor in graph.inputs])
    with building_trees():
        for node in graph.nodes:
            op = node.op
            if isinstance(op, Measure):
                content = copier.copies[node.inputs[0]].fact.value
                if content is not None:
                    item = content[op.index]
                    values[op.symbol] = item if isinstance(item, dims.Symbolic) else int(item)
                    continue
            try:
                op = op.bound(values)
                if isinstance(op, Nested):
                    op = op.with_body(bind(op.body, values))
                copier.copy(node, op)
                for tensor in node.outputs:
                    _check_assumption(node, tensor.fact.bound(values), copier.copies[tensor].fact)
            except Error as error:
                raise _with_symbols(error, node, symbols) from None
        return copier.result(assertion for assertion in assertions if assertion.symbols)


def _bound_input(fact: Fact, symbols: Symbols) -> Fact:
    bound, value = fact.bound(symbols), fact.value
    value = None if value is None or value.dtype == object else value
    return Fact(bound.dtype, bound.shape, bound.quantization, bound.tdim, fact.constant, value)


def _check_assumption(node: Node, assumed: Fact, actual: Fact) -> None:
    """Later attributes were computed from the symbolic shape, so it has to have been right."""
    if shapes_differ(assumed.shape, actual.shape):
        message = f"{node.op.name}: the model counts on {assumed}, but the result is {actual}"
        raise node.origin.locate(Error(message, "shape"))


def _with_symbols(error: Error, node: Node, symbols: Symbols) -> Error:
    if isinstance(error, LimitError | _BindingError) or not symbols:
        return error.at(node.origin.span)
    values = ", ".join(f"{name} = {value}" for name, value in sorted(symbols.items()))
    old = error.diagnostic
    span = old.span or node.origin.span
    return _BindingError(f"{old.message} (with {values})", old.code, span, notes=old.notes)
