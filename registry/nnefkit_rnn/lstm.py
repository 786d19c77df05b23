"""The LSTM cell and its gradient. The columns of the weights are in the order i, ci, f, o."""

from collections.abc import Sequence

from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Fact
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.nnefkit_rnn.cell import STATE, Cell, Sizes, rows_times
from nnefkit.registry.nnefkit_rnn.formulas import (
    Numbers,
    column_sums,
    joined,
    limited,
    part,
    product,
    sigmoid,
    tanh,
    zeros_like,
)
from nnefkit.registry.registry import Entry

RESULTS = ("i", "cs", "f", "o", "ci", "co", "h")
Results = tuple[Fact, Fact, Fact, Fact, Fact, Fact, Fact]


def lstm_sizes(axes: str, *operands: Fact) -> Sizes:
    """Check the operands that all four LSTM operations have. `axes` names those of `x`."""
    x, cs_prev, h_prev, w, wci, wcf, wco, b = operands
    sizes = Sizes(x, axes, "cs_prev", cs_prev)
    sizes.check(STATE, h_prev=h_prev)
    sizes.check("input + cell, 4 * cell", w=w)
    sizes.check("cell", wci=wci, wcf=wcf, wco=wco)
    sizes.check("4 * cell", b=b)
    return sizes


@primitive()
class Forward(Primitive):
    forget_bias: float = 1.0
    cell_clip: float = 3.0
    use_peephole: bool = False

    def activate(
        self, z: Numbers, cs_prev: Numbers, peepholes: Sequence[Numbers]
    ) -> tuple[Numbers, ...]:
        """The `RESULTS` of one step, from `z = [x, h_prev] w + b`."""
        cell = cs_prev.shape[-1]
        zi, zc, zf, zo = (part(z, n * cell, (n + 1) * cell) for n in range(4))
        if self.forget_bias:
            zf = zf + self.forget_bias
        if self.use_peephole:
            zi, zf = zi + cs_prev * peepholes[0], zf + cs_prev * peepholes[1]
        i, ci, f = sigmoid(zi), tanh(zc), sigmoid(zf)
        cs = ci * i + cs_prev * f
        if self.cell_clip > 0:
            cs = limited(cs, self.cell_clip)
        o, co = sigmoid(zo + cs * peepholes[2] if self.use_peephole else zo), tanh(cs)
        return i, cs, f, o, ci, co, co * o


@primitive()
class Backward(Primitive):
    use_peephole: bool = False

    def differentiate(
        self, step: Sequence[Numbers], peepholes: Sequence[Numbers]
    ) -> tuple[Numbers, Numbers]:
        """The gradients of `cs_prev` and of `z`. As in TensorFlow, they ignore the clip."""
        cs_prev, i, f, o, ci, co, cs_grad, h_grad = step
        co_grad = h_grad * o
        do = co_grad * co * (1.0 - o)
        d = cs_grad + co_grad * (1.0 - co * co)
        if self.use_peephole:
            d = d + do * peepholes[2]
        ci_grad, cs_prev_grad = d * i, d * f
        di, df = ci_grad * ci * (1.0 - i), cs_prev_grad * cs_prev * (1.0 - f)
        if self.use_peephole:
            cs_prev_grad = cs_prev_grad + di * peepholes[0] + df * peepholes[1]
        return cs_prev_grad, joined(di, ci_grad * (1.0 - ci * ci), df, do)

    def peephole_gradients(
        self, dicfo: Numbers, cs_prev: Numbers, cs: Numbers, peepholes: Sequence[Numbers]
    ) -> list[Numbers]:
        if not self.use_peephole:
            return [zeros_like(peephole) for peephole in peepholes]
        cell = cs.shape[-1]
        return [
            column_sums(part(dicfo, gate * cell, (gate + 1) * cell) * seen)
            for gate, seen in ((0, cs_prev), (2, cs_prev), (3, cs))
        ]


@primitive("lstm_block_cell", *RESULTS)
class LstmBlockCell(Forward, Cell):
    """One step of an LSTM, as TensorFlow's LSTMBlockCell.

    The columns of [x, h_prev] w + b feed i, ci, f and o, in that order. A positive `cell_clip`
    limits cs. The peephole weights wci, wcf and wco count only with `use_peephole`.
    """

    def infer(
        self,
        x: Fact,
        cs_prev: Fact,
        h_prev: Fact,
        w: Fact,
        wci: Fact,
        wcf: Fact,
        wco: Fact,
        b: Fact,
    ) -> Results:
        sizes = lstm_sizes("batch, input", x, cs_prev, h_prev, w, wci, wcf, wco, b)
        return (sizes.fact(STATE),) * 7

    def formula(self, *operands: Numbers) -> tuple[Numbers, ...]:
        x, cs_prev, h_prev, w, *peepholes, b = operands
        return self.activate(product(joined(x, h_prev), w) + b, cs_prev, peepholes)

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return rows_times(operands[0], operands[3])


@primitive("lstm_block_cell_grad", "cs_prev_grad", "dicfo", "wci_grad", "wcf_grad", "wco_grad")
class LstmBlockCellGrad(Backward, Cell):
    """The gradients of `lstm_block_cell`, given its results and the gradients of cs and h.

    `dicfo` is that of [x, h_prev] w + b. As in TensorFlow, `cell_clip` is ignored.
    """

    def infer(
        self,
        x: Fact,
        cs_prev: Fact,
        h_prev: Fact,
        w: Fact,
        wci: Fact,
        wcf: Fact,
        wco: Fact,
        b: Fact,
        i: Fact,
        cs: Fact,
        f: Fact,
        o: Fact,
        ci: Fact,
        co: Fact,
        cs_grad: Fact,
        h_grad: Fact,
    ) -> tuple[Fact, Fact, Fact, Fact, Fact]:
        sizes = lstm_sizes("batch, input", x, cs_prev, h_prev, w, wci, wcf, wco, b)
        sizes.check(STATE, i=i, cs=cs, f=f, o=o, ci=ci, co=co, cs_grad=cs_grad, h_grad=h_grad)
        return sizes.fact(STATE), sizes.fact("batch, 4 * cell"), *(sizes.fact("cell"),) * 3

    def formula(self, *operands: Numbers) -> tuple[Numbers, ...]:
        _, cs_prev, _, _, *peepholes, _, i, cs, f, o, ci, co, cs_grad, h_grad = operands
        step = (cs_prev, i, f, o, ci, co, cs_grad, h_grad)
        cs_prev_grad, dicfo = self.differentiate(step, peepholes)
        return cs_prev_grad, dicfo, *self.peephole_gradients(dicfo, cs_prev, cs, peepholes)


OPERATIONS: list[Entry] = [LstmBlockCell, LstmBlockCellGrad]
