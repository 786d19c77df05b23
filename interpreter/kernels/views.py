"""Operations that only look at their operand in another way, with the index worked out once."""

from operator import itemgetter, methodcaller

from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.interpreter.program import shape_of
from nnefkit.nnef import dims
from nnefkit.nnef.operation import Operation
from nnefkit.registry.standard.shapes import Transpose
from nnefkit.registry.standard.slicing import Slice


def reshape(site: Site, op: Operation) -> Kernel:
    view = methodcaller("reshape", shape_of(site.node.output))
    return Kernel(view, site.node.inputs, fresh=bool(site.spare))


def transpose(site: Site, op: Transpose) -> Kernel:
    view = methodcaller("transpose", op.order(site.node.output.fact.rank))
    return Kernel(view, site.node.inputs, fresh=bool(site.spare))


def slice_(site: Site, op: Slice) -> Kernel:
    (input,) = site.node.inputs
    index = [slice(None)] * input.fact.rank
    for axis, (first, count, step) in op.ranges(input.fact.shape).items():
        start, stop = dims.known((first, first + count * step))
        index[axis] = slice(start, stop if stop >= 0 else None, step)
    return Kernel(itemgetter((*index, ...)), [input], fresh=False)
