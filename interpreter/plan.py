"""A graph with its symbols bound, as a flat list of calls."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from attrs import define

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.interpreter.inputs import unknown_symbol
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Symbolic
from nnefkit.nnef.facts import Array, Fact
from nnefkit.nnef.graph import Graph, Node, as_results, flat, map_operands, needed_nodes
from nnefkit.nnef.operation import Measure, Nested, Stateful
from nnefkit.nnef.values import Tensor

State = dict[Any, Any]
"""What a graph carries from run to run: plain data, keyed alike by all plans of one graph."""
RunGraph = Callable[[Sequence[Array], State], Sequence[Array]]
Watch = Callable[[Node], object]


@define
class _Step:
    node: Node
    key: int
    last_uses: list[Tensor]
    is_late: bool
    body: RunGraph | None


class Plan:
    """`runner_of` gives what runs a nested graph."""

    def __init__(self, graph: Graph, runner_of: Callable[[Graph], RunGraph]) -> None:
        self.graph = graph
        nodes = [n for n in needed_nodes(graph.nodes, graph.outputs) if not n.op.is_input]
        _check_memory(nodes)
        self.assigned = _assigned_variables(graph)
        self.constants: dict[Tensor, Array] = {}
        self.steps: list[_Step] = []
        keys = {n: i for i, n in enumerate(n for n in graph.nodes if isinstance(n.op, Stateful))}
        for node in nodes:
            op = node.op
            shapes = [tensor.fact.shape for tensor in (*node.inputs, *node.outputs)]
            is_late = bool(op.symbols()) or any(dims.concrete(shape) is None for shape in shapes)
            body = runner_of(op.body) if isinstance(op, Nested) else None
            step = _Step(node, keys.get(node, -1), [], is_late, body)
            foldable = op.is_pure and not is_late and not op.assigns
            if foldable and all(
                t in self.constants and t not in self.assigned for t in node.inputs
            ):
                with np.errstate(all="ignore"):
                    self._execute(step, self.constants, {}, {})
            else:
                self.steps.append(step)
        live = {*graph.outputs, *self.assigned, *self.assigned.values()}
        for step in reversed(self.steps):
            step.last_uses = list({*step.node.inputs, *step.node.outputs} - live)
            live.update(step.node.inputs)
        self.constants = {t: value for t, value in self.constants.items() if t in live}

    def run(self, inputs: Sequence[Array], state: State, watch: Watch | None = None) -> list[Array]:
        """The outputs, which may share memory with inputs, constants and state."""
        values, symbols = dict(self.constants), dict[str, int]()
        values.update(zip(self.graph.inputs, inputs, strict=True))
        values.update({t: state[t.name] for t in self.assigned if t.name in state})
        for step in self.steps:
            self._execute(step, values, state, symbols)
            for tensor in step.last_uses:
                del values[tensor]
            if watch:
                watch(step.node)
        state.update({variable.name: values[new] for variable, new in self.assigned.items()})
        return [values[tensor] for tensor in self.graph.outputs]

    def _execute(
        self, step: _Step, values: dict[Tensor, Array], state: State, symbols: dict[str, int]
    ) -> None:
        node, op = step.node, step.node.op
        operands = map_operands(values.__getitem__, node.operands)
        try:
            if isinstance(op, Measure):
                symbols[op.symbol] = int(operands[0][op.index])
                return
            if step.is_late:
                op = op.bound(symbols)
                for symbol in op.symbols():
                    raise unknown_symbol(symbol)
                if op.implements("infer"):
                    op.infer(*map_operands(lambda a: Fact(a.dtype, a.shape), operands))
            if isinstance(op, Stateful):
                carry, inner = state[step.key] if step.key in state else (op.start(*operands), {})
                if body := step.body:
                    inner = dict(inner)
                    operands = (lambda arrays: body(arrays, inner), *operands)
                carry, results = op.step(carry, *operands)
                state[step.key] = carry, inner
            else:
                results = op.run(*operands)
        except Error as error:
            raise node.origin.locate(error) from None
        except MemoryError:
            raise node.origin.locate(Error(f"{op.name} ran out of memory", "limit")) from None
        for tensor, result in zip(node.outputs, as_results(results), strict=True):
            values[tensor] = array = np.asarray(result)
            if step.is_late:
                for dim, extent in zip(tensor.fact.shape, array.shape, strict=True):
                    if isinstance(dim, Symbolic) and (solution := dims.solve(dim, extent)):
                        symbols.setdefault(solution[0], solution[1] or 0)


def _assigned_variables(graph: Graph) -> dict[Tensor, Tensor]:
    nodes = [node for node in graph.nodes if node.op.assigns]
    counts = Counter(node.inputs[0] for node in nodes)
    for node in nodes:
        source = graph.producers.get(node.inputs[0])
        if counts[node.inputs[0]] > 1 or not (source and graph.library.stored(source.op)):
            message = f"{node.op.name} needs a variable that nothing else updates"
            raise node.origin.locate(Error(message, "argument"))
    return {node.inputs[0]: node.output for node in nodes}


def _check_memory(nodes: Sequence[Node]) -> None:
    """Refuse a run whose live tensors would pass the limit, before any is allocated."""
    remaining = Counter(tensor for node in nodes for tensor in flat(node.operands))
    sizes: dict[Tensor, int] = {}
    held, most = 0, current_limits().run_bytes
    for node in nodes:
        for tensor in node.outputs:
            sizes[tensor] = (dims.known_volume(tensor.fact.shape) or 0) * tensor.fact.dtype.itemsize
            held += sizes[tensor]
        if held > most:
            raise node.origin.locate(past_limit("run_bytes", f"the run needs {held:,} bytes here"))
        for tensor in node.inputs:
            remaining[tensor] -= 1
            held -= 0 if remaining[tensor] else sizes.get(tensor, 0)
