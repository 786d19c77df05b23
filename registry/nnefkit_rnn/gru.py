"""The GRU cell and its gradient."""

from collections.abc import Sequence

from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Fact
from nnefkit.registry.declaration import primitive
from nnefkit.registry.nnefkit_rnn.cell import STATE, Cell, Sizes, rows_times
from nnefkit.registry.nnefkit_rnn.formulas import Numbers, joined, part, product, sigmoid, tanh
from nnefkit.registry.registry import Entry


def _sizes(x: Fact, h_prev: Fact, w_ru: Fact, w_c: Fact, b_ru: Fact, b_c: Fact) -> Sizes:
    sizes = Sizes(x, "batch, input", "h_prev", h_prev)
    sizes.check("input + cell, 2 * cell", w_ru=w_ru)
    sizes.check("input + cell, cell", w_c=w_c)
    sizes.check("2 * cell", b_ru=b_ru)
    sizes.check("cell", b_c=b_c)
    return sizes


@primitive("gru_block_cell", "r", "u", "c", "h")
class GruBlockCell(Cell):
    """One step of a GRU, as TensorFlow's GRUBlockCell.

    [r, u] = sigmoid([x, h_prev] w_ru + b_ru), c = tanh([x, r * h_prev] w_c + b_c), and
    h = u * h_prev + (1 - u) * c.
    """

    def infer(
        self, x: Fact, h_prev: Fact, w_ru: Fact, w_c: Fact, b_ru: Fact, b_c: Fact
    ) -> tuple[Fact, Fact, Fact, Fact]:
        return (_sizes(x, h_prev, w_ru, w_c, b_ru, b_c).fact(STATE),) * 4

    def formula(self, *operands: Numbers) -> tuple[Numbers, ...]:
        x, h_prev, w_ru, w_c, b_ru, b_c = operands
        cell = h_prev.shape[1]
        gates = sigmoid(product(joined(x, h_prev), w_ru) + b_ru)
        r, u = part(gates, 0, cell), part(gates, cell, 2 * cell)
        c = tanh(product(joined(x, r * h_prev), w_c) + b_c)
        return r, u, c, u * h_prev + (1.0 - u) * c

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return rows_times(operands[0], *operands[2:4])


@primitive("gru_block_cell_grad", "d_x", "d_h_prev", "d_c_bar", "d_r_bar_u_bar")
class GruBlockCellGrad(Cell):
    """The gradients of `gru_block_cell`, given its results and the gradient `d_h` of h.

    `d_c_bar` and `d_r_bar_u_bar` are those of c and of [r, u] before their activations.
    """

    def infer(
        self,
        x: Fact,
        h_prev: Fact,
        w_ru: Fact,
        w_c: Fact,
        b_ru: Fact,
        b_c: Fact,
        r: Fact,
        u: Fact,
        c: Fact,
        d_h: Fact,
    ) -> tuple[Fact, Fact, Fact, Fact]:
        sizes = _sizes(x, h_prev, w_ru, w_c, b_ru, b_c)
        sizes.check(STATE, r=r, u=u, c=c, d_h=d_h)
        return x, sizes.fact(STATE), sizes.fact(STATE), sizes.fact("batch, 2 * cell")

    def formula(self, *operands: Numbers) -> tuple[Numbers, ...]:
        x, h_prev, w_ru, w_c, _, _, r, u, c, d_h = operands
        input, both = x.shape[1], w_c.shape[0]
        d_c = d_h * (1.0 - u)
        d_c_bar = d_c * (1.0 - c * c)
        through_c = product(d_c_bar, w_c, transposed=True)
        h_through_c = part(through_c, input, both) * r
        d_gates = joined(h_through_c * h_prev * (1.0 - r), d_c * (h_prev - c) * u)
        through_gates = product(d_gates, w_ru, transposed=True)
        d_x = part(through_c, 0, input) + part(through_gates, 0, input)
        return d_x, part(through_gates, input, both) + h_through_c + d_h * u, d_c_bar, d_gates

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return rows_times(operands[0], *operands[2:4])


OPERATIONS: list[Entry] = [GruBlockCell, GruBlockCellGrad]
