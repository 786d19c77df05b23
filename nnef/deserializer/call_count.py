"""Counts the calls that a fragment will make, so that too many are refused before any is made."""

from collections.abc import Mapping
from contextlib import suppress

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import LimitError
from nnefkit.grammar.source import Source, Span
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.deserializer import operators
from nnefkit.nnef.deserializer.arguments import Argument
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.deserializer.expressions import Expressions, Scope
from nnefkit.nnef.facts import FLOAT32, Fact
from nnefkit.nnef.library import Library
from nnefkit.nnef.values import Tensor, Value, leaves

_UNTOLD = Tensor("untold", Fact(FLOAT32, ()))
"""Stands for every tensor, and for every value that only a tensor could tell."""


class Forecast(Expressions):
    """Evaluates plain values alone, and each fragment once for each set of them.

    The count is a lower bound: a branch or a loop that depends on a tensor adds nothing.
    """

    def __init__(
        self, source: Source, library: Library, fragments: Mapping[str, syntax.Fragment]
    ) -> None:
        super().__init__(source, Builder(library), Budget(source.text))
        self._fragments = fragments
        self._outcomes: dict[tuple[str, str], tuple[int, Value]] = {}
        self._count = 0

    def calls(self, fragment: str, arguments: Mapping[str, Value]) -> int:
        """Those made within a fragment. Counting stops at any limit, for evaluation to report."""
        self._count = 0
        self.budget.start_statement()
        with suppress(LimitError):
            self._expand(self._fragments[fragment], arguments, 1)
        return self._count

    def call(self, node: syntax.Call, scope: Scope) -> Value:
        name, values = node.callee.name, [self._told(a.value, scope) for a in node.arguments]
        fragment = self._fragments.get(name)
        if fragment is None and name in syntax.BUILT_INS:
            if len(values) != 1 or values[0] is _UNTOLD:
                return _UNTOLD
            return operators.built_in(name, values[0], self.budget.spend_items)
        self._spend(name, 1)
        if fragment is None:
            return _UNTOLD
        parameters = [parameter.name for parameter in fragment.parameters]
        keys = [a.name or name for a, name in zip(node.arguments, parameters, strict=False)]
        # Of two arguments for one parameter, the first counts.
        arguments = {key.name: value for key, value in [*zip(keys, values, strict=False)][::-1]}
        return self._expand(fragment, arguments, scope.depth + 1)

    def operate(self, symbol: str, operands: list[Argument], span: Span, scope: Scope) -> Value:
        return _UNTOLD

    def combine(self, symbol: str, a: Value, b: Value) -> Value:
        """Whether arrays are equal, or hold an item, may depend on what is untold."""
        if symbol in ("==", "!=", "in") and any(item is _UNTOLD for item in leaves([a, b])):
            return _UNTOLD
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
                value = self._told(parameter.default, Scope({}, depth=depth))
            scope.values[parameter.name.name] = self._passed(parameter, value)
        key = name, repr([None if v is _UNTOLD else v for v in scope.values.values()])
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
            value = self._told(statement.value, scope)
            scope.values |= {name.name: _UNTOLD for name in syntax.names_in(statement.target)}
            with suppress(Error):
                scope.values |= {n.name: v for n, v in self.unpack(statement.target, value, "")}
        results = [self._passed(r, scope.values.get(r.name.name)) for r in fragment.results]
        return results[0] if len(results) == 1 else tuple(results)

    def _passed(self, declared: syntax.Parameter, value: Value) -> Value:
        """In Khronos's dialect, a number that is passed as a tensor becomes one."""
        becomes_tensor = self.strict and declared.type.kind == "tensor"
        return _UNTOLD if value is None or becomes_tensor else self._without_tensors(value)

    def _without_tensors(self, value: Value) -> Value:
        if isinstance(value, list | tuple):
            self.budget.spend_items(len(value))
            return type(value)(map(self._without_tensors, value))
        return _UNTOLD if isinstance(value, Tensor) else value

    def _told(self, node: syntax.Syntax, scope: Scope) -> Value:
        try:
            return self.evaluate(node, scope)
        except LimitError:
            raise
        except Error:
            return _UNTOLD

    def _spend(self, callee: str, count: int) -> None:
        self._count += count
        self.budget.foresee_calls(callee, self._count)
