"""A model as review sees it: one step for each call that the author wrote, free of names."""

from collections.abc import Callable, Iterator
from functools import cached_property
from hashlib import sha256
from math import prod
from typing import Literal, NamedTuple

from attrs import define, field, frozen

from nnefkit.arrays.statistics import Stored
from nnefkit.grammar import syntax
from nnefkit.grammar.literals import spell_name, spell_string
from nnefkit.grammar.source import Source, Span
from nnefkit.layers import Layer, Statement, find_layers
from nnefkit.nnef.values import Value

BodyKind = Literal["graph", "fragment", "scan body", "submodel"]
GENERIC = "<>"
"""The key of the argument that a call gives between `<` and `>`."""
Role = Literal["input", "variable", "call", "output"]


class Ref(NamedTuple):
    """A result of an earlier step. All print alike, so `repr` of a value leaves the wiring out."""

    step: int
    result: int = 0

    def __repr__(self) -> str:
        return "$"


@define(eq=False)
class Argument:
    """An argument of a step. `value` is made of plain values, `Ref`s, lists and tuples.

    `text` is the same for values that mean the same, and `default` is that of the default.
    """

    name: str
    value: Value
    text: str
    refs: tuple[Ref, ...]
    given: bool
    is_operand: bool
    default: str | None = None

    @staticmethod
    def of(name: str, value: Value, given: bool = True, is_operand: bool = False) -> "Argument":
        if type(value) is Ref:
            return Argument(name, value, "$", (value,), given, is_operand)
        text = repr(value)
        refs = tuple(refs_in(value)) if "$" in text else ()
        return Argument(name, value, text, refs, given, is_operand)


@frozen
class Entry:
    """What `graph.quant` says of a result. `text` is the same for entries that mean the same."""

    text: str
    span: Span = field(eq=False, repr=False)


@define(eq=False)
class Step:
    """A call, an operator or another expression; or an input or an output of its body.

    A nested call has no `targets`, and `name` is that of its statement. `port` tells inputs and
    outputs apart. A step that `is_tensor` means the same as an operator or a call, named or nested;
    for others, arithmetic on plain numbers may tell those `form`s apart. `stands_for` is the
    operation of which `op` is only another spelling.
    """

    role: Role
    op: str
    arguments: dict[str, Argument]
    name: str
    place: syntax.Syntax
    targets: tuple[syntax.Name, ...] = ()
    port: str = ""
    is_tensor: bool = False
    form: str = "call"
    body: "Body | None" = None
    stored: Stored | None = None
    label: str | None = None
    entries: tuple[Entry | None, ...] = ()
    stands_for: str = ""

    @property
    def operation(self) -> str:
        return self.stands_for or self.op

    @property
    def refs(self) -> list[Ref]:
        return [ref for argument in self.arguments.values() for ref in argument.refs]

    @property
    def item_count(self) -> int:
        """The size of a variable: that of its file, or else as declared, or else 0."""
        if self.stored and self.stored.weight:
            return prod(self.stored.weight.shape)
        shape = self.arguments["shape"].value if "shape" in self.arguments else None
        is_known = type(shape) is list and all(type(extent) is int for extent in shape)
        return prod(shape or ()) if is_known else 0

    @property
    def exact_form(self) -> str:
        return "" if self.is_tensor else f"{'named' if self.targets else 'nested'} {self.form}"

    @property
    def calls_fragment(self) -> bool:
        return self.body is not None and self.body.kind == "fragment"

    def settings(self) -> str:
        """All but the operation, the wiring and the stored values."""
        arguments = ";".join([f"{key}={a.text}" for key, a in self.arguments.items()])
        return f"{arguments}|{self.exact_form}|{self.entries or ''}"


@define(eq=False, slots=False)
class Body:
    """The steps of a graph or a fragment, each after those it reads."""

    kind: BodyKind
    name: str
    source: Source
    heading: syntax.Syntax
    steps: list[Step] = field(factory=list)
    assigns: bool = False
    """Whether it updates a variable."""

    def span(self, step: Step) -> Span:
        return Span(self.source, step.place.start, step.place.end)

    def ports(self, role: Role) -> list[int]:
        return [index for index, step in enumerate(self.steps) if step.role == role]

    def name_of(self, ref: Ref) -> str:
        step = self.steps[ref.step]
        if ref.result < len(step.targets):
            return spell_name(step.targets[ref.result].name)
        return f"{step.op}(...)"

    def spell(self, value: Value) -> str:
        return spell(value, self.name_of)

    @cached_property
    def readers(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.steps]
        for index, step in enumerate(self.steps):
            for ref in step.refs:
                found[ref.step].append(index)
        return found

    @cached_property
    def is_constant(self) -> list[bool]:
        """For each step, whether it is computed without any input."""
        found: list[bool] = []
        for step in self.steps:
            is_port = step.role in ("input", "output")
            found.append(not is_port and all(found[ref.step] for ref in step.refs))
        return found

    @cached_property
    def layers(self) -> list[Layer]:
        """The layer of each step. Inputs and outputs are in none."""
        statements = [
            Statement(s.name, [ref.step for ref in s.refs], s.label, s.role == "input")
            for s in self.steps
            if s.role != "output"
        ]
        return find_layers(statements) + [()] * (len(self.steps) - len(statements))

    @cached_property
    def digest(self) -> str:
        """Equal for bodies that differ only in inner names, labels, order and layout.

        It sees only the start of a stored tensor, so it can pair bodies but not prove them equal.
        """
        numbers: dict[int, int] = {}
        lines: dict[int, str] = {}
        # Numbering the steps as the outputs reach them is canonical. Unused ones go by content.
        pending = self.ports("output")[::-1]
        while pending:
            index = pending.pop()
            if index not in numbers:
                numbers[index] = len(numbers)
                pending += [ref.step for ref in reversed(self.steps[index].refs)]
        for index, step in enumerate(self.steps):
            wiring = [(numbers.get(r.step, lines[r.step]), r.result) for r in step.refs]
            op = "" if step.calls_fragment else step.operation
            inner = (
                step.body.digest if step.body else step.stored.fingerprint if step.stored else ""
            )
            line = (numbers.get(index), op, inner, step.port, step.settings(), wiring)
            lines[index] = _hash(repr(line))
        return _hash("".join(sorted(lines.values())))


def call_of(step: Step) -> tuple[int, int]:
    """Where a step's call stands, without the names that its statement assigns."""
    place = step.place.value if isinstance(step.place, syntax.Assignment) else step.place
    while isinstance(place, syntax.Parenthesized):
        place = place.inner
    return place.start, place.end


def refs_in(value: Value) -> Iterator[Ref]:
    if type(value) is Ref:
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from refs_in(item)


def spell(value: Value, name_of: Callable[[Ref], str]) -> str:
    if type(value) is Ref:
        return name_of(value)
    if type(value) in (list, tuple):
        items = ", ".join([spell(item, name_of) for item in value])
        return f"[{items}]" if type(value) is list else f"({items})"
    if type(value) is bool:
        return "true" if value else "false"
    return spell_string(value) if type(value) is str else str(value)


def _hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()
