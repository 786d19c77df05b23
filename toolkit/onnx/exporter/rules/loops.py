"""Scans, which stay loops, and submodels, which are inlined. Their state is gone by now."""

from typing import Any

import numpy as np

from nnefkit.conversion.common import inlined
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import FLOAT32, Fact
from nnefkit.nnef.graph import live_nodes
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.converter import ToOnnx, lowering
from nnefkit.onnx.exporter.operators import Subgraph
from nnefkit.registry import emit
from nnefkit.registry.tract_core.cells import GruSeq
from nnefkit.registry.tract_core.scan import Output, Scan, Scanned, State
from nnefkit.registry.tract_core.submodel import Submodel
from nnefkit.rewrites import expand_rnn


@lowering(Submodel)
def submodel(g: ToOnnx, op: Submodel, inputs: list[Tensor]) -> list[Tensor]:
    return inlined(g, op.body, inputs, op.label)


def _zeros(g: ToOnnx, fact: Fact) -> Tensor:
    return g.filled(fact.shape, g.constant(np.zeros((), fact.dtype)))


def _whole_chunks(g: ToOnnx, input: Tensor, port: Scanned, count: Dim) -> Tensor:
    """Zeros fill a short last chunk."""
    missing: Any = count * abs(port.step) - input.fact.shape[port.axis]
    return emit.pad_axis(g, input, port.axis, (missing, 0) if port.step < 0 else (0, missing))


def _steps_first(g: ToOnnx, input: Tensor, port: Scanned, count: Dim) -> Tensor:
    """The input with a new first axis that counts steps."""
    axis, size, shape = port.axis, abs(port.step), input.fact.shape
    if size == 1:
        return emit.unsqueeze(g, emit.move_axis(g, input, axis, 0), axis + 1)
    whole = _whole_chunks(g, input, port, count)
    split = g.reshape(whole, (*shape[:axis], count, size, *shape[axis + 1 :]))
    return emit.move_axis(g, split, axis, 0)


def _joined(g: ToOnnx, steps: Tensor, output: Output) -> Tensor:
    axis, (count, *shape) = output.axis, steps.fact.shape
    if shape[axis] == 1:
        return emit.move_axis(g, emit.squeeze(g, steps, axis + 1), 0, axis)
    shape[axis] *= count
    return g.reshape(emit.move_axis(g, steps, 0, axis), shape)


@lowering(Scan)
def short_scan(g: ToOnnx, op: Scan, inputs: list[Tensor]) -> list[Tensor] | None:
    if op.changed(reset_every_turn=True).carries_state():
        raise g.refusal("it expands to a loop that skips steps, or whose body has state")
    count, rows = op.step_count([t.fact for t in inputs]), list(zip(inputs, op.ports, strict=True))
    if count == 0:  # which runtimes refuse
        held = {port.result: tensor for tensor, port in rows if isinstance(port, State)}
        return [
            g.reshape(held[output.result], old.fact.shape)
            if output.last and output.result in held
            else _zeros(g, old.fact)
            for output, old in zip(op.outputs, g.node.outputs, strict=True)
        ]
    if count == 1:  # as in a pulsed model
        chunks = [_whole_chunks(g, t, p, 1) if isinstance(p, Scanned) else t for t, p in rows]
        results = g.inlined(op.body, chunks)
        return [results[output.result] for output in op.outputs]
    return None


@lowering(Scan)
def scan(g: ToOnnx, op: Scan, inputs: list[Tensor]) -> list[Tensor]:
    count, rows = op.step_count([t.fact for t in inputs]), list(zip(inputs, op.ports, strict=True))
    # ONNX gives the last value only of a state, so any other result becomes one that is not read.
    states = {i: (t, p.result) for i, (t, p) in enumerate(rows) if isinstance(p, State)}
    for result in dict.fromkeys(output.result for output in op.outputs if output.last):
        if all(result != carried for _, carried in states.values()):
            states[len(rows) + result] = _zeros(g, op.body.outputs[result].fact), result
    scanned = {i: p for i, p in enumerate(op.ports) if isinstance(p, Scanned)}
    sequences = {i: _steps_first(g, inputs[i], port, count) for i, port in scanned.items()}
    joined = [output for output in op.outputs if not output.last]

    facts = {i: t.fact.with_shape(t.fact.shape) for i, (t, _) in states.items()}
    facts |= {i: t.fact.with_shape(t.fact.shape[1:]) for i, t in sequences.items()}
    names = dict(enumerate(tensor.name for tensor in op.body.inputs))
    parameters = {i: Tensor(names.get(i, "previous"), fact) for i, fact in facts.items()}
    with g.subgraph() as nodes:
        results = g.inlined(op.body, [parameters.get(i, t) for i, t in enumerate(inputs)])
        outputs = [g.reshape(results[result], t.fact.shape) for t, result in states.values()]
        outputs += [results[output.result] for output in joined]
    body = Subgraph(op.body.name, list(parameters.values()), outputs, live_nodes(nodes, outputs))

    frames = [op.body.outputs[output.result].fact for output in joined]
    ends = g.onnx_all(
        "Scan",
        [*(tensor for tensor, _ in states.values()), *sequences.values(), body.captured()],
        [*(facts[i] for i in states), *(f.with_shape((count, *f.shape)) for f in frames)],
        body=body,
        num_scan_inputs=len(sequences),
        scan_input_directions=[int(port.step < 0) for port in scanned.values()],
        scan_output_directions=[int(output.step < 0) for output in joined] or None,
    )
    lasts = {result: end for (_, result), end in zip(states.values(), ends, strict=False)}
    records = iter(ends[len(states) :])
    return [
        g.reshape(lasts[output.result], old.fact.shape)
        if output.last
        else _joined(g, next(records), output)
        for output, old in zip(op.outputs, g.node.outputs, strict=True)
    ]


@lowering(GruSeq)
def gru(g: ToOnnx, op: GruSeq, x: Tensor, w: Any, r: Tensor, b: Any, h: Tensor) -> Any:
    """onnxruntime's GRU aborts on an empty input, so one that may be empty becomes a scan."""
    batch, time, _ = x.fact.shape
    if op.projected or x.fact.dtype != FLOAT32 or not dims.at_least(batch * time, 1):
        return None
    weights = [emit.unsqueeze(g, matrix, 0) for matrix in (w, r)]
    bias = g.reshape(b, (1, 6 * op.hidden)) if op.has_bias else None
    start = g.reshape(h, (1, batch, op.hidden))
    every, last = g.onnx_all(
        "GRU",
        [emit.transpose(g, x, (1, 0)), *weights, bias, None, start],
        [x.fact.with_shape((time, *start.fact.shape)), start.fact],
        hidden_size=op.hidden,
        direction="reverse" if op.chunk < 0 else "forward",
        linear_before_reset=1,
    )
    states = emit.transpose(g, emit.squeeze(g, every, 1), (1, 0))
    y = states if op.emit_y else _zeros(g, g.node.output.fact)
    return y, emit.transpose(g, last, (1, 0))


RULES = [submodel, short_scan, scan, gru, *expand_rnn.RULES]
