"""RNN, GRU and LSTM, as scans. The product with the input is taken before the loop."""

from collections.abc import Callable, Sequence
from functools import partial

from attrs import frozen

from nnefkit.grammar.errors import require
from nnefkit.nnef.facts import INT64
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer import fragments
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.operators.slicing import part, parts
from nnefkit.onnx.importer.rule import OnnxNode, Rules, unsupported
from nnefkit.onnx.importer.scans import ScanBuilder
from nnefkit.registry import emit
from nnefkit.registry.standard.activations import Elu, LeakyRelu
from nnefkit.registry.standard.binary import ADD, DIV, GT, LT, MUL, SUB, Select
from nnefkit.registry.standard.products import Linear
from nnefkit.registry.standard.unary import ABS, SIGMOID, TANH
from nnefkit.registry.tract_core.arrays import Broadcast
from nnefkit.registry.tract_core.cells import GruEpilogue, LstmEpilogue

RULES = Rules()
Activation = Callable[[FromOnnx, Tensor], Tensor]

_FUNCTIONS: dict[str, tuple[tuple[float, ...], Callable[..., Tensor]]] = {
    "relu": ((), lambda g, x: g.elementwise("relu", x)),
    "tanh": ((), lambda g, x: g.apply(TANH, x)),
    "sigmoid": ((), lambda g, x: g.apply(SIGMOID, x)),
    "softplus": ((), lambda g, x: g.elementwise("softplus", x)),
    "softsign": ((), lambda g, x: g.apply(DIV, x, g.apply(ADD, g.apply(ABS, x), 1.0))),
    "leakyrelu": ((0.01,), lambda g, x, a: g.apply(LeakyRelu(alpha=a), x)),
    "elu": ((1.0,), lambda g, x, a: g.apply(Elu(alpha=a), x)),
    "thresholdedrelu": ((1.0,), lambda g, x, a: g.elementwise(Select(), g.apply(GT, x, a), x, 0)),
    "affine": ((1.0, 0.0), lambda g, x, a, b: g.apply(ADD, g.apply(MUL, x, a), b)),
    "scaledtanh": (
        (1.0, 1.0),
        lambda g, x, a, b: g.apply(MUL, g.apply(TANH, g.apply(MUL, x, b)), a),
    ),
    "hardsigmoid": (
        (0.2, 0.5),
        lambda g, x, a, b: g.apply(fragments.HardSigmoid(alpha=a, beta=b), x),
    ),
}
"""Each activation, after the defaults of the alpha and the beta that it takes."""
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


@frozen
class Cell:
    """One direction of a layer, as its body sees it. Tensors are [1, batch, width]."""

    g: FromOnnx
    node: OnnxNode
    hidden: int
    weights: Tensor
    bias: Tensor | None
    peepholes: Tensor | None
    functions: Sequence[Activation]
    is_usual: bool
    """It has the default activations, and no clipping."""

    def recurrence(self, h: Tensor, first: int = 0, end: int | None = None) -> Tensor:
        """The state's share in the gates from `first` up to `end`."""
        g, bounds = (
            self.g,
            (first * self.hidden, end * self.hidden if end else self.weights.fact.shape[1]),
        )
        bias = part(g, self.bias, 2, *bounds) if self.bias else 0.0
        return g.apply(Linear(), h, part(g, self.weights, 1, *bounds), bias)

    def gates(self, joined: Tensor, count: int) -> list[Tensor]:
        return parts(self.g, joined, 2, [self.hidden] * count)

    def activate(self, function: int, x: Tensor) -> Tensor:
        if (limit := self.node.get("clip")) is not None:
            x = self.g.elementwise("clamp", x, -limit, limit)
        return self.functions[function](self.g, x)


def _rnn_step(cell: Cell, x: Tensor, h: Tensor) -> Sequence[Tensor]:
    return [cell.activate(0, cell.g.apply(ADD, x, cell.recurrence(h)))]


def _gru_step(cell: Cell, x: Tensor, h: Tensor) -> Sequence[Tensor]:
    g, is_reset_last = cell.g, cell.node["linear_before_reset"]
    if cell.is_usual and is_reset_last:
        return [g.apply(GruEpilogue(hidden=cell.hidden), x, cell.recurrence(h), h)]
    *from_x, candidate = cell.gates(x, 3)
    pairs = zip(from_x, cell.gates(cell.recurrence(h, 0, 2), 2), strict=True)
    update, reset = (cell.activate(0, g.apply(ADD, *pair)) for pair in pairs)
    if is_reset_last:
        from_h = g.apply(MUL, reset, cell.recurrence(h, 2))
    else:
        from_h = cell.recurrence(g.apply(MUL, reset, h), 2)
    candidate = cell.activate(1, g.apply(ADD, candidate, from_h))
    return [g.apply(ADD, candidate, g.apply(MUL, update, g.apply(SUB, h, candidate)))]


