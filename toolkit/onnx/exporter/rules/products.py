"""Matrix products, in the forms for which runtimes pack the weights and fuse the bias."""

from collections.abc import Callable, Sequence
from string import ascii_letters

from nnefkit.nnef import dims
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.registry import emit
from nnefkit.registry.standard.products import Linear, MatMul
from nnefkit.registry.tract_core.einsum import Einsum, Subscripts

Term = tuple[Tensor, str]
"""A tensor, and a letter for each of its axes."""
Multiply = Callable[[Tensor, Tensor, bool], Tensor]
"""Builds the product of two stacks of matrices, told whether they have changed places."""


@lowering(Linear)
def linear(g: ToOnnx, op: Linear, input: Tensor, filter: Tensor, bias: Tensor) -> Tensor | None:
    fact, dtypes = g.node.output.fact, {t.fact.dtype for t in (input, filter, bias)}
    is_plain = fact.rank == filter.fact.rank == 2 and bias.fact.shape == (1, filter.fact.shape[0])
    if not is_plain or len(dtypes) > 1 or fact.dtype.kind != "f":
        return None
    return g.onnx("Gemm", input, filter, emit.squeeze(g, bias, 0), transB=1)


@lowering(MatMul)
def matmul(g: ToOnnx, op: MatMul, a: Tensor, b: Tensor) -> Tensor:
    a = emit.move_axis(g, a, -2, -1) if op.transposeA else a
    b = emit.move_axis(g, b, -2, -1) if op.transposeB else b
    return g.onnx("MatMul", a, g.without_leading_ones(b, least_rank=2))


@lowering(Einsum)
def einsum(g: ToOnnx, op: Einsum, inputs: list[Tensor]) -> Tensor:
    subscripts = op.subscripts
    if product := as_matmul(g, subscripts, inputs, lambda a, b, _: g.apply(MatMul(), a, b)):
        return product
    terms, output, added = _without_ones(g, subscripts, inputs)
    read = "".join(letters for _, letters in terms)
    if len(terms) == 1 and sorted(read) == sorted(output):
        result = emit.transpose(g, terms[0][0], [read.index(letter) for letter in output])
    else:
        spelling = str.maketrans(dict(zip(dict.fromkeys(read), ascii_letters, strict=False)))
        equation = f"{','.join(letters for _, letters in terms)}->{output}".translate(spelling)
        extents = subscripts.extents([tensor.fact.shape for tensor in inputs])
        like = Fact(inputs[0].fact.dtype, tuple(extents[letter] for letter in output))
        result = g.onnx("Einsum", *(tensor for tensor, _ in terms), like=like, equation=equation)
    return emit.unsqueeze(g, result, *added)


def as_matmul(
    g: ToOnnx, subscripts: Subscripts, inputs: list[Tensor], multiply: Multiply
) -> Tensor | None:
    """Where two operands have only axes that are batched, summed in both, or kept from one."""
    if len(inputs) != 2:
        return None
    terms, output, added = _without_ones(g, subscripts, inputs)
    for (_, own), (_, other) in (terms, terms[::-1]):
        if len(set(own)) < len(own) or not set(own) <= {*other, *output}:
            return None
    is_swapped = g.content(inputs[0]) is not None  # runtimes pack only weights on the right
    left, right = terms[::-1] if is_swapped else terms
    result = _contracted(g, left, right, output, lambda a, b: multiply(a, b, is_swapped))
    return emit.unsqueeze(g, result, *added)


def _without_ones(
    g: ToOnnx, subscripts: Subscripts, inputs: list[Tensor]
) -> tuple[list[Term], str, list[int]]:
    """The terms and the output without axes of extent 1, and where the result has those.

    ONNX neither broadcasts nor adds them as tract's einsum does.
    """
    terms = [_squeezed(g, *term) for term in zip(inputs, subscripts.inputs, strict=True)]
    read = {letter for _, letters in terms for letter in letters}
    output = "".join(letter for letter in subscripts.output if letter in read)
    return terms, output, [i for i, letter in enumerate(subscripts.output) if letter not in read]


def _squeezed(g: ToOnnx, tensor: Tensor, letters: str) -> Term:
    ones = [axis for axis, extent in enumerate(tensor.fact.shape) if extent == 1]
    kept = "".join(letter for axis, letter in enumerate(letters) if axis not in ones)
    return emit.squeeze(g, tensor, *ones), kept


def _contracted(
    g: ToOnnx, left: Term, right: Term, output: str, multiply: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    batch = [c for c in output if c in left[1] and c in right[1]]
    rows, columns = ([c for c in output if c not in other] for _, other in (right, left))
    inner = [c for c in left[1] if c not in output]

    def matrices(term: Term, *groups: Sequence[str]) -> Tensor:
        tensor, letters = term
        order = [letters.index(c) for group in (batch, *groups) for c in group]
        extents = dict(zip(letters, tensor.fact.shape, strict=True))
        merged = (dims.volume(extents[c] for c in group) for group in groups)
        return g.reshape(emit.transpose(g, tensor, order), [*(extents[c] for c in batch), *merged])

    product = multiply(matrices(left, rows, inner), matrices(right, inner, columns))
    own = {c: n for t, cs in (left, right) for c, n in zip(cs, t.fact.shape, strict=True)}
    result = g.reshape(product, [*product.fact.shape[:-2], *(own[c] for c in rows + columns)])
    return emit.transpose(g, result, [(batch + rows + columns).index(c) for c in output])


RULES = [linear, matmul, einsum]
