"""tract's recurrent cells: the element-wise ends that its scans hold, and a whole GRU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Array, Fact, require_float
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.operation import Stateful
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.binary import ADD, MUL, SUB
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.standard.unary import SIGMOID, TANH, sigmoid
from nnefkit.registry.tract_core.operands import in_first_type, require_shape, require_volume
from nnefkit.registry.tract_core.scan import Full, Output, Port, Scan, Scanned, State, body_fact


@primitive()
class Epilogue(Primitive):
    """The element-wise end of a recurrent cell.

    Only the order of items counts: gates and state may differ in their axes of extent 1.
    """

    hidden: int

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        return in_first_type(facts)

    def check(self, gates: Fact, name: str, count: int, state: Fact) -> None:
        require_float(gates, name)
        require_float(state, "the state")
        require(self.hidden > 0, "'hidden' must be positive", "argument")
        items = dims.volume(state.shape)
        if dims.differ(items % self.hidden, 0):
            raise Error(f"the state {state} does not hold rows of {self.hidden} items", "shape")
        if dims.differ(dims.volume(gates.shape), items * count):
            message = f"'{name}' must hold {count} gates for the state {state}, but is {gates}"
            raise Error(message, "shape")

    def gates(self, g: Builder, joined: Tensor, count: int, state: Tensor) -> list[Tensor]:
        """Each gate's columns, in the shape of the state."""
        shape = state.fact.shape
        if 0 in shape:  # which `reshape` would read as "keep this extent"
            return [state] * count
        rows = shape[:-1] if shape[-1:] == (self.hidden,) else (-1,)
        joined = emit.reshape(g, joined, (*rows, count * self.hidden))
        starts = range(0, count * self.hidden, self.hidden)
        cuts = (
            Slice(axes=(len(rows),), begin=(start,), end=(start + self.hidden,), dialect=g.dialect)
            for start in starts
        )
        return [emit.reshape(g, g.apply(cut, joined), shape) for cut in cuts]


@primitive("tract_core_lstm_epilogue", "ht", "ct")
class LstmEpilogue(Epilogue):
    """An LSTM step from its gates before activation, in the column order i, o, f, c.

    ct = sigmoid(f) * c_prev + sigmoid(i) * tanh(c), and ht = sigmoid(o) * tanh(ct).
    """

    def infer(self, preact: Fact, c_prev: Fact) -> tuple[Fact, Fact]:
        self.check(preact, "preact", 4, c_prev)
        return c_prev, c_prev

    def expand(self, g: Builder, preact: Tensor, c_prev: Tensor) -> tuple[Tensor, Tensor]:
        *gates, candidate = self.gates(g, preact, 4, c_prev)
        i, o, f = (g.apply(SIGMOID, gate) for gate in gates)
        ct = g.apply(ADD, g.apply(MUL, f, c_prev), g.apply(MUL, i, g.apply(TANH, candidate)))
        return g.apply(MUL, o, g.apply(TANH, ct)), ct

    def run(self, preact: Array, c_prev: Array) -> tuple[Array, Array]:
        columns = preact.reshape(-1, 4, self.hidden).swapaxes(0, 1)
        i, o, f = sigmoid(columns[:3])
        ct = f * c_prev.reshape(i.shape) + i * np.tanh(columns[3])
        return (o * np.tanh(ct)).reshape(c_prev.shape), ct.reshape(c_prev.shape)


@primitive("tract_core_gru_epilogue")
class GruEpilogue(Epilogue):
    """A GRU step from the products of its input and of its state, in the column order z, r, n.

    z and r are sigmoid(xh + rh), n = tanh(xh + r * rh), and the result is n + z * (h_prev - n).
    """

    def infer(self, xh: Fact, rh: Fact, h_prev: Fact) -> Fact:
        self.check(xh, "xh", 3, h_prev)
        self.check(rh, "rh", 3, h_prev)
        return h_prev

    def expand(self, g: Builder, xh: Tensor, rh: Tensor, h_prev: Tensor) -> Tensor:
        x, h = (self.gates(g, joined, 3, h_prev) for joined in (xh, rh))
        z, r = (g.apply(SIGMOID, g.apply(ADD, x[gate], h[gate])) for gate in (0, 1))
        n = g.apply(TANH, g.apply(ADD, x[2], g.apply(MUL, r, h[2])))
        return g.apply(ADD, n, g.apply(MUL, z, g.apply(SUB, h_prev, n)))

    def run(self, xh: Array, rh: Array, h_prev: Array) -> Any:
        x, h = (joined.reshape(-1, 3, self.hidden).swapaxes(0, 1) for joined in (xh, rh))
        z, r = sigmoid(x[:2] + h[:2])
        n = np.tanh(x[2] + r * h[2])
        return (n + z * (h_prev.reshape(n.shape) - n)).reshape(h_prev.shape)


