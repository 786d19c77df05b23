"""`tract_core_scan`: a loop whose body is a fragment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from nnefkit.grammar.errors import Error, require
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Array, Fact, require_axes, require_room, shapes_differ
from nnefkit.nnef.graph import Graph, Operand, has_state
from nnefkit.nnef.library import Call
from nnefkit.nnef.operation import Nested, Operation, RunBody
from nnefkit.nnef.signatures import Parameter, Signature, Type
from nnefkit.nnef.values import Tensor, Value
from nnefkit.registry.annotations import Implied, nnef_type
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.standard.windows import padded


@frozen
class Scanned:
    """A parameter that takes `abs(step)` items of an axis at a time, from its end if negative."""

    axis: int
    step: int


@frozen
class Full:
    """A parameter that takes the whole tensor at every step."""


@frozen
class State:
    """A parameter that takes the tensor first, then the body's result number `result`."""

    result: int


@frozen
class Output:
    """The body's result number `result`: its `last` value, or all of them joined on an axis."""

    result: int
    last: bool = False
    axis: int = 0
    step: int = 1


@frozen
class Position:
    steps_taken: int
    states: tuple[Array, ...] | None


Port = Scanned | Full | State
_DOC = """Run the fragment `body` along an axis, carrying state from step to step.

State also carries over between the runs of a session, unless `reset_every_turn` is set, or
`external_state`, by which the caller undertakes to feed it back.
The first `skip` steps of a session leave the state alone and give zeros."""
# Older files leave the step out.
_OUTPUT_ROW = evolve(nnef_type(tuple[str, str, int, int]), defaults=(1,))
_SIGNATURE = Signature(
    "tract_core_scan",
    (
        Parameter("body", nnef_type(str)),
        Parameter("scan", nnef_type(list[tuple[str, Fact, int, int]])),
        Parameter("full", nnef_type(list[tuple[str, Fact]])),
        Parameter("state", nnef_type(list[tuple[str, Fact, str]])),
        Parameter("output", Type("array", (_OUTPUT_ROW,))),
        Parameter("skip", nnef_type(int), False, 0),
        Parameter("reset_every_turn", nnef_type(bool), False, False),
        Parameter("external_state", nnef_type(bool), False, False),
    ),
    (Parameter("outputs", nnef_type(list[Fact])),),
    doc=_DOC,
)


