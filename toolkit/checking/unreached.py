"""Faults in text that evaluation never reached.

That is a statement whose operand is at fault, the rest of a fragment after its first fault, a
branch not taken, or a fragment never called. Names, calls and literals need no values.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from nnefkit.checking.unused import reachable
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Diagnostic, Error
from nnefkit.grammar.recovery import MOST_ERRORS
from nnefkit.grammar.source import Span
from nnefkit.nnef.deserializer.arguments import Argument, Coercion, match_arguments
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.deserializer.expressions import Poisoned, Scope
from nnefkit.nnef.deserializer.model import Elaboration
from nnefkit.nnef.deserializer.statements import Statements
from nnefkit.nnef.index import Resolution, ends_broken
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Value

_LITERAL_PARTS = (syntax.Number, syntax.String, syntax.Logical, syntax.Sequence, syntax.Unary)


def faults(
    model: TextModel, elaboration: Elaboration, resolutions: list[Resolution]
) -> list[Diagnostic]:
    """Those that the elaboration has not reported already."""
    survey = _Survey(model, elaboration)
    if not survey.strict:  # tract looks only at the fragments that it calls
        resolutions = reachable(resolutions, model.library)
    errors = sum(d.severity == "error" for d in elaboration.diagnostics)
    found = (fault for resolution in resolutions for fault in survey.faults(resolution))
    return list(islice(found, max(MOST_ERRORS - errors, 0)))


class _Survey(Statements):
    def __init__(self, model: TextModel, elaboration: Elaboration) -> None:
        super().__init__(model.document, model.library, Budget(model.document.source.text))
        self.registries = set(elaboration.registries)
        self.known = {*elaboration.symbols, "inf"}
        self.sound_calls = elaboration.sound_calls
        self.reported = {d.span for d in elaboration.diagnostics}

    def faults(self, resolution: Resolution) -> Iterator[Diagnostic]:
        for fault in (*self._call_faults(resolution), *self._name_faults(resolution)):
            if fault.span not in self.reported:
                self.reported.add(fault.span)
                yield fault

    def operate(self, symbol: str, operands: list[Argument], span: Span, scope: Scope) -> Value:
        raise Poisoned  # tract makes a tensor of `-[1, 2]`, and tensors are not surveyed

    def _call_faults(self, resolution: Resolution) -> Iterator[Diagnostic]:
        for call in resolution.calls:
            if len(self.diagnostics) >= MOST_ERRORS:
                break
            if call.start in self.sound_calls:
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
        if name in self.fragments:
            signature = self.signature(name)
        elif name in syntax.BUILT_INS:
            return
        else:
            operation = self.operation(name, call.callee)
            signature = operation.signature
            if operation.is_input and not self.strict:
                self.known.update(mention.name for mention in syntax.names_in(call))
        arguments = [
            Argument(a.name.name if a.name else None, a.value, self.span(a)) for a in call.arguments
        ]
        matched = match_arguments(signature, arguments, self.strict, self.diagnostics.append)
        if self.strict or name not in self.fragments:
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

    def _name_faults(self, resolution: Resolution) -> Iterator[Diagnostic]:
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
