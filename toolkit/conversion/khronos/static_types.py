"""The types that Khronos's parser gives to expressions, before it evaluates any.

nnefkit checks the values that it meets. That parser also refuses a branch that is never taken, a
fragment that is never called, and a generic fragment that suits only some types.
"""

from collections.abc import Iterator

from nnefkit.conversion.text_checks import Incompatibility
from nnefkit.grammar import syntax
from nnefkit.nnef.index import Index
from nnefkit.nnef.signatures import Signature, Type, type_of

INTEGER, SCALAR, LOGICAL, STRING = map(Type, ("integer", "scalar", "logical", "string"))
SCALARS, LOGICALS = Type("tensor", (SCALAR,)), Type("tensor", (LOGICAL,))
_BUILT_INS = {"length_of": INTEGER, "range_of": Type("array", (INTEGER,))} | {
    primitive.kind: primitive for primitive in (INTEGER, SCALAR, LOGICAL, STRING)
}
_COMPOSITE = ("tensor", "array", "tuple")


class _Refused(Exception):
    def __init__(self, reason: str, place: syntax.Syntax) -> None:
        self.found = Incompatibility(f"Khronos's parser {reason}", place, even_unused=True)


class _UnknownType(Exception):
    """The exception for a type that hangs on something which is reported elsewhere."""


def type_errors(
    index: Index, owner: syntax.Fragment | syntax.GraphDefinition
) -> Iterator[tuple[syntax.Assignment | None, Incompatibility]]:
    """The first error of each statement, then those of a fragment's results."""
    fragment = owner if isinstance(owner, syntax.Fragment) else None
    typer = _Typer(index)
    typer.names |= {p.name.name: type_of(p.type) for p in fragment.parameters} if fragment else {}
    for statement in owner.body.assignments if owner.body else ():
        try:
            typer.declare(statement.target, typer.of(statement.value))
        except (_Refused, _UnknownType) as stop:
            typer.names |= dict.fromkeys(name.name for name in syntax.names_in(statement.target))
            if isinstance(stop, _Refused):
                yield statement, stop.found
    for result in fragment.results if fragment and fragment.body else ():
        name, declared = result.name.name, type_of(result.type)
        if name not in typer.names:
            yield None, _Refused(f"needs the result '{name}' assigned", result).found
        elif (given := typer.names[name]) and not _fits(given, declared):
            yield None, _Refused(f"takes no {given} as the result '{name}'", result).found


