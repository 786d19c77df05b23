"""Plans with static memory, for programs whose tensors are so small that calls take the time.

Every tensor has its array before the first run. A view then costs nothing, and any other step is
a few numpy calls whose arguments are already in place.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from math import prod

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.kernels import fast_kernel
from nnefkit.interpreter.plan import Site, Watch
from nnefkit.interpreter.program import FEWEST_ITEMS, Program
from nnefkit.interpreter.reference import Advance, Keys, State, located
from nnefkit.interpreter.static.operations import record
from nnefkit.interpreter.static.workspace import Workspace, owner_of
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Node, as_results, map_operands

_MOST_ITEMS = 1 << 20


def suits(program: Program, binding: Binding) -> bool:
    if program.unoptimizable or program.updates or not all(n.outputs for n in program.nodes):
        return False
    tensors = [tensor for tensor in program.inputs if program.uses[tensor]]
    tensors += [tensor for node in program.nodes for tensor in node.outputs]
    if any(tensor.fact.dtype.kind == "U" for tensor in tensors):  # an item may have any length
        return False
    items = sum(prod(binding.shape(tensor)) for tensor in tensors)
    return items <= min(_MOST_ITEMS, FEWEST_ITEMS * len(tensors))


class StaticPlan:
    """A plan whose runs each borrow a workspace, so threads may share it."""

    def __init__(
        self,
        program: Program,
        keys: Keys,
        advances: Mapping[Node, Callable[[Binding], Advance]],
        binding: Binding,
    ) -> None:
        self.nodes = program.nodes
        self._program, self._keys, self._advances, self._binding = program, keys, advances, binding
        self._idle = [self._workspace()]

    def run(
        self, inputs: Sequence[Array], state: State, watch: Watch | None = None
    ) -> Sequence[Array]:
        space = self.borrow(state)
        for target, array in zip(space.inputs, inputs, strict=True):
            if target is not None:
                target[...] = array
        self.execute(space, watch)
        outputs = [array.copy() for array in space.outputs]
        self.give_back(space)
        return outputs

    def borrow(self, state: State) -> Workspace:
        try:
            space = self._idle.pop()
        except IndexError:
            space = self._workspace()
        space.state = state
        return space

    def give_back(self, space: Workspace) -> None:
        space.state = {}
        self._idle.append(space)

    def execute(self, space: Workspace, watch: Watch | None = None) -> None:
        """From the workspace's inputs to its outputs."""
        try:
            if watch is None:
                for call in space.calls:
                    call()
                return
            for node, start, end in zip(self.nodes, [0, *space.ends], space.ends, strict=False):
                for call in space.calls[start:end]:
                    call()
                watch(node)
        except (Error, MemoryError) as error:
            node = self.nodes[bisect_right(space.ends, space.calls.index(call))]
            raise located(node, error) from None

    def _workspace(self) -> Workspace:
        program = self._program
        space = Workspace(program.constants, self._keys, self._binding)
        space.inputs = [space.allocate(t) if program.uses[t] else None for t in program.inputs]
        for node in self.nodes:
            try:
                if not record(space, node):
                    self._record_kernel(space, node)
            except (Error, MemoryError) as error:
                raise located(node, error) from None
            space.ends.append(len(space.calls))
        owners = {id(owner_of(input)) for input in space.inputs if input is not None}
        for array in map(space.array, program.outputs):
            # A loop overwrites its inputs with its outputs, one after another.
            is_input = id(owner_of(array)) in owners
            space.outputs.append(space.copied(array) if is_input else array)
        return space

    def _record_kernel(self, space: Workspace, node: Node) -> None:
        """Any other node runs as in other plans, and its results are copied into place."""
        op, operands = self._binding.op(node.op), map_operands(space.array, node.operands)
        run: Callable[..., object] = op.run
        if node in self._advances:
            advance = self._advances[node](self._binding)
            run = lambda *_: advance(op, map_operands(space.snapshot, node.operands), space.state)  # noqa: E731
        elif kernel := fast_kernel(Site(node, space.constants, ())):
            run, operands = kernel.bound(self._binding), tuple(map(space.array, kernel.inputs))
        targets = [space.allocate(tensor) for tensor in node.outputs]

        def call() -> None:
            for target, result in zip(targets, as_results(run(*operands)), strict=True):
                target[...] = result

        space.calls.append(call)
