"""Writes a statement for each Python call, and at last the model."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnefkit.building.evaluator import LineEvaluator
from nnefkit.building.handles import Handle
from nnefkit.editing.extents import read_extent
from nnefkit.editing.names import checked_name
from nnefkit.editing.python_values import CallWriter, as_array, external_call, variable_statement
from nnefkit.grammar.errors import Error, Note, require
from nnefkit.grammar.limits import deep_recursion
from nnefkit.model import Model, open_files
from nnefkit.nnef import dims
from nnefkit.nnef.blobs import Blob
from nnefkit.nnef.dialect import (
    EXPRESSIONS_EXTENSION,
    FRAGMENTS_EXTENSION,
    KHRONOS,
    REGISTRY_EXTENSION,
    SYMBOL_EXTENSION,
    TRACT,
    TRACT_CORE,
    dialect_of,
)
from nnefkit.nnef.dumper.calls import format_model
from nnefkit.nnef.facts import FLOAT32, Array, Fact
from nnefkit.nnef.files import GRAPH, Files, label_path, loose_name
from nnefkit.nnef.files.tensor_file import encode
from nnefkit.nnef.values import leaves
from nnefkit.registry.catalogue import Catalogue
from nnefkit.registry.registry import Registry


class GraphBuilder:
    """Every operation is a method: `g.conv(x, filter_array, stride=[2, 2], name="conv1")`.

    Each call is evaluated as the statement it writes, so a mistake raises where it is made, and
    leaves the graph as it was. `fragments` is NNEF text whose fragments become methods too.
    """

    @deep_recursion
    def __init__(
        self,
        name: str = "network",
        dialect: str = "khronos",
        fragments: str = "",
        registries: Iterable[Registry] = (),
    ) -> None:
        self._name, self._fragments = name, fragments.strip()
        self._library = Catalogue(dialect, registries)
        self._evaluator = LineEvaluator(self._fragments, self._library)
        if self._library.dialect is KHRONOS and dialect_of(self._evaluator.document) is TRACT:
            raise Error("these fragments need dialect='tract'", "usage")
        self._lines: list[str] = []
        self._inputs: list[str] = []
        self._counts: dict[str, int] = {}

    def input(self, name: str, shape: Sequence[Any], dtype: DTypeLike = FLOAT32) -> Handle:
        """Declare an input. In tract's dialect, an extent may be text such as `2 * S`."""
        dialect, fact = self._library.dialect, _input_fact(shape, dtype)
        symbols = dims.symbols_in(fact.shape)
        if not dialect.has_tract_extensions and (
            symbols or fact.dtype != dialect.dtype(fact.type_name)
        ):
            raise Error(f"an input that is {fact} needs dialect='tract'", "usage")
        for symbol in sorted(symbols - self._evaluator.symbols.keys()):
            self._evaluator.symbols[self._unused(symbol)] = dims.symbol(symbol)
        callee, keywords = external_call(fact, self._library)
        handle: Handle = self.call(callee, name=name, **keywords)
        return handle

    def weight(self, name: str, array: Any, label: str | None = None) -> Handle:
        """Store an array as it is, for several calls to share or to choose its label."""
        with self._all_or_nothing():
            self._store(self._unused(name), as_array(array, name), label or name)
        return self._handle(name)

    @deep_recursion
    def call(
        self, operation: str, /, *operands: Any, name: str | Sequence[str] = "", **keywords: Any
    ) -> Any:
        """Add a statement. Gives a handle, or a tuple or list of them for several results."""
        if self._library.dialect.lacks(operation):
            raise Error(f"{operation} needs dialect='tract'", "usage")
        handles = [h for h in leaves([*operands, *keywords.values()]) if isinstance(h, Handle)]
        if any(handle.builder is not self for handle in handles):
            raise Error(f"an operand of {operation} belongs to another graph", "usage")
        given = [self._unused(each) for each in leaves([name]) if each != ""]
        require(len(set(given)) == len(given), "each result needs a name of its own", "duplicate")

        def store(array: Array, parameter: str) -> str:
            weight = self._fresh(f"{stem}_{parameter}")
            self._store(weight, array, weight)
            return weight

        with self._all_or_nothing():
            stem = given[0] if given else self._fresh(operation, numbered=True)
            signature = self._evaluator.signature_of_callee(operation)
            dtypes = [handle.dtype for handle in handles]
            writer = CallWriter(signature, store, lambda: dtypes, self._library.dialect)
            call = writer.call(operands, keywords)
            names = given or [stem]
            if len(signature.results) > 1 or signature.results[0].type.kind == "array":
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
        text = format_model(
            self._extensions(), [self._fragments], self._name, self._inputs, names, lines
        )
        files = Files("", self._evaluator.blobs).changed({GRAPH: text})
        model = open_files(files, self._library.dialect, self._library.own)
        return model.edit().rename(renames).finish()

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        if operation.startswith("_"):
            raise AttributeError(operation)
        return partial(self.call, operation.removesuffix("_"))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._evaluator.fragments, *self._library.names()]

    def _extensions(self) -> list[str]:
        evaluator, is_tract = self._evaluator, self._library.dialect.has_tract_extensions
        registries = {name for name in evaluator.callee_table.registries if name}
        if is_tract:
            registries.add(TRACT_CORE)
        lines = (
            [FRAGMENTS_EXTENSION, EXPRESSIONS_EXTENSION] if self._fragments and not is_tract else []
        )
        lines += [f"{REGISTRY_EXTENSION} {name}" for name in sorted(registries)]
        lines += [f"{SYMBOL_EXTENSION} {name}" for name in sorted(evaluator.symbols)]
        return lines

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
        name = stem = stem.removeprefix(f"{TRACT_CORE}_")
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


def _input_fact(shape: Sequence[Any], dtype: DTypeLike) -> Fact:
    try:
        extents = [read_extent(e) if isinstance(e, str) else e for e in shape]
        extents = [e if isinstance(e, dims.Symbolic) else operator.index(e) for e in extents]
    except TypeError:
        message = f"a shape is a list of whole numbers and symbols, such as ['N', 3], not {shape!r}"
        raise Error(message, "usage") from None
    try:
        fact = Fact(np.dtype(dtype), tuple(extents))
    except TypeError as error:
        raise Error(str(error), "usage") from None
    require(fact.dtype.kind in "fiubU", f"NNEF has no tensors of type {fact.dtype}", "usage")
    return fact
