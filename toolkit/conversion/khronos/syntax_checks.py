"""What Khronos's parser refuses, or reads in its own way."""

import re
from collections.abc import Iterator
from functools import cached_property

from nnefkit.conversion.khronos import is_valid_name
from nnefkit.conversion.khronos.static_types import type_errors
from nnefkit.conversion.text_checks import Incompatibility, Owner, Reader, TextFix
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, add_extensions, removal
from nnefkit.nnef.dialect import EXPRESSIONS_EXTENSION, FRAGMENTS_EXTENSION, KHRONOS
from nnefkit.nnef.index import Owner as Definition
from nnefkit.registry.standard import REGISTRY as STANDARD

_LITERALS = syntax.Number | syntax.String | syntax.Logical
_LAST_WORD = re.compile(r"\w+\Z")
_LOGIC = ("and", "or", "not")
_TRACTS = ("recip", "square")


class KhronosReader(Reader):
    target = KHRONOS

    def to_statement(self, statement: syntax.Assignment, owner: Owner) -> Iterator[Incompatibility]:
        for name in syntax.names_in(statement.target):
            if name.name in owner.kinds or owner.definitions[name.name][0] is not statement:
                yield Incompatibility(f"Khronos's NNEF cannot assign '{name.name}' again", name)
        is_output = any(name.name in self._outputs for name in syntax.names_in(statement.target))
        if is_output and not owner.fragment and _may_be_a_name(statement.value):
            yield Incompatibility(
                "Khronos's interpreter aborts on an output without a call", statement
            )
        yield from _swallowing_signs(statement.value)
        unpacked = statement.value if isinstance(statement.target, syntax.Array) else None
        for node in syntax.walk(statement):
            called = self.signature(node) if isinstance(node, syntax.Call) else None
            if called and called.name in ("split", "unstack") and node is not unpacked:
                yield Incompatibility(f"Khronos's parser needs {called.name}'s results named", node)
            if reason := self._expression(node, owner):
                yield Incompatibility(reason, node)
            elif _is_doubtful(node, owner):
                yield Incompatibility(
                    "Khronos's parser may refuse or misread this", node, certain=False
                )

        yield from self._type_errors.get(statement.start, ())

    def to_fragment(self, fragment: syntax.Fragment) -> Iterator[Incompatibility]:
        name, library = fragment.name.name, self.model.library
        if self._first_places[name] != fragment.start:
            yield Incompatibility(
                f"Khronos's NNEF cannot define '{name}' twice", fragment.name, even_unused=True
            )
        elif library.is_metadata(fragment):
            yield Incompatibility(
                "Khronos's parser refuses tract's properties", fragment.name, even_unused=True
            )
        elif self._is_standard(name):
            yield Incompatibility(
                f"Khronos's NNEF cannot define '{name}' again", fragment.name, even_unused=True
            )
        if self.changes_dialect:  # its author has no Khronos tool chain that knows the name
            doubt = "Khronos's shape inference takes no fragment unless it is told to"
            yield Incompatibility(doubt, fragment.name, certain=False)
        parameters = (*fragment.parameters, *fragment.results)
        defaults = [node for p in parameters if p.default for node in syntax.walk(p.default)]
        for node in (fragment.name, *(parameter.name for parameter in parameters), *defaults):
            if reason := self._expression(node, Owner(self.index, None)):
                yield Incompatibility(reason, node)
        is_operand = ["tensor" in self.spelling(p.type) for p in fragment.parameters]
        if is_operand != sorted(is_operand, reverse=True):
            yield Incompatibility(
                "in Khronos's NNEF, tensors come before attributes", fragment.name
            )
        for reason, place in _heading_errors(fragment):
            yield Incompatibility(f"Khronos's parser {reason}", place, even_unused=True)
        for parameter in fragment.parameters:
            if self.text.startswith(">=", parameter.type.end - 1):
                reason = "Khronos's parser takes this '>=' for an operator; it needs a blank"
                yield Incompatibility(reason, parameter, even_unused=True)
        yield from self._type_errors.get(fragment.start, ())

    def fixes(self) -> Iterator[TextFix]:
        yield from super().fixes()
        version, definition = self.document.version, self.document.graph
        assert version is not None and definition is not None
        if not re.fullmatch(r"version\s+1\.0\s*;", self.spelling(version)):
            edit = Edit(version.start, version.end, "version 1.0;")
            yield TextFix("Khronos's parser reads only 'version 1.0;'", edit)
        for name in (definition.name, *definition.inputs, *definition.outputs):
            if self.spelling(name) != name.name:
                edit = Edit(name.start, name.end, name.name)
                yield TextFix("Khronos's parser has no quoted names", edit)
        yield from self._extension_fixes(version)

    def _extension_fixes(self, last: syntax.Syntax) -> Iterator[TextFix]:
        newline, missing = self.document.source.newline, self._needed_extensions()
        for line in self.document.extensions:
            words = re.split(r"[\s,]+", f"{line.name} {line.rest}".strip())
            known = [word for word in words if word in (FRAGMENTS_EXTENSION, EXPRESSIONS_EXTENSION)]
            missing = [name for name in missing if name not in known]
            last = line if known else last
            if not known:
                edit = removal(self.text, line.start, line.end)
                yield TextFix(f"Khronos's parser refuses the extension {line.name}", edit)
            elif known != words or line.rest.count(",") != len(words) - 1:
                edit = Edit(line.start, line.end, newline.join(f"extension {w};" for w in known))
                yield TextFix(
                    "Khronos's parser needs commas between extensions that it knows", edit
                )
        for name in missing:
            edit = add_extensions(self.document, [f"extension {name};"], last)
            yield TextFix(f"Khronos's parser needs 'extension {name};' for this text", edit)

    def _needed_extensions(self) -> list[str]:
        fragments = [f for f in self.document.fragments if not self.model.library.is_metadata(f)]
        statements = [*self.top.statements]
        statements += [s for f in fragments if f.body for s in f.body.assignments]
        has_expressions = not all(_is_flat(statement.value) for statement in statements)
        uses = {FRAGMENTS_EXTENSION: bool(fragments), EXPRESSIONS_EXTENSION: has_expressions}
        return [name for name, is_used in uses.items() if is_used]

    def _is_standard(self, name: str) -> bool:
        return name in STANDARD.operations and name not in _TRACTS

    @cached_property
    def _type_errors(self) -> dict[int, list[Incompatibility]]:
        """By the start of the statement or the fragment. Other text is read anew by `Rereading`."""
        found: dict[int, list[Incompatibility]] = {}
        owners: list[Definition] = [*self.document.fragments, *filter(None, [self.document.graph])]
        for owner in () if self.changes_dialect else owners:
            for statement, error in type_errors(self.index, owner):
                found.setdefault((statement or owner).start, []).append(error)
        return found

    @cached_property
    def _outputs(self) -> set[str]:
        return {tensor.name for tensor in self.graph.outputs}

    @cached_property
    def _first_places(self) -> dict[str, int]:
        return {f.name.name: f.start for f in reversed(self.document.fragments)}

    @cached_property
    def _tensor_logic(self) -> set[int]:
        """Where the text applies 'and', 'or' or 'not' to tensors, by whatever spelling."""
        nodes = [node for node in self.graph.nodes if node.op.name in _LOGIC]
        return {node.origin.span.start for node in nodes if node.origin.span}

    def _expression(self, node: syntax.Syntax, owner: Owner) -> str | None:
        match node:
            case syntax.Name(name=name):
                if self.spelling(node) != name or not is_valid_name(name):
                    return f"Khronos's parser refuses the name {self.spelling(node)}"
                if name == "inf" and not owner.defines(name):
                    return "Khronos's parser has no inf, though it reads 1e999 as that"
            case syntax.Number(spelling=spelling) if spelling.isdigit() and int(spelling) >= 2**31:
                return "Khronos's parser wraps integers around at 32 bits"
            case syntax.String(spelling=spelling) if "\\" in spelling:
                return "Khronos's parser has no escapes in strings"
            case syntax.Unary(operator="+"):
                return "Khronos's parser has no unary '+'"
            case syntax.Unary(operator="!") if node.start in self._tensor_logic:
                return "Khronos's parser refuses '!' on tensors"
            case syntax.Assignment(value=syntax.Tuple(parenthesized=False)):
                return "Khronos's parser needs parentheses around a tuple"
            case syntax.Subscript(base=base):
                is_tuple = owner.kind_of(base) == "tuple" or self.gives_several(base)
                if is_tuple or self.gives_several(owner.value_of(base)):
                    return "Khronos's parser cannot subscript a tuple"
            case syntax.Chain():
                return self._chain(node, owner)
            case syntax.Call():
                return self._call(node, owner)
        return None

    def _chain(self, node: syntax.Chain, owner: Owner) -> str | None:
        if node.operators[0] in ("&&", "||") and node.start in self._tensor_logic:
            return f"Khronos's parser refuses '{node.operators[0]}' on tensors"
        kinds = [
            "string" if isinstance(o, syntax.String) else owner.kind_of(o) for o in node.operands
        ]
        if "string" in kinds and set(node.operators) - {"+", "in"}:
            return f"Khronos's parser fails on '{node.operators[0]}' with strings"
        for operand, operator in zip(node.operands, node.operators, strict=False):
            last = _LAST_WORD.search(self.spelling(operand)[-200:]) if operator == "<" else None
            if last and (last[0] in self.fragments or self._is_standard(last[0])):
                return f"Khronos's parser takes '{last[0]} <' for the start of a call"
        return None

    def _call(self, call: syntax.Call, owner: Owner) -> str | None:
        name, library = call.callee.name, self.model.library
        if name in self.fragments:
            if self._first_places[name] > call.start:
                return f"Khronos's parser needs '{name}' defined before it is used"
            if not is_valid_name(name) or self.spelling(call.callee) != name:
                return f"Khronos's parser refuses the name {self.spelling(call.callee)}"
        elif name == "shape_of" or name in _TRACTS or library.registry_of(name):
            return f"Khronos's NNEF has no {name}"
        elif name == "string":
            return "Khronos's parser spells numbers differently"
        elif name not in syntax.BUILT_INS and not library.find(name):
            return f"there is no operation '{name}'"
        elif owner.fragment and name in ("external", "variable", "update"):
            return f"Khronos's NNEF allows no {name} inside a fragment"
        for argument in call.arguments:
            if not argument.name and re.match(
                r"\w+\s*<\w+>", self.text[argument.start : argument.start + 200]
            ):
                return "Khronos's parser refuses a call with <type> as a positional argument"
        if called := self.signature(call):
            for key, argument in called.arguments_in(call).items():
                if not argument.name and called.by_name[key] not in called.operands:
                    return f"Khronos's parser needs the attribute '{key}' named"
        return None