@primitive("tract_core_gru_seq", "y", "y_h")
class GruSeq(Primitive, Stateful[Array]):
    """`tract_core_gru_epilogue` at each step of x, [batch, time, input]; backward if `chunk` < 0.

    `w` is [3 * hidden, input] and `r` is [3 * hidden, hidden]; with `has_bias`, `b` joins their
    biases. A `projected` x already holds its product and bias, so `w` is not read. `y` holds
    every state, or none without `emit_y`, and `y_h` the last. The state carries over between
    the runs of a session, unless `reset_every_turn` is set.
    """

    hidden: int
    chunk: int
    has_bias: bool = False
    reset_every_turn: bool = False
    emit_y: bool = True
    projected: bool = False

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        return in_first_type(facts)

    def infer(
        self, x: Fact, w: Fact | None, r: Fact, b: Fact | None, initial_h: Fact
    ) -> tuple[Fact, Fact]:
        require_float(x, "x")
        require(x.rank == 3, f"'x' must be [batch, time, input], but is {x}")
        require(self.hidden > 0, "'hidden' must be positive", "argument")
        (batch, time, width), gates = x.shape, 3 * self.hidden
        require_shape(r, (gates, self.hidden), "r")
        if self.projected:
            require_shape(x, (batch, time, gates), "x")
        else:
            require_shape(w, (gates, width), "w")
        if self.has_bias:
            require_volume(b, 2 * gates, "b")
        require_volume(initial_h, batch * self.hidden, "initial_h")
        steps = time if self.emit_y else 0
        return x.with_shape((batch, steps, self.hidden)), x.with_shape((batch, 1, self.hidden))

    def carries_state(self) -> bool:
        return not self.reset_every_turn

    def carried(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Sequence[Fact]:
        return () if self.reset_every_turn else results[1:]

    def start(self, x: Array, w: Any, r: Array, b: Any, initial_h: Array) -> Array:
        return initial_h

    def step(
        self, carry: Array, x: Array, w: Any, r: Array, b: Any, initial_h: Array
    ) -> tuple[Array, tuple[Array, Array]]:
        batch, time, _ = x.shape
        state = initial_h if self.reset_every_turn else carry
        require(state.size == initial_h.size, "the shape of a carried state changed between runs")
        state = state.reshape(batch, self.hidden)
        input_bias, state_bias = b.reshape(2, -1) if self.has_bias else (0, 0)
        inputs = x if self.projected else x @ w.T + input_bias
        cell = GruEpilogue(hidden=self.hidden)
        states = np.empty((batch, time, self.hidden), x.dtype)
        for moment in range(time)[:: -1 if self.chunk < 0 else 1]:
            states[:, moment] = state = cell.run(inputs[:, moment], state @ r.T + state_bias, state)
        return state, (states if self.emit_y else states[:, :0], state[:, None])

    def expand(
        self, g: Builder, x: Tensor, w: Any, r: Tensor, b: Any, initial_h: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A scan over the epilogue. The product with `w` needs no state, so it stays outside."""
        gates, step = 3 * self.hidden, -1 if self.chunk < 0 else 1
        state = initial_h.fact.with_shape((x.fact.shape[0], 1, self.hidden))
        xh = x if self.projected else g.apply(MatMul(transposeB=True), x, emit.to_rank(g, w, 3))
        operands = {"h_prev": emit.reshape(g, initial_h, state.shape), "r": emit.to_rank(g, r, 3)}
        if self.has_bias:
            biases = emit.reshape(g, b, (1, 1, 2 * gates))
            operands["r_bias"] = emit.slice_axis(g, biases, 2, gates, 2 * gates)
            if not self.projected:
                xh = g.apply(ADD, xh, emit.slice_axis(g, biases, 2, 0, gates))
        ports: tuple[Port, ...] = (Scanned(1, step), State(0), *[Full()] * (len(operands) - 1))
        operands = {"xh": xh, **operands}
        facts = map(body_fact, (tensor.fact for tensor in operands.values()), ports)
        scan = Scan(
            body=self._body(g, dict(zip(operands, facts, strict=True))),
            ports=ports,
            outputs=(Output(0, axis=1, step=step), Output(0, last=True)),
            reset_every_turn=self.reset_every_turn,
        )
        y, y_h = g.apply_all(scan, list(operands.values()))
        return y if self.emit_y else emit.zeros(g, state.with_extent(1, 0)), y_h

    def _body(self, outer: Builder, facts: dict[str, Fact]) -> Graph:
        g = Builder(outer.library)
        g.origin = outer.origin
        parameters = [g.parameter(name, fact) for name, fact in facts.items()]
        xh, h_prev, r, *r_bias = parameters
        rh = g.apply(MatMul(transposeB=True), h_prev, r)
        rh = g.apply(ADD, rh, *r_bias) if r_bias else rh
        h = g.apply(GruEpilogue(hidden=self.hidden), xh, rh, h_prev)
        h.name, h.given = "h", True
        return g.finish("gru_step", parameters, [h])

    def multiply_adds(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Dim:
        batch, time, width = operands[0].shape
        return batch * time * 3 * self.hidden * (self.hidden + (0 if self.projected else width))


OPERATIONS: list[Entry] = [LstmEpilogue, GruEpilogue, GruSeq]
