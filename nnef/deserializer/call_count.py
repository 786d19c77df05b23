"""Counts the calls that a fragment will make, so that too many are refused before any is made."""

from collections.abc import Mapping
from contextlib import suppress

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import LimitError
from nnefkit.grammar.source import Span
from nnefkit.nnef.deserializer import operators
from nnefkit.nnef.deserializer.arguments import Argument
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.deserializer.expressions import Expressions, Scope
from nnefkit.nnef.facts import FLOAT32, Fact
from nnefkit.nnef.index import Index
from nnefkit.nnef.values import Tensor, Value, leaves

_UNKNOWN = Tensor("unknown", Fact(FLOAT32, ()))
"""Stands for every tensor, and for every value that only a tensor could tell."""


class CallCounter(Expressions):
    """An evaluator that only counts. It evaluates plain values alone,
    and each fragment once for each set of them.

    The count is a lower bound: a branch or a loop that depends on a tensor adds nothing.
    """

    def __init__(self, index: Index) -> None:
        super().__init__(index, Budget(index.document.source.text))
        self._outcomes: dict[tuple[str, str], tuple[int, Value]] = {}
        self._count = 0

    def calls(self, fragment: str, arguments: Mapping[str, Value]) -> int:
        """Those made within a fragment. Counting stops at any limit, for evaluation to report."""
        self._count = 0
        self.budget.start_statement()
        with suppress(LimitError):
            self._expand(self.index.fragments[fragment], arguments, 1)
        return self._count

    def call(self, node: syntax.Call, scope: Scope) -> Value:
        name, values = node.callee.name, [self._known_value(a.value, scope) for a in node.arguments]
        fragment = self.index.fragments.get(name)
        if fragment is None and name in syntax.BUILT_INS:
            if len(values) != 1 or values[0] is _UNKNOWN:
                return _UNKNOWN
            return operators.built_in(name, values[0], self.budget.spend_items)
        self._spend(name, 1)
        if fragment is None:
            return _UNKNOWN
        signature = self.index.declared_signatures[name]
        parameters = signature.match(a.name.name if a.name else None for a in node.arguments)
        arguments = {p.name: value for p, value in zip(parameters, values, strict=True) if p}
        return self._expand(fragment, arguments, scope.depth + 1)

    def operate(self, symbol: str, operands: list[Argument], span: Span, scope: Scope) -> Value:
        return _UNKNOWN

    def combine(self, symbol: str, a: Value, b: Value) -> Value:
        """Whether arrays are equal, or hold an item, may depend on what is unknown."""
        if symbol in ("==", "!=", "in") and any(item is _UNKNOWN for item in leaves([a, b])):
            return _UNKNOWN
        return super().combine(symbol, a, b)

    def undefined(self, node: syntax.Name, scope: Scope) -> Error:
        return Error("a symbol, or a mistake")

    def _expand(self, fragment: syntax.Fragment, given: Mapping[str, Value], depth: int) -> Value:
        name = fragment.name.name
        self.budget.check_depth(name, depth)
        scope = Scope({}, depth=depth)
        for parameter in fragment.parameters:
            value = given.get(parameter.name.name)
            if value is None and parameter.default:
                value = self._known_value(parameter.default, Scope({}, depth=depth))
            scope.values[parameter.name.name] = self._passed(parameter, value)
        key = name, repr([None if v is _UNKNOWN else v for v in scope.values.values()])
        if key in self._outcomes:
            self._spend(name, self._outcomes[key][0])
        else:
            before, result = self._count, self._results(fragment, scope)
            self._outcomes[key] = self._count - before, result
        return self._outcomes[key][1]

    def _results(self, fragment: syntax.Fragment, scope: Scope) -> Value:
        for statement in fragment.body.statements if fragment.body else ():
            if not isinstance(statement, syntax.Assignment):
                break
            self.budget.spend_items(1)
            value = self._known_value(statement.value, scope)
            scope.values |= {name.name: _UNKNOWN for name in syntax.names_in(statement.target)}
            with suppress(Error):
                scope.values |= {n.name: v for n, v in self.unpack(statement.target, value, "")}
        results = [self._passed(r, scope.values.get(r.name.name)) for r in fragment.results]
        return results[0] if len(results) == 1 else tuple(results)

    def _passed(self, declared: syntax.Parameter, value: Value) -> Value:
        """In Khronos's dialect, a number that is passed as a tensor becomes one."""
        becomes_tensor = self.dialect.checks_types and declared.type.kind == "tensor"
        return _UNKNOWN if value is None or becomes_tensor else self._without_tensors(value)

    def _without_tensors(self, value: Value) -> Value:
        if isinstance(value, list | tuple):
            self.budget.spend_items(len(value))
            return type(value)(map(self._without_tensors, value))
        return _UNKNOWN if isinstance(value, Tensor) else value

    def _known_value(self, node: syntax.Syntax, scope: Scope) -> Value:
        try:
            return self.evaluate(node, scope)
        except LimitError:
            raise
        except Error:
            return _UNKNOWN

    def _spend(self, callee: str, count: int) -> None:
        self._count += count
        self.budget.foresee_calls(callee, self._count)
