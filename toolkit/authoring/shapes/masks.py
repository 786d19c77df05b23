"""Stored tensors that follow a pattern, and so can be made again in another size."""

import numpy as np
from attrs import frozen

from nnefkit.nnef import dims
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.dims import Shape, show
from nnefkit.nnef.dumper.calls import format_value
from nnefkit.nnef.facts import Array, Fact, require_room
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.registry.tract_core.types import datum_type_name

# How the row compares with the column where a mask has its first value.
_RELATIONS = {"ge": np.greater_equal, "gt": np.greater, "eq": np.equal}
# Exporters fill masks with a large number as often as with infinity.
_LEAST_MASKING = 1e4
_SAMPLE = 64


@frozen(eq=False)
class Mask:
    """A pattern. `kind` is "filled", "positions" or a relation; `axes` are those that may change.

    `items` holds the filling, the first position, or the values where the relation holds and not.
    """

    kind: str
    axes: tuple[int, ...]
    items: Array

    def array(self, shape: tuple[int, ...]) -> Array:
        require_room(shape, self.items.dtype)
        if self.kind == "filled":
            return np.broadcast_to(self.items[:1].reshape(()), shape)
        positions: Array = np.arange(shape[self.axes[0]])
        if self.kind == "positions":
            return np.array(positions.reshape(shape) + int(self.items[0]), self.items.dtype)
        holds: Array = _RELATIONS[self.kind](positions[:, None], positions)
        mask: Array = np.where(holds, self.items[0], self.items[1])
        return mask.reshape(shape)

    def expression(self, shape: Shape, dialect: Dialect) -> str | None:
        """Text that computes the tensor for a symbolic shape, if the dialect has the means."""
        fact = Fact(self.items.dtype, ())
        if not dialect.has_tract_extensions:
            arguments = f"shape = {show(shape)}, value = {format_value(self.items, dialect)}"
            return f"constant<{fact.type_name}>({arguments})" if self.kind == "filled" else None

        def cast(text: str) -> str:
            return f"tract_core_cast({text}, to = '{datum_type_name(fact)}')"

        def along(text: str, *axes: int) -> str:
            others = [axis for axis in range(len(shape)) if axis not in axes]
            return f"unsqueeze({text}, axes = {show(others)})" if others else text

        values = [format_value(item, dialect) for item in self.items]
        items = [along(cast(value)) for value in values]
        if self.kind == "filled":
            return f"tile({items[0]}, repeats = {show(shape)})"
        size = shape[self.axes[0]]
        if self.kind == "positions":
            start = int(self.items[0])
            return along(cast(f"tract_core_range({start}, {size + start}, step = 1)"), *self.axes)
        # Comparing two ranges would be shorter, but tract's optimizer breaks a select on that.
        ones, diagonal = f"tile([[1.0]], repeats = {show([size, size])})", -(self.kind == "gt")
        holds = f"tract_core_trilu({ones}, k = {diagonal}, upper = false)"
        if self.kind == "eq":
            holds = f"tract_core_trilu({holds}, k = 0, upper = true)"
        condition = along(f"tract_core_cast({holds}, to = 'bool')", *self.axes)
        return f"select({condition}, {items[0]}, {items[1]})"


def mask_in(weight: Weight) -> Mask | None:
    """Floats that are all alike count only as zeros or as masking values: others may be learned."""
    if weight.block_format or weight.is_quantized or not dims.volume(weight.shape):
        return None
    array = weight.read()
    items, is_float = array.ravel(), array.dtype.kind == "f"
    if is_float and len(set(items[:_SAMPLE].tolist())) > 2:
        return None
    axes = tuple(axis for axis, extent in enumerate(array.shape) if extent != 1)
    is_square = len(axes) == 2 and array.shape[axes[0]] == array.shape[axes[1]]
    if (items == items[0]).all():
        is_blank = items[0] == 1 and is_square  # from which a mask is cut
        is_learned = is_float and 0 < abs(float(items[0])) < _LEAST_MASKING and not is_blank
        return None if is_learned else Mask("filled", tuple(range(array.ndim)), items[:1])
    if len(axes) == 1 and array.dtype.kind == "i" and array.itemsize >= 4 and 0 <= items[0] <= 2:
        candidates = [Mask("positions", axes, items[:1])]
    elif is_square:
        square = array.squeeze()
        corners = {"ge": (-1, 0), "gt": (-1, 0), "eq": (0, 0)}
        candidates = [
            Mask(kind, axes, np.array([square[at], square[0, -1]])) for kind, at in corners.items()
        ]
    else:
        return None
    return next((m for m in candidates if np.array_equal(m.array(array.shape), array)), None)
