"""What tract's operations commonly ask of their operands."""

from collections.abc import Sequence

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import BOOL, INT64, Array, Fact, require_float, shapes_differ
from nnefkit.nnef.graph import Operand
from nnefkit.nnef.values import Tensor


def require_numbers(fact: Fact, name: str) -> None:
    require(fact.dtype.kind in "fiu", f"'{name}' must hold numbers, but is {fact}", "type")


def require_shape(fact: Fact | None, shape: dims.Shape, name: str) -> None:
    """The operand is there, and holds floats in that shape."""
    if fact is None or shapes_differ(fact.shape, shape):
        message = f"'{name}' must have the shape {dims.show(shape)}, but is {fact or 'absent'}"
        raise Error(message, "shape")
    require_float(fact, name)


def require_volume(fact: Fact | None, volume: Dim, name: str) -> None:
    """The operand is there, and holds that many floats in any shape."""
    if fact is None or dims.differ(dims.volume(fact.shape), volume):
        raise Error(f"'{name}' must hold {volume} items, but is {fact or 'absent'}", "shape")
    require_float(fact, name)


def require_single(fact: Fact, name: str) -> None:
    require_numbers(fact, name)
    if any(dims.differ(extent, 1) for extent in fact.shape):
        raise Error(f"'{name}' must be a single number, but is {fact}", "shape")


def single_dim(fact: Fact, name: str) -> Dim:
    """The whole number that an operand holds; `UNKNOWN` if only a run tells it."""
    require_single(fact, name)
    if fact.value is None:
        return dims.UNKNOWN
    item = fact.value.item()
    return item if isinstance(item, dims.Symbolic) else whole_number(fact.value, name)


def whole_number(array: Array, name: str) -> int:
    item = array.item()
    require(abs(item) <= dims.LARGEST_INTEGER, f"'{name}' cannot be {item}", "value")
    return int(item)


def with_indices(facts: Sequence[Fact], position: int) -> Sequence[Fact] | None:
    """The conversions by which one operand, whatever numbers it holds, serves as indices."""
    if facts[position].dtype.kind not in "fb":
        return None
    return [*facts[:position], Fact(INT64, ()), *facts[position + 1 :]]


def in_first_type(facts: Sequence[Fact]) -> Sequence[Fact] | None:
    """The conversions that give every operand of floats the type of the first operand."""
    wanted = [facts[0] if fact.dtype.kind == facts[0].dtype.kind == "f" else fact for fact in facts]
    return unless_unchanged(facts, wanted)


def unless_unchanged(facts: Sequence[Fact], wanted: Sequence[Fact]) -> Sequence[Fact] | None:
    return None if all(a.dtype == b.dtype for a, b in zip(facts, wanted, strict=True)) else wanted


def unless_false(operand: Operand) -> Operand:
    """tract spells an absent operand `false`."""
    value = operand.fact.value if isinstance(operand, Tensor) else None
    is_false = value is not None and value.dtype == BOOL and not value.ndim and not value
    return None if is_false else operand


def require_broadcast(fact: Fact, shape: dims.Shape, name: str) -> None:
    """The operand stretches to a shape as in numpy: its axes align from the right."""
    pairs = zip(fact.shape[::-1], shape[::-1], strict=False)
    misfits = (a != 1 and dims.differ(a, b) and dims.differ(a, 1) for a, b in pairs)
    if fact.rank > len(shape) or any(misfits):
        raise Error(f"'{name}' is {fact}, which does not broadcast to {dims.show(shape)}", "shape")
