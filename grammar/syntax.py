"""The syntax tree. Nodes compare by what they say, not by where they stand."""

import re
from collections.abc import Iterator

from attrs import define, field

from nnefkit.grammar.source import Source, Span

# Loosest first; every level groups to the left. Signs bind between the last two.
OPERATOR_LEVELS = (
    ("in",),
    ("&&", "||"),
    ("<", "<=", ">", ">=", "==", "!="),
    ("+", "-"),
    ("*", "/"),
    ("^",),
)
TYPE_NAMES = ("integer", "scalar", "logical", "string")
BUILT_INS = ("shape_of", "length_of", "range_of", *TYPE_NAMES)
KEYWORDS = frozenset(
    {"version", "extension", "graph", "fragment", "tensor", "for", "in", "yield", "if", "else"}
    | {"true", "false", *BUILT_INS}
)
LIBRARY_OFFSET = 1 << 40
"""The offsets of a text's first library start here, those of its second at twice this."""
_ESCAPE = re.compile(r"""\\(['"\\])""")


def unquote(spelling: str) -> str:
    return _ESCAPE.sub(r"\1", spelling[1:-1])


@define
class Syntax:
    """Anything with a place: the offsets of its first character and of the one after its last."""

    start: int = field(eq=False, repr=False)
    end: int = field(eq=False, repr=False)

    def children(self) -> "list[Syntax]":
        return []


@define
class Name(Syntax):
    """An identifier. `name` is what it means: `i"a"` and `a` are the same."""

    name: str


@define
class Number(Syntax):
    spelling: str


@define
class String(Syntax):
    spelling: str

    @property
    def value(self) -> str:
        return unquote(self.spelling)


@define
class Logical(Syntax):
    value: bool


@define
class Sequence(Syntax):
    items: list[Syntax]

    def children(self) -> list[Syntax]:
        return self.items


@define
class Array(Sequence):
    pass


@define
class Tuple(Sequence):
    parenthesized: bool = field(default=True, eq=False)


@define
class Parenthesized(Syntax):
    inner: Syntax

    def children(self) -> list[Syntax]:
        return [self.inner]


@define
class Unary(Syntax):
    operator: str
    operand: Syntax

    def children(self) -> list[Syntax]:
        return [self.operand]


@define
class Chain(Syntax):
    """Operands joined by operators of one level. Being flat, a long sum is not deep."""

    operands: list[Syntax]
    operators: list[str]

    def children(self) -> list[Syntax]:
        return self.operands


@define
class Conditional(Syntax):
    then: Syntax
    condition: Syntax
    otherwise: Syntax

    def children(self) -> list[Syntax]:
        return [self.then, self.condition, self.otherwise]


@define
class Loop(Syntax):
    """The `target in iterable` of a comprehension."""

    target: Syntax
    iterable: Syntax

    def children(self) -> list[Syntax]:
        return [self.target, self.iterable]


@define
class Comprehension(Syntax):
    loops: list[Loop]
    condition: Syntax | None
    item: Syntax

    def children(self) -> list[Syntax]:
        return [*self.loops, *filter(None, [self.condition]), self.item]


@define
class Subscript(Syntax):
    base: Syntax
    index: Syntax

    def children(self) -> list[Syntax]:
        return [self.base, self.index]


@define
class Slice(Syntax):
    base: Syntax
    lower: Syntax | None
    upper: Syntax | None

    def children(self) -> list[Syntax]:
        return [self.base, *filter(None, [self.lower, self.upper])]


@define
class Argument(Syntax):
    name: Name | None
    value: Syntax

    def children(self) -> list[Syntax]:
        return [self.value]


@define
class Call(Syntax):
    """A call of an operation, a fragment or a built-in. `generic` is what `<...>` holds."""

    callee: Name
    generic: str | None
    arguments: list[Argument]

    def children(self) -> list[Syntax]:
        return list(self.arguments)


