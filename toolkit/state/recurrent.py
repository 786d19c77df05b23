"""The state of loops, running norms and updated variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve

from nnefkit.grammar.errors import Error
from nnefkit.nnef.builder import Builder, Names
from nnefkit.nnef.facts import BOOL, Fact
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.nnefkit_rnn.formulas import Wire
from nnefkit.registry.standard.binary import ADD, DIV, GE, MAX, MUL, SUB
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.sources import Update, Variable
from nnefkit.registry.standard.unary import ABS, SQR, SQRT
from nnefkit.registry.tract_core.cells import GruSeq
from nnefkit.registry.tract_core.scan import Output, Scan, Scanned, State
from nnefkit.registry.tract_extra.exp_norms import ExpMeanNorm, ExpNorm, ExpUnitNorm
from nnefkit.rewrites.expand_rnn import Loop, Wires
from nnefkit.state.exposer import Exposer, exposing, named, selected


@exposing(Variable)
def variable(g: Exposer, op: Variable) -> Tensor | None:
    if g.node.output not in g.updated:
        return None
    g.variables[g.node.output], value = g.resumed(g.apply(op.changed(may_change=False)))
    return value


@exposing(Update)
def update(g: Exposer, op: Update, variable: Tensor, value: Tensor) -> Tensor:
    if (state := g.variables.pop(g.node.inputs[0], None)) is None:
        raise Error(f"{op.name} needs a variable that nothing else updates", "argument")
    g.carry(state, value)
    return value


def _is_live(g: Exposer, skip: int, count: Any) -> Tensor:
    """For each step of this run, whether the steps to skip have passed."""
    return g.apply(GE, g.places(g.position(count), count), g.integer(skip))


@exposing(Scan)
def scan(g: Exposer, op: Scan, inputs: list[Tensor]) -> Sequence[Tensor] | None:
    if not op.carries_state():
        return None
    count, shown = op.step_count([tensor.fact for tensor in inputs]), len(op.outputs)
    states: dict[int, Tensor] = {}
    for index, port in enumerate(op.ports):
        if isinstance(port, State) and not op.reset_every_turn:
            name = f"{g.stem}_{op.body.inputs[index].name}"
            states[index], inputs[index] = g.resumed(inputs[index], name)

    # What the body's own operations carry from step to step, the loop now carries for them.
    inner = Exposer(op.body, g.rules, g.told)
    inner.is_in_body = True
    body, ports = inner.run(), list(op.ports)
    for result, parameter in enumerate(body.inputs[len(ports) :], len(op.body.outputs)):
        name = f"{g.stem}_{parameter.name.removesuffix('_state')}"
        states[len(inputs)] = g.state(parameter.fact, name)
        inputs.append(states[len(inputs)])
        ports.append(State(result))

    ends = {i: Output(p.result, last=True) for i, p in enumerate(ports) if isinstance(p, State)}
    given = {Output(o.result, last=True): i for i, o in enumerate(op.outputs) if o.last}
    added = [ends[index] for index in states if ends[index] not in given]
    given |= {output: index for index, output in enumerate(added, shown)}
    op = op.changed(body=body, ports=tuple(ports), outputs=(*op.outputs, *added))
    if op.skip:
        inputs.append(_is_live(g, op.skip, count))
        op = _gated(g, op)
    results = g.apply_all(op.changed(reset_every_turn=True), inputs)
    for index, state in states.items():
        g.carry(state, emit.reshape_fewest_axes(g, results[given[ends[index]]], state.fact.shape))
    return results[:shown]


def _gated(outer: Exposer, op: Scan) -> Scan:
    """In place of `skip`, the scan takes a flag for each step, as its last input."""
    g, old = Builder(outer.library), op.body
    g.origin, names = outer.origin, Names(old.tensors)
    parameters = [g.parameter(tensor.name, tensor.fact) for tensor in old.inputs]
    is_live = g.parameter(names.fresh("is_live"), Fact(BOOL, (1,)))
    copies = dict(zip(old.inputs, parameters, strict=True))
    g.inline(old.nodes, copies)
    for tensor in old.producers:
        copies[tensor].name = f"{tensor.name}_ungated" if tensor in old.outputs else tensor.name
    held = {p.result: t for p, t in zip(op.ports, parameters, strict=True) if isinstance(p, State)}

    def gate(index: int, idle: Tensor | None) -> Tensor:
        new = copies[old.outputs[index]]
        other = emit.reshape_fewest_axes(g, idle, new.fact.shape) if idle else 0.0
        name = g.stem = old.outputs[index].name
        is_own = name not in {tensor.name for tensor in (*parameters, *results)}
        return named(g, selected(g, is_live, new, other), name if is_own else names.fresh(name))

    results: list[Tensor] = []
    for index in range(len(old.outputs)):
        results.append(gate(index, held.get(index)))
    outputs = []
    for output in op.outputs:
        if not output.last and output.result in held:  # a skipped step keeps its state, but gives 0
            results.append(gate(output.result, None))
            output = evolve(output, result=len(results) - 1)
        outputs.append(output)
    body = g.finish(old.name, [*parameters, is_live], results)
    return op.changed(body=body, ports=(*op.ports, Scanned(0, 1)), outputs=tuple(outputs), skip=0)


@exposing(GruSeq)
def gru(g: Exposer, op: GruSeq, *operands: Any) -> Sequence[Tensor] | None:
    if op.reset_every_turn:
        return None
    *others, initial = operands
    state, h = g.resumed(initial)
    results = g.add(op.changed(reset_every_turn=True), [*others, h]).outputs
    g.carry(state, emit.reshape(g, results[1], state.fact.shape))
    return results


def _running_means(g: Exposer, op: ExpNorm, measures: Tensor, initial: Tensor) -> Tensor:
    frames = emit.move_axis(g, measures, op.axis, 0)
    initial = emit.cast(g, initial, frames.fact.dtype)
    count, alpha = frames.fact.shape[0], np.float32(op.alpha)
    state, start = (None, initial) if op.stateless else g.resumed(initial)
    sequences = {"frame": frames} | ({"is_live": _is_live(g, op.skip, count)} if op.skip else {})

    def step(t: Wires) -> Wires:
        body, old = t["frame"].g, t["previous"].tensor
        share = body.apply(MUL, t["frame"].tensor, float(1 - alpha))
        new = body.apply(ADD, share, body.apply(MUL, old, float(alpha)))
        mean = selected(body, t["is_live"].tensor, new, old) if op.skip else new
        return {"mean": Wire(body, mean)}

    wires = {name: Wire(g, tensor) for name, tensor in sequences.items()}
    previous = {"previous": Wire(g, emit.unsqueeze(g, start, 0))}
    if count == 1:
        means = last = step(wires | previous)["mean"]
    else:
        loop = Loop("running_mean", step, wires, previous, fixed={}, carried=["mean"])
        means, last = loop.build(g, every=["mean"], last=["mean"])
    if state:
        g.carry(state, emit.squeeze(g, last.tensor, 0))
    return emit.move_axis(g, means.tensor, 0, op.axis)


@exposing(ExpUnitNorm)
def unit_norm(g: Exposer, op: ExpUnitNorm, input: Tensor, initial: Tensor) -> Tensor:
    x, last = emit.cast_wide(g, input), input.fact.rank - 1
    if op.complex:
        power = g.apply(SumReduce(axes=(last,)), g.apply(SQR, x))
        magnitude = g.apply(SQRT, emit.squeeze(g, power, last))
    else:
        magnitude = g.apply(ABS, x)
    means = _running_means(g, op, g.apply(MAX, magnitude, op.epsilon), initial)
    root = emit.unsqueeze(g, g.apply(SQRT, means), *range(means.fact.rank, x.fact.rank))
    return emit.cast(g, g.apply(DIV, x, root), input.fact.dtype)


@exposing(ExpMeanNorm)
def mean_norm(g: Exposer, op: ExpMeanNorm, input: Tensor, initial: Tensor) -> Tensor:
    x = emit.cast_wide(g, input)
    centred = g.apply(SUB, x, _running_means(g, op, x, initial))
    return emit.cast(g, g.apply(DIV, centred, op.scaling_factor), input.fact.dtype)


RULES = [variable, update, scan, gru, unit_norm, mean_norm]
