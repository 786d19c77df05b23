"""Builds a model from Python, one checked call at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from attrs import field, frozen
from numpy.typing import DTypeLike

from nnefkit.editing.calls import (
    CallWriter,
    Reference,
    as_array,
    checked_name,
    external_call,
    variable_statement,
)
from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error, Note
from nnefkit.grammar.literals import spell_name
from nnefkit.grammar.parser import parse
from nnefkit.grammar.source import Source
from nnefkit.model import Model, checked_dialect, open_files
from nnefkit.nnef import dims
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.budget import Budget
from nnefkit.nnef.dumping import INDENT
from nnefkit.nnef.expressions import Scope
from nnefkit.nnef.facts import FLOAT32, Array, Dialect, DType, Fact, dtype_named
from nnefkit.nnef.files import GRAPH, Files, label_path, loose_name
from nnefkit.nnef.graph import Graph, flat
from nnefkit.nnef.headings import TRACT_MARKER
from nnefkit.nnef.signatures import Signature
from nnefkit.nnef.statements import Statements
from nnefkit.nnef.text_model import REGISTRY_EXTENSION, SYMBOL_EXTENSION, TRACT_PREFIX, dialect_of
from nnefkit.nnef.values import leaves
from nnefkit.nnef.weights import Weight, encode
from nnefkit.registry.catalogue import Catalogue
from nnefkit.registry.registry import Registry

_FRAGMENT_EXTENSIONS = ["KHR_enable_fragment_definitions", "KHR_enable_operator_expressions"]


def _operator(operation: str, reflected: bool = False) -> Callable[["Handle", Any], "Handle"]:
    def apply(handle: "Handle", other: Any) -> Any:
        return handle.builder.call(operation, *((other, handle) if reflected else (handle, other)))

    return apply


@frozen(eq=False)
class Handle(Reference):
    """A tensor of a graph that is being built. Arithmetic on it adds operations."""

    fact: Fact
    builder: "GraphBuilder" = field(repr=False)

    __array_ufunc__ = None  # so that `array * handle` comes here
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_operator, ("eq", "ne"))  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        """Python asks in `if x > 0`, `a and b` and `0 < x < 1`, and would drop a tensor."""
        message = f"'{self.name}' has no truth value before the run; use &, |, ~ or select"
        raise Error(message, "usage")

    def __invert__(self) -> Any:
        return self.builder.call("not", self)

    def __neg__(self) -> Any:
        return self.builder.call("neg", self)

    @property
    def shape(self) -> dims.Shape:
        return self.fact.shape

    @property
    def dtype(self) -> DType:
        return self.fact.dtype


class GraphBuilder:
    """Every operation is a method: `g.conv(x, filter_array, stride=[2, 2], name="conv1")`.

    Each call is evaluated as the statement it writes, so a mistake raises where it is made, and
    leaves the graph as it was. `fragments` is NNEF text whose fragments become methods too.
    """

    def __init__(
        self,
        name: str = "network",
        dialect: Dialect = "khronos",
        fragments: str = "",
        registries: Iterable[Registry] = (),
    ) -> None:
        self._name, self._fragments = name, fragments.strip()
        self._library = Catalogue(checked_dialect(dialect), registries)
        self._evaluator = _Evaluator(self._fragments, self._library)
        if dialect == "khronos" and dialect_of(self._evaluator.document) == "tract":
            raise Error("these fragments need dialect='tract'", "usage")
        self._lines: list[str] = []
        self._inputs: list[str] = []
        self._counts: dict[str, int] = {}

    def input(self, name: str, shape: Sequence[Any], dtype: DTypeLike = FLOAT32) -> Handle:
        """Declare an input. In tract's dialect, an extent may be the name of a symbol."""
        dialect = self._library.dialect
        shape = [dims.symbol(checked_name(e)) if isinstance(e, str) else e for e in shape]
        fact, symbols = Fact(np.dtype(dtype), tuple(shape)), dims.symbols_in(shape)
        if dialect == "khronos" and (symbols or fact.dtype != dtype_named(fact.type_name, dialect)):
            raise Error(f"an input that is {fact} needs dialect='tract'", "usage")
        for symbol in sorted(symbols - self._evaluator.symbols.keys()):
            self._evaluator.symbols[self._unused(symbol)] = dims.symbol(symbol)
        callee, keywords = external_call(fact, dialect)
        handle: Handle = self.call(callee, name=name, **keywords)
        return handle

    def weight(self, name: str, array: Any, label: str | None = None) -> Handle:
        """Store an array as it is, for several calls to share or to choose its label."""
        with self._all_or_nothing():
            self._store(self._unused(name), as_array(array, name), label or name)
        return self._handle(name)

    def call(
        self, operation: str, /, *operands: Any, name: str | Sequence[str] = "", **keywords: Any
    ) -> Any:
        """Add a statement. Gives a handle, or a tuple or list of them for several results."""
        if operation.startswith(TRACT_PREFIX) and self._library.dialect == "khronos":
            raise Error(f"{operation} needs dialect='tract'", "usage")
        handles = [h for h in leaves([*operands, *keywords.values()]) if isinstance(h, Handle)]
        if any(handle.builder is not self for handle in handles):
            raise Error(f"an operand of {operation} belongs to another graph", "usage")
        given = [self._unused(each) for each in leaves([name]) if each != ""]

        def store(array: Array, parameter: str) -> str:
            weight = self._fresh(f"{stem}_{parameter}")
            self._store(weight, array, weight)
            return weight

        with self._all_or_nothing():
            stem = given[0] if given else self._fresh(operation, numbered=True)
            signature = self._evaluator.signature_of_callee(operation)
            writer = CallWriter(signature, store, lambda: [h.dtype for h in handles])
            call = writer.call(operation, operands, keywords)
            names = given or [stem]
            if writer.target(names) != stem or len(signature.results) > 1:
                count = self._evaluator.count_results(call)
                if len(names) == 1 < count:
                    names = [self._fresh(f"{stem}_{index}") for index in range(count)]
            self._add(f"{writer.target(names)} = {call};")
        if getattr(self._library.find(operation), "is_input", False):
            self._inputs += names
        results = [self._handle(each) for each in names]
        if len(signature.results) > 1:
            return tuple(results)
        return results if signature.results[0].type.kind == "array" else results[0]

    def finish(self, *outputs: Handle, **named: Handle) -> Model:
        """The model so far. An output given by keyword takes that name."""
        if not outputs and not named:
            raise Error("a graph needs at least one output", "usage")
        for handle in (*outputs, *named.values()):
            if not isinstance(handle, Handle) or handle.builder is not self:
                raise Error(f"an output must be a tensor of this graph, not {handle!r}", "usage")
        lines, names = list(self._lines), list(dict.fromkeys(handle.name for handle in outputs))
        renames: dict[str, str] = {}
        for new, handle in named.items():
            if new != handle.name and handle.name in (*self._inputs, *names, *renames):
                lines.append(f"{self._unused(new)} = copy({handle.name});")
                names.append(new)
            else:
                renames[handle.name] = new
                names.append(handle.name)
        inputs, results = ", ".join(self._inputs), ", ".join(names)
        heading = f"graph {spell_name(self._name)}({inputs}) -> ({results})"
        body = "\n".join([heading, "{", *(INDENT + line for line in lines), "}\n"])
        parts = ["version 1.0;", "\n".join(self._extensions()), self._fragments, body]
        files = Files("", self._evaluator.blobs).changed({GRAPH: "\n\n".join(filter(None, parts))})
        model = open_files(files, self._library.dialect, self._library.own)
        return model.edit().rename(renames).finish()

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        if operation.startswith("_"):
            raise AttributeError(operation)
        return partial(self.call, operation.removesuffix("_"))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._evaluator.fragments, *self._library.names()]

    def _extensions(self) -> list[str]:
        evaluator, is_tract = self._evaluator, self._library.dialect == "tract"
        registries = {name for name in evaluator.registries if name}
        if is_tract:
            registries.add(TRACT_MARKER)
        lines = _FRAGMENT_EXTENSIONS * (bool(self._fragments) and not is_tract)
        lines += [f"{REGISTRY_EXTENSION} {name}" for name in sorted(registries)]
        lines += [f"{SYMBOL_EXTENSION} {name}" for name in sorted(evaluator.symbols)]
        return [f"extension {line};" for line in lines]

    def _add(self, line: str) -> None:
        self._evaluator.run(line)
        self._lines.append(line)

    def _store(self, name: str, array: Array, label: str) -> None:
        path = label_path(label)
        if loose_name(path) in self._evaluator.paths:
            raise Error(f"two weights would share the file {path}", "path")
        self._evaluator.blobs[path] = Blob(path, encode(array))
        self._evaluator.paths[loose_name(path)] = None
        self._add(variable_statement(name, array, label))

    def _handle(self, name: str) -> Handle:
        return Handle(name, self._evaluator.names.values[name].fact, self)

    def _is_taken(self, name: str) -> bool:
        return name in self._evaluator.names.values or name in self._evaluator.symbols

    def _unused(self, name: str) -> str:
        if self._is_taken(checked_name(name)):
            raise Error(f"the name '{name}' is taken", "duplicate")
        return name

    def _fresh(self, stem: str, numbered: bool = False) -> str:
        name = stem = stem.removeprefix(f"{TRACT_MARKER}_")
        while numbered and name == stem or self._is_taken(name):
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        return name

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        evaluator = self._evaluator
        growing: list[Any] = [self._lines, evaluator.names.values, evaluator.blobs, evaluator.paths]
        sizes = list(map(len, growing))
        try:
            yield
        except Error as error:
            for collection, size in zip(growing, sizes, strict=True):
                while len(collection) > size:
                    collection.pop() if isinstance(collection, list) else collection.popitem()
            # The place is the Python call; one in generated text would only mislead.
            notes = [Note(note.message) for note in error.diagnostic.notes]
            raise Error(error.message, error.code, notes=notes) from None