def _lstm_step(cell: Cell, x: Tensor, h: Tensor, c: Tensor) -> Sequence[Tensor]:
    g, is_coupled = cell.g, cell.node["input_forget"]
    joined = g.apply(ADD, x, cell.recurrence(h))
    if cell.is_usual and not cell.peepholes and not is_coupled:
        return g.apply_all(LstmEpilogue(hidden=cell.hidden), joined, c)
    *gates, candidate = cell.gates(joined, 4)

    def gate(index: int, state: Tensor) -> Tensor:
        if cell.peepholes is None:
            return cell.activate(0, gates[index])
        peep = g.apply(MUL, cell.gates(cell.peepholes, 3)[index], state)
        return cell.activate(0, g.apply(ADD, gates[index], peep))

    let_in = gate(0, c)
    keep = g.elementwise(SUB, 1, let_in) if is_coupled else gate(2, c)
    c = g.apply(ADD, g.apply(MUL, keep, c), g.apply(MUL, let_in, cell.activate(1, candidate)))
    return [g.apply(MUL, gate(1, c), cell.functions[2](g, c)), c]


_STEPS: dict[str, Callable[..., Sequence[Tensor]]] = {
    "RNN": _rnn_step,
    "GRU": _gru_step,
    "LSTM": _lstm_step,
}


@RULES.add("RNN GRU LSTM", "`linear`, `tract_core_scan`")
def recurrent(
    g: FromOnnx,
    node: OnnxNode,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    p: Tensor | None = None,
) -> list[Tensor]:
    steps = node.choice("direction", {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]})
    order = (1, 0) if node.get("layout") else ()
    x = emit.transpose(g, x, order)
    width, hidden = g.fixed(r.fact.shape[1:], "the shape of 'R'")
    initial = {"h": h, "c": c} if node.op_type == "LSTM" else {"h": h}
    zeros = g.broadcast_to(g.constant(0, x.fact.dtype), (1, g.shape(x)[1], hidden))
    names, functions = _activations(node, len(steps))
    count, directions = len(functions) // len(steps), []
    for index, step in enumerate(steps):
        own = partial(part, g, axis=0, begin=index, end=index + 1)
        biases = parts(g, emit.to_rank(g, own(b), 3), 2, [width] * 2) if b else None
        scan = ScanBuilder(g, f"{node.op_type.lower()}_step")
        frame = scan.scanned(
            "x", g.apply(Linear(), x, own(w), biases[0] if biases else 0.0), 0, step
        )
        states = [
            scan.state(name, own(emit.transpose(g, given, order)) if given else zeros)
            for name, given in initial.items()
        ]
        mine = slice(index * count, (index + 1) * count)
        is_usual = names[mine] == _USUAL[node.op_type] and node.get("clip") is None
        peepholes = emit.to_rank(g, own(p), 3) if p else None
        cell = Cell(
            scan.body,
            node,
            hidden,
            own(r),
            biases[1] if biases else None,
            peepholes,
            functions[mine],
            is_usual,
        )
        new = _STEPS[node.op_type](cell, frame, *states)
        y = new[0]
        if live := _live_steps(g, x, lengths):
            is_live = scan.scanned("live", live, 0, step)
            y = scan.body.elementwise(Select(), is_live, y, 0)
            new = [
                scan.body.apply(Select(), is_live, *pair) for pair in zip(new, states, strict=True)
            ]
        scan.collect("y", y, 0, step)
        *last, whole = scan.finish(new)
        directions.append([emit.unsqueeze(g, whole, 1), *last])
    ys, *finals = map(list, zip(*directions, strict=True))
    y = emit.transpose(g, emit.concat(g, ys, 1), (2, 0, 1) if order else ())
    return [y, *(emit.transpose(g, emit.concat(g, final, 0), order) for final in finals)]


def _activations(node: OnnxNode, directions: int) -> tuple[list[str], list[Activation]]:
    """Their names, and themselves. Each takes the next alpha and beta, if it has any."""
    usual = _USUAL[node.op_type] * directions
    names = [name.lower() for name in node.get("activations") or usual][: len(usual)]
    require(len(names) == len(usual), f"it needs {len(usual)} activations", "argument")
    given = [iter(node.get(f"activation_{name}", [])) for name in ("alpha", "beta")]

    def activation(name: str) -> Activation:
        if name not in _FUNCTIONS:
            raise unsupported(f"the activation '{name}' is not supported")
        defaults, function = _FUNCTIONS[name]
        parameters = list(map(next, given, defaults))
        return lambda g, x: function(g, x, *parameters)

    return names, list(map(activation, names))


def _live_steps(g: FromOnnx, x: Tensor, lengths: Tensor | None) -> Tensor | None:
    """[time, batch, 1]: whether a step lies within its sequence. None if all do."""
    if lengths is None:
        return None
    source = g.producers.get(lengths)
    filled = source.inputs[0] if source and isinstance(source.op, Broadcast) else lengths
    if filled.fact.value is not None and (filled.fact.value == g.shape(x)[0]).all():
        return None
    return g.apply(LT, g.positions(x, 0), emit.unsqueeze(g, emit.cast(g, lengths, INT64), 0, 2))