def _heading_errors(fragment: syntax.Fragment) -> Iterator[tuple[str, syntax.Syntax]]:
    parameters = (*fragment.parameters, *fragment.results)
    types = [part for parameter in parameters for part in _types_in(parameter.type)]
    if not fragment.parameters or not fragment.results:
        yield "needs a parameter and a result in each fragment", fragment.name
    if any(part.kind == "?" for part in types) != bool(fragment.generic):
        yield (
            "needs <?> after the name of a fragment whose types have '?', and no other",
            fragment.name,
        )
    if len({parameter.name.name for parameter in parameters}) < len(parameters):
        yield "needs a name of its own for each parameter and result", fragment.name
    groups = [[result.type for result in fragment.results]]
    for group in groups + [part.items for part in types if part.kind == "tuple"]:
        if len({any(part.kind == "tensor" for part in _types_in(item)) for item in group}) > 1:
            yield "takes no tensor beside an attribute in a tuple, or among results", group[0]
    for part in (part for result in fragment.results for part in _types_in(result.type)):
        if part.kind == "tensor" and not part.items:
            yield "needs the type of a result's items", part
    for default in (parameter.default for parameter in parameters):
        parts = syntax.walk(default) if default else ()
        if default and not all(
            _is_plain_literal(p) or isinstance(p, syntax.Parenthesized) for p in parts
        ):
            yield "takes only a literal as a default", default


