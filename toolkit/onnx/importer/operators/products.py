"""Matrix products."""

from collections import Counter
from string import ascii_letters

from nnefkit.grammar.errors import require
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.rule import OnnxNode, Rules, unsupported
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, MUL
from nnefkit.registry.standard.products import Linear, MatMul
from nnefkit.registry.tract_core.einsum import Einsum
from nnefkit.registry.tract_core.types import datum_type_name

RULES = Rules()


def as_matrices(g: FromOnnx, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, list[int]]:
    """Two operands of numpy's `matmul` in one rank, and the axes that their product then loses."""
    require(a.fact.rank and b.fact.rank, "it cannot multiply a tensor of rank 0")
    rank = max(a.fact.rank, b.fact.rank, 2)
    lost = [axis for axis, x in ((rank - 2, a), (rank - 1, b)) if x.fact.rank == 1]
    b = emit.unsqueeze(g, b, 1) if b.fact.rank == 1 else b
    return emit.to_rank(g, a, rank), emit.to_rank(g, b, rank), lost


@RULES.add("MatMul", "`matmul`")
def matmul(g: FromOnnx, node: OnnxNode, a: Tensor, b: Tensor) -> Tensor:
    a, b, lost = as_matrices(g, a, b)
    return emit.squeeze(g, g.apply(MatMul(), a, b), *lost)


@RULES.add("Gemm", "`linear`, `matmul`")
def gemm(
    g: FromOnnx, node: OnnxNode, a: Tensor, b: Tensor, c: Tensor | None = None
) -> Tensor | None:
    if (a.fact.rank, b.fact.rank) != (2, 2) and node.opset >= 29:
        return None
    op = MatMul(transposeA=bool(node["transA"]), transposeB=bool(node["transB"]))
    bias = _scaled(g, c, node["beta"]) if c and node["beta"] else None
    if bias and op == MatMul(transposeB=True) and node["alpha"] == 1:
        return g.apply(Linear(), a, b, emit.to_rank(g, bias, 2))
    product = _scaled(g, g.apply(op, a, b), node["alpha"])
    return g.elementwise(ADD, product, bias) if bias else product


def _scaled(g: FromOnnx, x: Tensor, factor: float) -> Tensor:
    if x.fact.dtype.kind != "f" and factor != int(factor):
        raise unsupported(f"integers cannot be scaled by {factor}")
    return x if factor == 1 else g.elementwise(MUL, x, factor)


@RULES.add("Einsum", "`tract_core_einsum`")
def einsum(g: FromOnnx, node: OnnxNode, *inputs: Tensor) -> Tensor:
    equation = node["equation"].replace(" ", "")
    left, arrow, output = equation.partition("->")
    terms = left.split(",")
    # NNEF's form names every axis, so unused letters stand for those of `...`.
    unnamed = [
        x.fact.rank - len(term.replace("...", "")) for term, x in zip(terms, inputs, strict=True)
    ]
    batch = "".join(letter for letter in ascii_letters if letter not in equation)[: max(unnamed)]
    if not arrow:
        uses = Counter(filter(str.isalpha, left))
        output = "..." + "".join(sorted(letter for letter in uses if uses[letter] == 1))
    terms = [
        term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, unnamed, strict=True)
    ]
    expr = f"{','.join(terms)}->{output.replace('...', batch)}"
    return g.apply(Einsum(expr=expr, acc=datum_type_name(inputs[0].fact)), list(inputs))
