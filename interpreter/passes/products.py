"""Spells an einsum as the product that has fast kernels."""

from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.passes.simplify import reshaped, transposed
from nnefkit.interpreter.program import Program, Rules
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.graph import Node
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.tract_core.einsum import Einsum


def _einsum_as_matmul(program: Program, node: Node) -> Tensor | None:
    """Where two operands have only axes that are batched, summed in both, or kept from one."""
    op, inputs = node.op, node.inputs
    if type(op) is not Einsum or len(inputs) != 2 or node.output.fact.dtype.kind != "f":
        return None
    extents = op.subscripts.extents([t.fact.shape for t in inputs])
    operands = [
        (tensor, [c for c, extent in zip(letters, tensor.fact.shape, strict=True) if extent != 1])
        for tensor, letters in zip(inputs, op.subscripts.inputs, strict=True)
    ]
    if inputs[0] in program.constants:
        operands.reverse()
    (a, left), (b, right) = operands
    kept = [letter for letter in op.subscripts.output if extents[letter] != 1]
    batch = [letter for letter in kept if letter in left and letter in right]
    rows, columns = ([c for c in kept if c not in other] for other in (right, left))
    summed = [letter for letter in right if letter not in kept]
    if sorted(left) != sorted({*batch, *rows, *summed}) or len(right) != len(set(right)):
        return None

    def spans_its_axes(binding: Binding) -> bool:
        """A symbolic extent may turn out to be 1, and to broadcast."""
        return all(
            [binding.dim(extents[letter]) for letter in letters]
            == [binding.dim(extent) for extent in tensor.fact.shape if extent != 1]
            for tensor, letters in operands
        )

    if not program.assumes(spans_its_axes, *inputs):
        return None

    def volume(letters: list[str]) -> Dim:
        return dims.volume(extents[letter] for letter in letters)

    def arranged(tensor: Tensor, letters: list[str], first: list[str], last: list[str]) -> Tensor:
        tensor = reshaped(program, tensor, tuple(extents[letter] for letter in letters))
        tensor = transposed(program, tensor, [letters.index(c) for c in (*batch, *first, *last)])
        return reshaped(
            program, tensor, (*(extents[c] for c in batch), volume(first), volume(last))
        )

    a, b = arranged(a, left, rows, summed), arranged(b, right, summed, columns)
    result = program.apply(MatMul(), (*a.fact.shape[:-1], volume(columns)), a, b)
    letters = [*batch, *rows, *columns]
    result = reshaped(program, result, tuple(extents[letter] for letter in letters))
    result = transposed(program, result, [letters.index(letter) for letter in kept])
    return reshaped(program, result, node.output.fact.shape)


RULES: Rules = {Einsum.name: [_einsum_as_matmul]}
