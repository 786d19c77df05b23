"""Made-up weights, with which a draft runs and its values keep their size from layer to layer."""

import zlib
from collections.abc import Iterator
from math import prod, sqrt

import numpy as np

from nnefkit.authoring.shapes.masks import mask_in
from nnefkit.authoring.weights import Declared, declared_variables, file_of, filled, stored
from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.deserializer.model import Elaboration
from nnefkit.nnef.facts import FLOAT32, Array, require_room
from nnefkit.nnef.files import GRAPH
from nnefkit.nnef.graph import Graph, Node, flat
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.standard.binary import ADD, DIV, MUL, POW
from nnefkit.registry.standard.slicing import Gather
from nnefkit.registry.standard.unary import LOG, LOG2, RCP, RSQRT, SQRT

Use = tuple[Operation, str, Node]
"""An operation that reads a variable, the parameter that gets it, and the node."""
_SPREAD = 0.1
_FARTHEST_USE = 6


def with_random_weights(model: TextModel, elaboration: Elaboration, seed: int) -> TextModel:
    """Each label has a generator of its own, so that a new layer leaves the others as they were."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise Error(f"a seed is a whole number, 0 or more, not {seed!r}", "usage")
    variables = declared_variables(model, elaboration).values()
    drawn = [variable for variable in variables if not _is_setting(model, variable)]
    require_room([sum(prod(variable.op.shape) for variable in drawn)], FLOAT32)
    changes = {}
    for variable in drawn:
        generator = np.random.default_rng([seed, zlib.crc32(variable.label.encode())])
        changes[file_of(model, variable)] = filled(model, variable, _draw(variable, generator))
    return TextModel(model.document, model.files.changed(changes), model.library)


def _is_setting(model: TextModel, variable: Declared) -> bool:
    """Exports also store indices, masks and single numbers such as an epsilon. Those stay."""
    weight = stored(model, variable)
    if weight is None:
        return False
    if variable.folder and variable.folder + GRAPH not in model.files.blobs:
        return True  # in an archive
    if weight.dtype.kind != "f" or not weight.shape:
        return True
    mask = mask_in(weight)
    return mask is not None and (mask.kind != "filled" or abs(float(mask.items[0])) > 1)


def _draw(variable: Declared, generator: np.random.Generator) -> Array:
    shape = variable.op.shape
    if variable.op.generic != "scalar":
        return np.full(shape, variable.op.generic == "logical")  # 0 is an index of any table
    uses = list(_uses(variable.graph, variable.node.output))
    if not shape or _must_be_positive(variable.graph, uses):
        return generator.uniform(0.5, 1.5, shape).astype(FLOAT32)
    normal: Array = generator.standard_normal(shape, FLOAT32)
    if fan_in := next(filter(None, map(_fan_in, uses)), None):
        normal /= sqrt(fan_in)
    elif sum(extent > 1 for extent in shape) <= 1:
        normal *= _SPREAD
        normal += any(op == MUL or parameter == "scale" for op, parameter, _ in uses)
    elif not any(isinstance(op, Gather) for op, _, _ in uses):
        normal /= sqrt(max(shape))  # such as the matrix of a recurrent cell
    return normal


def _uses(graph: Graph, tensor: Tensor, distance: int = 0) -> Iterator[Use]:
    """Through the steps that only move or convert a variable's items."""
    for node in dict.fromkeys(graph.consumers[tensor]) if distance < _FARTHEST_USE else ():
        op = unwrapped(node.op)
        if (op.moves_data or op.keeps_order) and len(node.inputs) == 1:
            for output in node.outputs:
                yield from _uses(graph, output, distance + 1)
        elif signature := getattr(op, "signature", None):
            for parameter, operand in zip(signature.operands, node.operands, strict=False):
                if tensor in flat([operand]):
                    yield op, parameter.name, node


def _must_be_positive(graph: Graph, uses: list[Use], may_add: bool = True) -> bool:
    """A variance is known by its parameter, or by the root that is taken of it plus an epsilon."""
    return any(
        parameter == "variance"
        or op in (SQRT, RSQRT, LOG, LOG2, RCP)
        or (op, parameter) in ((DIV, "y"), (POW, "x"))
        or may_add
        and op == ADD
        and node.output.fact.constant
        and _must_be_positive(graph, list(_uses(graph, node.output)), may_add=False)
        for op, parameter, node in uses
    )


def _fan_in(use: Use) -> int | None:
    """How many products go into one item of the result."""
    op, parameter, node = use
    if not op.is_product or parameter in ("bias", "C"):
        return None
    facts = ([tensor.fact for tensor in tensors] for tensors in (node.inputs, node.outputs))
    counts = [op.multiply_adds(*facts), dims.volume(node.output.fact.shape)]
    if counts[0] is None:
        return None
    sizes = dict.fromkeys(dims.symbols_in(filter(None, counts)), 1024)
    products, items = (dims.substitute(count or 0, sizes) for count in counts)
    is_known = isinstance(products, int) and isinstance(items, int) and items > 0
    return max(int(products // items), 1) if is_known else None  # type: ignore[arg-type]
