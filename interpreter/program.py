"""A lowered graph on its way to becoming a plan: constants folded, and open to rewriting."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from nnefkit.nnef import patterns
from nnefkit.nnef.dims import Symbolic
from nnefkit.nnef.facts import Array, DType, Fact
from nnefkit.nnef.graph import Node, Operand, Origin, map_operands
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor

Rule = Callable[["Program", Node], Node | Tensor | None]
"""Gives the node that takes another's place, or the tensor that its only result equals."""
Rules = Mapping[str, Sequence[Rule]]
"""By the name of the operation at which they start; under `ANY`, for all others."""
ANY = "*"
inner = partial(patterns.op, one_reader=True)
"""The pattern of a step that a fusion absorbs."""


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    """The shape of an operand or result of a node whose shapes are known."""
    return tensor.fact.shape  # type: ignore[return-value]


class Program:
    """A graph that is rewritten in place.

    `updates` maps each variable to the tensor that it holds at the next run."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        updates: dict[Tensor, Tensor],
        evaluate: Callable[[Node, tuple[Any, ...]], Sequence[Array]],
    ) -> None:
        self.inputs, self.outputs, self.updates = list(inputs), list(outputs), updates
        self.nodes: list[Node] = []
        self.constants: dict[Tensor, Array] = {}
        self.initial: dict[Tensor, Array] = {}
        """What the variables in `updates` hold at the first run."""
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
        self, op: Operation, shape: Iterable[int], *operands: Any, dtype: DType | None = None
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
        if Symbolic in map(type, extents) or op.symbols() and not op.runs_unbound:
            self.dynamic.add(node)
            self.unoptimizable.add(node)
        elif node.operands and op.implements("fold") and node.output.fact.value is not None:
            constants[node.output] = node.output.fact.value
            self._release(node.inputs)
            return
        elif op.is_pure and not op.assigns and all(t in constants for t in node.inputs):
            values = self._evaluate(node, map_operands(constants.__getitem__, node.operands))
            for tensor, value in zip(node.outputs, values, strict=True):
                (self.initial if tensor in self.updates else constants)[tensor] = value
            self._release(node.inputs)
            return
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))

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
