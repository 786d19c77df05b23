"""Stores the weights of products and embeddings in tract's Q4_0 blocks.

A block holds 32 neighbours of a row. tract sums along the rows, so a matrix is stored as
[outputs, inputs], and its readers are rebuilt for that.
"""

from typing import Any

import numpy as np
from attrs import evolve, frozen

from nnefkit.nnef import dims
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.facts import FLOAT32, Array
from nnefkit.nnef.files.tensor_file import BLOCK, Weight, encode_q4_0
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.quantization.retyper import Retyper
from nnefkit.quantization.weights import Use, with_own_weights
from nnefkit.quantization.wiring import Wiring
from nnefkit.registry import emit
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.shapes import Unsqueeze
from nnefkit.registry.standard.sources import Copy
from nnefkit.registry.tract_core.einsum import Einsum, Subscripts
from nnefkit.registry.tract_core.indexing import TractGather
from nnefkit.registry.tract_core.scan import Scan
from nnefkit.registry.tract_core.types import datum_type_name

LOWEST, HIGHEST = -8, 7
_LEVELS_FOR_PEAK = (-8.0, -8.5, -9.0, -7.5, -7.0, 7.0, 7.5)
"""Where a block's largest item may land. Past the last level it is clipped, for finer steps."""
_BLOCKS_AT_ONCE = 1 << 12
_LARGEST_SCALE = float(np.finfo(np.float16).max)


@frozen
class Q4Plan:
    """`files` holds the new weights by root. The rebuilt readers do without `bypassed`."""

    uses: dict[Node, Use]
    files: dict[Tensor, Weight]
    bypassed: set[Node]
    reasons: dict[Node, str]

    def rounded(self, use: Use) -> Array:
        """The weights as they are now, in the operand's old layout."""
        order, shape = _order(use), dims.known(use.weights.fact.shape)
        matrix = self.files[use.source.root].read()
        return matrix.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def plan_q4_0(uses: list[Use], wiring: Wiring) -> Q4Plan:
    uses = [use for use in uses if use.subscripts or use.is_embedding]
    reasons = {use.node: reason for use in uses if (reason := _obstacle(use, wiring))}
    uses, shared = with_own_weights([u for u in uses if u.node not in reasons], wiring, _layout)
    files: dict[Tensor, Weight] = {}
    for use in uses:
        if use.source.root not in files:
            weights = wiring.value(use.weights)
            assert weights is not None
            file = _in_blocks(_matrix(use, weights))
            files |= dict.fromkeys(wiring.aliases(use.source.root), file)
    moved = {use.source.root for use in uses if use.node in wiring.scan_of or not _is_laid_out(use)}
    bypassed = {step for use in uses if use.source.root in moved for step in use.source.steps}
    return Q4Plan({use.node: use for use in uses}, files, bypassed, reasons | shared)


def _axes(use: Use) -> tuple[list[int], list[int]]:
    """The axes of the weights that the result keeps, and those that it sums over."""
    if use.subscripts is None:
        return [0], [1]
    letters, shape = use.subscripts.inputs[use.index], use.weights.fact.shape
    long = [axis for axis, extent in enumerate(shape) if extent != 1]
    kept = [axis for axis in long if letters[axis] in use.subscripts.output]
    return kept, [axis for axis in long if axis not in kept]


def _obstacle(use: Use, wiring: Wiring) -> str | None:
    (kept, summed), shape = _axes(use), dims.known(use.weights.fact.shape)
    if len(summed) != 1 or kept != [use.channel]:
        return f"its weights, {dims.show(shape)}, are not one matrix"
    if shape[summed[0]] % BLOCK:
        return f"its rows have {shape[summed[0]]} items, which is no multiple of {BLOCK}"
    weights = wiring.value(use.weights)
    if weights is None or not max(weights.max(), -weights.min()) < _LARGEST_SCALE * HIGHEST:
        return "its weights are beyond the range of a block's scale"
    return None


def _order(use: Use) -> list[int]:
    """The axes of the weights, with the channels and the summed one last."""
    kept, summed = _axes(use)
    return [*(a for a in range(use.weights.fact.rank) if a not in kept + summed), *kept, *summed]


def _matrix(use: Use, weights: Array) -> Array:
    moved = weights.transpose(_order(use))
    return moved.reshape(moved.shape[-2:])