def _types_in(root: syntax.TypeSpec) -> list[syntax.TypeSpec]:
    return [part for part in syntax.walk(root) if isinstance(part, syntax.TypeSpec)]


def _is_plain_literal(node: syntax.Syntax) -> bool:
    if isinstance(node, syntax.Unary):
        is_close = node.operator == "-" and node.operand.start == node.start + 1
        return is_close and isinstance(node.operand, syntax.Number)
    return isinstance(node, _LITERALS | syntax.Sequence)


def _may_be_a_name(value: syntax.Syntax) -> bool:
    if isinstance(value, syntax.Conditional):
        return _may_be_a_name(value.then) or _may_be_a_name(value.otherwise)
    if isinstance(value, syntax.Parenthesized | syntax.Sequence):
        return any(map(_may_be_a_name, value.children()))
    return isinstance(value, syntax.Name | syntax.Subscript)


def _is_doubtful(node: syntax.Syntax, owner: Owner) -> bool:
    """A range may pass the end, a name hold a tuple, a product wrap: the text does not tell."""
    if isinstance(node, syntax.Slice):
        return node.upper is not None or node.lower != syntax.Number(0, 0, "1")
    if isinstance(node, syntax.Call) and node.callee.name == "scalar":
        chains = [part for part in syntax.walk(node) if isinstance(part, syntax.Chain)]
        return any(operator in "*^" for chain in chains for operator in chain.operators)
    return isinstance(node, syntax.Subscript) and owner.kind_of(node.base) != "array"


def _swallowing_signs(root: syntax.Syntax) -> Iterator[Incompatibility]:
    """To Khronos's parser, a sign covers everything up to the next closing bracket or comma."""
    pending = [(root, False)]
    while pending:
        node, is_followed = pending.pop()
        if isinstance(node, syntax.Unary) and is_followed:
            reason = f"Khronos's parser applies this '{node.operator}' to everything on its right"
            yield Incompatibility(reason, node)
        children = list(node.children())
        is_product = isinstance(node, syntax.Chain) and node.operators[0] in "*/"
        if is_product and not is_followed and isinstance(children[0], syntax.Unary):
            children[0] = children[0].operand  # -(a * b) is (-a) * b
        if isinstance(node, syntax.Chain | syntax.Conditional | syntax.Unary):
            # A condition ends at 'else' anyway.
            ends = [children[-1], *children[1:2] * isinstance(node, syntax.Conditional)]
            pending += [
                (child, is_followed if child is ends[0] else not any(child is e for e in ends))
                for child in children
            ]
        else:
            pending += [(child, False) for child in children]


def _is_flat(value: syntax.Syntax) -> bool:
    """Whether a right side is one call on names and literals, which needs no extension."""
    if not isinstance(value, syntax.Call) or value.callee.name in syntax.BUILT_INS:
        return False
    return all(
        _is_plain_literal(node) or isinstance(node, syntax.Name)
        for argument in value.arguments
        for node in syntax.walk(argument.value)
    )
