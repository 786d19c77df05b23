"""A program as a flat list of calls."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from attrs import define

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.program import Program
from nnefkit.interpreter.reference import RunGraph, State, advance, arrays_of, located, run_dynamic
from nnefkit.nnef import dims
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Node, flat, map_operands
from nnefkit.nnef.operation import Measure, Operation, Stateful
from nnefkit.nnef.values import Tensor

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
class Kernel:
    """A function from the arrays of `inputs` to a node's only result.

    A `fresh` result shares its memory with nothing but the spare operands.
    """

    function: Callable[..., Array]
    inputs: Sequence[Tensor]
    fresh: bool = True


class Plan:
    """The steps of a run. It holds nothing that a run changes, so threads may share it.

    `keys` says where each stateful node keeps its carry, by its results.
    """

    def __init__(
        self,
        program: Program,
        keys: Mapping[tuple[Tensor, ...], int],
        bodies: Mapping[Node, RunGraph],
        fast_kernel: Callable[[Site], Kernel | None] = lambda site: None,
    ) -> None:
        self.nodes = program.nodes
        self.steps: list[Step] = []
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
            try:
                kernel = None if node in program.unoptimizable else fast_kernel(site)
            except (Error, MemoryError) as error:
                raise located(node, error) from None
            if kernel and kernel.fresh:
                owned[node.output] = index
            else:  # its result, or its carry, may be a view of an operand
                for tensor in inputs:
                    owned.pop(tensor, None)
            reads = map_operands(slots.of, kernel.inputs if kernel else node.operands)
            writes = [slots.take(tensor) for tensor in node.outputs]
            if kernel:
                step = _call(kernel.function, reads, writes[0])
            else:
                key, body = keys.get(node.outputs, -1), bodies.get(node)
                step = _reference_step(node, node in program.dynamic, reads, writes, key, body)
            released = slots.give_back([*spent, *(t for t in node.outputs if not remaining[t])])
            self.steps.append(_releasing(step, released) if released else step)
        self._outputs = _getter([slots.of(tensor) for tensor in program.outputs])
        self._updates = [(t.name, slots.of(new)) for t, new in program.updates.items()]
        self._template = slots.template
        self._learns_symbols = bool(program.dynamic) or any(not n.outputs for n in self.nodes)

    def run(
        self, inputs: Sequence[Array], state: State, watch: Watch | None = None
    ) -> Sequence[Array]:
        """The outputs, which may share memory with inputs, constants and state."""
        values = self._template.copy()
        values[_STATE] = state
        values[self._inputs] = inputs
        if self._learns_symbols:
            values[_SYMBOLS] = {}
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


def _call(function: Callable[..., Array], reads: Sequence[int], write: int) -> Step:
    a, b = (*reads, 0, 0)[:2]

    def unary(values: Values) -> None:
        values[write] = function(values[a])

    def binary(values: Values) -> None:
        values[write] = function(values[a], values[b])

    def general(values: Values) -> None:
        values[write] = function(*[values[slot] for slot in reads])

    return {1: unary, 2: binary}.get(len(reads), general)


def _reference_step(
    node: Node, late: bool, reads: Sequence[Any], writes: list[int], key: int, body: RunGraph | None
) -> Step:
    op = node.op
    if flat(reads) == list(reads):
        operands_in = _getter(reads)
    else:
        operands_in = lambda values: map_operands(values.__getitem__, reads)  # noqa: E731

    def plain(values: Values) -> Any:
        return op.run(*operands_in(values))

    def stateful(values: Values) -> Any:
        return advance(op, operands_in(values), values[_STATE], key, body)  # type: ignore[arg-type]

    def with_symbols(values: Values) -> Any:
        def run(bound: Operation, operands: Sequence[Any]) -> Any:
            if isinstance(bound, Stateful):
                return advance(bound, operands, values[_STATE], key, body)
            return bound.run(*operands)

        return run_dynamic(node, operands_in(values), values[_SYMBOLS], run)

    if late or isinstance(op, Measure):
        results_of = with_symbols
    else:
        results_of = stateful if isinstance(op, Stateful) else plain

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
