"""An LSTM over a whole sequence, and its gradient."""

from collections.abc import Sequence

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Array, Fact, widened
from nnefkit.registry.annotations import IntegerFact
from nnefkit.registry.declaration import primitive
from nnefkit.registry.nnefkit_rnn.cell import STATE, rows_times
from nnefkit.registry.nnefkit_rnn.lstm import RESULTS, Backward, Forward, Results, lstm_sizes
from nnefkit.registry.registry import Entry

_INPUT, _STATES = "time, batch, input", "time, batch, cell"
_CS, _H = RESULTS.index("cs"), RESULTS.index("h")


def known_length(seq_len_max: Fact) -> Dim | None:
    """The value of `seq_len_max`, where it does not wait for a run."""
    return None if seq_len_max.value is None else seq_len_max.value.item()


def _check_length(seq_len_max: Fact, time: Dim) -> None:
    message = f"'seq_len_max' must be one integer, of shape [], but is {seq_len_max}"
    require(seq_len_max.dtype.kind in "iu", message, "type")
    require(seq_len_max.rank == 0, message)
    if (length := known_length(seq_len_max)) is not None:
        _check_steps(length, time)


def _check_steps(length: Dim, time: Dim) -> None:
    if dims.negative(length) or dims.negative(time - length):
        raise Error(f"'seq_len_max' is {length}, outside the {time} steps of 'x'", "value")


def _rows(sequence: Array) -> Array:
    """One row for each step of each batch item, so that a product is one call of BLAS."""
    time, batch, width = sequence.shape
    return sequence.reshape(time * batch, width)


@primitive("block_lstm", *RESULTS)
class BlockLstm(Forward):
    """`lstm_block_cell` over the first `seq_len_max` steps of x, as TensorFlow's BlockLSTM.

    x is [time, batch, input]. Every result is [time, batch, cell], and zero at later steps.
    No state is kept between runs.
    """

    def infer(
        self,
        seq_len_max: IntegerFact,
        x: Fact,
        cs_prev: Fact,
        h_prev: Fact,
        w: Fact,
        wci: Fact,
        wcf: Fact,
        wco: Fact,
        b: Fact,
    ) -> Results:
        sizes = lstm_sizes(_INPUT, x, cs_prev, h_prev, w, wci, wcf, wco, b)
        _check_length(seq_len_max, x.shape[0])
        return (sizes.fact(_STATES),) * 7

    def run(self, seq_len_max: Array, *operands: Array) -> list[Array]:
        x, cs, h, w, *peepholes, b = map(widened, operands)
        length, (time, batch, input) = int(seq_len_max), x.shape
        _check_steps(length, time)
        from_x = (_rows(x[:length]) @ w[:input] + b).reshape(length, batch, len(b))
        recurrent = w[input:]
        results = np.zeros((len(RESULTS), time, *cs.shape), operands[0].dtype)
        for t in range(length):
            results[:, t] = self.activate(from_x[t] + h @ recurrent, cs, peepholes)
            # The rounded states go on, so a sequence cut in two gives the same numbers.
            cs, h = widened(results[_CS, t]), widened(results[_H, t])
        return list(results)

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return rows_times(operands[1], operands[4])


@primitive(
    "block_lstm_grad",
    *("x_grad", "cs_prev_grad", "h_prev_grad", "w_grad"),
    *("wci_grad", "wcf_grad", "wco_grad", "b_grad"),
)
class BlockLstmGrad(Backward):
    """The gradients of `block_lstm`, given its results and the gradients of cs and h.

    Steps from `seq_len_max` on are not read. As in TensorFlow, `cell_clip` is ignored.
    """

    def infer(
        self,
        seq_len_max: IntegerFact,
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
        h: Fact,
        cs_grad: Fact,
        h_grad: Fact,
    ) -> tuple[Fact, Fact, Fact, Fact, Fact, Fact, Fact, Fact]:
        sizes = lstm_sizes(_INPUT, x, cs_prev, h_prev, w, wci, wcf, wco, b)
        sizes.check(_STATES, i=i, cs=cs, f=f, o=o, ci=ci, co=co, h=h)
        sizes.check(_STATES, cs_grad=cs_grad, h_grad=h_grad)
        _check_length(seq_len_max, x.shape[0])
        return x, sizes.fact(STATE), sizes.fact(STATE), w, wci, wcf, wco, b

    def run(self, seq_len_max: Array, *operands: Array) -> list[Array]:
        x, cs_first, h_first, w, *peepholes, b = map(widened, operands[:8])
        length, (time, batch, input) = int(seq_len_max), x.shape
        _check_steps(length, time)
        i, cs, f, o, ci, co, h, cs_grad, h_grad = (widened(s[:length]) for s in operands[8:])
        cs_prev = np.concatenate([cs_first[None], cs])[:length]
        h_prev = np.concatenate([h_first[None], h])[:length]
        dicfo = np.empty((length, batch, len(b)), x.dtype)
        cs_later, h_later = np.zeros_like(cs_first), np.zeros_like(h_first)
        for t in reversed(range(length)):
            step = [sequence[t] for sequence in (cs_prev, i, f, o, ci, co)]
            step += [cs_grad[t] + cs_later, h_grad[t] + h_later]
            cs_later, dicfo[t] = self.differentiate(step, peepholes)
            h_later = dicfo[t] @ w[input:].T
        x_grad = np.zeros_like(x)
        x_grad[:length] = (_rows(dicfo) @ w[:input].T).reshape(length, batch, input)
        w_grad = _rows(np.concatenate([x[:length], h_prev], 2)).T @ _rows(dicfo)
        results = [x_grad, cs_later, h_later, w_grad]
        results += [*self.peephole_gradients(dicfo, cs_prev, cs, peepholes), dicfo.sum((0, 1))]
        return [result.astype(operands[0].dtype, copy=False) for result in results]

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        return 2 * rows_times(operands[1], operands[4])


OPERATIONS: list[Entry] = [BlockLstm, BlockLstmGrad]