def _layout(use: Use) -> tuple[tuple[int, ...], bytes]:
    """Equal for the readers that find the root's items at the same places of their matrices."""
    shape = dims.known(use.source.root.fact.shape)
    places = _matrix(
        use, use.source.as_operand(np.arange(np.prod(shape), dtype=np.uint32).reshape(shape))
    )
    return places.shape, places[:2].tobytes() + places[:, :2].tobytes()


def _is_laid_out(use: Use) -> bool:
    """Whether the root is the matrix already, and reaches the reader as tract needs it to."""
    is_plain = all(isinstance(step.op, Unsqueeze | Copy) for step in use.source.steps)
    order = _order(use)
    return is_plain and use.source.root.fact.rank == 2 and order == sorted(order)


def _in_blocks(matrix: Array) -> Weight:
    blocks = np.ascontiguousarray(matrix).reshape(-1, BLOCK)
    starts = range(0, len(blocks), _BLOCKS_AT_ONCE)
    parts = [_best_codes(blocks[start : start + _BLOCKS_AT_ONCE]) for start in starts]
    scales, codes = map(np.concatenate, zip(*parts, strict=True))
    return Weight.open(Blob("<array>", encode_q4_0(scales, codes, matrix.shape)))


def _best_codes(blocks: Array) -> tuple[Array, Array]:
    """The scales and codes with the least squared error, among a few tries for each block."""
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1)
    tries, gains = [], []
    for level in _LEVELS_FOR_PEAK:
        codes = _codes(blocks, peaks / FLOAT32.type(level))
        along, squares = (np.einsum("ij,ij->i", codes, other) for other in (blocks, codes))
        tries.append(along / np.maximum(squares, 1))  # by least squares, given the codes
        gains.append(tries[-1] * along)
    best = np.take_along_axis(np.array(tries), np.argmax(gains, 0, keepdims=True), 0).T
    scales = best.clip(-_LARGEST_SCALE, _LARGEST_SCALE).astype(np.float16)
    return scales, _codes(blocks, scales.astype(FLOAT32)).astype(np.int8)


def _codes(blocks: Array, scales: Array) -> Array:
    with np.errstate(over="ignore"):
        steps = blocks / np.where(scales == 0, np.inf, scales)
    codes: Array = np.rint(steps, out=steps).clip(LOWEST, HIGHEST, out=steps)
    return codes


class Q4Retyper(Retyper[Q4Plan]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._variables: dict[Tensor, Operation] = {}

    def carry(self, node: Node) -> None:
        if node in self.plan.bypassed:
            self.copies[node.output] = self.copies[node.inputs[0]]
        else:
            super().carry(node)

    def _results(self, node: Node) -> Tensor | tuple[Tensor, ...]:
        if len(node.outputs) == 1 and node.output in self.plan.files:
            weights = self.stored(node, self.plan.files[node.output])
            self._variables[weights] = self.nodes[-1].op
            return weights
        if isinstance(node.op, Scan):
            return self._scan(node.op, self.operands(node)[0])
        use = self.plan.uses.get(node)
        if use is None:
            return self.unchanged(node, self.operands(node))
        op, operands = node.op, list(map(self.current, node.inputs))
        if use.subscripts is None:
            name = datum_type_name(node.output.fact)
            return self.apply(TractGather(axis=0, datum_type=name), *operands)
        operands[use.index] = emit.to_rank(self, operands[use.index], use.weights.fact.rank)
        terms = list(use.subscripts.inputs)
        terms[use.index] = "".join(terms[use.index][axis] for axis in _order(use))
        if isinstance(op, Einsum):
            expr = str(Subscripts(tuple(terms), use.subscripts.output))
            return self.apply(op.changed(expr=expr), operands)
        if isinstance(op, MatMul):
            op = op.changed(**{"transposeB": True} if use.index else {"transposeA": False})
        return self.apply(op, *operands)

    def _scan(self, op: Scan, operands: list[Tensor]) -> tuple[Tensor, ...]:
        """tract cannot hand blocks to a body, so the body reads their file itself."""
        inner, passed = self.for_body(op, operands), []
        for index, (operand, parameter) in enumerate(zip(operands, op.body.inputs, strict=True)):
            if variable := self._variables.get(operand):
                inner.origin = self.origin
                inner.copies[parameter] = weights = inner.apply(variable)
                weights.name, weights.given = parameter.name, True
                inner._variables[weights] = variable
            else:
                passed.append(index)
        body = inner.run()
        body = evolve(body, inputs=tuple(body.inputs[index] for index in passed))
        op = op.changed(body=body, ports=tuple(op.ports[index] for index in passed))
        return self.apply_all(op, [operands[index] for index in passed])
