"""Computes symbolic dimensions inside an ONNX graph, from the shapes of its inputs."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, Protocol

import numpy as np

from nnefkit.interpreter.inputs import unknown_symbol
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Atom, Dim, Symbolic
from nnefkit.nnef.facts import INT64, Array, Fact


class Writer(Protocol):
    def operator(self, op_type: str, *inputs: str, **attributes: Any) -> str: ...

    def initializer(self, array: Array) -> str: ...


class Dimensions:
    """The dimensions that one graph has computed so far, each as an int64 tensor of one item.

    A subgraph starts with those of the graph around it.
    """

    def __init__(self, writer: Writer, outer: "Dimensions | None" = None) -> None:
        self.writer = writer
        self._computed: dict[object, str] = dict(outer._computed) if outer else {}
        self._measured: dict[str, str] = dict(outer._measured) if outer else {}
        self._sources: dict[str, tuple[str, int, Symbolic]] = outer._sources if outer else {}

    def read_inputs(self, inputs: dict[str, Fact]) -> None:
        """Choose for each symbol the extent that tells it, as `read_symbols` does in a run."""
        extents = [
            (name, axis, dim)
            for name, fact in inputs.items()
            for axis, dim in enumerate(fact.shape)
            if isinstance(dim, Symbolic)
        ]
        extents.sort(key=lambda row: len(row[2].terms))
        count = -1
        while count < (count := len(self._sources)):  # one symbol may unlock another
            for name, axis, dim in extents:
                rest = dim - self._known_terms(dim)
                if isinstance(rest, Symbolic) and (solution := dims.solve_for(rest, 0)):
                    self._sources[solution[0]] = name, axis, dim

    def measure(self, symbol: str, item: str) -> None:
        if symbol in self._measured:  # as where one body is inlined twice
            self._computed.clear()
        self._measured[symbol] = item

    def vector(self, items: Sequence[Dim]) -> str:
        def build() -> str:
            parts: list[str] = []
            for is_known, group in groupby(items, lambda dim: not isinstance(dim, Symbolic)):
                run = list(group)
                parts += [self._numbers(*run)] if is_known else map(self._dim, run)
            return self.writer.operator("Concat", *parts, axis=0) if parts[1:] else parts[0]

        return self._once(tuple(items), build)

    def _once(self, key: object, build: Callable[[], str]) -> str:
        if key not in self._computed:
            self._computed[key] = build()
        return self._computed[key]

    def _numbers(self, *items: Dim) -> str:
        return self.writer.initializer(np.array(items, INT64))

    def _combined(self, op_type: str, parts: Sequence[str]) -> str:
        return reduce(lambda a, b: self.writer.operator(op_type, a, b), parts)

    def _dim(self, dim: Dim) -> str:
        if not isinstance(dim, Symbolic):
            return self._numbers(dim)

        def term(monomial: Sequence[Atom], factor: int) -> str:
            number = [self._numbers(factor)] if factor != 1 or not monomial else []
            return self._combined("Mul", [*map(self._atom, monomial), *number])

        return self._once(dim, lambda: self._combined("Add", [term(*t) for t in dim.terms.items()]))

    def _atom(self, atom: Atom) -> str:
        def build() -> str:
            if atom.kind == "symbol":
                return self._symbol(atom.name)
            a, b = map(self._dim, atom.parts)
            if atom.kind != "/":
                return self.writer.operator(atom.kind.title(), a, b)
            if isinstance(atom.parts[1], int) and self._may_be_negative(atom.parts[0]):
                # This division rounds down, and ONNX's cuts toward zero.
                a = self.writer.operator("Sub", a, self.writer.operator("Mod", a, b))
            return self.writer.operator("Div", a, b)

        return self._once(atom, build)

    def _may_be_negative(self, dim: Dim) -> bool:
        return not dims.at_least(dim, 0) or bool(dims.symbols_in([dim]) & self._measured.keys())

    def _symbol(self, name: str) -> str:
        if name in self._measured:
            return self._measured[name]
        if name not in self._sources:
            raise unknown_symbol(name)
        input, axis, dim = self._sources[name]
        value = self.writer.operator("Shape", input, start=axis, end=axis + 1)
        offset = dims.substitute(dim, {name: 0})
        if offset != 0:
            value = self.writer.operator("Sub", value, self._dim(offset))
        if (factor := dims.substitute(dim - offset, {name: 1})) != 1:
            value = self.writer.operator("Div", value, self._dim(factor))
        return value

    def _known_terms(self, dim: Symbolic) -> Dim:
        """The part of a dimension that the symbols with a source give."""
        return dims.substitute(dim, dict.fromkeys(dims.symbols_in([dim]) - self._sources.keys(), 0))
