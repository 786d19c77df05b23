"""Walks a graph, and has a rule translate each node that has to do with time."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from attrs import evolve

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.streaming.timeline import Final, Flow, Indivisible, Refusal, Timeline
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Graph, Node, as_results, map_operands, needed_nodes
from nnefkit.nnef.operation import Literal, Nested, Operation
from nnefkit.nnef.rewriting.copier import Copier
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit

Result = Flow | Tensor | Refusal
"""What stands for a tensor of the source. A refusal counts only once the tensor is needed."""
Rule = Callable[["Pulser", Node], Any]
"""Given a node of the source, builds a `Result` for each of its outputs."""


class Pulser(Copier):
    """The builder that rules work with. `rule_for` gives a node's rule, or refuses the node."""

    def __init__(
        self,
        source: Graph,
        time: Timeline,
        rule_for: Callable[["Pulser", Node], Rule],
        inputs: Sequence[Fact] | None = None,
    ) -> None:
        super().__init__(source, inputs=inputs)
        self.time, self.rule_for = time, rule_for
        self.flows: dict[Tensor, Flow] = {}
        self.withheld: dict[Tensor, Refusal] = {}
        self.producers: dict[Tensor, Node] = {}
        """Those of the source's tensors, and of the expansions that stand in for its nodes."""
        self.shared: dict[Hashable, dict[Hashable, Tensor]] = {}
        """What rules have built, under keys of their own, for later nodes to use again."""
        self.shortest = 1
        """The least value of the symbol for which the pulsed graph is right."""

    def translate(self) -> None:
        """Carry over all that the source's outputs need."""
        wanted = [*self.source.inputs, *self.source.outputs]
        for node in needed_nodes(self.source.nodes, wanted):
            try:
                self.carry(node)
            except Refusal as refusal:
                message = f"{node.op.name} cannot stream: {refusal}"
                raise node.origin.locate(Error(message, "streaming")) from None
            except Indivisible as indivisible:
                indivisible.node = node
                raise

    def carry(self, node: Node) -> None:
        self.producers.update(dict.fromkeys(node.outputs, node))
        if node.op.assigns:
            raise Refusal("it would change its variable at every pulse, not once for the sequence")
        if not self._involves_time(node) and (node.op.is_pure or not node.outputs):
            self.visit(node, lambda: self.applied(node, node.op))
        elif node.outputs and all(tensor.fact.value is not None for tensor in node.outputs):
            for tensor in node.outputs:  # arithmetic on shapes, which `static` can spell out
                self.withheld[tensor] = Refusal("it computes with the length of the stream")
        else:
            self._apply_rule(node)

    def flow(self, tensor: Tensor) -> Flow:
        if tensor not in self.flows:
            raise self.withheld.get(tensor, Refusal("only its first operand can have a time axis"))
        return self.flows[tensor]

    def static(self, tensor: Tensor) -> Tensor:
        """The counterpart of a tensor that is the same at every run."""
        if tensor in self.flows:
            raise Refusal(f"its operand '{tensor.name}' cannot have a time axis")
        if tensor not in self.withheld:
            return self.copies[tensor]
        literal = Literal(tensor.fact)
        if tensor.fact.value is None or self.time.symbol in literal.symbols():
            raise self.withheld[tensor]
        return self.apply(literal)

    def counterpart(self, tensor: Tensor) -> Tensor:
        return self.flows[tensor].tensor if tensor in self.flows else self.static(tensor)

    def converted(
        self, node: Node, stand_in: Callable[[Tensor], Tensor] = lambda tensor: tensor
    ) -> tuple[Any, ...]:
        """A node's operands, or their stand-ins, in the types in which it computes."""
        types = iter(node.conversions or [tensor.fact for tensor in node.inputs])
        return map_operands(
            lambda t: emit.cast(self, stand_in(t), next(types).dtype), node.operands
        )

    def applied(
        self, node: Node, op: Operation, given: Mapping[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, ...]:
        """An operation on a node's operands: those `given`, and the others, which are static."""
        if self.time.symbol in op.symbols():
            raise Refusal("an argument depends on the length of the stream")
        pulses = given or {}

        def stand_in(tensor: Tensor) -> Tensor:
            return pulses.get(tensor) or self.static(tensor)

        # A constant takes the other operand's type by itself, but its pulses are no constants.
        if node.conversions and any(tensor.fact.constant for tensor in pulses):
            return self.add(op, self.converted(node, stand_in)).outputs
        return self.add(op, map_operands(stand_in, node.operands), node.conversions).outputs

    def extent(self, frames: int) -> Dim:
        """What a run sees of a flow that has so many frames in a pulse."""
        return self.time.pulses * frames

    def need_length(self, flow: Flow, least: int) -> None:
        """Note that what was built is right only if the sequence has so many frames."""
        self.shortest = max(self.shortest, self.time.reaching(flow.length, least))

    def expanded(self, build: Callable[[], Any]) -> list[Result]:
        """Translate what `build` makes of the source's tensors, in place of a node."""
        first = len(self.nodes)
        results = as_results(build())
        expansion = self.nodes[first:]
        del self.nodes[first:]
        for inner in needed_nodes(expansion, results):
            self.carry(inner)
        return [self.flows.get(t) or self.withheld.get(t) or self.copies[t] for t in results]

    def _apply_rule(self, node: Node) -> None:
        rule, results = self.rule_for(self, node), list[Result]()

        def build() -> list[Tensor]:
            results.extend(as_results(rule(self, node)))
            return [self._stand_in(old, r) for old, r in zip(node.outputs, results, strict=True)]

        self.visit(node, build)
        for old, result in zip(node.outputs, results, strict=True):
            if isinstance(result, Final):
                self.withheld[old] = Final(old.name, self.copies.pop(old), result.sequences)
            elif isinstance(result, Refusal):
                self.withheld[old] = result
                del self.copies[old]
            elif isinstance(result, Flow):
                self.flows[old] = self._checked(old.fact, result.holding(self.copies[old]))

    def _stand_in(self, old: Tensor, result: Result) -> Tensor:
        if isinstance(result, Flow | Final):
            return result.tensor
        return self.tensor(0.0) if isinstance(result, Refusal) else result

    def _checked(self, whole: Fact, flow: Flow) -> Flow:
        """The flow with the axis and length that the shape rule gave, if the two agree."""
        axis = self.time.axis_of(whole)
        length = whole.shape[axis]
        if self.time.frames_in(length) != flow.frames:
            raise Refusal(f"the length of its result, {length}, does not keep pace with its input")
        if flow.tensor.fact.shape[axis] != self.extent(flow.frames):
            raise Refusal(f"a pulse of it would be {flow.tensor.fact}, which does not fit {whole}")
        return evolve(flow, axis=axis, length=length)

    def _involves_time(self, node: Node) -> bool:
        symbol, op = self.time.symbol, node.op
        if isinstance(op, Nested) and any(symbol in n.op.symbols() for n in op.body.all_nodes()):
            return True
        return (
            symbol in op.symbols()
            or any(tensor in self.flows or tensor in self.withheld for tensor in node.inputs)
            or any(self.time.is_in(tensor.fact.shape) for tensor in node.outputs)
        )
