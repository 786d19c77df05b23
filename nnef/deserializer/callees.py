"""Finds what a callee means, and explains a name that means nothing."""

from collections.abc import Callable

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import extension_fix
from nnefkit.grammar.errors import Diagnostic, Error, Note
from nnefkit.grammar.source import Span
from nnefkit.grammar.suggestions import misspelt, nearest, suggesting
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.deserializer.arguments import Coercion, not_a_type
from nnefkit.nnef.deserializer.expressions import Poisoned
from nnefkit.nnef.dialect import registry_line
from nnefkit.nnef.index import Index
from nnefkit.nnef.library import Definition
from nnefkit.nnef.signatures import Signature, signature_of
from nnefkit.nnef.values import Value


class CalleeTable:
    """The operations and fragments that one text may call, each checked when it is first needed."""

    def __init__(
        self, index: Index, evaluate: Callable[[syntax.Syntax], Value], report: list[Diagnostic]
    ) -> None:
        self.index, self.library, self.fragments = index, index.library, index.fragments
        self.registries: set[str | None] = {None}
        """Those that the text enables, or has been told to."""
        self._evaluate, self._report, self._span = evaluate, report, index.document.span
        self._broken = {name for broken in index.document.broken for name in broken.names}
        self._broken.update(n for n, f in self.fragments.items() if f.body and f.body.heading)
        self._signatures: dict[str, Signature] = {}
        self._operations: dict[str, Definition] = {}

    def operation(self, name: str, written: syntax.Call | None = None) -> Definition:
        if name in self._operations:
            return self._operations[name]
        if name in self._broken:
            raise Poisoned
        span, found = self._span(written.callee) if written else None, self.library.find(name)
        if found is None:
            raise self._unknown(name, span, written)
        registry = self.library.registry_of(name)
        if registry not in self.registries:
            # One report is enough: the line that it asks for fixes every such call.
            self.registries.add(registry)
            self._report.append(self._missing_extension(name, str(registry), span))
        self._operations[name] = found
        return found

    def fragment(self, name: str) -> Signature:
        if name not in self._signatures:
            if name in self._broken:
                raise Poisoned
            if name not in self.fragments:
                message = f"there is no fragment '{name}'"
                raise misspelt(message, "unknown-operation", name, self.fragments)
            self._broken.add(name)  # until proved valid, which also stops a circular default
            self._check_heading(self.fragments[name])
            signature = signature_of(self.fragments[name], self._evaluate)
            if self.library.dialect.checks_types:
                self._check_defaults(signature)
            self._signatures[name] = signature
            self._broken.remove(name)
        return self._signatures[name]

    def _check_heading(self, fragment: syntax.Fragment) -> None:
        seen = set()
        for declared in fragment.parameters + fragment.results:
            if declared.name.name in seen:
                message = f"{fragment.name.name} declares '{declared.name.name}' twice"
                raise Error(message, "duplicate", self._span(declared.name))
            seen.add(declared.name.name)
            for spec in syntax.walk(declared.type):
                assert isinstance(spec, syntax.TypeSpec)
                if not spec.items and spec.kind not in (*syntax.TYPE_NAMES, "?", "tensor"):
                    raise not_a_type(spec.kind, self._span(spec))

    def _check_defaults(self, signature: Signature) -> None:
        coercion = Coercion(Builder(self.library), signature, None, frozen=False)
        declared = self.fragments[signature.name].parameters
        for written, parameter in zip(declared, signature.parameters, strict=True):
            if written.default and not parameter.type.holds("?"):
                coercion.parameter(parameter, parameter.default, self._span(written.default))

    def _unknown(self, name: str, span: Span | None, call: syntax.Call | None) -> Error:
        if reason := self.library.why_unsupported(name):
            return Error(f"{name} is not supported: {reason}", "unsupported", span)
        if name in self.index.declared:
            message = f"'{name}' is declared without a body, and no registry defines it"
            return Error(message, "unknown-operation", span)
        for registry, text in self.library.fragment_libraries().items():
            if any(fragment.body and fragment.name.name == name for fragment in text.fragments):
                return Error(self._missing_extension(name, registry, span))
        return self._suggestion(name, span, call)

    def _suggestion(self, name: str, span: Span | None, call: syntax.Call | None) -> Error:
        """What PyTorch or ONNX mean by a name comes before a name that is only spelt alike."""
        lacks = self.library.dialect.lacks
        own = nearest(name, self.fragments)
        equivalents, advice = self.library.equivalents(name)
        if equivalents and not (own and self._takes(own, call)):
            usable = sorted(equivalents, key=lacks)
            if not advice and not lacks(usable[0]):
                fitting = (each for each in usable if not lacks(each) and self._takes(each, call))
                return self._offer(name, next(fitting, usable[0]), span, call)
            signature = self.index.signature(usable[0])
            dialect = ", in tract's dialect" if lacks(usable[0]) else ""
            message = f"there is no operation '{name}'; use {usable[0]}{dialect}"
            notes = [Note(text) for text in (advice, str(signature or "")) if text]
            return Error(message, "unknown-operation", span, notes=notes)
        known = [*self.fragments, *self.library.names(), *syntax.BUILT_INS]
        return self._offer(name, nearest(name, known), span, call)

    def _offer(
        self, name: str, better: str | None, span: Span | None, call: syntax.Call | None
    ) -> Error:
        """Where the operation that is offered does not take the arguments, a note shows its own."""
        error = suggesting(
            f"there is no operation '{name}'", "unknown-operation", name, better, span
        )
        if better is None or self._takes(better, call):
            return error
        return error.at(span, [Note(f"it takes other arguments: {self.index.signature(better)}")])

    def _takes(self, callee: str, call: syntax.Call | None) -> bool:
        signature = self.index.signature(callee)
        if call is None or signature is None:
            return True
        given = signature.arguments_in(call)
        required = {parameter.name for parameter in signature.parameters if parameter.required}
        return len(given) == len(call.arguments) and required <= given.keys()

    def _missing_extension(self, name: str, registry: str, span: Span | None) -> Diagnostic:
        line = registry_line(registry)
        message = f"{name} needs the line '{line}' after the version"
        fix = extension_fix(self.index.document, line)
        return Diagnostic("missing-extension", message, span, fix=fix)