class _Evaluator(Statements):
    """Evaluates one statement after another, as loading their text will."""

    def __init__(self, fragments: str, library: Catalogue) -> None:
        document = parse(
            Source("<fragments>", f"version 1.0; {fragments}\ngraph g() -> (y) {{ y = 0; }}")
        )
        super().__init__(document, library, Budget(fragments))
        self.surroundings = self
        self.callees = frozenset(["update"])  # it may yet be called, so no variable is constant
        self.names = Scope({})
        self.blobs: dict[str, Blob] = {}
        self.paths: dict[str, None] = {}

    def signature_of_callee(self, name: str) -> Signature:
        return self.signature(name) if name in self.fragments else self.operation(name).signature

    def run(self, line: str) -> None:
        self.assign(self._parsed(line), self.names, naming=True)
        self._raise_warning()

    def count_results(self, call: str) -> int:
        value = self.evaluate(self._parsed(f"y = {call};").value, self.names)
        return len(flat(value)) if isinstance(value, list | tuple) else 1

    def weight(self, label: str) -> Weight | None:
        blob = self.blobs.get(label_path(label))
        return Weight.open(blob) if blob else None

    def fragment(self, name: str) -> Signature:
        return self.signature(name)

    def submodel(self, label: str) -> Graph:
        raise Error("a graph built from Python cannot hold a submodel", "unsupported")

    def _parsed(self, line: str) -> syntax.Assignment:
        self.budget = Budget(line)
        self.diagnostics.clear()
        (statement,) = parse(
            Source("<call>", f"version 1.0; graph g() -> (y) {{ {line} }}")
        ).statements
        assert isinstance(statement, syntax.Assignment)
        return statement

    def _raise_warning(self) -> None:
        """An argument that tract would ignore is a mistake here; a missing extension is not."""
        for diagnostic in self.diagnostics:
            if diagnostic.code != "missing-extension":
                raise Error(diagnostic)
