"""Takes a graph through lowering and the passes to a plan."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache, lru_cache, partial
from typing import Any

from nnefkit.grammar.errors import Error
from nnefkit.interpreter import passes, static
from nnefkit.interpreter.binding import NO_SYMBOLS, Binding
from nnefkit.interpreter.guards import ShapeGuard
from nnefkit.interpreter.kernels import fast_kernel
from nnefkit.interpreter.kernels.memory import shared
from nnefkit.interpreter.lowering import lower
from nnefkit.interpreter.memory_limit import check_memory, memory_guard
from nnefkit.interpreter.passes.linear import fuse_linear
from nnefkit.interpreter.passes.loops import hoist_products, join_gates
from nnefkit.interpreter.plan import Plan
from nnefkit.interpreter.program import Program
from nnefkit.interpreter.reference import Advance, Keys, RunGraph, advance, arrays_of, located
from nnefkit.interpreter.static.loop import loop
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.operation import Measure, Nested, Stateful
from nnefkit.nnef.values import Tensor
from nnefkit.registry.nnefkit_rnn.cell import Cell
from nnefkit.registry.standard.sources import Variable
from nnefkit.registry.tract_core.cells import Epilogue
from nnefkit.registry.tract_core.scan import Full, Scan

_MOST_BODIES = 8
Runnable = Plan | static.StaticPlan
RunnerOf = Callable[[Graph], Callable[[Binding], RunGraph]]


class Planner:
    """A maker of plans.

    Its plans share their weights. `runner_of` runs a body that makes its own plans.
    """

    def __init__(self, reference: bool, runner_of: RunnerOf) -> None:
        self.reference = reference
        self._runner_of = runner_of
        self._weights: dict[object, list[Array]] = {}

    def plan(self, graph: Graph) -> Runnable:
        """For a graph whose inputs have known shapes."""
        program, keys = self._program(graph, {}, frozenset())
        advances = self._advances(program, keys)
        if self.reference:
            return Plan(program, advances)
        if static.suits(program, NO_SYMBOLS):
            return static.StaticPlan(program, keys, advances, NO_SYMBOLS)
        fuse_linear(program)
        return Plan(program, advances, fast_kernel)

    def symbolic_plan(self, graph: Graph, given: Set[str]) -> Callable[[Binding], Plan | None]:
        """Plans once, for all values of the `given` symbols. Some values may get no plan."""
        try:
            program, keys = self._program(graph, {}, given)
            if any(_needs_numbers(program, node) for node in program.nodes):
                return lambda binding: None
            advances = self._advances(program, keys)
            fuse_linear(program)
            plan = Plan(program, advances, fast_kernel)
        except Error:  # a compound may need numbers; if not, planning with them raises again
            return lambda binding: None
        guards = program.guards
        return lambda binding: plan.bound(binding) if all(g(binding) for g in guards) else None

    def _program(
        self, graph: Graph, known: Mapping[Tensor, Array], given: Set[str]
    ) -> tuple[Program, Keys]:
        """`known` holds the inputs that are the same at every run."""
        nodes, outputs = lower(graph, lambda node: not self.reference and _is_cell(node))
        stateful = [n.outputs for n in (*graph.nodes, *nodes) if isinstance(n.op, Stateful)]
        keys = {results: key for key, results in enumerate(dict.fromkeys(stateful))}
        updates = {node.inputs[0]: node.output for node in nodes if node.op.assigns}
        nodes = [node for node in needed_nodes(nodes, outputs) if not node.op.is_input]
        check_memory(nodes, NO_SYMBOLS)
        program = Program(graph.inputs, outputs, updates, self._evaluate, given)
        if given:
            program.guards += [ShapeGuard(graph, nodes, given), memory_guard(nodes)]
        program.inputs = [Tensor("", t.fact) if t in known else t for t in graph.inputs]
        program.constants.update(known)
        program.extend(nodes)
        if not self.reference:
            passes.optimize(program)
        return program, keys

    def _advances(self, program: Program, keys: Keys) -> dict[Node, Callable[[Binding], Advance]]:
        advances: dict[Node, Callable[[Binding], Advance]] = {}

        def plan_scan(program: Program, node: Node) -> None:
            op = node.op
            if type(op) is Scan and all(_is_told(t, program.given) for t in op.body.inputs):
                advances[node] = self._scan(program, node, op, keys[node.outputs])

        def advance_for(
            key: int, body: Callable[[Binding], RunGraph] | None, b: Binding
        ) -> Advance:
            return partial(advance, key=key, body=body(b) if body else None)

        if not self.reference and keys:
            program.rewrite({Scan.name: [plan_scan]})
        for node in program.nodes:
            if isinstance(node.op, Stateful) and node not in advances:
                body = self._runner_of(node.op.body) if isinstance(node.op, Nested) else None
                advances[node] = partial(advance_for, keys[node.outputs], body)
        return advances

    def _scan(self, outer: Program, node: Node, op: Scan, key: int) -> Callable[[Binding], Advance]:
        known = {
            parameter: outer.constants[tensor]
            for parameter, tensor, port in zip(op.body.inputs, node.inputs, op.ports, strict=True)
            if isinstance(port, Full) and tensor in outer.constants
        }
        body, keys = self._program(op.body, known, outer.given)
        hoist_products(outer, node, body)
        join_gates(body)
        advances = self._advances(body, keys)
        outer.guards += body.guards
        general = cache(lambda: Plan(body, advances, fast_kernel))
        used = op.body.symbols().union(*(inner.op.symbols() for inner in op.body.all_nodes()))
        names = sorted(used & outer.given)

        @lru_cache(_MOST_BODIES)  # the number of steps changes far more often than the body does
        def plan_for(*values: int) -> Runnable:
            binding = Binding(dict(zip(names, values, strict=True)))
            if static.suits(body, binding):
                return static.StaticPlan(body, keys, advances, binding)
            return general().bound(binding)

        def advance_for(binding: Binding) -> Advance:
            plan = plan_for(*(binding.symbols[name] for name in names))
            if isinstance(plan, Plan):
                return partial(advance, key=key, body=plan.run)
            return loop(node, key, plan, binding)

        return advance_for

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


def _is_cell(node: Node) -> bool:
    """A recurrent cell's kernel is its expansion, written in numpy; a plan runs that faster."""
    return isinstance(node.op, Cell | Epilogue) and node.output.fact.dtype == FLOAT32


def _is_told(tensor: Tensor, given: Set[str]) -> bool:
    shape = tensor.fact.shape
    return dims.UNKNOWN not in shape and dims.symbols_in(shape) <= given


def _needs_numbers(program: Program, node: Node) -> bool:
    """Whether a node gains from a graph whose symbols are bound, or cannot do without."""
    op, is_dynamic = node.op, node in program.dynamic
    if isinstance(op, Scan) and (op.skip or is_dynamic):  # without a step, it makes up zeros
        return any(program.given & dims.symbols_in(t.fact.shape) for t in op.body.outputs)
    # With the symbols' values, inference would know this operand's items, and so the later shapes.
    return (
        (is_dynamic or isinstance(op, Measure))
        and all(_is_told(tensor, program.given) for tensor in node.inputs)
        and any(t.fact.constant and t not in program.constants for t in node.inputs)
    )
