"""Errors in text that evaluation never reached.

That is a statement whose operand is wrong, the rest of a fragment after its first error, a
branch not taken, or a fragment never called. Names, calls and literals need no values.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Diagnostic, Error
from nnefkit.grammar.limits import MOST_ERRORS
from nnefkit.grammar.source import Span
from nnefkit.nnef.deserializer.arguments import Argument, Coercion, match_arguments
from nnefkit.nnef.deserializer.expressions import Poisoned, Scope
from nnefkit.nnef.deserializer.model import Elaboration
from nnefkit.nnef.deserializer.statements import Evaluator
from nnefkit.nnef.index import Resolution, ends_broken
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Value

_LITERAL_PARTS = (syntax.Number, syntax.String, syntax.Logical, syntax.Sequence, syntax.Unary)


def errors(model: TextModel, elaboration: Elaboration) -> list[Diagnostic]:
    """Those that the elaboration has not reported already."""
    checker = _Checker(model, elaboration)
    checks_all = checker.dialect.checks_declarations or model.document.is_library
    resolutions = model.index.resolutions if checks_all else model.index.used_resolutions
    errors = sum(d.severity == "error" for d in elaboration.diagnostics)
    found = (error for resolution in resolutions for error in checker.errors(resolution))
    return list(islice(found, max(MOST_ERRORS - errors, 0)))


class _Checker(Evaluator):
    def __init__(self, model: TextModel, elaboration: Elaboration) -> None:
        super().__init__(model.index)
        self.callee_table.registries = set(elaboration.registries)
        self.known = {*elaboration.symbols, "inf"}
        self.valid_calls = elaboration.valid_calls
        self.reported = {d.span for d in elaboration.diagnostics}

    def errors(self, resolution: Resolution) -> Iterator[Diagnostic]:
        for error in (*self._call_errors(resolution), *self._name_errors(resolution)):
            if error.span not in self.reported:
                self.reported.add(error.span)
                yield error

    def operate(self, symbol: str, operands: list[Argument], span: Span, scope: Scope) -> Value:
        raise Poisoned  # tract makes a tensor of `-[1, 2]`, and tensors are not looked at here

    def _call_errors(self, resolution: Resolution) -> Iterator[Diagnostic]:
        for call in resolution.calls:
            if len(self.diagnostics) >= MOST_ERRORS:
                break
            if call.start in self.valid_calls:
                continue
            try:
                with suppress(Poisoned):
                    self._match(call)
            except Error as error:
                self.diagnostics.append(error.at(self.span(call)).diagnostic)
        yield from self.diagnostics
        self.diagnostics.clear()

    def _match(self, call: syntax.Call) -> None:
        name = call.callee.name
        if name in self.index.fragments:
            signature = self.callee_table.fragment(name)
        elif name in syntax.BUILT_INS:
            return
        else:
            operation = self.callee_table.operation(name, call)
            signature = operation.signature
            if operation.is_input and self.dialect.has_tract_extensions:
                self.known.update(mention.name for mention in syntax.names_in(call))
        arguments = [
            Argument(a.name.name if a.name else None, a.value, self.span(a)) for a in call.arguments
        ]
        matched = match_arguments(signature, arguments, self.dialect, self.diagnostics.append)
        if self.dialect.checks_types or name not in self.index.fragments:
            self._check_literals(call, signature, matched)

    def _check_literals(
        self, call: syntax.Call, signature: Signature, matched: dict[str, Argument]
    ) -> None:
        generic = None if call.generic == "?" else call.generic or None
        coercion = Coercion(self.builder, signature, generic)
        for name, argument in matched.items():
            parameter, written = signature.by_name[name], argument.value
            is_literal = all(isinstance(node, _LITERAL_PARTS) for node in syntax.walk(written))
            if is_literal and not parameter.type.holds("?"):
                self.budget.start_statement()
                coercion.parameter(parameter, self.evaluate(written, Scope({})), argument.span)

    def _name_errors(self, resolution: Resolution) -> Iterator[Diagnostic]:
        owner = resolution.owner
        unknown = (use.name for use in resolution.uses if use.definition is None)
        unreported = (
            name
            for name in unknown
            if name.name not in self.known and self.span(name) not in self.reported
        )
        for name in islice(unreported, MOST_ERRORS):
            earlier = {n.name: True for n in resolution.definitions if n.start < name.start}
            with suppress(Poisoned):
                yield self.undefined(name, Scope(earlier, owner.body)).diagnostic
        if isinstance(owner, syntax.Fragment) and owner.body and not ends_broken(owner.body):
            for result in resolution.results:
                if result.definition is None:
                    yield self.unassigned(owner, result.name).diagnostic
