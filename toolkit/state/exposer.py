"""The rewriter that takes state out of operations, and the steps that its rules build with."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from attrs import evolve

from nnefkit.grammar.errors import Error
from nnefkit.interpreter.constants import constant_value
from nnefkit.nnef import dims
from nnefkit.nnef.assertions import Assertion
from nnefkit.nnef.builder import Builder, Names
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import FLOAT32, INT64, Fact
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.operation import Measure, Operation
from nnefkit.nnef.rewriting import Rewriter, Rule
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import ADD, GT, MUL, Select
from nnefkit.registry.standard.sources import Copy
from nnefkit.registry.tract_core.arrays import Range
from nnefkit.registry.tract_core.types import QuantizedCast, TypedCast, full_type_name

CODE = "conversion"


def exposing(*roots: type[Operation]) -> Callable[[Callable[..., Any]], Rule]:
    """Declare `function(g, op, *operands)` as a rule. The operands come converted."""

    def declare(function: Callable[..., Any]) -> Rule:
        def replace(g: Rewriter, node: Node) -> Any:
            assert isinstance(g, Exposer)
            wanted = node.conversions or [tensor.fact for tensor in node.inputs]
            operands = emit.cast_operands(g, g.operands(node), wanted)
            return function(g, node.op, *operands) if node in g.needed else None

        return Rule(function.__name__, roots, replace)

    return declare


def retyped(g: Builder, tensor: Tensor, like: Fact) -> Tensor:
    """The same integers as quantized codes, as dimensions or as plain ones, whichever `like` is."""
    name = full_type_name(like)
    if full_type_name(tensor.fact) == name:
        return tensor
    return g.apply((QuantizedCast if like.quantization else TypedCast)(to=name), tensor)


def plain(g: Builder, tensor: Tensor) -> Tensor:
    return retyped(g, tensor, Fact(tensor.fact.dtype, ()))


def named(g: Builder, tensor: Tensor, name: str) -> Tensor:
    """The tensor under a lasting name; a copy of it, unless the last node has just made it."""
    is_new = tensor.name and not tensor.given and tensor in g.nodes[-1].outputs
    result = tensor if is_new else g.apply(Copy(), tensor)
    result.name, result.given = name, True
    return result


def selected(g: Builder, flags: Tensor, a: Tensor, b: Tensor | float) -> Tensor:
    """`select` in the type of `a`. tract wants operands of one rank and one type."""
    items, rank = plain(g, a), a.fact.rank
    other = plain(g, b) if isinstance(b, Tensor) else emit.cast(g, g.tensor(b), a.fact.dtype)
    flags = emit.unsqueeze(g, flags, *range(flags.fact.rank, rank))
    flags = emit.squeeze(g, flags, *range(rank, flags.fact.rank))
    return retyped(g, g.apply(Select(), flags, items, other), a.fact)


class Exposer(Rewriter):
    """A rewriter after whose pass each state is an input, and its next value an output.

    Every state starts from zeros, and holds plain numbers.
    """

    lowers_only = False
    """The states are zeros in place of inputs, and their next values are dropped."""

    def __init__(self, source: Graph, rules: Sequence[Rule], told: set[str] | None = None) -> None:
        super().__init__(source, rules, repeat=False)
        self.needed = set(needed_nodes(source.nodes, source.outputs))
        self.told = source.input_symbols() | (told or set())
        """The symbols that have a value in a run."""
        self.told |= {node.op.symbol for node in source.nodes if isinstance(node.op, Measure)}
        self.updated = {node.inputs[0] for node in source.nodes if node.op.assigns}
        self.variables: dict[Tensor, Tensor] = {}
        """The state of each variable that is updated."""
        self._states: list[Tensor] = []
        self._next: dict[Tensor, Tensor] = {}
        self._counters: dict[Dim, Tensor] = {}
        self._has_run: Tensor | None = None
        self._names = Names([*source.tensors, *source.symbols(), *self.told])

    def for_body(self, body: Graph) -> Self:
        inner = type(self)(body, self.rules, self.told)
        inner.is_in_body = True
        return inner

    def refusal(self, reason: str) -> Error:
        return Error(f"the state of {self.visited.op.name} cannot be taken out: {reason}", CODE)

    def state(self, fact: Fact, name: str = "") -> Tensor:
        """A new state, for `carry` to give its next value."""
        fact = Fact(fact.dtype, fact.shape)
        if self.lowers_only:
            return emit.zeros(self, fact)
        if not self.is_in_body:
            if dims.UNKNOWN in fact.shape:
                raise self.refusal("its shape depends on the values of an input")
            tensor = self.apply(self.library.input(fact))
        else:
            tensor = self.parameter("", fact)
        # Names that a pass made up end in that of the operation, which says nothing here.
        stem = (name or self.stem).replace(f"_{self.visited.op.name}", "")
        tensor.name, tensor.given = self._names.fresh(f"{stem}_state"), True
        self._states.append(tensor)
        return tensor

    def carry(self, state: Tensor, value: Tensor) -> None:
        if not self.lowers_only:
            name = self._names.fresh(f"{state.name}_next")
            self._next[state] = named(self, plain(self, value), name)

    def resumed(self, initial: Tensor, name: str = "") -> tuple[Tensor, Tensor]:
        """A new state, and the value to go on from: in the first run, `initial`."""
        if self.lowers_only:
            return initial, initial
        state = self.state(initial.fact, name)
        value = retyped(self, state, initial.fact)
        if self._is_zeros(initial):
            return state, value
        if not self._has_run:
            runs = self._counter(1)
            zero = self.integer(0) if runs.fact.dtype == INT64 else 0.0
            self._has_run = self.apply(GT, runs, zero)
        return state, selected(self, self._has_run, value, initial)

    def position(self, frames: Dim) -> Tensor:
        """How many frames have passed before this run, if each run takes so many. Shape [1]."""
        if not isinstance(frames, int) or frames == 1:
            return self._counter(frames)
        return self.apply(MUL, self._counter(1), self.integer(frames))

    def places(self, position: Tensor, count: Dim, axis: int = 0) -> Tensor:
        """The `count` positions from one on, along an axis."""
        if count != 1:
            position = self.apply(ADD, position, plain(self, self.apply(Range(), 0, count, 1)))
        return emit.to_rank(self, position, axis + 1)

    def integer(self, value: Dim) -> Tensor:
        return plain(self, self.tensor(value))

    def compared(self, op: Operation, places: Tensor, bound: Dim) -> Tensor:
        return self.apply(op, places, self.integer(bound))

    def is_told(self, dim: Dim) -> bool:
        return dims.symbols_in([dim]) <= self.told

    def result(self, assertions: Iterable[Assertion] | None = None) -> Graph:
        source, nexts = self.source, [self._next[state] for state in self._states]
        self.copies.update({tensor: tensor for tensor in (*self._states, *nexts)})
        inputs, outputs = (*source.inputs, *self._states), (*source.outputs, *nexts)
        self.source = evolve(source, inputs=inputs, outputs=outputs)
        return super().result(assertions)

    def _counter(self, step: Dim) -> Tensor:
        if step not in self._counters:
            # The specification has no arithmetic on integers, and there only 0 must be told apart.
            has_integers = self.dialect.has_tract_extensions
            fact = Fact(INT64 if has_integers else FLOAT32, (1,))
            count = self._counters[step] = self.state(fact, "runs" if step == 1 else "frames")
            self.carry(count, self.apply(ADD, count, self.integer(step) if has_integers else 1.0))
        return self._counters[step]

    def _is_zeros(self, tensor: Tensor) -> bool:
        """Zeros that are tiled to a symbolic shape count too."""
        while (value := constant_value(tensor, self.producers, self.library)) is None:
            node = self.producers.get(tensor)
            if not node or not node.op.moves_data:
                return False
            tensor = node.inputs[0]
        return value.dtype.kind != "U" and not value.any()


class FirstRun(Exposer):
    """A rewriter that leaves what the first run computes."""

    lowers_only = True