@primitive(_SIGNATURE.name)
class Scan(Primitive, Nested[Position]):
    """Its one operand is the array of tensors for the body's parameters, each with its port."""

    signature = _SIGNATURE
    handles_quantized = True
    body: Implied[Graph] = field(repr=False)
    ports: Implied[tuple[Port, ...]]
    outputs: Implied[tuple[Output, ...]]
    skip: int = 0
    reset_every_turn: bool = False

    @classmethod
    def deserialize(cls, call: Call) -> tuple[Operation, Sequence[Operand]]:
        given, fragment = call.arguments, call.surroundings.fragment(call.arguments["body"])
        parameters, results = fragment.parameters, fragment.results
        # tract ignores which result a state names: it pairs them in the order of the fragment.
        carried = sorted(position_of(name, results, "result") for _, _, name in given["state"])
        states = sorted(
            given["state"], key=lambda state: position_of(state[0], parameters, "parameter")
        )
        entries: list[tuple[str, Tensor, Port]] = [
            *((name, tensor, Scanned(axis, step)) for name, tensor, axis, step in given["scan"]),
            *((name, tensor, Full()) for name, tensor in given["full"]),
            *((name, t, State(r)) for (name, t, _), r in zip(states, carried, strict=True)),
        ]
        bound = {
            position_of(name, parameters, "parameter"): (t, p) for name, t, p in reversed(entries)
        }
        for index, parameter in enumerate(parameters):
            message = f"no entry of scan, full or state gives '{parameter.name}' to {fragment.name}"
            require(index in bound, message, "argument")
        tensors = [bound[index][0] for index in range(len(parameters))]
        ports = [bound[index][1] for index in range(len(parameters))]
        outputs = []
        for name, kind, axis, step in given["output"]:
            require(
                kind in ("full", "last"), f"an output is 'full' or 'last', not '{kind}'", "argument"
            )
            outputs.append(Output(position_of(name, results, "result"), kind == "last", axis, step))
        facts = [body_fact(tensor.fact, port) for tensor, port in zip(tensors, ports, strict=True)]
        fields = cls.fields_from(call)
        fields["reset_every_turn"] |= given["external_state"]
        fields["body"] = call.surroundings.body(fragment.name, facts)
        return cls(**fields, ports=tuple(ports), outputs=tuple(outputs)), [tensors]

    def arguments(self, operands: Sequence[Any]) -> dict[str, Value]:
        rows = list(zip([t.name for t in self.body.inputs], operands[0], self.ports, strict=True))
        results = [tensor.name for tensor in self.body.outputs]
        return {
            "body": self.body.name,
            "scan": [(n, t, p.axis, p.step) for n, t, p in rows if isinstance(p, Scanned)],
            "full": [(n, t) for n, t, p in rows if isinstance(p, Full)],
            "state": [(n, t, results[p.result]) for n, t, p in rows if isinstance(p, State)],
            "output": [
                (results[o.result], "last" if o.last else "full", o.axis, o.step)
                for o in self.outputs
            ],
            "skip": self.skip,
            "reset_every_turn": self.reset_every_turn,
        }

    def infer(self, inputs: list[Fact]) -> list[Fact]:
        require(self.skip >= 0, "'skip' cannot be negative")
        require(self.outputs, "'output' is empty")
        count, results = self.step_count(inputs), [tensor.fact for tensor in self.body.outputs]
        for fact, port, tensor in zip(inputs, self.ports, self.body.inputs, strict=True):
            new = results[port.result] if isinstance(port, State) else fact
            is_rescaled = len({new.quantization, fact.quantization} - {None}) > 1
            if new.dtype != fact.dtype or is_rescaled or _differ_beyond_ones(fact, new):
                message = f"the state '{tensor.name}' is {fact}, but the body makes it {new}"
                raise Error(message, "shape")
        facts = []
        for output in self.outputs:
            fact = results[output.result]
            if not output.last:
                require_axes([output.axis], fact.rank, "output")
                fact = fact.with_extent(output.axis, fact.shape[output.axis] * count)
            facts.append(fact)
        return facts

    def step_count(self, inputs: Sequence[Fact | Array]) -> Dim:
        counts = [
            dims.ceil_divide(input.shape[port.axis], abs(port.step))
            for input, port in zip(inputs, self.ports, strict=True)
            if isinstance(port, Scanned)
        ]
        require(counts, "'scan' is empty, so the loop has no length")
        for count in counts[1:]:
            require(
                not dims.differ(count, counts[0]), f"its inputs take {counts[0]} and {count} steps"
            )
        return counts[0]

    def carries_state(self) -> bool:
        keeps = not self.reset_every_turn and any(isinstance(port, State) for port in self.ports)
        return keeps or self.skip > 0 or has_state(self.body)

    def carried(self, operands: Sequence[Fact], results: Sequence[Fact]) -> Sequence[Fact]:
        states = [f for f, p in zip(operands, self.ports, strict=True) if isinstance(p, State)]
        return () if self.reset_every_turn else states

    def start(self, inputs: list[Array]) -> Position:
        return Position(0, None)

    def step(self, carry: Position, body: RunBody, inputs: list[Array]) -> tuple[Position, Any]:
        (count,) = dims.known([self.step_count(inputs)])
        skipped = min(max(self.skip - carry.steps_taken, 0), count)
        states = [(i, port.result) for i, port in enumerate(self.ports) if isinstance(port, State)]
        chunks = [
            (i, chunks_of(inputs[i], p)) for i, p in enumerate(self.ports) if isinstance(p, Scanned)
        ]
        current = list(inputs)
        if carry.states is not None and not self.reset_every_turn:
            for (index, _), value in zip(states, carry.states, strict=True):
                fits = value.shape == inputs[index].shape
                require(fits, "the shape of a carried state changed between runs")
                current[index] = value
        records = {o: _Record(o, count, self.body) for o in self.outputs if not o.last}
        for turn in range(skipped, count):
            for index, chunk in chunks:
                current[index] = chunk[turn]
            results = body(current)
            for index, result in states:
                if results[result].size != inputs[index].size:
                    raise _unsteady(self.body.outputs[result])
                current[index] = results[result].reshape(inputs[index].shape)
            for output, record in records.items():
                record.put(turn, results[output.result])
        if skipped == count:
            results = self._idle_results(current)
        outputs = [
            results[o.result] if o.last else records[o].joined(results[o.result])
            for o in self.outputs
        ]
        return Position(carry.steps_taken + count, tuple(current[i] for i, _ in states)), outputs

    def _idle_results(self, inputs: list[Array]) -> list[Array]:
        """Without a step, states stay as they are and everything else is zero."""
        facts = [tensor.fact for tensor in self.body.outputs]
        results = [np.zeros(dims.known(fact.shape), fact.dtype) for fact in facts]
        for value, port in zip(inputs, self.ports, strict=True):
            if isinstance(port, State):
                results[port.result] = value.reshape(results[port.result].shape)
        return results


