"""What holds for every operation on its way to the specification: shapes, types and constants."""

from functools import cached_property
from typing import Any

from nnefkit.conversion.common import expanded, with_explicit_casts
from nnefkit.conversion.converter import Converter, rule
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef import dims
from nnefkit.nnef.dialect import KHRONOS
from nnefkit.nnef.facts import BOOL, FLOAT32, Fact
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Literal, Measure, Operation, Stateful
from nnefkit.nnef.values import Tensor
from nnefkit.registry.tract_core.types import TypedCast, TypedExternal

LACKS = "Khronos's NNEF has no {op}"
Bounds = tuple[int, int]
EXACT = 2**24
"""Up to here a float32 holds every whole number."""


class ToKhronos(Converter):
    target = KHRONOS

    @cached_property
    def bounds(self) -> dict[Tensor, Bounds]:
        """The least and greatest items of those integer tensors that fill less than their type."""
        return {}

    def is_standard(self, op: Operation) -> bool:
        return self.library.registry_of(op.name) is None

    def require_rounds(self, count: int) -> None:
        if count > current_limits().expansion:
            raise past_limit(
                "expansion", f"writing {self.visited.op.name} out takes {count:,} steps"
            )


def _is_foreign_float(fact: Fact) -> bool:
    return fact.dtype.kind == "f" and fact.dtype != FLOAT32


def _is_symbolic(node: Node) -> bool:
    shapes = [tensor.fact.shape for tensor in (*node.inputs, *node.outputs)]
    return bool(node.op.symbols()) or any(dims.concrete(shape) is None for shape in shapes)


@rule("fixed-shapes", Operation)
def fixed_shapes(g: ToKhronos, op: Operation, *operands: Any) -> Any:
    node = g.node
    if isinstance(op, Measure):
        raise g.refusal("an attribute depends on the values of an input")
    if any(tensor.fact.quantization for tensor in node.inputs):
        raise g.refusal("an operand is of a quantized type")
    if not _is_symbolic(node):
        return None
    if g.tolerant and g.is_standard(op) and node.inputs:  # the input has been reported
        return g.keep(op, operands).outputs
    is_fixed = [
        dims.concrete(t.fact.shape) is not None and not t.fact.constant for t in node.inputs
    ]
    if is_fixed and all(is_fixed) and not op.symbols():
        g.fixed([dims.UNKNOWN])  # the symbol in its result is no input's, so --set cannot help
    g.fixed([dim for tensor in (*node.inputs, *node.outputs) for dim in tensor.fact.shape])
    return g.fixed(list(map(dims.symbol, op.symbols())))


@rule("fold", Operation, purpose="Khronos's NNEF cannot compute this constant")
def fold(g: ToKhronos, op: Operation, *operands: Any) -> Any:
    node = g.node
    if not node.inputs and g.is_standard(op) or not all(t.fact.constant for t in node.outputs):
        return None
    is_plain = all(t.fact.dtype in (FLOAT32, BOOL) for t in (*node.inputs, *node.outputs))
    is_valid = is_plain and not node.conversions or g.source.dialect is KHRONOS
    if op.assigns or (g.is_standard(op) or type(op) is TypedCast) and is_valid:
        return None
    if g.source.dialect is KHRONOS and op.implements("expand"):
        return None
    contents = [g.content(tensor) for tensor in node.outputs]
    if any(content is None for content in contents):
        return None
    return [g.constant(content) for content in contents]


@rule("float32", Operation)
def float32_only(g: ToKhronos, op: Operation, *operands: Any) -> None:
    if not g.node.inputs and not op.is_input:  # a constant may yet be cast
        return
    for fact in (tensor.fact for tensor in g.node.outputs):
        if _is_foreign_float(fact) or fact.type_name == "string":
            raise g.refusal(f"it gives {fact}, and there are only float32 scalars")


explicit_casts = rule("mixed-types", Operation, purpose="Khronos's NNEF does not mix types")(
    with_explicit_casts
)


@rule("expand-absent", Operation, purpose=LACKS)
def absent(g: ToKhronos, op: Operation, *operands: Any) -> Any:
    if g.is_standard(op) or isinstance(op, TypedCast | TypedExternal | Literal):
        return None
    if results := expanded(g, op, *operands):
        return results
    if isinstance(op, Stateful):
        raise g.refusal("it carries state from run to run in a way of its own")
    raise g.refusal("no standard operations express it")


FIRST_RULES = [fixed_shapes, fold, float32_only, explicit_casts]
LAST_RULES = [absent]
