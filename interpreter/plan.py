"""A program as a flat list of calls."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from attrs import define

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.binding import NO_SYMBOLS, Binding
from nnefkit.interpreter.program import Program
from nnefkit.interpreter.reference import Advance, State, arrays_of, located, run_dynamic
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Node, flat, map_operands
from nnefkit.nnef.operation import Measure, Nested, Operation
from nnefkit.nnef.values import Tensor

Function = Callable[..., Array]
Values = list[Any]
Step = Callable[[Values], None]
Watch = Callable[[Node], object]
_STATE, _SYMBOLS = range(2)
# A smaller tensor stays until its slot is used again, which saves a call.
_FEWEST_ITEMS_RELEASED = 1024


@define
class Site:
    """What a fast kernel may count on. It may overwrite the `spare` operands, oldest first."""

    node: Node
    constants: Mapping[Tensor, Array]
    spare: Sequence[Tensor]


@define
class PerShape:
    """A maker of a kernel's function, for kernels that work something out from the shapes.

    It is called for each binding, so what takes long, such as packing weights, is kept outside.
    """

    make: Callable[[Binding], Function]


@define
class Kernel:
    """A function from the arrays of `inputs` to a node's only result.

    A `fresh` result shares its memory with nothing but the spare operands.
    """

    function: Function | PerShape
    inputs: Sequence[Tensor]
    fresh: bool = True

    def bound(self, binding: Binding) -> Function:
        function = self.function
        return function.make(binding) if isinstance(function, PerShape) else function


class Plan:
    """The steps of a run. It holds nothing that a run changes, so threads may share it.

    `advances` gives what runs each stateful node. A plan for symbolic shapes runs once `bound`.
    """

    def __init__(
        self,
        program: Program,
        advances: Mapping[Node, Callable[[Binding], Advance]],
        fast_kernel: Callable[[Site], Kernel | None] = lambda site: None,
    ) -> None:
        self.nodes = program.nodes
        self.steps: list[Step] = []
        self._makers: dict[int, Callable[[Binding], Step]] = {}
        self._symbols: Mapping[str, int] = {}
        slots = _Slots(program)
        self._inputs = slice(len(slots.template), len(slots.template) + len(program.inputs))
        for tensor in program.inputs:
            slots.take(tensor)
        self._updated = [(t.name, slots.of(t)) for t in program.updates]
        remaining, owned = Counter(program.uses), dict[Tensor, int]()
        for index, node in enumerate(self.nodes):
            inputs = node.inputs
            for tensor in inputs:
                remaining[tensor] -= 1
            spent = [t for t in dict.fromkeys(inputs) if not remaining[t]]
            spare = sorted([t for t in spent if t in owned], key=owned.__getitem__)
            site = Site(node, program.constants, spare)
            kernel = None if node in program.unoptimizable else fast_kernel(site)
            if kernel and kernel.fresh:
                owned[node.output] = index
            else:  # its result, or its carry, may be a view of an operand
                for tensor in inputs:
                    owned.pop(tensor, None)
            reads = map_operands(slots.of, kernel.inputs if kernel else node.operands)
            writes = [slots.take(tensor) for tensor in node.outputs]
            released = slots.give_back([*spent, *(t for t in node.outputs if not remaining[t])])
            if kernel:
                make = partial(_kernel_step, kernel, reads, writes[0])
                per_shape = isinstance(kernel.function, PerShape)
            else:
                late = node in program.dynamic
                make = partial(_reference_step, node, late, reads, writes, advances.get(node))
                per_shape = isinstance(node.op, Nested) or bool(node.op.symbols())
            maker = partial(_step, node, make, released)
            if program.given and per_shape and (not kernel or _is_symbolic(node)):
                self._makers[index] = maker
                self.steps.append(_unbound)
            else:
                self.steps.append(maker(NO_SYMBOLS))
        self._outputs = _getter([slots.of(tensor) for tensor in program.outputs])
        self._updates = [(t.name, slots.of(new)) for t, new in program.updates.items()]
        self._template = slots.template
        self._learns_symbols = bool(program.dynamic) or any(not n.outputs for n in self.nodes)

    def bound(self, binding: Binding) -> "Plan":
        """The plan for some values of the symbols. Only steps that work with those are new."""
        plan = copy.copy(self)
        plan.steps, plan._symbols = self.steps.copy(), binding.symbols
        for index, maker in self._makers.items():
            plan.steps[index] = maker(binding)
        return plan

    def run(
        self, inputs: Sequence[Array], state: State, watch: Watch | None = None
    ) -> Sequence[Array]:
        """The outputs, which may share memory with inputs, constants and state."""
        values = self._template.copy()
        values[_STATE] = state
        values[self._inputs] = inputs
        if self._learns_symbols:
            values[_SYMBOLS] = dict(self._symbols)
        for name, slot in self._updated:
            values[slot] = state.get(name, values[slot])
        try:
            if watch is None:
                for step in self.steps:
                    step(values)
            else:
                for step, node in zip(self.steps, self.nodes, strict=True):
                    step(values)
                    watch(node)
        except (Error, MemoryError) as error:
            raise located(self.nodes[self.steps.index(step)], error) from None
        for name, slot in self._updates:
            state[name] = values[slot]
        return self._outputs(values)


class _Slots:
    """An allocator of places for a run's values.

    It gives each tensor a place in the list of values, for as long as some step needs it.
    """

    def __init__(self, program: Program) -> None:
        self.template: Values = [None, None]
        self._known = program.constants | program.initial
        self._places: dict[Tensor, int] = {}
        self._free: list[int] = []

    def of(self, tensor: Tensor) -> int:
        if tensor not in self._places:
            self._places[tensor] = len(self.template)
            self.template.append(self._known[tensor])
        return self._places[tensor]

    def take(self, tensor: Tensor) -> int:
        if not self._free:
            self._free.append(len(self.template))
            self.template.append(None)
        self._places[tensor] = slot = self._free.pop()
        return slot

    def give_back(self, tensors: Sequence[Tensor]) -> list[int]:
        """The slots among them that are worth emptying at once."""
        large = []
        for tensor in tensors:
            if tensor not in self._known:
                self._free.append(slot := self._places.pop(tensor))
                items = dims.known_volume(tensor.fact.shape)
                if items is None or items >= _FEWEST_ITEMS_RELEASED:
                    large.append(slot)
        return large


def _is_symbolic(node: Node) -> bool:
    shapes = (tensor.fact.shape for tensor in (*node.inputs, *node.outputs))
    return bool(node.op.symbols()) or None in map(dims.concrete, shapes)


def _unbound(values: Values) -> None:
    raise AssertionError("a plan for symbolic shapes runs only once it is bound")


def _step(
    node: Node, make: Callable[[Binding], Step], released: list[int], binding: Binding
) -> Step:
    try:
        step = make(binding)
    except (Error, MemoryError) as error:
        raise located(node, error) from None
    return _releasing(step, released) if released else step


def _kernel_step(kernel: Kernel, reads: Sequence[int], write: int, binding: Binding) -> Step:
    function = kernel.bound(binding)
    a, b = (*reads, 0, 0)[:2]

    def unary(values: Values) -> None:
        values[write] = function(values[a])

    def binary(values: Values) -> None:
        values[write] = function(values[a], values[b])

    def general(values: Values) -> None:
        values[write] = function(*[values[slot] for slot in reads])

    return {1: unary, 2: binary}.get(len(reads), general)


def _reference_step(
    node: Node,
    late: bool,
    reads: Sequence[Any],
    writes: list[int],
    advance_for: Callable[[Binding], Advance] | None,
    binding: Binding,
) -> Step:
    op, advance = binding.op(node.op), advance_for(binding) if advance_for else None
    if flat(reads) == list(reads):
        operands_in = _getter(reads)
    else:
        operands_in = lambda values: map_operands(values.__getitem__, reads)  # noqa: E731

    def plain(values: Values) -> Any:
        return op.run(*operands_in(values))

    def stateful(values: Values) -> Any:
        return advance(op, operands_in(values), values[_STATE])  # type: ignore[misc]

    def with_symbols(values: Values) -> Any:
        def run(bound: Operation, operands: Sequence[Any]) -> Any:
            return advance(bound, operands, values[_STATE]) if advance else bound.run(*operands)

        return run_dynamic(node, op, operands_in(values), values[_SYMBOLS], run)

    results_of = stateful if advance else plain
    if late or isinstance(op, Measure):
        results_of = with_symbols

    def step(values: Values) -> None:
        results = results_of(values)
        if type(results) is np.ndarray:
            values[writes[0]] = results
        else:
            for slot, array in zip(writes, arrays_of(results), strict=True):
                values[slot] = array

    return step


def _releasing(step: Step, slots: list[int]) -> Step:
    def releasing(values: Values) -> None:
        step(values)
        for slot in slots:
            values[slot] = None

    return releasing


def _getter(slots: Sequence[int]) -> Callable[[Values], Sequence[Any]]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))
