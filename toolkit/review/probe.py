"""Reads the inner tensors of a graph, by the place in the text that computes them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from attrs import evolve

from nnefkit.interpreter.inputs import read_symbols
from nnefkit.interpreter.reference import State, advance
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array, convert
from nnefkit.nnef.graph import Graph, Node, map_operands, needed_nodes
from nnefkit.nnef.operation import Literal, Nested
from nnefkit.nnef.rewriting.symbols import bind
from nnefkit.nnef.values import Tensor
from nnefkit.outline.steps import Body, Ref, Step, call_of

MOST_TURNS = 64
"""Inside a scan, tensors are read over this many turns."""
Calls = tuple[tuple[int, int], ...]
"""Where each of a chain of calls starts and ends in the text, outermost first."""
Values = dict[Tensor, list[Array]]
"""Each tensor's items at each turn."""


class Probe:
    """A graph with its inputs at each turn. Only the body of a scan has several turns.

    `callers` is how many calls enclose the graph itself.
    """

    def __init__(self, graph: Graph, turns: Sequence[Sequence[Array]], callers: int = 0) -> None:
        graph = evolve(graph, nodes=needed_nodes(graph.nodes, graph.inputs + graph.outputs))
        symbols = read_symbols(graph.inputs, [array.shape for array in turns[0]])
        self.graph = bind(graph, symbols) if symbols else graph
        self._turns, self._callers = turns, callers
        self._kept: Values = {}
        self._results: dict[tuple[int, Calls], list[Tensor | None]] = {}
        self._positions = {node: position for position, node in enumerate(self.graph.nodes)}

    def results(self, body: Body, index: int, calls: Calls) -> list[Tensor | None]:
        """The tensors of a step, in the call of its body that `calls` leads to."""
        if (index, calls) not in self._results:
            self._results[index, calls] = self._find_results(body, index, calls)
        return self._results[index, calls]

    def _find_results(self, body: Body, index: int, calls: Calls) -> list[Tensor | None]:
        step = body.steps[index]
        if step.role == "output":
            return [self._tensor(body, ref, calls) for ref in step.refs]
        copies = self._nodes.get((*calls, (step.place.start, step.place.end)))
        if copies and len(step.targets) == 1:  # an alias, or an entry of graph.quant
            return list(copies[-1].outputs)
        if step.body and step.calls_fragment:
            inner, within = step.body, (*calls, call_of(step))
            refs = [ref for port in inner.ports("output") for ref in inner.steps[port].refs]
            return [self._tensor(inner, ref, within) for ref in refs]
        node = self.node(step, calls)
        return list(node.outputs) if node else []

    def node(self, step: Step, calls: Calls) -> Node | None:
        """A call's own node comes after those of its literals, which share its place."""
        nodes = self._nodes.get((*calls, call_of(step)))
        return nodes[-1] if nodes and not isinstance(nodes[-1].op, Literal) else None

    def reaches(self, calls: Calls) -> bool:
        """Whether a call of a fragment computes anything that an output needs."""
        return calls in self._enclosing

    def read(self, wanted: Iterable[Tensor]) -> Values:
        """Later calls start from what earlier ones read, so ask in the order computed."""
        producers, kept = self.graph.producers, self._kept
        outputs = tuple(dict.fromkeys(wanted))
        end = max((self._positions[producers[t]] for t in outputs if t in producers), default=-1)
        nodes = [node for node in self.graph.nodes if not node.outputs or node.output not in kept]
        graph = evolve(self.graph, inputs=(*self.graph.inputs, *kept), outputs=outputs, nodes=nodes)
        runner, state = Runner(graph), State()
        values: Values = {tensor: [] for tensor in outputs}
        for turn, inputs in enumerate(self._turns):
            arrays = runner.run_arrays([*inputs, *(each[turn] for each in kept.values())], state)
            for tensor, array in zip(outputs, arrays, strict=True):
                values[tensor].append(np.array(array))
        self._kept = {t: arrays for t, arrays in (kept | values).items() if self._is_kept(t, end)}
        return values

    def inside(self, node: Node, values: Mapping[Tensor, list[Array]]) -> "Probe | None":
        """The body of a scan or a submodel, given the node's operands; None if it never runs."""
        op, turns, state = node.op, list[Sequence[Array]](), State()
        assert isinstance(op, Nested)
        runner = Runner(op.body)

        def run_body(inputs: Sequence[Array], inner: State) -> Sequence[Array]:
            shapes = [[array.shape for array in each] for each in (inputs, *turns[:1])]
            if len(turns) < MOST_TURNS and shapes[0] == shapes[-1]:
                turns.append([np.array(array) for array in inputs])
            return runner.run_arrays(inputs, inner)

        facts = node.conversions or [tensor.fact for tensor in node.inputs]
        for turn in range(len(self._turns)):
            arrays = (
                convert(values[t][turn], f.dtype) for t, f in zip(node.inputs, facts, strict=True)
            )
            operands = map_operands(lambda _, arrays=arrays: next(arrays), node.operands)  # type: ignore[misc]
            advance(op, operands, state, 0, run_body)
        callers = len(node.origin.chain()) if op.body_is_fragment else 0
        return Probe(op.body, turns, callers) if turns else None

    def _is_kept(self, tensor: Tensor, end: int) -> bool:
        """Whether a tensor is read past a position, and can be an input in place of its node."""
        node, readers = self.graph.producers.get(tensor), self.graph.consumers[tensor]
        if not node or node.op.is_input or node.op.assigns or len(node.outputs) > 1:
            return False
        is_plain = not tensor.fact.constant and dims.concrete(tensor.fact.shape) is not None
        return is_plain and bool(readers) and self._positions[readers[-1]] > end

    def _tensor(self, body: Body, ref: Ref, calls: Calls) -> Tensor | None:
        results = self.results(body, ref.step, calls)
        return results[ref.result] if ref.result < len(results) else None

    @cached_property
    def _nodes(self) -> dict[Calls, list[Node]]:
        found: dict[Calls, list[Node]] = defaultdict(list)
        for node in self.graph.nodes:
            spans = [origin.span for origin in reversed(node.origin.chain())][self._callers :]
            if node.outputs:
                found[tuple([(span.start, span.end) for span in spans if span])].append(node)
        return dict(found)

    @cached_property
    def _enclosing(self) -> set[Calls]:
        found: set[Calls] = set()
        for calls in self._nodes:
            while (calls := calls[:-1]) and calls not in found:
                found.add(calls)
        return found
