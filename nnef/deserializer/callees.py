"""Finds what a callee means, and explains a name that means nothing."""

from collections.abc import Callable
from functools import cached_property

from nnefkit.grammar import syntax
from nnefkit.grammar.edits import extension_fix
from nnefkit.grammar.errors import Diagnostic, Error, Fix
from nnefkit.grammar.literals import spell_string
from nnefkit.grammar.source import Span
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.deserializer.arguments import Coercion, not_a_type
from nnefkit.nnef.deserializer.budget import Budget
from nnefkit.nnef.deserializer.expressions import Expressions, Poisoned, Scope
from nnefkit.nnef.library import Definition, Library
from nnefkit.nnef.signatures import Parameter, Signature, Type
from nnefkit.nnef.text_model import registry_line
from nnefkit.nnef.values import Value


class Lookup(Expressions):
    def __init__(self, document: syntax.Document, library: Library, budget: Budget) -> None:
        super().__init__(document.source, Builder(library), budget)
        self.document = document
        self.library = library
        self.fragments = {f.name.name: f for f in reversed(document.fragments) if f.body}
        self.registries: set[str | None] = {None}
        self.broken_names = {name for broken in document.broken for name in broken.names}
        self.broken_names.update(n for n, f in self.fragments.items() if f.body and f.body.heading)
        self.diagnostics: list[Diagnostic] = []
        self._signatures: dict[str, Signature] = {}
        self._operations: dict[str, Definition] = {}

    def operation(self, name: str, written: syntax.Syntax | None = None) -> Definition:
        if name in self._operations:
            return self._operations[name]
        if name in self.broken_names:
            raise Poisoned
        span, found = self.span(written) if written else None, self.library.find(name)
        if found is None:
            raise self._unknown(name, span)
        registry = self.library.registry_of(name)
        if registry not in self.registries:
            # One report is enough: the line that it asks for mends every such call.
            self.registries.add(registry)
            self.diagnostics.append(self._missing_extension(name, str(registry), span))
        self._operations[name] = found
        return found

    def signature(self, name: str) -> Signature:
        if name not in self._signatures:
            if name in self.broken_names:
                raise Poisoned
            if name not in self.fragments:
                message = f"there is no fragment '{name}'"
                raise misspelt(message, "unknown-operation", name, self.fragments)
            self.broken_names.add(name)  # until proved sound, which also stops a circular default
            signature = signature_of(
                self.fragments[name], self.document, lambda node: self.evaluate(node, Scope({}))
            )
            if self.strict:
                self._check_defaults(signature)
            self._signatures[name] = signature
            self.broken_names.remove(name)
        return self._signatures[name]

    def undefined(self, node: syntax.Name, scope: Scope) -> Error:
        name, span = node.name, self.span(node)
        if self.declaring_symbols:
            line = f"extension tract_symbol {name};"
            message = f"'{name}' is not defined; for a symbol, add '{line}'"
            return Error(message, "undefined-name", span, fix=extension_fix(self.document, line))
        if self.strict and self._is_forgotten_input(name, scope):
            raise Poisoned  # it is reported where the inputs are listed
        error = super().undefined(node, scope)
        if error.message.endswith("is not defined") and (hint := self._elsewhere(name, scope)):
            return Error(f"{error.message}; {hint}", error.code, span)
        return error

    def unquoted(self, call: syntax.Call, signature: Signature, error: Error) -> Error | None:
        """A better error, if the undefined name stands where a string belongs."""
        for argument in call.arguments if error.code == "undefined-name" else ():
            word, span = argument.value, self.span(argument.value)
            parameter = argument.name and signature.by_name.get(argument.name.name)
            is_string = parameter and parameter.type.kind == "string"
            if is_string and isinstance(word, syntax.Name) and span == error.diagnostic.span:
                text = spell_string(word.name)
                message = f"'{word.name}' is not defined; a string needs quotes: write {text}"
                return Error(message, error.code, span, fix=Fix("Add quotes", span, text))
        return None

    def _check_defaults(self, signature: Signature) -> None:
        coercion = Coercion(Builder(self.library), signature, None, frozen=False)
        declared = self.fragments[signature.name].parameters
        for written, parameter in zip(declared, signature.parameters, strict=True):
            if written.default and not parameter.type.holds("?"):
                coercion.parameter(parameter, parameter.default, self.span(written.default))

    def _is_forgotten_input(self, name: str, scope: Scope) -> bool:
        graph = self.document.graph
        if graph is None or scope.body is not graph.body or name in self._graph_names:
            return False
        return any(listed.name == name for listed in graph.inputs)

    def _elsewhere(self, name: str, scope: Scope) -> str | None:
        """What a name means outside the scope that lacks it."""
        graph = self.document.graph
        if graph and scope.body is not graph.body and name in self._graph_names:
            return "a fragment sees only its parameters, not the graph's tensors"
        if name in self.fragments or self.library.find(name):
            return f"to call the operation, write {name}(...)"
        return None

    @cached_property
    def _graph_names(self) -> set[str]:
        assignments = [s for s in self.document.statements if isinstance(s, syntax.Assignment)]
        return {name.name for each in assignments for name in syntax.names_in(each.target)}

    def _unknown(self, name: str, span: Span | None) -> Error:
        if reason := self.library.why_unsupported(name):
            return Error(f"{name} is not supported: {reason}", "unsupported", span)
        if any(fragment.name.name == name for fragment in self.document.fragments):
            message = f"'{name}' is declared without a body, and no registry defines it"
            return Error(message, "unknown-operation", span)
        known = [*self.fragments, *self.library.names(), *syntax.BUILT_INS]
        return misspelt(f"there is no operation '{name}'", "unknown-operation", name, known, span)

    def _missing_extension(self, name: str, registry: str, span: Span | None) -> Diagnostic:
        line = registry_line(registry)
        message = f"{name} needs the line '{line}' after the version"
        fix = extension_fix(self.document, line)
        return Diagnostic("missing-extension", message, span or self.builder.origin.span, fix=fix)


_SIMPLE_KINDS = (*syntax.TYPE_NAMES, "?")


def signature_of(
    fragment: syntax.Fragment, document: syntax.Document, evaluate: Callable[[syntax.Syntax], Value]
) -> Signature:
    def type_of(spec: syntax.TypeSpec) -> Type:
        if not spec.items and spec.kind not in (*_SIMPLE_KINDS, "tensor"):
            raise not_a_type(spec.kind, document.span(spec))
        return Type(spec.kind, tuple([type_of(item) for item in spec.items]))

    def parameter_of(declared: syntax.Parameter) -> Parameter:
        default = declared.default and evaluate(declared.default)
        return Parameter(declared.name.name, type_of(declared.type), not declared.default, default)

    seen = set()
    for declared in fragment.parameters + fragment.results:
        if declared.name.name in seen:
            message = f"{fragment.name.name} declares '{declared.name.name}' twice"
            raise Error(message, "duplicate", document.span(declared.name))
        seen.add(declared.name.name)
    return Signature(
        fragment.name.name,
        tuple(map(parameter_of, fragment.parameters)),
        tuple(map(parameter_of, fragment.results)),
        (fragment.generic or "").partition("=")[2] or None,
    )
