"""Takes a gate apart, before its activation: a sum of products, biases and a peephole."""

from attrs import Factory, define, frozen

from nnefkit.nnef.facts import Array
from nnefkit.nnef.rewriting import Declined
from nnefkit.nnef.values import Tensor
from nnefkit.rewrites.fuse_lstm.products import Matrix
from nnefkit.rewrites.fuse_lstm.tracing import FIXED, GIVEN, PRODUCT, Items, Trace

MOST_TERMS = 64


@frozen(eq=False)
class Vector:
    """For each cell, an item of a fixed tensor."""

    tensor: Tensor
    places: Array
    negated: bool = False


@frozen(eq=False)
class Feed:
    """Some `features` of a tensor's row, times the `rows` and `columns` of a matrix.

    Without a matrix, there is one feature for each cell, and it is added as it is.
    """

    tensor: Tensor
    features: Array
    matrix: Matrix | None = None
    rows: Array | None = None
    columns: Array | None = None


@define
class Gate:
    feeds: list[Feed] = Factory(list)
    biases: list[Vector] = Factory(list)
    peepholes: list[Vector] = Factory(list)


def spread(trace: Trace, items: Items, kind: str) -> list[Items]:
    """The terms of a sum, or the factors of a product, however they are bracketed."""
    pending, found = [items], list[Items]()
    while pending:
        if len(pending) + len(found) > MOST_TERMS:
            raise Declined(f"it has a sum or product of more than {MOST_TERMS} terms")
        items = pending.pop()
        operands = trace.operands(items, kind)
        if operands:
            pending += reversed(operands)
        else:
            found.append(items)
    return found


def as_vector(trace: Trace, items: Items, negated: bool = False) -> Vector | None:
    step, places = trace.source(items)
    return Vector(step.tensor, places, negated) if step.tensor and step.kind == FIXED else None


def same(a: Items, b: Items) -> bool:
    return a.shape == b.shape and bool((a == b).all())


def read_gate(trace: Trace, items: Items, title: str, peephole: Items | None = None) -> Gate:
    """`peephole` is the cell state that this gate may see."""
    gate, pending, count = Gate(), spread(trace, items, "add"), 0
    while pending:
        term, count = pending.pop(0), count + 1
        step, places = trace.source(term)
        operands = [operand[places] for operand in step.operands if step.kind != PRODUCT]
        if count > MOST_TERMS:
            raise Declined(f"{title} is a sum of more than {MOST_TERMS} terms")
        if bias := as_vector(trace, term):
            gate.biases.append(bias)
        elif step.kind == "sub" and (bias := as_vector(trace, operands[1], negated=True)):
            gate.biases.append(bias)
            pending += spread(trace, operands[0], "add")
        elif step.kind == GIVEN and step.tensor:
            gate.feeds.append(Feed(step.tensor, places))
        elif step.kind == PRODUCT:
            for part, rows, features in trace.parts(step.operands[0]):
                if part.kind != GIVEN or not part.tensor:
                    raise Declined(f"{title} has weights on '{part.name}', not on x or h alone")
                gate.feeds.append(Feed(part.tensor, features, step.matrix, rows, places))
        elif step.kind == "mul" and (weights := _peephole(trace, operands, peephole)):
            gate.peepholes.append(weights)
        else:
            raise Declined(f"{title} has a term from '{step.name}' that an LSTM's lacks")
    return gate


def _peephole(trace: Trace, factors: list[Items], cell: Items | None) -> Vector | None:
    for state, weights in (factors, factors[::-1]):
        if cell is not None and same(state, cell):
            return as_vector(trace, weights)
    return None
