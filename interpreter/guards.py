"""Tells whether a plan made for symbolic shapes is right for given values of the symbols.

Symbolic inference gives the benefit of the doubt: it takes it that `S` and `min(S, 512)` broadcast.
So each distinct shape rule runs again on numbers. Where one fails or disagrees, the graph gets a
plan for those very shapes, or the error that making one raises.
"""

from collections.abc import Hashable, Iterable, Set

from attrs import evolve

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.binding import Binding
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Array, Fact, shapes_differ
from nnefkit.nnef.graph import Graph, Node, map_operands
from nnefkit.nnef.operation import Literal, Nested
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import Binary, Select
from nnefkit.registry.standard.unary import Unary


class ShapeGuard:
    """The shape rules and assertions of a graph that involve the `given` symbols.

    `lowered` holds the graph's nodes once its compounds are spelt out.
    """

    def __init__(self, graph: Graph, lowered: Iterable[Node], given: Set[str]) -> None:
        self._library, self._assertions = graph.library, graph.assertions
        ruled = [*(node for node in graph.nodes if node.op.implements("infer")), *lowered]
        ruled = [n for n in ruled if not n.op.is_input and not given.isdisjoint(_symbols_of(n))]
        # Copies, since passes change nodes in place.
        self._nodes = list({_signature(n): evolve(n) for n in ruled if _may_fail(n)}.values())
        shapes = {tensor.fact.shape for n in ruled for tensor in (*n.inputs, *n.outputs)}
        self._extents = {dim for shape in shapes for dim in shape if not isinstance(dim, int)}

    def __call__(self, binding: Binding) -> bool:
        if 0 in map(binding.dim, self._extents):  # fused operations take no empty tensors
            return False
        builder, bound = Builder(self._library), dict[Tensor, Tensor]()

        def concrete(tensor: Tensor) -> Tensor:
            if tensor not in bound:
                bound[tensor] = Tensor("", _bound(tensor.fact, binding))
            return bound[tensor]

        try:
            for assertion in self._assertions:
                assertion.bound(binding.symbols)
            for node in self._nodes:
                operands = map_operands(concrete, node.operands)
                op = binding.op(node.op)
                if isinstance(op, Nested):  # its shape rule reads only the body's interface
                    inputs, outputs = (
                        tuple(map(concrete, t)) for t in (op.body.inputs, op.body.outputs)
                    )
                    op = op.with_body(evolve(op.body, inputs=inputs, outputs=outputs, nodes=[]))
                results = builder.add(op, operands, node.conversions).outputs
                for assumed, actual in zip(node.outputs, results, strict=True):
                    if not _agree(concrete(assumed).fact, actual.fact):
                        return False
        except Error:
            return False
        return True


def _symbols_of(node: Node) -> set[str]:
    found = node.op.symbols()
    for tensor in (*node.inputs, *node.outputs):
        found |= dims.symbols_in(tensor.fact.shape)
        if _holds_dims(tensor.fact.value):
            found |= Literal(tensor.fact).symbols()
    return found


def _may_fail(node: Node) -> bool:
    """False where the shapes fit whatever the symbols are."""
    op = node.op
    if op.symbols() or len(node.outputs) != 1 or node.output.fact.value is not None:
        return True
    result, shapes = node.output.fact.shape, [tensor.fact.shape for tensor in node.inputs]
    if op.keeps_order:
        return [dim for dim in shapes[0] if dim != 1] != [dim for dim in result if dim != 1]
    pairs = (pair for shape in shapes for pair in zip(shape, result, strict=False))
    return not isinstance(op, Unary | Binary | Select) or any(a not in (1, b) for a, b in pairs)


def _holds_dims(value: Array | None) -> bool:
    return value is not None and value.dtype == object


def _signature(node: Node) -> Hashable:
    """Equal for nodes whose shape rules see the same."""
    facts = [tensor.fact for tensor in (*node.inputs, *node.outputs)]
    values = [f.value is not None and f.dtype.kind != "f" and (*f.value.flat,) for f in facts]
    scalars = [f.value.item() for f in facts if f.value is not None and f.value.size == 1]
    try:
        hash(node.op)
    except TypeError:  # a custom operation may hold lists
        return node
    return node.op, *facts, *values, *scalars


def _bound(fact: Fact, binding: Binding) -> Fact:
    if _holds_dims(fact.value):
        return Literal(fact).bound(binding.symbols).fact
    shape = tuple(map(binding.dim, fact.shape))
    return Fact(fact.dtype, shape, fact.quantization, fact.tdim, fact.constant, fact.value)


def _agree(assumed: Fact, actual: Fact) -> bool:
    if shapes_differ(assumed.shape, actual.shape):
        return False
    a, b = assumed.value, actual.value
    return a is None or b is None or a.dtype.kind == "f" or a.tolist() == b.tolist()
