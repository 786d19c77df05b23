"""Steps that call an operation's own kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.inputs import unknown_symbol
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Symbolic
from nnefkit.nnef.facts import Array, Fact
from nnefkit.nnef.graph import Node, as_results, map_operands
from nnefkit.nnef.operation import Measure, Operation, Stateful
from nnefkit.nnef.values import Tensor

State = dict[Any, Any]
"""What a graph carries from run to run: plain data, keyed alike by all plans of one graph."""
Keys = dict[tuple[Tensor, ...], int]
"""Where in the state each stateful node keeps its carry, by its results."""
RunGraph = Callable[[Sequence[Array], State], Sequence[Array]]
Advance = Callable[[Any, Sequence[Any], State], Any]
"""Gives a stateful operation's results for its operands, and updates the state."""


def located(node: Node, error: Error | MemoryError) -> Error:
    if isinstance(error, MemoryError):
        error = Error(f"{node.op.name} ran out of memory", "limit")
    return node.origin.locate(error)


def arrays_of(results: Any) -> list[Array]:
    return [np.asarray(result) for result in as_results(results)]


def advance(
    op: Stateful[Any], operands: Sequence[Any], state: State, key: int, body: RunGraph | None
) -> Any:
    """One run of an operation whose carry, with its body's state, is `state[key]`."""
    carry, inner = state.get(key) or (op.start(*operands), {})
    if body:
        inner = dict(inner)
        operands = (lambda arrays: body(arrays, inner), *operands)
    carry, results = op.step(carry, *operands)
    state[key] = carry, inner
    return results


def run_dynamic(
    node: Node,
    op: Operation,
    operands: Sequence[Any],
    symbols: dict[str, int],
    run: Callable[[Operation, Sequence[Any]], Any],
) -> list[Array]:
    """Run a node with the symbols that earlier steps have told, and learn those that it tells."""
    if isinstance(op, Measure):
        symbols[op.symbol] = int(operands[0][op.index])
        return []
    if not op.runs_unbound:
        op = op.bound(symbols)
        for symbol in sorted(op.symbols()):
            raise unknown_symbol(symbol)
    if op.implements("infer"):
        op.infer(*map_operands(lambda array: Fact(array.dtype, array.shape), operands))
    results = arrays_of(run(op, operands))
    for tensor, array in zip(node.outputs, results, strict=True):
        for dim, extent in zip(tensor.fact.shape, array.shape, strict=True):
            if isinstance(dim, Symbolic) and (solution := dims.solve(dim, extent)):
                _learn(op, dim, *solution, symbols)
    return results


def _learn(
    op: Operation, dim: Symbolic, symbol: str, value: int | None, symbols: dict[str, int]
) -> None:
    known = symbols.setdefault(symbol, value or 0)
    if known != value and dim == dims.symbol(symbol):
        raise Error(f"{op.name} makes {symbol} {value}, but it is already {known}", "symbol")
