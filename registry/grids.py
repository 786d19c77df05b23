"""What `graph.quant` does to a graph."""

from collections.abc import Sequence

from nnefkit.grammar.errors import Error
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.library import Quantization
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor


def adapt(op: Operation, facts: Sequence[Fact]) -> Operation:
    raise Error("quantized operands are not supported", "unsupported")


def quantize(builder: Builder, tensor: Tensor, entry: Quantization) -> Tensor:
    raise Error("graph.quant is not supported", "unsupported")


def quantizations(op: Operation) -> Sequence[Quantization | None]:
    return ()


def unwrapped(op: Operation) -> Operation:
    return op
