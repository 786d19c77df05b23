"""Operations that only look at their operand in another way, with the index worked out once."""

from operator import itemgetter, methodcaller

from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.plan import Function, Kernel, PerShape, Site
from nnefkit.nnef import dims
from nnefkit.nnef.operation import Operation
from nnefkit.registry.standard.shapes import Transpose
from nnefkit.registry.standard.slicing import Slice


def reshape(site: Site, op: Operation) -> Kernel:
    output = site.node.output
    shape = [extent if isinstance(extent, int) else -1 for extent in output.fact.shape]
    view: Function | PerShape = methodcaller("reshape", tuple(shape))
    if shape.count(-1) > 1:
        view = PerShape(lambda binding: methodcaller("reshape", binding.shape(output)))
    return Kernel(view, site.node.inputs, fresh=bool(site.spare))


def transpose(site: Site, op: Transpose) -> Kernel:
    view = methodcaller("transpose", op.order(site.node.output.fact.rank))
    return Kernel(view, site.node.inputs, fresh=bool(site.spare))


def slice_(site: Site, op: Slice) -> Kernel:
    (input,) = site.node.inputs

    def view(binding: Binding) -> Function:
        index = [slice(None)] * input.fact.rank
        for axis, (first, count, step) in binding.op(op).ranges(binding.shape(input)).items():
            start, stop = dims.known((first, first + count * step))
            index[axis] = slice(start, stop if stop >= 0 else None, step)
        return itemgetter((*index, ...))

    return Kernel(PerShape(view), [input], fresh=False)
