"""Loops written out step by step. What they carry between runs lives in updated variables."""

from typing import Any

import numpy as np

from nnefkit.conversion.common import inlined
from nnefkit.conversion.converter import rule
from nnefkit.conversion.khronos.general import LACKS, ToKhronos
from nnefkit.nnef.facts import Array
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, DIV, GE, MAX, MIN, MUL, SUB, Select
from nnefkit.registry.standard.joining import Concat
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.standard.sources import Update
from nnefkit.registry.standard.unary import ABS, SQR, SQRT
from nnefkit.registry.tract_core.scan import Scan, Scanned, State
from nnefkit.registry.tract_core.submodel import Submodel
from nnefkit.registry.tract_extra.exp_norms import ExpMeanNorm, ExpNorm, ExpUnitNorm


class _Memory:
    """The states of one loop, and how many steps it has taken in its session."""

    def __init__(self, g: ToKhronos, steps: int, skip: int, is_kept: bool) -> None:
        g.require_rounds(steps)
        if not steps:
            raise g.refusal("the loop has no steps")
        self.g, self.steps, self.skip, self.is_kept = g, steps, skip, is_kept
        self._variables: list[Tensor] = []
        self._taken: Tensor | None = None

    def resume(self, initial: Tensor) -> Tensor:
        """The state as the last run left it, or else its initial value."""
        g = self.g
        if not self.is_kept:
            return initial
        content = g.content(initial)
        g.require_table(*initial.fact.shape)
        blank = np.zeros(g.fixed(initial.fact.shape), initial.fact.dtype)
        variable = self._variable(blank if content is None else content, "state")
        self._variables.append(variable)
        if content is not None:
            return variable
        return g.apply(Select(), self._has_taken(1), variable, initial)

    def unless_skipped(self, step: int, new: Tensor, old: Tensor) -> Tensor:
        if step >= self.skip:
            return new
        return self.g.apply(Select(), self._has_taken(self.skip - step), new, old)

    def keep(self, *states: Tensor) -> None:
        """Store the states, in the order in which they were resumed."""
        g = self.g
        for variable, state in zip(self._variables, states, strict=False):
            g.apply(Update(), variable, state)
        if self._taken:  # counting stops where it no longer matters, so it stays exact
            taken = g.apply(ADD, self._taken, float(self.steps))
            g.apply(Update(), self._taken, g.apply(MIN, taken, float(max(self.skip, 1))))

    def _has_taken(self, steps: int) -> Tensor:
        self._taken = self._taken or self._variable(np.zeros((), np.float32), "steps")
        return self.g.apply(GE, self._taken, float(steps))

    def _variable(self, content: Array, role: str) -> Tensor:
        stored = self.g.producers[self.g.variable(content, f"{self.g.stem}_{role}")].op
        return self.g.apply(stored.changed(may_change=True))


@rule("unroll-scan", Scan, purpose=LACKS)
def scan(g: ToKhronos, op: Scan, inputs: list[Tensor]) -> list[Tensor]:
    if any(node.op.carries_state() for node in op.body.nodes):
        raise g.refusal("an operation in its body carries state of its own")
    (count,) = g.fixed([op.step_count([tensor.fact for tensor in inputs])])
    memory = _Memory(g, count, op.skip, not op.reset_every_turn)
    states = {i: port.result for i, port in enumerate(op.ports) if isinstance(port, State)}
    scanned = {i: port for i, port in enumerate(op.ports) if isinstance(port, Scanned)}
    whole = {i: _in_whole_chunks(g, inputs[i], port) for i, port in scanned.items()}
    current = [memory.resume(t) if i in states else t for i, t in enumerate(inputs)]
    history = []
    for step in range(count):
        for index, port in scanned.items():
            size = abs(port.step)
            start = (step if port.step > 0 else count - 1 - step) * size
            current[index] = emit.strided_slice(g, whole[index], port.axis, start, start + size)
        results = inlined(g, op.body, current)
        idle = [g.number(0, result) for result in results]
        last = list(idle)
        for index, result in states.items():
            last[result] = g.reshape(current[index], results[result].fact.shape)
            new = g.reshape(results[result], inputs[index].fact.shape)
            current[index] = memory.unless_skipped(step, new, current[index])
        history.append(
            [
                memory.unless_skipped(step, results[o.result], (last if o.last else idle)[o.result])
                for o in op.outputs
            ]
        )
    memory.keep(*(current[index] for index in states))
    return [
        steps[-1]
        if o.last
        else g.apply(Concat(axis=o.axis), list(steps[:: -1 if o.step < 0 else 1]))
        for o, steps in zip(op.outputs, zip(*history, strict=True), strict=True)
    ]


def _in_whole_chunks(g: ToKhronos, input: Tensor, port: Scanned) -> Tensor:
    missing = -g.fixed(input.fact.shape)[port.axis] % abs(port.step)
    return emit.pad_axis(g, input, port.axis, (missing, 0) if port.step < 0 else (0, missing))


@rule("inline-submodel", Submodel, purpose=LACKS)
def submodel(g: ToKhronos, op: Submodel, inputs: list[Tensor]) -> list[Tensor]:
    return inlined(g, op.body, inputs, op.label)


def _running_means(g: ToKhronos, op: ExpNorm, measured: Tensor, state: Tensor) -> Tensor:
    count = g.fixed(measured.fact.shape)[op.axis]
    memory = _Memory(g, count, op.skip, not op.stateless)
    shares = g.apply(MUL, measured, float(1 - np.float32(op.alpha)))
    mean = memory.resume(g.reshape(state, measured.fact.with_extent(op.axis, 1).shape))
    means = []
    for step in range(count):
        new = g.apply(
            ADD,
            emit.strided_slice(g, shares, op.axis, step, step + 1),
            g.apply(MUL, mean, op.alpha),
        )
        means.append(mean := memory.unless_skipped(step, new, mean))
    memory.keep(mean)
    return g.apply(Concat(axis=op.axis), means)


@rule("unroll-unit-norm", ExpUnitNorm, purpose=LACKS)
def unit_norm(g: ToKhronos, op: ExpUnitNorm, input: Tensor, state: Tensor) -> Any:
    if op.complex:
        squares = g.apply(SumReduce(axes=(input.fact.rank - 1,)), g.apply(SQR, input))
        magnitude = g.apply(SQRT, squares)
    else:
        magnitude = g.apply(ABS, input)
    means = _running_means(g, op, g.apply(MAX, magnitude, op.epsilon), state)
    return g.apply(DIV, input, g.apply(SQRT, means))


@rule("unroll-mean-norm", ExpMeanNorm, purpose=LACKS)
def mean_norm(g: ToKhronos, op: ExpMeanNorm, input: Tensor, state: Tensor) -> Tensor:
    centred = g.apply(SUB, input, _running_means(g, op, input, state))
    return g.apply(DIV, centred, op.scaling_factor)


RULES = [scan, submodel, unit_norm, mean_norm]
