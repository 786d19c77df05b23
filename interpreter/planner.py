"""Takes a graph whose symbols are bound through lowering and the passes to a plan."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.interpreter import passes
from nnefkit.interpreter.kernels import fast_kernel
from nnefkit.interpreter.kernels.memory import shared
from nnefkit.interpreter.lowering import lower
from nnefkit.interpreter.passes.loops import hoist_products
from nnefkit.interpreter.plan import Plan
from nnefkit.interpreter.program import Program
from nnefkit.interpreter.reference import RunGraph, arrays_of, located
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.operation import Nested, Stateful
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.sources import Variable
from nnefkit.registry.tract_core.scan import Full, Scan

Keys = dict[tuple[Tensor, ...], int]


class Planner:
    """A maker of plans.

    Its plans share their weights. `runner_of` runs a body whose shapes are not yet known.
    """

    def __init__(self, reference: bool, runner_of: Callable[[Graph], RunGraph]) -> None:
        self.reference = reference
        self._runner_of = runner_of
        self._weights: dict[object, list[Array]] = {}

    def plan(self, graph: Graph) -> Plan:
        return self._plan(*self._program(graph, {}))

    def _program(self, graph: Graph, known: Mapping[Tensor, Array]) -> tuple[Program, Keys]:
        """`known` holds the inputs that are the same at every run."""
        nodes, outputs = lower(graph)
        stateful = [n.outputs for n in (*graph.nodes, *nodes) if isinstance(n.op, Stateful)]
        keys = {results: key for key, results in enumerate(dict.fromkeys(stateful))}
        updates = {node.inputs[0]: node.output for node in nodes if node.op.assigns}
        nodes = [node for node in needed_nodes(nodes, outputs) if not node.op.is_input]
        _check_memory(nodes)
        program = Program(graph.inputs, outputs, updates, self._evaluate)
        program.inputs = [Tensor("", t.fact) if t in known else t for t in graph.inputs]
        program.constants.update(known)
        program.extend(nodes)
        if not self.reference:
            for rules in passes.PASSES:
                program.rewrite(rules)
        return program, keys

    def _plan(self, program: Program, keys: Keys) -> Plan:
        bodies: dict[Node, RunGraph] = {}

        def plan_scan(program: Program, node: Node) -> None:
            if type(node.op) is Scan:
                bodies[node] = self._scan_body(program, node, node.op)

        if not self.reference and keys:
            program.rewrite({Scan.name: [plan_scan]})
        for node in program.nodes:
            if isinstance(node.op, Nested) and node not in bodies:
                bodies[node] = self._runner_of(node.op.body)
        if self.reference:
            return Plan(program, keys, bodies)
        return Plan(program, keys, bodies, fast_kernel)

    def _scan_body(self, outer: Program, node: Node, op: Scan) -> RunGraph:
        if any(dims.concrete(tensor.fact.shape) is None for tensor in op.body.inputs):
            return self._runner_of(op.body)
        known = {
            parameter: outer.constants[tensor]
            for parameter, tensor, port in zip(op.body.inputs, node.inputs, op.ports, strict=True)
            if isinstance(port, Full) and tensor in outer.constants
        }
        body, keys = self._program(op.body, known)
        hoist_products(outer, node, body)
        return self._plan(body, keys).run

    def _evaluate(self, node: Node, operands: tuple[Any, ...]) -> Sequence[Array]:
        op = node.op
        try:
            if type(op) is not Variable or op.weight is None:
                return [shared(array) for array in arrays_of(op.run(*operands))]
            if (key := (op, op.weight.blob)) not in self._weights:
                self._weights[key] = [op.run()]
            return self._weights[key]
        except (Error, MemoryError) as error:
            raise located(node, error) from None


def _check_memory(nodes: Sequence[Node]) -> None:
    """Refuse a run whose live tensors would pass the limit, before any is allocated."""
    remaining = Counter(tensor for node in nodes for tensor in node.inputs)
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
