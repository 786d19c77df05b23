"""`debox` with `normalize`, which neither peer computes."""

import numpy as np

from nnefkit.conversion.converter import Converter
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.binary import DIV
from nnefkit.registry.standard.pooling import Debox


def normalized_debox(g: Converter, op: Debox, input: Tensor) -> Tensor | None:
    if not op.normalize:
        return None
    total = op.changed(normalize=False)
    if op.border != "ignore":
        return g.apply(DIV, g.apply(total, input), float(np.prod(op.size)))
    # The divisor varies near the edges. It is the quotient of the two forms on a tensor of ones.
    ones = np.ones(g.fixed(input.fact.shape))
    sums = total.run(ones)
    with np.errstate(all="ignore"):
        divisors = np.where(sums == 0, np.where(np.isnan(op.run(ones)), 0, 1), sums / op.run(ones))
    return g.apply(DIV, g.apply(total, input), g.constant(divisors, input.fact.dtype))
