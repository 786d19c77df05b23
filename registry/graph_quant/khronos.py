"""`graph.quant` as the specification means it: tensors stay floats, rounded to their levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from nnefkit.grammar.errors import Error, require
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.deserializer.arguments import Argument, Coercion, match_arguments
from nnefkit.nnef.dialect import KHRONOS
from nnefkit.nnef.facts import Fact, Quantization
from nnefkit.nnef.graph import Node, map_operands
from nnefkit.nnef.library import QuantEntry
from nnefkit.nnef.operation import Nested, Operation
from nnefkit.nnef.values import Tensor, Value, literal_fact
from nnefkit.registry.declaration import primitive
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.standard.quantization import QUANTIZERS, Quantizer, code_range
from nnefkit.registry.standard.sources import Cast, Constant, Copy, Variable


@frozen
class Unrounded(Quantization):
    """The mark of an input that has an entry.

    The caller gives any floats, so each reader rounds them.
    """

    entry: QuantEntry = field(eq=False)


@primitive()
class Unmark(Copy):
    def infer(self, x: Fact) -> Fact:
        return Fact(x.dtype, x.shape)


@frozen(slots=False)
class Rounded(Quantized):
    def expand(self, g: Builder, *operands: Any) -> list[Tensor]:
        op = self.op
        if isinstance(op, Variable) and op.holds_codes and (entry := self.entries[0]):
            codes = g.apply(op.changed(generic="integer", holds_codes=False))
            codes = g.apply(Cast(dialect=g.dialect, generic="scalar"), codes)
            quantizer, ranges = _quantizer(g, entry, codes)
            _require_codes_fit(op, quantizer)
            return [quantizer.decode(g, codes, *ranges)]
        results = list(g.apply_all(op, *map_operands(lambda t: _as_read(g, t), operands)))
        for index, entry in enumerate(self.entries):
            if entry:
                results[index] = _rounded(g, results[index], entry)
        return results


def adapt(op: Operation, facts: Sequence[Fact]) -> Operation:
    if isinstance(op, Nested):
        raise Error(f"{op.name} cannot read an input that graph.quant rounds", "unsupported")
    if any(type(fact.quantization) is Quantization for fact in facts):
        raise Error(f"{op.name} can read quantized codes only in tract's dialect", "unsupported")
    return op if isinstance(op, Unmark) else wrap(op)


def wrap(op: Operation) -> Quantized:
    return Rounded(op, KHRONOS)


def takes_entry(node: Node, builder: Builder) -> bool:
    return True


def input_type(builder: Builder, fact: Fact, entry: QuantEntry) -> Fact:
    _rounded(Builder(builder.library), Tensor("input", fact), entry)
    return Fact(fact.dtype, (), Unrounded(0, 1.0, entry))


def _as_read(g: Builder, tensor: Tensor) -> Tensor:
    mark = tensor.fact.quantization
    if not isinstance(mark, Unrounded):
        return tensor
    return _rounded(g, g.apply(Unmark(), tensor), mark.entry)


def _rounded(g: Builder, tensor: Tensor, entry: QuantEntry) -> Tensor:
    if entry.body:
        copies = {entry.body.inputs[0]: tensor}
        g.inline(entry.body.nodes, copies)
        return copies[entry.body.outputs[0]]
    quantizer, ranges = _quantizer(g, entry, tensor)
    return g.apply(quantizer, tensor, *ranges)


def _quantizer(g: Builder, entry: QuantEntry, tensor: Tensor) -> tuple[Quantizer, list[Tensor]]:
    """The operation that an entry names, and its operands after the first."""
    if entry.body:
        message = f"the fragment {entry.algorithm} does not say what stored codes stand for"
        raise Error(message, "unsupported")
    if entry.algorithm not in QUANTIZERS:
        message = (
            f"an entry names a fragment or one of {', '.join(QUANTIZERS)}, not '{entry.algorithm}'"
        )
        raise misspelt(message, "unsupported", entry.algorithm, QUANTIZERS)
    require(tensor.fact.dtype.kind == "f", f"only scalars are quantized, not {tensor.fact}", "type")
    family = QUANTIZERS[entry.algorithm]
    signature = evolve(family.signature, parameters=family.signature.parameters[1:])
    arguments = [Argument(name, _tensor_if_array(g, v)) for name, v in entry.arguments.items()]
    matched = match_arguments(signature, arguments, KHRONOS, lambda warning: None)
    values = Coercion(g, signature, None).arguments(matched)
    ranges = {parameter.name: values.pop(parameter.name) for parameter in signature.operands}
    quantizer = family(**values)
    quantizer.require_operands(tensor.fact, **ranges)
    return quantizer, list(ranges.values())


def _tensor_if_array(g: Builder, value: Value) -> Value:
    """An entry may give a value for each channel, which a graph may not write as an array."""
    if not isinstance(value, list):
        return value
    fact = literal_fact(value, g.dialect)
    if fact is None or fact.value is None or fact.dtype.kind not in "fi" or not value:
        raise Error("an entry's arrays must hold numbers", "type")
    items = tuple(np.array(value, object).flat)
    return g.apply(
        Constant(dialect=g.dialect, generic=fact.type_name, shape=fact.shape, value=items)
    )


def _require_codes_fit(variable: Variable, quantizer: Quantizer) -> None:
    """The items are read only if the file's own width could hold one that does not fit."""
    weight, (lowest, highest) = variable.weight, quantizer.codes()
    assert weight is not None
    least, most = code_range(weight.bits, weight.dtype.kind == "i", symmetric=False)
    if least < lowest or most > highest:
        codes = weight.read()
        for code in (int(codes.min()), int(codes.max())) if codes.size else ():
            if not lowest <= code <= highest:
                message = f"{weight.blob.name} holds the code {code}, but its entry has"
                raise Error(f"{message} only those from {lowest} to {highest}", "weights")
