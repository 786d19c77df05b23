"""Turns the statements of one body into steps. Nothing here needs the model to be valid."""

import math
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.deserializer import operators
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.signatures import type_of
from nnefkit.nnef.values import Value
from nnefkit.outline.arguments import Given
from nnefkit.outline.dimensions import dimension_of_call, without_nested_division
from nnefkit.outline.steps import Argument, Body, Ref, Step, refs_in
from nnefkit.registry.standard.sources import Copy

if TYPE_CHECKING:
    from nnefkit.outline.model import Outline

LARGEST_FOLDED = 256
ASSIGNMENT = "="
_ONLY_NUMBERS = re.compile(r"[-0-9.,()\[\]\s]*")


class Reader:
    """A translator from statements to steps.

    Constant expressions become values; all others become steps, and `Ref`s to those.
    """

    def __init__(self, outline: "Outline", body: Body) -> None:
        self.outline, self.body = outline, body
        self.scope: dict[str, Ref] = {}
        self._name = ""
        self._arrays: dict[str, Value] = {}
        self._updates: dict[Ref, int] = {}
        self._rules: dict[type, Callable[[Any], Value]] = {
            syntax.Name: self._lookup,
            syntax.Number: self._number,
            syntax.String: lambda node: node.value,
            syntax.Logical: lambda node: node.value,
            syntax.Array: lambda node: [self.value(item) for item in node.items],
            syntax.Tuple: lambda node: tuple([self.value(item) for item in node.items]),
            syntax.Parenthesized: lambda node: self.value(node.inner),
            syntax.Unary: self._unary,
            syntax.Chain: self._chain,
            syntax.Conditional: lambda n: self._parts("if", n, "then", "condition", "otherwise"),
            syntax.Subscript: lambda node: self._parts("[]", node, "base", "index"),
            syntax.Slice: lambda node: self._parts("[:]", node, "base", "lower", "upper"),
            syntax.Comprehension: self._comprehension,
            syntax.Call: self._call,
        }

    def value(self, node: syntax.Syntax) -> Value:
        return self._rules[type(node)](node)

    def parameter(self, declared: syntax.Parameter, port: str) -> None:
        self._name = name = declared.name.name
        arguments = [Argument.of("type", str(type_of(declared.type)))]
        if declared.default:
            arguments.append(Argument.of("default", self.value(declared.default)))
        is_tensor = self.outline.dialect.checks_types and declared.type.kind == "tensor"
        step = Step("input", "parameter", {a.name: a for a in arguments}, name, declared)
        step.targets, step.port, step.is_tensor = (declared.name,), port, is_tensor
        self.scope[name] = self._add(step)

    def output(self, name: syntax.Name, port: str, declared: syntax.Parameter | None) -> None:
        arguments = {"value": Argument.of("value", self._lookup(name), is_operand=True)}
        if declared:
            arguments["type"] = Argument.of("type", str(type_of(declared.type)))
        self._add(Step("output", "output", arguments, name.name, declared or name, port=port))

    def statements(self, statements: Iterable[syntax.Statement]) -> None:
        steps = self.body.steps
        for statement in statements:
            assert isinstance(statement, syntax.Assignment)
            targets, first = tuple(syntax.names_in(statement.target)), len(steps)
            self._name = targets[0].name if targets else ""
            value = self.value(statement.value)
            if type(value) is not Ref or value.step < first:
                value = self._assignment(statement, value)
            step = steps[value.step]
            step.targets, step.place = targets, statement
            pattern = _pattern(statement.target, self.outline.dialect)
            if pattern != "_":
                step.arguments["results"] = Argument.of("results", pattern)
            if self.body.kind != "fragment":
                step.entries = self.outline.entries_of(targets)
            for result, target in enumerate(targets):
                self.scope[target.name] = Ref(value.step, result)

    def _assignment(self, statement: syntax.Assignment, value: Value) -> Ref:
        """Giving a tensor a second name is the same as copying it."""
        is_alias = type(value) is Ref and self.body.steps[value.step].is_tensor
        if not is_alias or not isinstance(statement.target, syntax.Name):
            return self._other(ASSIGNMENT, statement, value=value)
        arguments = {"x": Argument.of("value", value, is_operand=True)}
        step = Step("call", ASSIGNMENT, arguments, self._name, statement, is_tensor=True)
        step.stands_for = Copy.name
        return self._add(step)

    def _add(self, step: Step) -> Ref:
        self.body.steps.append(step)
        return Ref(len(self.body.steps) - 1)

    def _other(self, op: str, node: syntax.Syntax, **values: Value) -> Ref:
        arguments = {key: Argument.of(key, v) for key, v in values.items() if v is not None}
        return self._add(Step("call", op, arguments, self._name, node))

    def _parts(self, op: str, node: syntax.Syntax, *fields: str) -> Ref:
        parts = {name: getattr(node, name) for name in fields}
        return self._other(op, node, **{k: part and self.value(part) for k, part in parts.items()})

    def _lookup(self, node: syntax.Name) -> Value:
        if ref := self.scope.get(node.name):
            return ref
        is_infinity = node.name == "inf" and node.name not in self.outline.symbols
        return math.inf if is_infinity else dims.symbol(node.name)

    def _number(self, node: syntax.Number) -> Value:
        try:
            return operators.number(node.spelling)
        except Error:
            return self._other("number", node, digits=node.spelling)

    def _unary(self, node: syntax.Unary) -> Value:
        inner = node.operand
        if (
            self.outline.dialect.sign_binds_to_digits
            and node.operator == "-"
            and isinstance(inner, syntax.Chain)
        ):
            base = inner.operands[0]
            # tract reads a sign that touches digits as part of the number.
            if isinstance(base, syntax.Number) and base.start == node.start + 1:
                return self._chain(inner, self._operate("-", base, self.value(base)))
        return self._operate(node.operator, node, self.value(inner))

    def _chain(self, node: syntax.Chain, first: Value = None) -> Value:
        value = self.value(node.operands[0]) if first is None else first
        for symbol, operand in zip(node.operators, node.operands[1:], strict=True):
            place = syntax.Syntax(node.start, operand.end)
            value = self._operate(symbol, place, value, self.value(operand))
        return value

    def _operate(self, symbol: str, place: syntax.Syntax, *operands: Value) -> Value:
        folded = None if any(refs_in(operands)) else self._folded(symbol, operands)
        if folded is not None:
            return folded
        if symbol == "in":
            return self._other(symbol, place, item=operands[0], array=operands[1])
        name = self.outline.library.operator(symbol, len(operands))
        ref = self._invoke(name, None, [(None, operand) for operand in operands], place)
        steps = self.body.steps
        steps[ref.step].form = "operator"
        steps[ref.step].is_tensor &= any(
            type(operand) is Ref and steps[operand.step].is_tensor for operand in operands
        )
        return ref

    def _folded(self, symbol: str, operands: tuple[Value, ...]) -> Value:
        try:
            if len(operands) == 1:
                return operators.unary(symbol, operands[0])
            a, b = operands
            return without_nested_division(
                operators.binary(symbol, a, b, self.outline.dialect, _spend)
            )
        except Error:
            return None

    def _comprehension(self, node: syntax.Comprehension) -> Ref:
        arrays = [self.value(loop.iterable) for loop in node.loops]
        names = [name.name for loop in node.loops for name in syntax.names_in(loop.target)]
        hidden = {name: self.scope[name] for name in names if name in self.scope}
        loops = []
        for loop, array in zip(node.loops, arrays, strict=True):
            pattern = _pattern(loop.target, self.outline.dialect)
            loops.append(self._other("for", loop, array=array, results=pattern))
            for result, name in enumerate(syntax.names_in(loop.target)):
                self.scope[name.name] = Ref(loops[-1].step, result)
        condition, item = node.condition and self.value(node.condition), self.value(node.item)
        for key in names:
            self.scope.pop(key, None)
        self.scope.update(hidden)
        return self._other("yield", node, loops=loops, condition=condition, item=item)

    def _call(self, node: syntax.Call) -> Value:
        given = [(a.name.name if a.name else None, self._argument(a.value)) for a in node.arguments]
        name = node.callee.name
        if name not in self.outline.fragments:
            dimension = dimension_of_call(self.outline.library, name, given)
            if dimension is not None:
                return dimension
        return self._invoke(name, node.generic, given, node)

    def _argument(self, node: syntax.Syntax) -> Value:
        """Exporters repeat a few arrays of numbers throughout, so each is read only once."""
        if type(node) is not syntax.Array:
            return self.value(node)
        text = self.body.source.text[node.start : node.end]
        if text not in self._arrays:
            value = self.value(node)
            if not _ONLY_NUMBERS.fullmatch(text) or any(refs_in(value)):
                return value
            self._arrays[text] = value
        return self._arrays[text]

    def _invoke(self, name: str, generic: str | None, given: Given, place: syntax.Syntax) -> Ref:
        step = Step("call", name, {}, self._name, place)
        if self.outline.resolve(step, generic, given):
            # The order of two updates of one variable counts, though neither reads the other.
            self.body.assigns, step.is_tensor = True, False
            changed = step.refs if step.body else step.refs[:1]
            turns = [self._updates.get(ref, 0) for ref in changed]
            self._updates.update({ref: turn + 1 for ref, turn in zip(changed, turns, strict=True)})
            step.arguments["earlier updates"] = Argument.of("earlier updates", turns)
        return self._add(step)


def _spend(items: int) -> None:
    if items > LARGEST_FOLDED:
        raise Error("too large to fold")


def _pattern(target: syntax.Syntax, dialect: Dialect) -> str:
    if isinstance(target, syntax.Parenthesized):
        return _pattern(target.inner, dialect)
    if not isinstance(target, syntax.Sequence):
        return "_"
    items = ", ".join([_pattern(item, dialect) for item in target.items])
    return (
        f"[{items}]" if dialect.checks_types and isinstance(target, syntax.Array) else f"({items})"
    )
