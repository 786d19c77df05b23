"""The signature that a fragment's heading declares."""

from collections.abc import Callable

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.nnef.mismatches import not_a_type
from nnefkit.nnef.signatures import Parameter, Signature, Type
from nnefkit.nnef.values import Value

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