class _Record:
    """An output that joins every step's result. A list of those would take far more memory."""

    def __init__(self, output: Output, count: int, body: Graph) -> None:
        self.output, self.count, self.result = output, count, body.outputs[output.result]
        self._steps: Array | None = None

    def put(self, turn: int, part: Array) -> None:
        if self._steps is None:
            require_room((self.count, *part.shape), part.dtype)
            self._steps = np.zeros((self.count, *part.shape), part.dtype)
        elif part.shape != self._steps.shape[1:]:
            raise _unsteady(self.result)
        elif part.itemsize > self._steps.itemsize:  # a longer string
            self._steps = self._steps.astype(part.dtype)
        self._steps[turn] = part

    def joined(self, like: Array) -> Array:
        """Steps that did not run give zeros, in the shape of `like`."""
        steps, axis, shape = self._steps, self.output.axis, list(like.shape)
        if steps is None:
            steps = np.zeros((self.count, *shape), like.dtype)
        shape[axis] *= self.count
        return np.moveaxis(steps[:: -1 if self.output.step < 0 else 1], 0, axis).reshape(shape)


def body_fact(fact: Fact, port: Port) -> Fact:
    """What the body sees of a tensor that comes in through a port."""
    if isinstance(port, Scanned):
        require_axes([port.axis], fact.rank, "scan")
        require(port.step != 0, "a scan's step cannot be 0")
        return fact.with_extent(port.axis, abs(port.step))
    return fact if isinstance(port, Full) else fact.with_shape(fact.shape)


def _unsteady(result: Tensor) -> Error:
    return Error(f"the result '{result.name}' changes its shape from one step to the next", "shape")


def _differ_beyond_ones(a: Fact, b: Fact) -> bool:
    return shapes_differ(*(tuple(dim for dim in fact.shape if dim != 1) for fact in (a, b)))


def chunks_of(input: Array, port: Scanned) -> Array:
    """The input with a new first axis that counts steps. Zeros fill a short last chunk."""
    axis, size, shape = port.axis, abs(port.step), input.shape
    if missing := -shape[axis] % size:
        padding = [(0, 0)] * input.ndim
        padding[axis] = (missing, 0) if port.step < 0 else (0, missing)
        input = padded(input, padding, "constant")
    split = input.reshape(*shape[:axis], input.shape[axis] // size, size, *shape[axis + 1 :])
    return np.moveaxis(split, axis, 0)[:: -1 if port.step < 0 else 1]


def position_of(name: str, declared: Sequence[Parameter], role: str) -> int:
    """tract writes names in these strings as they were before it made identifiers of them."""
    names = [parameter.name for parameter in declared]
    escaped = ("_" if name[:1].isdigit() else "") + "".join(c if c.isalnum() else "_" for c in name)
    for candidate in (name, escaped, f"_{escaped}"):
        if candidate in names:
            return names.index(candidate)
    raise misspelt(f"the body has no {role} '{name}'", "argument", name, names)


OPERATIONS: list[Entry] = [Scan]
