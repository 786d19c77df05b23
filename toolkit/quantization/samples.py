"""Runs a graph on sample inputs, and shows what chosen nodes read and give."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from nnefkit.engines.samples import Arrays, Pulses
from nnefkit.grammar.errors import Error
from nnefkit.interpreter.inputs import checked_inputs
from nnefkit.interpreter.reference import State
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Array, Fact
from nnefkit.nnef.graph import Graph, Node, as_results, map_operands
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Nested, Operation
from nnefkit.nnef.values import Tensor

RUNS_ALL_REPLAYED = 32
Sessions = list[list[Arrays]]
"""The inputs of each run. State carries over within a session."""
Observer = Callable[[Node, list[Array], list[Array]], None]
"""Gets a node with its operands and results, each time that it runs."""


def sessions_for(samples: Any, graph: Graph, pulses: Pulses | None) -> Sessions:
    """Each sample starts from fresh state, unless all are single pulses of a pulsed model."""
    given = [samples] if isinstance(samples, Mapping) else [] if samples is None else samples
    typed, names = [], [tensor.name for tensor in graph.inputs]
    for number, sample in enumerate(given if isinstance(given, Iterable) else [given], 1):
        with _in_sample(number):
            arrays = checked_inputs(graph.inputs, sample)
            if pulses:
                pulses.require_frames(dict(zip(names, arrays, strict=True)))
            # A loader may fill one buffer again for each sample.
            typed.append({name: array.copy() for name, array in zip(names, arrays, strict=True)})
    if pulses is None:
        return [[sample] for sample in typed]
    counts = list(map(pulses.whole_runs, typed))
    if len(counts) > 1 and set(counts) == {1}:
        return [[pulses.split(sample, 1)[0] for sample in typed]]
    late = pulses.runs_for()
    return [pulses.split(s, max(n, 1) + late) for s, n in zip(typed, counts, strict=True)]


def run_all(graph: Graph, sessions: Sessions, reference: bool = False) -> list[Arrays]:
    runner, results = Runner(graph, reference), []
    for number, session in enumerate(sessions, 1):
        state: State = {}
        with _in_sample(number):
            results += [runner.run(inputs, state) for inputs in session]
    return results


@contextmanager
def _in_sample(number: int) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if error.code != "input":
            raise
        raise Error(f"in sample {number}, {error.message}", "input") from None


def observe(graph: Graph, sessions: Sessions, nodes: Iterable[Node], observer: Observer) -> None:
    """The nodes may lie in scan bodies. The observer must copy any array that it keeps."""
    if watched := set(nodes):
        run_all(_with_probes(graph, watched, observer), sessions, reference=True)


@frozen(eq=False)
class _Probe(Operation):
    """An operation that passes a node's results on, once it has shown them."""

    name = "probe"
    is_pure = False
    node: Node = field(repr=False)
    observer: Observer = field(repr=False)

    def infer(self, operands: list[Fact], results: list[Fact]) -> list[Fact]:
        return results

    def run(self, operands: list[Array], results: list[Array]) -> list[Array]:
        self.observer(self.node, operands, results)
        return results


def _with_probes(graph: Graph, watched: set[Node], observer: Observer) -> Graph:
    nodes = []
    for node in graph.nodes:
        op = node.op
        if isinstance(op, Nested) and op.body_is_fragment:
            op = op.with_body(_with_probes(op.body, watched, observer))
        if node not in watched:
            nodes.append(evolve(node, op=op))
            continue
        results = [Tensor(f"{tensor.name} observed", tensor.fact) for tensor in node.outputs]
        probe = Node(_Probe(node, observer), (node.inputs, results), node.outputs, node.origin)
        nodes += [evolve(node, op=op, outputs=tuple(results)), probe]
    return evolve(graph, nodes=nodes)


class Schedule:
    """A choice of the runs at which to replay a node: all of the first, then ever fewer.

    A scan's body runs thousands of times, on operands that are much alike.
    """

    def __init__(self) -> None:
        self._runs = Counter[Node]()

    def is_due(self, node: Node) -> bool:
        self._runs[node] += 1
        return self._runs[node] % (self._runs[node] // RUNS_ALL_REPLAYED + 1) == 0


class Replayer:
    """A runner of single nodes on other operands, of other types perhaps."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._runners: dict[tuple[Any, ...], Runner] = {}

    def run(self, node: Node, op: Operation, arrays: Sequence[Array]) -> Sequence[Array]:
        """A compound runs as its expansion, since a runtime may have no wider kernel for it."""
        key = node, *((array.dtype, array.shape) for array in arrays)
        if key not in self._runners:
            self._runners[key] = Runner(self._graph(node, op, arrays), reference=True)
        with np.errstate(all="ignore"):
            return self._runners[key].run_arrays(arrays, {})

    def _graph(self, node: Node, op: Operation, arrays: Sequence[Array]) -> Graph:
        g = Builder(self.library)
        g.origin, inputs = node.origin, list[Tensor]()
        for tensor, array in zip(node.inputs, arrays, strict=True):
            old = tensor.fact
            value = None if old.value is None else array.copy()
            fact = Fact(array.dtype, array.shape, None, old.tdim, old.constant, value)
            inputs.append(g.parameter(f"operand_{len(inputs)}", fact))
        remaining = iter(inputs)
        operands = map_operands(lambda _: next(remaining), node.operands)
        if op.implements("expand"):
            return g.finish("replay", inputs, as_results(op.expand(g, *operands)))
        return g.finish("replay", inputs, g.add(op, operands).outputs)
