"""What tract's parser and evaluator refuse, or read in their own way."""

import re
from collections.abc import Iterator
from functools import cached_property

from nnefkit.conversion.text_checks import Incompatibility, Owner, Reader, TextFix
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import Edit, line_end, removal
from nnefkit.grammar.literals import spell_string
from nnefkit.nnef.assertions import parse_assertion
from nnefkit.nnef.dialect import ASSERT_EXTENSION, REGISTRY_EXTENSION, TRACT, TRACT_CORE
from nnefkit.nnef.dumper.statements import MISREAD_BY_TRACT
from nnefkit.registry.declaration import Row

# tract's time to parse doubles with each level of brackets.
DEEPEST_BRACKETS = 12
_UNEVALUATED = {
    syntax.Conditional: "tract cannot evaluate 'if' and 'else'",
    syntax.Comprehension: "tract cannot evaluate 'for'",
    syntax.Slice: "tract cannot evaluate a range of an array",
}
_TAKEN_AS_TENSORS = ("shape", "repeats", "begin", "end")
_ARRAY_RESULTS = ("unstack", "split", "copy_n")
# What tract's standard fragments are made of.
FRAGMENT_PARTS = (
    *("add", "sub", "mul", "div", "pow", "lt", "select", "min", "max", "exp", "log", "abs", "sqr"),
    *("sqrt", "box", "avg_pool", "max_pool_with_index", "conv", "deconv", "matmul", "sum_reduce"),
    *("mean_reduce", "local_mean_normalization", "local_variance_normalization"),
)
_REGISTRIES = [f"tract_{n}" for n in ("nnef", "core", "onnx", "pulse", "extra", "transformers")]
_PLAIN_ASSERTION = re.compile(
    r"(?:[^:]*:)?(?:broadcast\(|,|[\w.]++(?!\s*\()|/\s*[1-9]|[-+*()<=>\s])*+", re.ASCII
)
_MIXED = "tract does not mix integers and scalars here"
_ODD_BLANK = re.compile(r"""[\f\v]|#[^\r\n]*|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")


class TractReader(Reader):
    target = TRACT

    def to_statement(self, statement: syntax.Assignment, owner: Owner) -> Iterator[Incompatibility]:
        if error := self._assignment(statement, owner):
            yield Incompatibility(error, statement)
        if self._entries and owner.fragment and self._takes_no_entries(owner.fragment):
            for name in syntax.names_in(statement.target):
                if name.name in self._entries:
                    reason = f"tract would apply the entry '{name.name}' of graph.quant here too"
                    yield Incompatibility(reason, name)
        if not owner.fragment and isinstance(statement.value, syntax.Name):
            names = [statement.value, *syntax.names_in(statement.target)]
            tensors = filter(None, (self.graph.tensors.get(name.name) for name in names))
            if names[-1].name in self._entries and len({t.fact.dtype for t in tensors}) > 1:
                reason = "tract needs a call here, since the entry of graph.quant changes the type"
                yield Incompatibility(reason, statement)
        if _depth(statement.value) > DEEPEST_BRACKETS:
            yield Incompatibility("tract takes very long to parse brackets this deep", statement)
        for node in syntax.walk(statement.value):
            if cause := _UNEVALUATED.get(type(node)) or self._expression(node, owner):
                yield Incompatibility(cause, node)

    def to_fragment(self, fragment: syntax.Fragment) -> Iterator[Incompatibility]:
        name = fragment.name.name
        if fragment.body and name in FRAGMENT_PARTS:
            capture = f"tract's own operations would use this '{name}' too"
            yield Incompatibility(capture, fragment.name, even_unused=True)
        for parameter in (*fragment.parameters, *fragment.results):
            for part in syntax.walk(parameter.type):
                assert isinstance(part, syntax.TypeSpec)
                inner = [item.kind for item in part.items]
                if (part.kind, inner) in (("tensor", []), ("array", ["array"])):
                    yield Incompatibility(
                        f"tract cannot parse the type {self.spelling(part)}", part, even_unused=True
                    )
            for part in syntax.walk(parameter.default) if parameter.default else ():
                if not self._is_literal(part, parameter.default):
                    yield Incompatibility("tract cannot read this default", part, even_unused=True)
                elif reason := self._expression(part, Owner(self.index, None)):
                    yield Incompatibility(reason, part)
        for result in fragment.results if fragment.body else ():
            if result.type.kind != "tensor":
                yield Incompatibility("in tract, a fragment's results are single tensors", result)

    def fixes(self) -> Iterator[TextFix]:
        yield from super().fixes()
        for line in self.document.extensions:
            if line.name == REGISTRY_EXTENSION and line.rest not in _REGISTRIES:
                edit = removal(self.text, line.start, line.end)
                yield TextFix(f"tract has no registry {line.rest}", edit)
            elif line.name == ASSERT_EXTENSION and not _PLAIN_ASSERTION.fullmatch(line.rest):
                edit = Edit(line.start, line.end, self._plain_assertion(line))
                yield TextFix(
                    "tract fails on an assertion with min, max, floor or such a divisor", edit
                )
        if "\f" in self.text or "\v" in self.text:
            for blank in _ODD_BLANK.finditer(self.text):
                if blank[0] in "\f\v":
                    yield TextFix("tract refuses this kind of blank", Edit(*blank.span(), " "))

    def _plain_assertion(self, line: syntax.Extension) -> str:
        """The same claim in simpler terms, or else as a comment. tract enforces none anyway."""
        claim = str(parse_assertion(line.rest, self.document.span(line)))
        text = f"extension {ASSERT_EXTENSION} {' '.join(claim.split())};"
        if _PLAIN_ASSERTION.fullmatch(claim):
            return text
        ends_line = self.text.startswith(("\r", "\n"), line_end(self.text, line.end))
        return f"# {text}" if ends_line else f"# {text}{self.document.source.newline}"

    @cached_property
    def _entries(self) -> set[str]:
        document = None if self.changes_dialect else self.model.quantization
        return {entry.name.name for entry in document.entries} if document else set()

    def _takes_no_entries(self, fragment: syntax.Fragment) -> bool:
        """To nnefkit, entries reach into a scan's body but into no fragment that is called."""
        is_body = any(found.owner is fragment for found in self.index.quantized_resolutions)
        return not is_body or fragment.name.name in self.document.callees

    def _is_literal(self, part: syntax.Syntax, whole: syntax.Syntax | None) -> bool:
        if isinstance(part, syntax.Sequence):
            return part is whole and isinstance(part, syntax.Array)
        simple = syntax.Number | syntax.String | syntax.Logical | syntax.Unary | syntax.Name
        return isinstance(part, simple)

    def _assignment(self, statement: syntax.Assignment, owner: Owner) -> str | None:
        target, value = statement.target, statement.value
        while isinstance(value, syntax.Parenthesized):
            value = value.inner
        if isinstance(target, syntax.Sequence):
            if any(not isinstance(item, syntax.Name) for item in target.items):
                return "tract cannot unpack into nested names"
            if isinstance(value, syntax.Array) and len(value.items) == 1:
                return "tract would not unpack an array of one item"
            parts = value.items if isinstance(value, syntax.Sequence) else []
        else:
            called = self.signature(value) if isinstance(value, syntax.Call) else None
            is_array = called is not None and called.name in _ARRAY_RESULTS
            if self.gives_several(value) or is_array:
                return "tract cannot give several values one name"
            parts = [value]
        for part in parts:
            is_array = isinstance(part, syntax.Array) and self.changes_dialect
            holds_tuples = isinstance(part, syntax.Sequence) and any(
                isinstance(item, syntax.Tuple) for item in part.items
            )
            if holds_tuples or is_array or owner.kind_of(part) in ("array", "tuple"):
                return "tract makes a tensor of every assigned value"
        return None

    def _expression(self, node: syntax.Syntax, owner: Owner) -> str | None:
        match node:
            case syntax.Name(name=name) if MISREAD_BY_TRACT.match(self.spelling(node)):
                is_number = name == "inf" and not owner.defines(name)
                return None if is_number else f'tract cannot read the name {name}; i"{name}" works'
            case syntax.Number(spelling=spelling) if "E" in spelling and "." not in spelling:
                return "tract needs a dot in a number with a capital E"
            case syntax.String() if spell_string(node.value, node.spelling[0]) != node.spelling:
                return "tract reads quotes and backslashes in a string differently"
            case syntax.Tuple(parenthesized=False):
                return "tract needs parentheses around a tuple"
            case syntax.Array(items=items):
                kinds = {self._number_kind(item, owner) for item in items}
                return _MIXED if kinds == {"integer", "scalar"} else None
            case syntax.Unary() if not re.match(
                r"-(\d|inf\b)", self.text[node.start : node.start + 5]
            ):
                return f"tract cannot evaluate a unary '{node.operator}'"
            case syntax.Chain():
                return self._chain(node, owner)
            case syntax.Subscript(base=base, index=index):
                is_negative = isinstance(owner.value_of(index) or index, syntax.Unary)
                if is_negative or isinstance(base, syntax.Subscript | syntax.String):
                    return "tract cannot evaluate this subscript"
            case syntax.Call():
                return self._call(node, owner)
        return None

    def _number_kind(self, node: syntax.Syntax, owner: Owner) -> str | None:
        if isinstance(node, syntax.Unary):
            node = node.operand
        if isinstance(node, syntax.Number):
            return "integer" if node.spelling.isdigit() else "scalar"
        # Only the specification's dialect holds an argument to its parameter's type.
        return owner.kind_of(node) if self.changes_dialect else None

    def _chain(self, node: syntax.Chain, owner: Owner) -> str | None:
        for operator in node.operators:
            if operator in ("&&", "||", "in"):
                return f"tract cannot evaluate '{operator}'"
        kinds = [self._number_kind(operand, owner) for operand in node.operands[:2]]
        if node.operators[0] == "^" and kinds[0] == "integer":
            return "tract has no power of integers"
        return _MIXED if set(kinds) == {"integer", "scalar"} else None

    def _call(self, call: syntax.Call, owner: Owner) -> str | None:
        name, signature = call.callee.name, self.signature(call)
        if name in syntax.BUILT_INS and name not in self.fragments:
            return f"tract has no {name}()"
        for argument in call.arguments:
            value = argument.value
            if not argument.name and re.match(
                r"\w+\s*==", self.text[value.start : value.start + 200]
            ):
                return "tract takes 'x ==' for the start of a named argument"
        if signature is None:
            return None
        given = [argument.name.name for argument in call.arguments if argument.name]
        in_order = [p.name for p in signature.parameters[len(call.arguments) - len(given) :]]
        is_by_position = isinstance(self.model.library.find(name), Row) and in_order
        if is_by_position and given[: len(in_order)] != in_order:
            return f"tract binds the operands of {name} by position, whatever they are called"
        if (
            name in ("nearest_upsample", "multilinear_upsample")
            and TRACT_CORE not in self.index.registries
        ):
            return f"tract has {name} only in the registry {TRACT_CORE}"
        for key, argument in signature.arguments_in(call).items():
            parameter = signature.by_name[key]
            if parameter.type.kind != "array":
                continue
            is_empty = argument.value == syntax.Array(0, 0, [])
            if (name, parameter.name) == ("slice", "stride") and is_empty:
                return "tract aborts on slice with stride = []"
            array = owner.value_of(argument.value)
            is_stored = isinstance(array, syntax.Array) and len(array.items) != 1
            if is_stored and parameter.name not in _TAKEN_AS_TENSORS:
                return f"tract cannot take a named array as '{parameter.name}'"
        return None


def _depth(root: syntax.Syntax) -> int:
    deepest, pending = 0, [(root, 0)]
    while pending:
        node, depth = pending.pop()
        depth += isinstance(node, syntax.Parenthesized | syntax.Sequence)
        deepest = max(deepest, depth)
        pending += [(child, depth) for child in node.children()]
    return deepest
