"""Builds a flat graph node by node, inferring facts and folding small constants on the way."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.assertions import Assertion
from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.facts import HIGHEST_RANK, Array, Fact, convert, settled
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.graph import Graph, Node, Origin, as_results, flat, map_operands, needed_nodes
from nnefkit.nnef.library import Library
from nnefkit.nnef.operation import Literal, Measure, Operation
from nnefkit.nnef.values import Tensor, Value, literal_fact

LARGEST_FOLDED = 1024
_fact_of = attrgetter("fact")


class Builder:
    """A graph under construction. New nodes take `origin`, and results are named after `stem`."""

    def __init__(self, library: Library, labels: Iterable[str] = ()) -> None:
        self.library = library
        self.dialect: Dialect = library.dialect
        self.nodes: list[Node] = []
        self.origin = Origin()
        self.stem = "t"
        self._labels = Names(label.strip("/").lower() for label in labels)

    def apply(self, op: Operation, *operands: Value) -> Tensor:
        """Add a node with one result. Plain numbers among the operands become literals."""
        (result,) = self.apply_all(op, *operands)
        return result

    def apply_all(self, op: Operation, *operands: Value) -> tuple[Tensor, ...]:
        return self.add(op, map_operands(self.tensor, operands)).outputs

    def tensor(self, value: Value) -> Tensor:
        """A value as a tensor: itself, a literal, or an array of tensors stacked."""
        if type(value) is Tensor:
            return value
        fact = literal_fact(value, self.dialect)
        if fact is None:
            return self.library.stack(self, [self.tensor(item) for item in value])
        result = Tensor("", fact)
        self.nodes.append(Node(Literal(fact), (), (result,), self.origin))
        return result

    def variable(self, content: Array | Weight, label: str | None = None) -> Tensor:
        """Add a stored tensor, under a label that no other has."""
        stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in label or self.stem)
        weight = content if isinstance(content, Weight) else Weight.of(content)
        return self.apply(self.library.variable(self._labels.fresh(stem.lower()[:200]), weight))

    def measure(self, tensor: Tensor, index: tuple[int, ...]) -> dims.Dim:
        """A symbol that takes, at each run, the value of one item of a tensor."""
        name = f"{tensor.name}{dims.show(index) if index else ''} at {len(self.nodes)}"
        self.add(Measure(name, index), (tensor,))
        return dims.symbol(name)

    def add(
        self, op: Operation, operands: Sequence[Any], conversions: Sequence[Fact] | None = None
    ) -> Node:
        facts = map_operands(_fact_of, operands)
        inputs = flat(facts)
        constant = op.is_pure and not op.is_input
        for fact in inputs:
            if fact.quantization:
                op = self.library.adapt(op, inputs)
                break
        for fact in inputs:
            constant = constant and fact.constant
        if conversions := conversions or op.conversions(inputs):
            types = iter(conversions)
            facts = map_operands(lambda fact: _converted(fact, next(types)), facts)
        try:
            results = as_results(
                op.infer(*facts) if op.implements("infer") else self._expansion_facts(op, facts)
            )
        except Error as error:
            raise _named(op, error) from None
        for result in results:
            if not inputs or result.shape != inputs[0].shape:
                _check_shape(op, result.shape)
        values: Sequence[Array | None] = [op.fold(*facts)] * len(results)
        if values and values[0] is not None:
            constant = True
        elif constant and inputs:
            values = _folded(op, facts, results) or values
        word = op.name.rpartition(" ")[2]  # a wrapper's name has words before the operation's
        name, outputs = f"{self.stem}_{word}" if type(op) is not Literal else "", []
        for fact, value in zip(results, values, strict=True):
            if fact.constant is not constant or fact.value is not value:
                fact = Fact(fact.dtype, fact.shape, fact.quantization, fact.tdim, constant, value)
            outputs.append(Tensor(name, fact))
        node = Node(op, tuple(operands), tuple(outputs), self.origin, conversions)
        self.nodes.append(node)
        return node

    def inline(
        self,
        nodes: Iterable[Node],
        copies: dict[Tensor, Tensor],
        replace: Callable[[Node], Sequence[Tensor] | None] = lambda node: None,
    ) -> None:
        """Add another graph's nodes. `copies` gives what they read from outside, and gains theirs.

        `replace` may build the results of a node itself.
        """
        for node in nodes:
            if not node.op.is_input:
                operands = map_operands(copies.__getitem__, node.operands)
                results = replace(node) or self.add(node.op, operands, node.conversions).outputs
                copies.update(zip(node.outputs, results, strict=True))

    def parameter(self, name: str, fact: Fact) -> Tensor:
        """An input that no node produces, as a scan body has."""
        return Tensor(name, fact, given=True)

    def finish(
        self,
        name: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        assertions: Iterable[Assertion] = (),
        reserved: Iterable[str] = (),
    ) -> Graph:
        """The graph, with unique names and without nodes that no named tensor needs."""
        given = [t for node in self.nodes for t in node.outputs if t.given]
        nodes = needed_nodes(self.nodes, [*given, *inputs, *outputs])
        # Where the author assigned a name again, the last tensor keeps it.
        owners = {tensor.name: tensor for tensor in (*given, *inputs, *outputs) if tensor.given}
        names = Names([*owners, *reserved])
        for tensor in dict.fromkeys([*inputs, *(t for node in nodes for t in node.outputs)]):
            if tensor.name and owners.get(tensor.name) is not tensor:
                tensor.name = names.fresh(tensor.name)
        return Graph(name, tuple(inputs), tuple(outputs), nodes, self.library, tuple(assertions))

    def _expansion_facts(self, op: Operation, facts: Sequence[Any]) -> list[Fact]:
        operands = map_operands(lambda fact: Tensor("operand", fact), facts)
        return [tensor.fact for tensor in expansion_of(op, operands, self.library)[1]]


def expansion_of(
    op: Operation, operands: Sequence[Any], library: Library
) -> tuple[list[Node], Sequence[Tensor]]:
    """The nodes and the results of a compound on some tensors, built apart from any graph."""
    builder = Builder(library)
    results = as_results(op.expand(builder, *operands))
    return builder.nodes, results


def _named(op: Operation, error: Error) -> Error:
    if error.diagnostic.span or error.code == "limit":
        return error
    return Error(f"{op.name}: {error.message}", error.code, notes=error.diagnostic.notes)


def _check_shape(op: Operation, shape: dims.Shape) -> None:
    if len(shape) > HIGHEST_RANK:
        raise Error(f"{op.name}: the rank would be above {HIGHEST_RANK}", "shape")
    items = 1
    for extent in shape:
        if isinstance(extent, int):
            items *= extent or 1
            if not 0 < items <= dims.LARGEST_INTEGER >> 4:
                problem = "a negative extent" if extent < 0 else "too many items"
                raise Error(f"{op.name}: the shape {dims.show(shape)} has {problem}", "shape")


def _converted(fact: Fact, like: Fact) -> Fact:
    value = fact.value
    if value is not None and value.dtype != object:
        with np.errstate(all="ignore"):
            value = convert(value, like.dtype)
    elif like.dtype.kind not in "iub":
        value = None
    return Fact(like.dtype, fact.shape, like.quantization, like.tdim, fact.constant, value)


def _folded(op: Operation, facts: Sequence[Any], results: Sequence[Fact]) -> list[Array] | None:
    inputs: list[Fact] = flat(facts)
    if any(fact.value is None for fact in inputs) or not op.implements("run") or op.symbols():
        return None
    sizes = [dims.known_volume(result.shape) for result in results]
    if any(size is None or size > LARGEST_FOLDED for size in sizes) or not op.is_cheap:
        return None
    symbolic = any(fact.value is not None and fact.value.dtype == object for fact in inputs)
    if symbolic and any(result.dtype.kind not in "iub" for result in results):
        return None
    arrays = map_operands(lambda fact: fact.value, facts)
    try:
        with np.errstate(all="ignore"):
            values = op.run_on_dims(*arrays) if symbolic else op.run(*arrays)
    except Error as error:
        raise _named(op, error) from None
    if values is None:
        return None
    return [
        settled(np.asarray(value, object if symbolic else None), result.dtype)
        for value, result in zip(as_results(values), results, strict=True)
    ]


class Names:
    """An allocator of names that are not taken, each as close to its stem as can be."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name
