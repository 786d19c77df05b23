"""The rewrite "expand-rnn": the operations of `nnefkit_rnn`, in terms that other tools have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.grammar.errors import require
from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.graph import Node
from nnefkit.nnef.rewriting import Declined, Rewriter, Rule
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.nnefkit_rnn.cell import Cell
from nnefkit.registry.nnefkit_rnn.formulas import Wire, column_sums, joined, part, product
from nnefkit.registry.nnefkit_rnn.lstm import RESULTS
from nnefkit.registry.nnefkit_rnn.sequences import BlockLstm, BlockLstmGrad, known_length
from nnefkit.registry.standard.binary import LT, Select
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.shapes import Reshape, Squeeze, Unsqueeze
from nnefkit.registry.standard.sources import Cast, Copy
from nnefkit.registry.tract_core.arrays import Range
from nnefkit.registry.tract_core.scan import Full, Output, Port, Scan, Scanned, State, body_fact
from nnefkit.registry.tract_core.types import TypedCast

Wires = Mapping[str, Wire]


@frozen
class Loop:
    """A loop over the first axis.

    `step` gets the sequences' frames, the states and the fixed tensors, all by name. Its results
    are named too. `carried` gives the result that each state takes, in the order of `states` and of
    the results, since tract pairs them by position.
    """

    name: str
    step: Callable[[Wires], Wires]
    sequences: Wires
    states: Wires
    fixed: Wires
    carried: Sequence[str]
    backwards: bool = False

    def build(self, g: Builder, every: Sequence[str], last: Sequence[str] = ()) -> list[Wire]:
        """The results named in `every`, joined over time, then the last of those in `last`."""
        return (self._scan if g.dialect.has_tract_extensions else self._unrolled)(g, every, last)

    def _scan(self, g: Builder, every: Sequence[str], last: Sequence[str]) -> list[Wire]:
        stride = -1 if self.backwards else 1
        names = list(dict.fromkeys([*self.carried, *every, *last]))
        ports: list[Port] = [Scanned(0, stride)] * len(self.sequences)
        ports += [*map(State, range(len(self.states))), *[Full()] * len(self.fixed)]
        operands = {**self.sequences, **self.states, **self.fixed}
        body = Builder(g.library)
        body.origin = g.origin
        parameters = {
            name: Wire(body, body.parameter(name, body_fact(wire.tensor.fact, port)))
            for (name, wire), port in zip(operands.items(), ports, strict=True)
        }
        computed, results = self.step(parameters), []
        for name in names:
            result = computed[name].tensor
            result = body.apply(Copy(), result) if result.given else result
            result.name, result.given = name, True
            results.append(result)
        outputs = [Output(names.index(name), step=stride) for name in every]
        outputs += [Output(names.index(name), last=True) for name in last]
        scan = Scan(
            body=body.finish(self.name, [wire.tensor for wire in parameters.values()], results),
            ports=tuple(ports),
            outputs=tuple(outputs),
            reset_every_turn=True,
        )
        return [Wire(g, t) for t in g.apply_all(scan, [w.tensor for w in operands.values()])]

    def _unrolled(self, g: Builder, every: Sequence[str], last: Sequence[str]) -> list[Wire]:
        count = next(iter(self.sequences.values())).shape[0]
        if not isinstance(count, int) or not count:
            raise Declined(f"standard operations have no loop, so {count} steps cannot be written")
        states, first_node, history = self.states, len(g.nodes), list[Wires]()
        order = -1 if self.backwards else 1
        for t in range(count)[::order]:
            frames = {name: part(x, t, t + 1, axis=0) for name, x in self.sequences.items()}
            history.append(self.step({**frames, **states, **self.fixed}))
            states = dict(zip(states, (history[-1][name] for name in self.carried), strict=True))
            if (len(g.nodes) - first_node) // len(history) * count > current_limits().expansion:
                raise past_limit("expansion", f"{count:,} steps are too many to write out")
        wholes = [joined(*(row[name] for row in history[::order]), axis=0) for name in every]
        return [*wholes, *(history[-1][name] for name in last)]


NAME = "expand-rnn"
_PEEPHOLES = ("wci", "wcf", "wco")


def _expand_cell(g: Rewriter, node: Node) -> Any:
    return node.op.expand(g, *g.operands(node))


def _expand_forward(g: Rewriter, node: Node) -> list[Tensor]:
    """The loop runs over every step, and later ones are zeroed afterwards: it stays an LSTM."""
    op, (length, *operands) = node.op, g.operands(node)
    assert isinstance(op, BlockLstm)
    x, cs_prev, h_prev, w, *peepholes, b = (Wire(g, tensor) for tensor in operands)
    from_x, from_h = _halves(w, x)

    def step(t: Wires) -> Wires:
        z = t["z_x"] + product(t["h_prev"], t["w_h"])
        return dict(zip(RESULTS, op.activate(z, t["cs_prev"], _peepholes_in(t)), strict=True))

    loop = Loop(
        "lstm_step",
        step,
        sequences={"z_x": product(x, from_x) + b},
        states={"cs_prev": cs_prev.of_rank(3), "h_prev": h_prev.of_rank(3)},
        fixed={"w_h": from_h.of_rank(3), **_peepholes_for(op.use_peephole, peepholes)},
        carried=("cs", "h"),
    )
    masked = _mask(g, length, x.shape[0])
    return [masked(result).tensor for result in loop.build(g, RESULTS)]


def _expand_backward(g: Rewriter, node: Node) -> list[Tensor]:
    """With its inputs zeroed past `seq_len_max`, the loop carries zeros until it gets there."""
    op, (length, *operands) = node.op, g.operands(node)
    assert isinstance(op, BlockLstmGrad)
    if known_length(length.fact) == 0:
        return [emit.zeros(g, tensor.fact) for tensor in node.outputs]
    x, cs_first, h_first, w, *peepholes, _ = (Wire(g, tensor) for tensor in operands[:8])
    i, cs, f, o, ci, co, h, cs_grad, h_grad = (Wire(g, tensor) for tensor in operands[8:])
    time, batch, cell = cs.shape
    masked, (from_x, from_h) = _mask(g, length, time), _halves(w, x)
    cs_prev, h_prev = (
        part(joined(first.of_rank(3), later, axis=0), 0, time, axis=0)
        for first, later in ((cs_first, cs), (h_first, h))
    )
    # One sequence for all, since tract cannot load a scan over a constant, as `cs_grad` often is.
    saved = masked(joined(cs_prev, i, f, o, ci, co, cs_grad, h_grad))

    def step(t: Wires) -> Wires:
        *values, cs_grad, h_grad = (part(t["saved"], n * cell, (n + 1) * cell) for n in range(8))
        values += [cs_grad + t["cs_later"], h_grad + t["h_later"]]
        cs_prev_grad, dicfo = op.differentiate(values, _peepholes_in(t))
        h_prev_grad = product(dicfo, t["w_h"], transposed=True)
        return {"cs_prev_grad": cs_prev_grad, "h_prev_grad": h_prev_grad, "dicfo": dicfo}

    nothing = Wire(g, emit.zeros(g, cs.tensor.fact.with_extent(0, 1)))
    loop = Loop(
        "lstm_grad_step",
        step,
        sequences={"saved": saved},
        states={"cs_later": nothing, "h_later": nothing},
        fixed={"w_h": from_h.of_rank(3), **_peepholes_for(op.use_peephole, peepholes)},
        carried=("cs_prev_grad", "h_prev_grad"),
        backwards=True,
    )
    dicfo, *state_gradients = loop.build(g, ["dicfo"], loop.carried)
    rows = Reshape.merging(0, 2, time * batch)
    seen = masked(joined(x, h_prev)).apply(rows)
    results = [
        product(dicfo, from_x, transposed=True),
        *(gradient.apply(Squeeze(axes=(0,))) for gradient in state_gradients),
        seen.combine(MatMul(transposeA=True), seen, dicfo.apply(rows)),
        *op.peephole_gradients(dicfo, part(saved, 0, cell), masked(cs), peepholes),
        column_sums(dicfo),
    ]
    return [result.tensor for result in results]


def _halves(w: Wire, x: Wire) -> tuple[Wire, Wire]:
    """The rows of the weights that meet `x`, and those that meet `h_prev`."""
    return part(w, 0, x.shape[2], axis=0), part(w, x.shape[2], w.shape[0], axis=0)


def _peepholes_for(used: bool, peepholes: list[Wire]) -> Wires:
    return {name: w.of_rank(3) for name, w in zip(_PEEPHOLES, peepholes, strict=True) if used}


def _peepholes_in(parameters: Wires) -> list[Wire]:
    return [parameters[name] for name in _PEEPHOLES if name in parameters]


def _mask(g: Builder, length: Tensor, time: Dim) -> Callable[[Wire], Wire]:
    """What zeroes a sequence from step `length` on. It selects, since that part may hold NaN."""
    require(time != dims.UNKNOWN, "the length of 'x' must be a number or a symbol", "conversion")
    if known_length(length.fact) == time:
        return lambda sequence: sequence
    if g.dialect.has_tract_extensions:
        whole = TypedCast(to="i64")
        steps = g.apply(Range(), 0, time, 1)
        live = g.apply(LT, g.apply(whole, steps), g.apply(whole, length))
    else:  # The specification compares scalars only.
        steps = g.variable(np.arange(*dims.known([time]), dtype=np.float32), f"{g.stem}_steps")
        live = g.apply(LT, steps, g.apply(Cast(dialect=g.dialect, generic="scalar"), length))
    live = g.apply(Unsqueeze(axes=(1, 2)), live)

    def masked(sequence: Wire) -> Wire:
        fact = sequence.tensor.fact
        if g.dialect.has_tract_extensions:
            zero = emit.cast(g, g.tensor(0.0), fact.dtype)
        else:  # Khronos's interpreter crashes on a literal here.
            zero = emit.zeros(g, fact.with_shape((1, 1, 1)))
        return Wire(g, g.apply(Select(), live, sequence.tensor, zero))

    return masked


RULES = [
    Rule(NAME, (Cell,), _expand_cell),
    Rule(NAME, (BlockLstm,), _expand_forward),
    Rule(NAME, (BlockLstmGrad,), _expand_backward),
]
