"""Evaluates expressions: names, literals, operators, conditions, loops and subscripts."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from attrs import define

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import extension_fix
from nnefkit.grammar.errors import Error
from nnefkit.grammar.source import Span
from nnefkit.grammar.suggestions import nearest, suggesting
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.deserializer import operators
from nnefkit.nnef.deserializer.arguments import Argument
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.dialect import SYMBOL_EXTENSION
from nnefkit.nnef.graph import Origin
from nnefkit.nnef.index import Index
from nnefkit.nnef.values import Tensor, Value, describe, plain

POISON = object()
"""The value of a name whose statement has been reported."""


class Poisoned(Exception):
    """The exception that abandons a statement which depends on a reported one."""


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
    """An evaluator of expressions. What calls and operators on tensors do is up to a subclass."""

    def __init__(self, index: Index, budget: Budget) -> None:
        self.index, self.budget = index, budget
        self.source, self.dialect = index.document.source, index.library.dialect
        self.builder = Builder(index.library)
        self.symbols: dict[str, dims.Symbolic] = {}
        self.declaring_symbols = False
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
        return operators.binary(symbol, a, b, self.dialect, self.budget.spend_items)

    def span(self, node: syntax.Syntax) -> Span:
        if node.start >= syntax.LIBRARY_OFFSET:
            return self.index.document.span(node)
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
                count = f"{len(parts)} value{'' if len(parts) == 1 else 's'}"
                message = f"{what} gives {count}, but {len(target.items)} names receive them"
                raise Error(message, "results", self.span(target))
            if self.dialect.checks_types and not isinstance(value, list if is_array else tuple):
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
        if self.declaring_symbols and self.dialect.has_tract_extensions:
            return self.symbols.setdefault(name, dims.symbol(name))
        raise self.undefined(node, scope)

    def undefined(self, node: syntax.Name, scope: Scope) -> Error:
        name, span, graph = node.name, self.span(node), self.index.document.graph
        if self.declaring_symbols:
            line = f"extension {SYMBOL_EXTENSION} {name};"
            message = f"'{name}' is not defined; for a symbol, add '{line}'"
            fix = extension_fix(self.index.document, line)
            return Error(message, "undefined-name", span, fix=fix)
        is_in_graph = graph is not None and scope.body is graph.body
        is_graph_tensor = name in self.index.graph_assignments
        is_input = graph is not None and any(listed.name == name for listed in graph.inputs)
        if self.dialect.checks_declarations and is_in_graph and is_input and not is_graph_tensor:
            raise Poisoned  # it is reported where the inputs are listed
        assigning = self.index.assignments(scope.body).get(name, [])
        if later := next((each for each in assigning if each.end > node.end), None):
            message = (
                f"'{name}' is used in the statement that assigns it"
                if later.start <= node.start
                else f"'{name}' is used before line {self.span(later).line}, which assigns it"
            )
            return Error(message, "undefined-name", span)
        known = ["true", "false", *self.symbols, *reversed(scope.values)]
        message, better = f"'{name}' is not defined", nearest(name, known)
        if not better and is_graph_tensor and not is_in_graph:
            message += "; a fragment sees only its parameters, not the graph's tensors"
        elif not better and (name in self.index.fragments or self.index.library.find(name)):
            message += f"; to call the operation, write {name}(...)"
        return suggesting(message, "undefined-name", name, better, span)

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
        if (
            self.dialect.sign_binds_to_digits
            and node.operator == "-"
            and isinstance(inner, syntax.Chain)
        ):
            base = inner.operands[0]
            # tract reads a sign that touches digits as part of the number.
            if isinstance(base, syntax.Number) and base.start == node.start + 1:
                return self._chain(inner, scope, -operators.number(base.spelling))
        value = self.evaluate(inner, scope)
        if isinstance(value, Tensor) or isinstance(value, list) and self.dialect.values_are_tensors:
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
                before = self.span(syntax.Syntax(node.start, left_end))
                left = Argument(None, a, before, f"the left side of '{symbol}'")
                right = Argument(None, b, self.span(operand), f"the right side of '{symbol}'")
                span = self.span(syntax.Syntax(node.start, operand.end))
                result = self.operate(symbol, [left, right], span, scope)
            a, left_end = result, operand.end
        return a

    def _known(self, node: syntax.Syntax, scope: Scope, kind: type, role: str) -> Any:
        value = plain(self.evaluate(node, scope))
        if type(value) is not kind:
            name = {bool: "a logical", int: "an integer", list: "an array"}[kind]
            message = f"{role} must be {name} known before the run, but is {describe(value)}"
            hint = "; for tensors, use select" if kind is bool and isinstance(value, Tensor) else ""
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
        if isinstance(base, Tensor) and items is base and self.dialect.values_are_tensors:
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
    hint = "; for a tensor, use slice" if isinstance(value, Tensor) else ""
    return Error(f"{describe(value)} cannot be indexed{hint}", "type")
