"""Element-wise operations as one call of a ufunc, in place where an operand is spare."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from nnefkit.interpreter.kernels.memory import empty, empty_like, layout_of
from nnefkit.interpreter.plan import Kernel, Site
from nnefkit.interpreter.program import FEWEST_ITEMS, may_be_large
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import DIV, MAX, MIN, Binary
from nnefkit.registry.standard.unary import Unary

Scaling = tuple[np.ufunc, float]
"""`np.multiply` or `np.divide` with a number. A product with the reciprocal would round twice."""
_ROW = 2048


def unary(site: Site, op: Unary) -> Kernel | None:
    ufunc, shape = op.kernel, site.node.output.fact.shape
    if not isinstance(ufunc, np.ufunc) or not shape or site.node.output.fact.dtype.kind != "f":
        return None
    if not may_be_large(shape):
        return Kernel(ufunc, site.node.inputs)
    target = target_for(site)
    return Kernel(lambda x: ufunc(x, out=target(x)), site.node.inputs)


def ufunc_of(node: Node, constants: Mapping[Tensor, Array]) -> np.ufunc | None:
    """For a `Binary` that gives floats."""
    op, second = node.op, constants.get(node.inputs[1])
    if not isinstance(op, Binary) or node.output.fact.dtype.kind != "f":
        return None
    if (op is MIN or op is MAX) and second is not None and not np.isnan(second).any():
        return np.fmin if op is MIN else np.fmax
    return np.divide if op is DIV else op.kernel if isinstance(op.kernel, np.ufunc) else None


def binary(site: Site, op: Binary) -> Kernel | None:
    (x, y), shape = site.node.inputs, site.node.output.fact.shape
    ufunc = ufunc_of(site.node, site.constants)
    if ufunc is None or not shape:
        return None
    if (op is MIN or op is MAX) and site.constants[y].size == 1 and x.fact.shape == shape:
        return _bound(site, ufunc, site.constants[y].item())
    function = _with_target(site, ufunc) if may_be_large(shape) else ufunc
    left, right = (_alignment(tensor, len(shape)) for tensor in (x, y))
    if y in site.constants:
        b = site.constants[y][right or ...]
        return Kernel((lambda a: function(a[left], b)) if left else lambda a: function(a, b), [x])
    if x in site.constants:
        a = site.constants[x][left or ...]
        return Kernel((lambda b: function(a, b[right])) if right else lambda b: function(a, b), [y])
    if left or right:
        return Kernel(lambda a, b: function(a[left or ...], b[right or ...]), [x, y])
    return Kernel(function, [x, y])


def relu(site: Site, op: Operation) -> Kernel | None:
    fact = site.node.output.fact
    return _bound(site, np.fmax, 0.0) if fact.dtype.kind == "f" and fact.rank else None


def target_for(site: Site) -> Callable[[Array], Array]:
    """Gives the array for the result of a node that has the shape of its first operand."""
    return (lambda x: x) if site.node.inputs[0] in site.spare else empty_like


def _apply_bound(ufunc: np.ufunc, x: Array, bound: float, out: Array) -> None:
    """`fmin` or `fmax` with a number. numpy vectorises them only between two arrays."""
    if not (x.flags.c_contiguous and out.flags.c_contiguous) or x.dtype != FLOAT32:
        ufunc(x, bound, out=out)
        return
    x, out, row = x.reshape(-1), out.reshape(-1), _row_of(bound, repr(bound))
    whole = len(x) - len(x) % _ROW
    ufunc(x[:whole].reshape(-1, _ROW), row, out=out[:whole].reshape(-1, _ROW))
    if whole < len(x):
        ufunc(x[whole:], row[: len(x) - whole], out=out[whole:])


@lru_cache(64)
def _row_of(value: float, spelling: str) -> Array:
    """The spelling tells 0.0 from -0.0."""
    return np.full(_ROW, value, FLOAT32)


def _bound(site: Site, ufunc: np.ufunc, bound: float) -> Kernel:
    x, target = site.node.inputs[0], target_for(site)
    scalar = np.array(bound, x.fact.dtype)

    def bounded(x: Array) -> Any:
        if x.size < FEWEST_ITEMS:
            return ufunc(x, scalar)
        out, order = target(x), layout_of(x.strides).order
        _apply_bound(ufunc, x.transpose(order), bound, out.transpose(order))
        return out

    return Kernel(bounded, [x])


def _with_target(site: Site, ufunc: np.ufunc) -> Callable[[Array, Array], Any]:
    x, y = site.node.inputs
    fact, shape = site.node.output.fact, site.node.output.fact.shape
    # The newest operand is the likeliest to be in the cache, and in the layout that suits.
    spare = [tensor for tensor in site.spare if tensor.fact.shape == shape][-1:]
    if spare == [x]:
        return lambda a, b: ufunc(a, b, out=a)
    if spare == [y]:
        return lambda a, b: ufunc(a, b, out=b)
    if x.fact.shape == shape and (x not in site.constants or y.fact.shape != shape):
        return lambda a, b: ufunc(a, b, out=empty_like(a))
    if y.fact.shape == shape:
        return lambda a, b: ufunc(a, b, out=empty_like(b))
    return lambda a, b: ufunc(a, b, out=empty(np.broadcast(a, b).shape, fact.dtype))


def _alignment(tensor: Tensor, rank: int) -> tuple[Any, ...]:
    """The index that makes numpy broadcast a tensor from the left, or () if it needs none."""
    return () if tensor.fact.rank in (0, rank) else (..., *[None] * (rank - tensor.fact.rank))
