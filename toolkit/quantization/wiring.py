"""Follows tensors through a graph and its scan bodies: from weights to their readers, and back."""

from collections.abc import Callable, Iterator

import numpy as np
from attrs import frozen

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.constants import constant_value
from nnefkit.nnef import dims
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.files import label_path
from nnefkit.nnef.graph import Graph, Node, Origin, ancestors
from nnefkit.nnef.operation import Literal
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.shapes import Transpose
from nnefkit.registry.standard.sources import Copy, Variable
from nnefkit.registry.tract_core.scan import Full, Scan

Reader = tuple[Node | None, Tensor]
"""A node and the operand that it reads. None stands for an output of the graph or of a body."""


@frozen
class Source:
    """A constant operand as `root`, rearranged by `steps`: reshapes and transposes, in order."""

    root: Tensor
    steps: tuple[Node, ...]

    def as_operand(self, items: Array) -> Array:
        for step in self.steps:
            if isinstance(step.op, Transpose):
                items = step.op.run(items)
            else:
                items = items.reshape(dims.known(step.output.fact.shape))
        return items

    def as_root(self, items: Array) -> Array:
        for step in reversed(self.steps):
            if isinstance(step.op, Transpose):
                order = (*step.op.axes, *range(len(step.op.axes), items.ndim))
                items = items.transpose(np.argsort(order))
            else:
                items = items.reshape(dims.known(step.inputs[0].fact.shape))
        return items


def rearranges(node: Node) -> bool:
    """Whether the result holds each item of the operand once."""
    is_fixed = all(dims.concrete(tensor.fact.shape) is not None for tensor in node.outputs)
    return is_fixed and (node.op.is_reshape or isinstance(node.op, Transpose | Copy))


def is_constant(node: Node) -> bool:
    return bool(node.outputs) and all(tensor.fact.constant for tensor in node.outputs)


class Wiring:
    """The producers and readers of all tensors in a model's own text, scan bodies included."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, graph.own_nodes()
        self.scans = [node for node in self.nodes if isinstance(node.op, Scan)]
        self.producers = dict(graph.producers)
        self.consumers = dict(graph.consumers)
        self.outputs = set(graph.outputs)
        self.outer: dict[Tensor, Tensor] = {}
        """For each parameter of a scan body, the scan's operand."""
        self.scan_of: dict[Node, Node] = {}
        self._whole: dict[Tensor, Tensor] = {}
        for node in self.scans:
            assert isinstance(node.op, Scan)
            body = node.op.body
            self.producers |= body.producers
            self.consumers |= body.consumers
            self.outputs |= set(body.outputs)
            self.scan_of |= dict.fromkeys(body.nodes, node)
            for parameter, operand, port in zip(
                body.inputs, node.inputs, node.op.ports, strict=True
            ):
                self.outer[parameter] = operand
                if isinstance(port, Full):
                    self._whole[parameter] = operand
                    self.producers[parameter] = Node(Copy(), (operand,), (parameter,), Origin())
        self._assigned = {node.inputs[0] for node in self.nodes if node.op.assigns}
        self._by_path: dict[str, list[Tensor]] = {}
        for node in self.nodes:
            if isinstance(node.op, Variable):
                self._by_path.setdefault(label_path(node.op.label).lower(), []).append(node.output)

    def source(self, tensor: Tensor, through: Callable[[Node], bool] = rearranges) -> Source:
        """Of several variables with one label, the first is the root."""
        steps = []
        while (node := self.producers.get(tensor)) and through(node):
            steps.append(node)
            tensor = node.inputs[0]
        return Source(self.aliases(tensor)[0], tuple(reversed(steps)))

    def aliases(self, tensor: Tensor) -> list[Tensor]:
        """The tensors that read the same file, this one included."""
        op = self.variable(tensor)
        return self._by_path[label_path(op.label).lower()] if op else [tensor]

    def variable(self, tensor: Tensor) -> Variable | None:
        node = self.producers.get(tensor)
        return node.op if node and isinstance(node.op, Variable) else None

    def readers(
        self, root: Tensor, through: Callable[[Node], bool] = rearranges
    ) -> Iterator[Reader]:
        """What reads a tensor in the end, past the scans' ports and the nodes to look `through`."""
        pending = list(self.aliases(root))
        while pending:
            tensor = pending.pop()
            if tensor in self.outputs:
                yield None, tensor
            for node in dict.fromkeys(self.consumers[tensor]):
                if isinstance(node.op, Scan):
                    ports = [p for p in node.op.body.inputs if self.outer[p] is tensor]
                    pending += [port for port in ports if port in self._whole]
                    yield from ((node, tensor) for port in ports if port not in self._whole)
                elif through(node) and node.inputs[0] is tensor:
                    pending += node.outputs
                else:
                    yield node, tensor

    def is_weight(self, root: Tensor) -> bool:
        """Whether a tensor holds float32 constants that a file could hold in its place.

        One that is computed must not outgrow what it is computed from, as a mask would.
        """
        fact, size = root.fact, dims.known_volume(root.fact.shape)
        if not (fact.constant and fact.dtype == FLOAT32 and size) or root not in self.producers:
            return False
        if fact.quantization or root in self._assigned or self.is_in_blocks(root):
            return False
        leaves = [node for node in ancestors(root, self.producers.get) if not node.inputs]
        if not all(isinstance(node.op, Variable | Literal) for node in leaves):
            return False
        if any(node.output in self._assigned for node in leaves):
            return False
        return size <= sum(dims.known_volume(node.output.fact.shape) or 0 for node in leaves)

    def is_in_blocks(self, tensor: Tensor) -> bool:
        op = self.variable(self.source(tensor).root)
        return bool(op and op.weight and op.weight.block_format)

    def value(self, tensor: Tensor) -> Array | None:
        """The items of a constant; None if a run must tell them."""
        source = self.source(tensor)
        if (op := self.variable(source.root)) and source.root not in self._assigned:
            try:
                return source.as_operand(op.run())
            except Error as error:
                raise self.producers[source.root].origin.locate(error) from None
        return constant_value(tensor, self.producers, self.graph.library)

    def outermost(self, node: Node) -> Node:
        while node in self.scan_of:
            node = self.scan_of[node]
        return node
