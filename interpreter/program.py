"""A lowered graph on its way to becoming a plan: constants folded, and open to rewriting."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from typing import Any

from nnefkit.interpreter.binding import NO_SYMBOLS, Guard
from nnefkit.nnef import dims, patterns
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Array, DType, Fact
from nnefkit.nnef.graph import Node, Operand, Origin, map_operands
from nnefkit.nnef.operation import Literal, Operation
from nnefkit.nnef.values import Tensor

Rule = Callable[["Program", Node], Node | Tensor | None]
"""Gives the node that takes another's place, or the tensor that its only result equals."""
Rules = Mapping[str, Sequence[Rule]]
"""By the name of the operation at which they start; under `ANY`, for all others."""
ANY = "*"
inner = partial(patterns.op, one_reader=True)
"""The pattern of a step that a fusion absorbs."""
FEWEST_ITEMS = 4096
"""Below this, a kernel's time is that of its calls, so it makes as few as it can."""


def may_be_large(shape: Iterable[Dim]) -> bool:
    count = dims.known_volume(shape)
    return count is None or count >= FEWEST_ITEMS


class Program:
    """A graph that is rewritten in place.

    `updates` maps each variable to the tensor that it holds at the next run. The inputs' shapes
    tell the `given` symbols, so rules and kernels work with those as they do with numbers.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        updates: dict[Tensor, Tensor],
        evaluate: Callable[[Node, tuple[Any, ...]], Sequence[Array]],
        given: Set[str],
    ) -> None:
        self.inputs, self.outputs, self.updates = list(inputs), list(outputs), updates
        self.nodes: list[Node] = []
        self.constants: dict[Tensor, Array] = {}
        self.initial: dict[Tensor, Array] = {}
        """What the variables in `updates` hold at the first run."""
        self.given = given
        self.guards: list[Guard] = []
        self.dynamic: set[Node] = set()
        """Nodes with an extent or attribute that is known only once the run is under way."""
        self.unoptimizable: set[Node] = set()
        """Nodes that are dynamic or touch an empty tensor. No rule or fast kernel sees them."""
        self.producers: dict[Tensor, Node] = {}
        self.uses = Counter([*outputs, *updates, *updates.values()])
        self._evaluate = evaluate
        self._origin = Origin()

    def extend(self, nodes: Sequence[Node]) -> None:
        """Add nodes, running at once those that read only constants."""
        self.uses.update([tensor for node in nodes for tensor in node.inputs])
        for node in nodes:
            self._place(node)
        self._drop_unneeded()

    def rewrite(self, rules: Rules) -> None:
        """One pass. A rule sees the nodes before its own as they were rewritten."""
        old, self.nodes = self.nodes, []
        equals: dict[Tensor, Tensor] = {}
        for node in old:
            if equals:
                node.operands = map_operands(lambda t: equals.get(t, t), node.operands)
            self._origin = node.origin
            while node not in self.unoptimizable and (new := self._first_result(rules, node)):
                if isinstance(new, Tensor):
                    equals[node.output] = new
                    self.uses[new] += self.uses.pop(node.output)
                    self._release(node.inputs)
                    break
                self.uses.update(new.inputs)
                self._release(node.inputs)
                self.producers.update(dict.fromkeys(new.outputs, node := new))
            else:
                self.nodes.append(node)
        self.outputs = [equals.get(tensor, tensor) for tensor in self.outputs]
        self._drop_unneeded()

    # What rules build with

    def constant(self, array: Array) -> Tensor:
        tensor = Tensor("", Fact(array.dtype, array.shape))
        self.constants[tensor] = array
        return tensor

    def apply(
        self, op: Operation, shape: Iterable[Dim], *operands: Any, dtype: DType | None = None
    ) -> Tensor:
        """Add a node before the one being rewritten. Its type defaults to the first operand's."""
        result = Tensor("", Fact(dtype or operands[0].fact.dtype, tuple(shape)))
        node = Node(op, operands, (result,), self._origin)
        self.uses.update(node.inputs)
        self._place(node)
        return result

    def replacing(self, node: Node, op: Operation, *operands: Operand) -> Node:
        return Node(op, operands, node.outputs, node.origin)

    # What rules look with

    def scalar(self, tensor: Tensor) -> float | None:
        """The value of a constant with one item."""
        value = self.constants.get(tensor)
        return float(value.item()) if value is not None and value.size == 1 else None

    def assumes(self, guard: Guard, *tensors: Tensor) -> bool:
        """A condition on the tensors' shapes. If they are symbolic, each binding has to meet it."""
        if all(dims.concrete(tensor.fact.shape) is not None for tensor in tensors):
            return guard(NO_SYMBOLS)
        self.guards.append(guard)
        return True

    def has_one_reader(self, tensor: Tensor) -> bool:
        """False too where the producer is one that no rule may touch."""
        return self.uses[tensor] == 1 and self.producers.get(tensor) not in self.unoptimizable

    def _first_result(self, rules: Rules, node: Node) -> Node | Tensor | None:
        for rule in rules.get(node.op.name) or rules.get(ANY, ()):
            if new := rule(self, node):
                return new
        return None

    def _place(self, node: Node) -> None:
        op, constants = node.op, self.constants
        extents = {dim for t in (*node.inputs, *node.outputs) for dim in t.fact.shape}
        if 0 in extents:
            self.unoptimizable.add(node)
        symbols = dims.symbols_in(extents) | (set() if op.runs_unbound else op.symbols())
        value = node.output.fact.value if node.operands and len(node.outputs) == 1 else None
        if dims.UNKNOWN in extents or not symbols <= self.given:
            self.dynamic.add(node)
            self.unoptimizable.add(node)
        elif value is not None and (op.implements("fold") or self._is_told(node, value)):
            self._release(node.inputs)
            if value.dtype != object:
                constants[node.output] = value
                return
            node = Node(Literal(node.output.fact), (), node.outputs, node.origin)
        elif (
            op.is_pure and not (op.assigns or symbols) and all(t in constants for t in node.inputs)
        ):
            values = self._evaluate(node, map_operands(constants.__getitem__, node.operands))
            for tensor, value in zip(node.outputs, values, strict=True):
                (self.initial if tensor in self.updates else constants)[tensor] = value
            self._release(node.inputs)
            return
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))

    def _is_told(self, node: Node, value: Array) -> bool:
        """Whether inference found the content of a result, though its operands hold symbols."""
        operands = (tensor.fact.value for tensor in node.inputs)
        return value.dtype != object and any(v is not None and v.dtype == object for v in operands)

    def _release(self, tensors: Iterable[Tensor]) -> None:
        pending = list(tensors)
        while pending:
            tensor = pending.pop()
            self.uses[tensor] -= 1
            if not self.uses[tensor]:
                self.constants.pop(tensor, None)
                node = self.producers.get(tensor)
                if node and not self._is_needed(node):
                    pending += node.inputs

    def _drop_unneeded(self) -> None:
        self.nodes = [node for node in self.nodes if self._is_needed(node)]

    def _is_needed(self, node: Node) -> bool:
        return not node.outputs or any(map(self.uses.get, node.outputs))