@define
class Assignment(Syntax):
    target: Syntax
    value: Syntax

    def children(self) -> list[Syntax]:
        return [self.target, self.value]


@define
class Broken(Syntax):
    """Text skipped after a syntax error, with the names that it may have meant to define."""

    names: list[str]


Statement = Assignment | Broken


@define
class TypeSpec(Syntax):
    """A type as written.

    `kind` is "array", "tuple", "tensor" or a type's name; `tensor<>` has no items.
    """

    kind: str
    items: "list[TypeSpec]"

    def children(self) -> list[Syntax]:
        return list(self.items)


@define
class Parameter(Syntax):
    """A fragment's parameter or result."""

    name: Name
    type: TypeSpec
    default: Syntax | None

    def children(self) -> list[Syntax]:
        return [self.type, *filter(None, [self.default])]


@define
class Body(Syntax):
    """The statements between two braces.

    Under a heading with a syntax error, `heading` holds the names in it.
    """

    statements: list[Statement]
    heading: Broken | None = None

    @property
    def assignments(self) -> list[Assignment]:
        return [each for each in self.statements if isinstance(each, Assignment)]

    def children(self) -> list[Syntax]:
        return list(self.statements)


@define
class Fragment(Syntax):
    """A fragment's definition or declaration.

    `generic` is None, "?", or "?=scalar" with a default; a declaration has no body.
    """

    name: Name
    generic: str | None
    parameters: list[Parameter]
    results: list[Parameter]
    body: Body | None

    def children(self) -> list[Syntax]:
        return [*self.parameters, *self.results, *filter(None, [self.body])]


@define
class GraphDefinition(Syntax):
    name: Name
    inputs: list[Name]
    outputs: list[Name]
    body: Body

    def children(self) -> list[Syntax]:
        return [*self.inputs, *self.outputs, self.body]


@define
class Version(Syntax):
    spelling: str


@define
class Extension(Syntax):
    """An extension line: its first word, then free text."""

    name: str
    rest: str


@define
class Comment(Syntax):
    text: str


@define
class Document:
    """A parsed `graph.nnef` or library.

    A library has no graph, and needs no version. After a syntax error, any text may lack both.
    """

    source: Source = field(eq=False)
    version: Version | None
    extensions: list[Extension]
    fragments: list[Fragment]
    graph: GraphDefinition | None
    comments: list[Comment] = field(eq=False)
    broken: list[Broken] = field(eq=False)
    callees: frozenset[str] = field(eq=False, repr=False)
    is_library: bool = False
    libraries: list[Source] = field(factory=list, eq=False, repr=False)
    """The texts of the libraries that it enables, once they are linked."""

    @property
    def statements(self) -> list[Statement]:
        return self.graph.body.statements if self.graph else []

    def span(self, node: Syntax) -> Span:
        place, start = divmod(node.start, LIBRARY_OFFSET)
        source = self.libraries[place - 1] if place else self.source
        return Span(source, start, start + node.end - node.start)


@define
class QuantEntry(Syntax):
    """An entry of `graph.quant`: `"name": algorithm(...);`."""

    name: Name
    algorithm: Call

    def children(self) -> list[Syntax]:
        return [self.algorithm]


@define
class QuantDocument:
    source: Source = field(eq=False)
    entries: list[QuantEntry]
    comments: list[Comment] = field(eq=False)


def walk(root: Syntax) -> Iterator[Syntax]:
    """A node and all below it, in the order of the text. Callees and keywords are not nodes."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children())


def names_in(root: Syntax) -> list[Name]:
    return [root] if isinstance(root, Name) else [n for n in walk(root) if isinstance(n, Name)]


def callees_in(root: Syntax) -> list[str]:
    return [node.callee.name for node in walk(root) if isinstance(node, Call)]


def plain_name(name: str) -> str:
    """The name with `_` for each character that the specification's identifiers lack."""
    return re.sub(r"\A(?=[0-9]|\Z)|[^A-Za-z0-9_]", "_", name)