class _Typer:
    def __init__(self, index: Index) -> None:
        self.index = index
        self.names: dict[str, Type | None] = {}

    def declare(self, target: syntax.Syntax, given: Type) -> None:
        if isinstance(target, syntax.Name):
            self.names[target.name] = given
        elif isinstance(target, syntax.Parenthesized):
            self.declare(target.inner, given)
        elif isinstance(target, syntax.Sequence):
            is_array = isinstance(target, syntax.Array)
            items = given.items * len(target.items) if is_array else given.items
            if given.kind != ("array" if is_array else "tuple") or len(items) != len(target.items):
                raise _Refused(f"cannot unpack {given} into these names", target)
            for part, item in zip(target.items, items, strict=True):
                self.declare(part, item)

    def of(self, node: syntax.Syntax) -> Type:
        match node:
            case syntax.Name(name=name):
                if name not in self.names:
                    raise _Refused(f"finds no '{name}' defined here", node)
                if known := self.names[name]:
                    return known
            case syntax.Number():
                return INTEGER if node.spelling.isdigit() else SCALAR
            case syntax.String():
                return STRING
            case syntax.Logical():
                return LOGICAL
            case syntax.Parenthesized():
                return self.of(node.inner)
            case syntax.Unary():
                return self.of(node.operand)
            case syntax.Tuple():
                return Type("tuple", tuple(map(self.of, node.items)))
            case syntax.Array():
                return Type("array", (self._shared(node.items, node),) if node.items else ())
            case syntax.Conditional():
                if (condition := self.of(node.condition)) != LOGICAL:
                    raise _Refused(f"takes no {condition} as a condition", node.condition)
                return self._shared([node.then, node.otherwise], node)
            case syntax.Comprehension():
                return self._comprehension(node)
            case syntax.Subscript() | syntax.Slice():
                base, *_ = map(self.of, node.children())
                if base == STRING or isinstance(node, syntax.Slice):
                    return base
                if base.kind == "array" and base.items:
                    return base.items[0]
            case syntax.Chain():
                result = self.of(node.operands[0])
                for operator, operand in zip(node.operators, node.operands[1:], strict=True):
                    result = _joined(result, operator, self.of(operand), node)
                return result
            case syntax.Call():
                return self._call(node)
        raise _UnknownType

    def _shared(self, nodes: list[syntax.Syntax], place: syntax.Syntax) -> Type:
        shared, *others = map(self.of, nodes)
        for other in others:
            if not (common := _common(shared, other)):
                raise _Refused(f"needs one type here, not {shared} and {other}", place)
            shared = common
        return shared

    def _comprehension(self, node: syntax.Comprehension) -> Type:
        outer = dict(self.names)
        try:
            for loop in node.loops:
                iterable = self.of(loop.iterable)
                if iterable.kind != "array" or not iterable.items:
                    raise _Refused(f"cannot loop over {iterable}", loop.iterable)
                if any(name.name in self.names for name in syntax.names_in(loop.target)):
                    raise _Refused("needs a new name for the items of a loop", loop.target)
                self.declare(loop.target, iterable.items[0])
            if node.condition:
                self.of(node.condition)
            return Type("array", (self.of(node.item),))
        finally:
            self.names = outer

    def _call(self, call: syntax.Call) -> Type:
        name, given = call.callee.name, [self.of(argument.value) for argument in call.arguments]
        if name in _BUILT_INS:
            return _BUILT_INS[name]
        if not (signature := self.index.signature(name)):
            raise _UnknownType
        matched = signature.match(a.name.name if a.name else None for a in call.arguments)
        pairs = []
        for argument, parameter, actual in zip(call.arguments, matched, given, strict=True):
            if parameter is None:
                raise _Refused(f"finds no parameter of {name} for this argument", argument)
            pairs.append((actual, parameter.type, argument))
        for parameter in signature.parameters:
            if parameter.required and parameter not in matched:
                raise _Refused(f"needs '{parameter.name}' for {name}", call)
        generic = _generic(call, signature, [(actual, wanted) for actual, wanted, _ in pairs])
        for actual, wanted, argument in pairs:
            if not _fits(actual, _bound(wanted, generic)):
                raise _Refused(f"takes no {actual} for {_bound(wanted, generic)}", argument)
        results = tuple(_bound(result.type, generic) for result in signature.results)
        return results[0] if len(results) == 1 else Type("tuple", results)


def _generic(call: syntax.Call, signature: Signature, pairs: list[tuple[Type, Type]]) -> str:
    """What '?' stands for: as written, else as the first argument for it says, else the default."""
    told = (
        part.kind
        for actual, wanted in pairs
        if wanted.holds("?") and not wanted.holds("tuple")
        for part in actual.walk()
        if part.kind not in _COMPOSITE
    )
    return call.generic or next(told, signature.generic_default or "?")


def _bound(declared: Type, generic: str) -> Type:
    kind = {"?": generic, "dim": "integer"}.get(declared.kind, declared.kind)
    return Type(kind, tuple(_bound(item, generic) for item in declared.items))


def _fits(given: Type, wanted: Type) -> bool:
    if given.kind not in _COMPOSITE:
        if wanted.kind == "tensor":
            return not wanted.items or _fits(given, wanted.items[0])
        return wanted.kind in (given.kind, "?")
    if given.kind != wanted.kind:
        return False
    if given.kind == "tensor" and not wanted.items or given.kind == "array" and not given.items:
        return True
    return len(given.items) == len(wanted.items) and all(map(_fits, given.items, wanted.items))


def _common(a: Type, b: Type) -> Type | None:
    return b if _fits(a, b) else a if _fits(b, a) else None


def _joined(left: Type, operator: str, right: Type, place: syntax.Syntax) -> Type:
    common, is_number = _common(left, right), _common(left, right) in (INTEGER, SCALAR, SCALARS)
    if operator == "in":
        return LOGICAL
    if operator in ("<", "<=", ">", ">=", "==", "!="):
        if is_number:
            return LOGICALS if common == SCALARS else LOGICAL
    elif operator in ("&&", "||"):
        if common == LOGICAL:
            return LOGICAL
    elif common and is_number:
        return common
    elif operator == "+":
        if left == right and left.kind in ("array", "string"):
            return left
    elif operator == "*" and left.kind == "array" and right == INTEGER:
        return left
    raise _Refused(f"fails on '{operator}' between {left} and {right}", place)
