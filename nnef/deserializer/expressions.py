"""Evaluates expressions. What a call does is left to the subclass in `statements.py`."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from attrs import define

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import Source, Span
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.deserializer import operators
from nnefkit.nnef.deserializer.arguments import Argument
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.graph import Origin
from nnefkit.nnef.values import Tensor, Value, describe, plain

POISON = object()
"""The value of a name whose statement has been reported."""


class Poisoned(Exception):
    """Abandons a statement that depends on a reported one, without a second report."""


@define
class Scope:
    """The names of one graph or fragment body, while it is evaluated."""

    values: dict[str, Value]
    body: syntax.Body | None = None
    caller: Origin | None = None
    within: str = ""
    generic: str | None = None
    depth: int = 0


class Expressions:
    def __init__(self, source: Source, builder: Builder, budget: Budget) -> None:
        self.source = source
        self.builder = builder
        self.budget = budget
        self.strict = builder.dialect == "khronos"
        self.symbols: dict[str, dims.Symbolic] = {}
        self.declaring_symbols = False
        self._assignments: dict[int, dict[str, list[syntax.Assignment]]] = {}
        self._rules: dict[type, Callable[[Any, Scope], Value]] = {
            syntax.Name: self._name,
            syntax.Number: lambda node, _: operators.number(node.spelling),
            syntax.String: lambda node, _: node.value,
            syntax.Logical: lambda node, _: node.value,
            syntax.Array: self._items,
            syntax.Tuple: lambda node, scope: tuple(self._items(node, scope)),
            syntax.Parenthesized: lambda node, scope: self.evaluate(node.inner, scope),
            syntax.Unary: self._unary,
            syntax.Chain: self._chain,
            syntax.Conditional: self._conditional,
            syntax.Comprehension: self._comprehension,
            syntax.Subscript: self._subscript,
            syntax.Slice: self._slice,
            syntax.Call: self.call,
        }

    def evaluate(self, node: syntax.Syntax, scope: Scope) -> Value:
        try:
            return self._rules[type(node)](node, scope)
        except Error as error:
            raise error.at(self.span(node)) from None

    def call(self, node: syntax.Call, scope: Scope) -> Value:
        raise NotImplementedError

    def operate(self, symbol: str, operands: list[Argument], span: Span, scope: Scope) -> Value:
        """Apply an operator to operands of which some are tensors."""
        raise NotImplementedError

    def combine(self, symbol: str, a: Value, b: Value) -> Value:
        """`a symbol b`, or None where that takes an operation on tensors."""
        if symbol == "in":
            a, b = plain(a), plain(b)
        elif isinstance(a, Tensor) or isinstance(b, Tensor):
            return None
        return operators.binary(symbol, a, b, self.strict, self.budget.spend_items)

    def span(self, node: syntax.Syntax) -> Span:
        return Span(self.source, node.start, node.end)

    def unpack(
        self, target: syntax.Syntax, value: Value, what: str
    ) -> Iterator[tuple[syntax.Name, Value]]:
        """Pair the names of a target with the parts of a value, which messages call `what`."""
        if isinstance(target, syntax.Name):
            yield target, value
        elif isinstance(target, syntax.Parenthesized):
            yield from self.unpack(target.inner, value, what)
        elif isinstance(target, syntax.Sequence):
            parts = value if isinstance(value, list | tuple) else [value]
            is_array = isinstance(target, syntax.Array)
            if len(parts) != len(target.items):
                count = f"{len(parts)} value{'s' * (len(parts) != 1)}"
                message = f"{what} gives {count}, but {len(target.items)} names receive them"
                raise Error(message, "results", self.span(target))
            if self.strict and not isinstance(value, list if is_array else tuple):
                form = "[a, b]" if isinstance(value, list) else "a, b" if len(parts) > 1 else "a"
                message = f"{what} gives {describe(value)}; receive it as {form} = ..."
                raise Error(message, "results", self.span(target))
            for item, part in zip(target.items, parts, strict=True):
                yield from self.unpack(item, part, what)

    def _name(self, node: syntax.Name, scope: Scope) -> Value:
        name = node.name
        value = scope.values.get(name)
        if value is POISON:
            raise Poisoned
        if value is not None:
            return value
        if name in self.symbols:
            return self.symbols[name]
        if name == "inf":
            return math.inf
        if self.declaring_symbols and not self.strict:
            return self.symbols.setdefault(name, dims.symbol(name))
        raise self.undefined(node, scope)

    def undefined(self, node: syntax.Name, scope: Scope) -> Error:
        name, span = node.name, self.span(node)
        assigning = self._assigning(name, scope.body) if scope.body else []
        if later := next((each for each in assigning if each.end > node.end), None):
            message = (
                f"'{name}' is used in the statement that assigns it"
                if later.start <= node.start
                else f"'{name}' is used before line {self.span(later).line}, which assigns it"
            )
            return Error(message, "undefined-name", span)
        known = ["true", "false", *self.symbols, *reversed(scope.values)]
        return misspelt(f"'{name}' is not defined", "undefined-name", name, known, span)

    def _assigning(self, name: str, body: syntax.Body) -> list[syntax.Assignment]:
        if id(body) not in self._assignments:
            found = self._assignments[id(body)] = {}
            for statement in body.statements:
                if isinstance(statement, syntax.Assignment):
                    for target in syntax.names_in(statement.target):
                        found.setdefault(target.name, []).append(statement)
        return self._assignments[id(body)].get(name, [])

    def _items(self, node: syntax.Sequence, scope: Scope) -> list[Value]:
        items = [self.evaluate(item, scope) for item in node.items]
        count = len(items)
        for written, item in zip(node.items, items, strict=True):
            if type(item) in (list, tuple) and not isinstance(written, syntax.Sequence):
                count += operators.size(item, self.budget.spend_items)
        self.budget.spend_items(count)
        return items

    def _unary(self, node: syntax.Unary, scope: Scope) -> Value:
        inner = node.operand
        if not self.strict and node.operator == "-" and isinstance(inner, syntax.Chain):
            base = inner.operands[0]
            # tract reads a sign that touches digits as part of the number.
            if isinstance(base, syntax.Number) and base.start == node.start + 1:
                return self._chain(inner, scope, -operators.number(base.spelling))
        value = self.evaluate(inner, scope)
        if isinstance(value, Tensor) or isinstance(value, list) and not self.strict:
            operand = Argument(None, value, self.span(inner), f"what follows '{node.operator}'")
            return self.operate(node.operator, [operand], self.span(node), scope)
        return operators.unary(node.operator, value)

    def _chain(self, node: syntax.Chain, scope: Scope, first: Value = None) -> Value:
        a = self.evaluate(node.operands[0], scope) if first is None else first
        left_end = node.operands[0].end
        for symbol, operand in zip(node.operators, node.operands[1:], strict=True):
            b = self.evaluate(operand, scope)
            result = self.combine(symbol, a, b)
            if result is None:
                left = Argument(
                    None, a, Span(self.source, node.start, left_end), f"the left side of '{symbol}'"
                )
                right = Argument(None, b, self.span(operand), f"the right side of '{symbol}'")
                span = Span(self.source, node.start, operand.end)
                result = self.operate(symbol, [left, right], span, scope)
            a, left_end = result, operand.end
        return a

    def _known(self, node: syntax.Syntax, scope: Scope, kind: type, role: str) -> Any:
        value = plain(self.evaluate(node, scope))
        if type(value) is not kind:
            name = {bool: "a logical", int: "an integer", list: "an array"}[kind]
            message = f"{role} must be {name} known before the run, but is {describe(value)}"
            hint = "; for tensors, use select" * (kind is bool and isinstance(value, Tensor))
            raise Error(message + hint, "type", self.span(node))
        return value

    def _conditional(self, node: syntax.Conditional, scope: Scope) -> Value:
        holds = self._known(node.condition, scope, bool, "a condition")
        return self.evaluate(node.then if holds else node.otherwise, scope)

    def _comprehension(self, node: syntax.Comprehension, scope: Scope) -> Value:
        arrays = [
            self._known(loop.iterable, scope, list, "what 'for' walks") for loop in node.loops
        ]
        if len({len(array) for array in arrays}) > 1:
            lengths = " and ".join(str(len(array)) for array in arrays)
            raise Error(f"the arrays of one 'for' run in step, but have {lengths} items", "value")
        self.budget.spend_items(len(arrays[0]))
        callee = node.item.callee.name if isinstance(node.item, syntax.Call) else None
        if callee and callee not in syntax.BUILT_INS and not node.condition:
            self.budget.foresee_calls(callee, len(arrays[0]))
        names = [name.name for loop in node.loops for name in syntax.names_in(loop.target)]
        hidden = {name: scope.values[name] for name in names if name in scope.values}
        items = []
        try:
            for values in zip(*arrays, strict=True):
                for loop, value in zip(node.loops, values, strict=True):
                    for name, part in self.unpack(loop.target, value, "an item"):
                        scope.values[name.name] = part
                if not node.condition or self._known(node.condition, scope, bool, "a condition"):
                    items.append(item := self.evaluate(node.item, scope))
                    if type(item) in (list, tuple):
                        self.budget.spend_items(operators.size(item, self.budget.spend_items))
        finally:
            for key in names:
                scope.values.pop(key, None)
            scope.values.update(hidden)
        return items

    def _subscript(self, node: syntax.Subscript, scope: Scope) -> Value:
        base = self.evaluate(node.base, scope)
        index = self._known(node.index, scope, int, "an index")
        items = plain(base)
        if isinstance(base, Tensor) and items is base and not self.strict:
            extents = dims.concrete(base.fact.shape)
            if (
                extents
                and len(extents) == 1
                and 0 <= index < extents[0]
                and base.fact.dtype.kind in "iu"
            ):
                return self.builder.measure(base, (index,))
        if not isinstance(items, list | tuple | str):
            raise _not_indexable(base)
        if not -len(items) <= index < len(items):
            raise Error(f"index {index} is outside {describe(items)}", "value")
        return items[index]

    def _slice(self, node: syntax.Slice, scope: Scope) -> Value:
        base = plain(self.evaluate(node.base, scope))
        if not isinstance(base, list | str):
            raise _not_indexable(base)
        lower, upper = (
            self._known(bound, scope, int, "an index") if bound else None
            for bound in (node.lower, node.upper)
        )
        part = base[lower:upper]
        self.budget.spend_items(len(part))
        return part


def _not_indexable(value: Value) -> Error:
    hint = "; for a tensor, use slice" * isinstance(value, Tensor)
    return Error(f"{describe(value)} cannot be indexed{hint}", "type")
