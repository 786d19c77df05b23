"""Inputs, constants, and the steps on constants that are taken while exporting."""

from typing import Any

import numpy as np

from nnefkit.interpreter.reference import arrays_of
from nnefkit.nnef import dims
from nnefkit.nnef.builder import LARGEST_FOLDED
from nnefkit.nnef.facts import FLOAT32, Fact
from nnefkit.nnef.graph import map_operands
from nnefkit.nnef.operation import Literal, Operation
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.standard.sources import Constant, Variable
from nnefkit.registry.tract_core.types import ShapeOf
from nnefkit.registry.tract_onnx.randomness import Multinomial, Random


@lowering(Operation)
def codes_input(g: ToOnnx, op: Operation, *operands: Any) -> Tensor | None:
    if not op.is_input or not (fact := g.node.output.fact).quantization:
        return None
    return g.apply(g.library.input(Fact(fact.dtype, fact.shape)))


@lowering(Variable)
def variable(g: ToOnnx, op: Variable) -> Tensor:
    return g.constant(op.run(), label=op.label)


@lowering(Constant)
def constant(g: ToOnnx, op: Constant) -> Tensor:
    count = dims.known_volume(op.shape)
    if len(op.value) != 1 or count is not None and count <= LARGEST_FOLDED:
        return g.constant(op.run())
    return g.filled(op.shape, g.constant(op.changed(shape=()).run()))


@lowering(Operation)
def fold(g: ToOnnx, op: Operation, *operands: Any) -> list[Tensor] | None:
    """A weight is laid out once, here. A step that would enlarge the file is left to the run."""
    node = g.node
    if not node.inputs or not node.outputs or isinstance(op, Literal):
        return None
    facts = [tensor.fact for tensor in node.outputs]
    largest = max(node.inputs, key=lambda tensor: _size(tensor.fact))
    label = "" if isinstance(op, ShapeOf) else g.label_of(largest)
    if all(fact.value is not None for fact in facts):
        return [g.literal(fact, label) for fact in facts]
    if any(g.content(tensor) is None for tensor in node.inputs) or op.symbols():
        return None
    is_known = all(dims.concrete(fact.shape) is not None for fact in facts)
    grows = sum(map(_size, facts)) > sum(_size(tensor.fact) for tensor in node.inputs)
    if not is_known or grows or not (op.is_pure and op.is_cheap and op.implements("run")):
        return None
    with np.errstate(all="ignore"):
        results = arrays_of(op.run(*map_operands(g.content, operands)))
    return [g.constant(result, label=label) for result in results]


def _size(fact: Fact) -> int:
    return (dims.known_volume(fact.shape) or 0) * fact.dtype.itemsize


@lowering(Random)
def random(g: ToOnnx, op: Random) -> Tensor:
    names = ("low", "high") if op.dist == "uniform" else ("mean", "scale")
    fields: dict[str, Any] = dict(zip(names, map(float, op.parameters), strict=True))
    like = g.filled(op.shape, g.constant(0, np.result_type(np.float32, op.infer().dtype)))
    seed = None if op.seed is None else float(op.seed)
    numbers = g.onnx(f"Random{op.dist.title()}Like", like, like=like.fact, seed=seed, **fields)
    return emit.cast(g, numbers, op.infer().dtype)


@lowering(Multinomial)
def multinomial(g: ToOnnx, op: Multinomial, input: Tensor) -> Tensor:
    logits, seed = emit.cast(g, input, FLOAT32), None if op.seed is None else float(op.seed)
    return g.onnx("Multinomial", logits, dtype=op.dtype, sample_size=op.sample_size, seed=seed)


RULES = [codes_input, variable, constant, fold, random, multinomial]
