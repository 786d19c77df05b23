"""tract's own operations, in the cases where tract fails on them or computes other numbers."""

from typing import Any

import numpy as np

from nnefkit.conversion.common import expanded
from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.tract_core.arrays import Range
from nnefkit.registry.tract_core.indexing import GatherNd, ScatterNd

old_matmul = rule("core-matmul", "tract_core_matmul", purpose="tract gives {op} a wrong shape")(
    expanded
)


@rule("reverse-lookup", "tract_onnx_ml_reverse_lookup")
def reverse_lookup(g: Converter, *_: Any) -> None:
    raise g.refusal("tract cannot load it")


@rule("attention-mask", "tract_transformers_sdpa", purpose="tract misreads this mask of {op}")
def attention_mask(g: Converter, op: Operation, *operands: Any) -> Any:
    q, k, _, mask = operands
    if mask is None:
        return None
    is_whole = mask.fact.shape[-2:] == (q.fact.shape[-2], k.fact.shape[-2])
    return None if is_whole and mask.fact.dtype.kind == "f" else op.expand(g, *operands)


@rule("negative-rows", GatherNd, ScatterNd, purpose="tract takes no negative indices in {op}")
def negative_rows(
    g: Converter, op: Operation, input: Tensor, indices: Tensor, *others: Tensor
) -> Any:
    rows = g.content(indices)
    if rows is None or not (rows < 0).any():
        return None
    first = op.batch_dims if isinstance(op, GatherNd) else 0
    extents = g.fixed(input.fact.shape[first : first + rows.shape[-1]])
    return g.apply(op, input, g.constant(np.where(rows < 0, rows + extents, rows)), *others)


@rule("backward-range", Range)
def backward_range(g: Converter, op: Range, *operands: Tensor) -> None:
    start, end, _ = (tensor.fact.value for tensor in operands)
    if g.node.output.fact.shape == (0,) and start != end:
        raise g.refusal("tract aborts on a range that runs against its step")


RULES = [old_matmul, reverse_lookup, attention_mask, negative_rows, backward_range]
