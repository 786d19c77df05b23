"""Shapes that fit only for some values of the symbols.

nnefkit checks those in each run, but tract wants them proven when it loads the model.
"""

from collections.abc import Iterator
from typing import Any

from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Operation
from nnefkit.registry.standard.convolution import Conv
from nnefkit.registry.standard.joining import Concat, Stack
from nnefkit.registry.standard.shapes import Reshape, Squeeze


@rule("unproven-shape", Reshape, Squeeze, Concat, Stack, Conv)
def unproven(g: Converter, op: Operation, *operands: Any) -> None:
    for a, b in _assumed_equal(g.node):
        symbols = dims.symbols_in([a, b])
        # An extent that comes from an input's values has other names in tract, or none.
        if a != b and symbols and dims.UNKNOWN not in (a, b) and symbols <= g.input_symbols:
            hint = f"give {min(symbols)} a value with --set {min(symbols)}=N"
            raise g.refusal(f"tract cannot tell that {a} equals {b}; {hint}")


def _assumed_equal(node: Node) -> Iterator[tuple[Dim, Dim]]:
    op, shapes = node.op, [tensor.fact.shape for tensor in node.inputs]
    if isinstance(op, Reshape):
        yield dims.volume(shapes[0]), dims.volume(node.output.fact.shape)
    elif isinstance(op, Squeeze):
        yield from ((shapes[0][axis], 1) for axis in op.axes)
    elif isinstance(op, Concat | Stack):
        free = op.axis if isinstance(op, Concat) else None
        for shape in shapes[1:]:
            pairs = zip(shapes[0], shape, strict=False)
            yield from (pair for axis, pair in enumerate(pairs) if axis != free)
    elif isinstance(op, Conv) and op.groups:
        yield shapes[0][1], shapes[1][1] * op.groups
