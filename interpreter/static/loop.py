"""A scan whose body has a static plan: the state stays in the workspace from step to step."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nnefkit.interpreter.binding import Binding
from nnefkit.interpreter.reference import Advance, State, advance
from nnefkit.interpreter.static import StaticPlan
from nnefkit.interpreter.static.workspace import Workspace
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Node
from nnefkit.registry.tract_core import scan
from nnefkit.registry.tract_core.scan import Position, Scan, Scanned

_START: tuple[Position, State] = Position(0, None), {}


def loop(node: Node, key: int, body: StaticPlan, binding: Binding) -> Advance:
    """`Scan.step` takes the rare runs: those that skip steps, or that it has to refuse."""
    op, shapes = node.op, [binding.shape(tensor) for tensor in node.inputs]
    assert isinstance(op, Scan)
    ports = list(enumerate(op.ports))
    scanned = [(index, port) for index, port in ports if isinstance(port, Scanned)]
    carried = [(index, port.result) for index, port in ports if isinstance(port, scan.State)]
    index, port = scanned[0]
    count = -(-shapes[index][port.axis] // abs(port.step))
    is_one_step = all(shapes[index][port.axis] == abs(port.step) for index, port in scanned)
    state_shapes = [shapes[index] for index, _ in carried]
    joined = [(binding.shape(t), t.fact.dtype) for t in node.outputs]
    by_steps = partial(advance, key=key, body=body.run)

    def run(op: Scan, operands: Sequence[Any], state: State) -> Any:
        carry, inner = state.get(key, _START)
        inputs = list(operands[0])
        if carry.steps_taken < op.skip:
            return by_steps(op, operands, state)
        if carry.states is not None and not op.reset_every_turn:
            for (index, _), shape, value in zip(carried, state_shapes, carry.states, strict=True):
                if value.shape != shape:
                    return by_steps(op, operands, state)
                inputs[index] = value
        space = body.borrow(inner := dict(inner))
        if is_one_step:
            for target, array in zip(space.inputs, inputs, strict=True):
                if target is not None:
                    target[...] = array
            body.execute(space)
            outputs = [space.outputs[output.result].copy() for output in op.outputs]
        else:
            outputs = repeat(op, space, inputs)
        states = [
            space.outputs[result].reshape(shape).copy()
            for (_, result), shape in zip(carried, state_shapes, strict=True)
        ]
        state[key] = Position(carry.steps_taken + count, tuple(states)), inner
        body.give_back(space)
        return outputs

    def repeat(op: Scan, space: Workspace, inputs: list[Array]) -> list[Array]:
        fed, fed_back, recorded, outputs = [], [], [], []
        for target, array, port in zip(space.inputs, inputs, op.ports, strict=True):
            if target is None:
                continue
            if isinstance(port, Scanned):
                fed.append((target, scan.chunks_of(array, port)))
                continue
            target[...] = array
            if isinstance(port, scan.State):
                result = space.outputs[port.result]
                fed_back.append((target.reshape(result.shape), result))
        for output, (shape, dtype) in zip(op.outputs, joined, strict=True):
            result = space.outputs[output.result]
            outputs.append(result if output.last else np.empty(shape, dtype))
            if not output.last:
                size = result.shape[output.axis] * (-1 if output.step < 0 else 1)
                recorded.append((scan.chunks_of(outputs[-1], Scanned(output.axis, size)), result))
        for turn in range(count):
            for target, chunks in fed:
                target[...] = chunks[turn]
            body.execute(space)
            for chunks, result in recorded:
                chunks[turn] = result
            for target, result in fed_back:
                target[...] = result
        return [a.copy() if o.last else a for a, o in zip(outputs, op.outputs, strict=True)]

    return run
