"""`graph.quant` as tract means it: an entry makes a tensor of integer codes.

tract rounds in several ways, depending on the operation. Each is written out here as operations.
"""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.grammar.errors import Error, require
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.facts import BOOL, FLOAT32, INT32, Fact, Quantization, convert
from nnefkit.nnef.graph import Node, flat, map_operands
from nnefkit.nnef.library import QuantEntry
from nnefkit.nnef.operation import Nested, Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry.declaration import Primitive
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.standard.activations import Clamp, Relu
from nnefkit.registry.standard.binary import ADD, DIV, MUL, Binary, Select
from nnefkit.registry.standard.convolution import Conv
from nnefkit.registry.standard.joining import Join
from nnefkit.registry.standard.pooling import Pool
from nnefkit.registry.standard.products import Linear, MatMul
from nnefkit.registry.standard.reductions import MaxReduce, MinReduce, SumReduce
from nnefkit.registry.standard.slicing import Pad
from nnefkit.registry.standard.sources import Variable
from nnefkit.registry.standard.unary import Unary
from nnefkit.registry.tract_core.elementwise import ROUND_EVEN
from nnefkit.registry.tract_core.quantized import QuantizedConv, QuantizedEinsum
from nnefkit.registry.tract_core.types import (
    QuantizedCast,
    TypedCast,
    datum_type,
    full_type_name,
    quantized_type,
)

_FLOATS = Fact(FLOAT32, ())
# tract computes these on their operand's scale, and only then moves to the entry's.
_KEEPING_QUANTIZATION = (Pool, SumReduce, MaxReduce, MinReduce, Select, Pad)
_STORAGE = {(8, False): "u8", (8, True): "i8", (32, True): "i32"}
_PARAMETERS: dict[str, dict[str, tuple[type, ...]]] = {
    "linear_quantize": {"min": (int, float), "max": (int, float), "bits": (int,)},
    "zero_point_linear_quantize": {
        "zero_point": (int,),
        "scale": (int, float),
        "bits": (int,),
        "signed": (bool,),
    },
}


def entry_type(entry: QuantEntry) -> Fact:
    """A fact of the quantized type that an entry gives its tensor."""
    if entry.algorithm not in _PARAMETERS:
        message = f"tract's dialect has only {' and '.join(_PARAMETERS)}, not '{entry.algorithm}'"
        raise Error(message, "unsupported")
    given, wanted = entry.arguments, _PARAMETERS[entry.algorithm]
    for name in sorted(given.keys() - wanted.keys() - {"symmetric"}):
        raise Error(f"{entry.algorithm} has no parameter '{name}'", "unknown-argument")
    for name, types in wanted.items():
        if type(given.get(name)) not in types:
            kind = {int: "integer", float: "scalar", bool: "logical"}[types[-1]]
            raise Error(
                f"in tract's dialect, {entry.algorithm} needs one {kind} as '{name}'", "type"
            )
    storage = _STORAGE.get((given["bits"], given.get("signed", True)))
    if storage is None:
        raise Error("tract's dialect has codes of 8 bits, and signed ones of 32", "unsupported")
    if "scale" in given:
        return quantized_type(storage, given["zero_point"], given["scale"])
    # tract moves the range so that 0 is one of its levels.
    with np.errstate(all="ignore"):
        low, high = np.float32(given["min"]), np.float32(given["max"])
        scale = (high - low) / 255
        zero_point = convert(np.asarray(-(low + high) / 2 / scale), INT32)
    return quantized_type(storage, int(zero_point), scale)


@frozen(slots=False)
class OnCodes(Quantized):
    def expand(self, g: Builder, *operands: Any) -> list[Tensor]:
        targets = [entry_type(entry) if entry else None for entry in self.entries]
        results = list(_computed(g, self.op, operands, targets[0] if len(targets) == 1 else None))
        for index, target in enumerate(targets):
            if target:
                results[index] = _cast(g, results[index], target)
        return results


def adapt(op: Operation, facts: Sequence[Fact]) -> Operation:
    if isinstance(op, TypedCast):
        return QuantizedCast(to=op.to, source=facts[0].quantization)
    return op if _sees_codes(op) else wrap(op)


def wrap(op: Operation) -> Quantized:
    return OnCodes(op, TRACT)


def takes_entry(node: Node, builder: Builder) -> bool:
    """A fragment does not hand its caller's entry on to the operations inside it."""
    return node.origin.caller is builder.origin.caller


def input_type(builder: Builder, fact: Fact, entry: QuantEntry) -> Fact:
    return entry_type(entry)


def _sees_codes(op: Operation) -> bool:
    says_so = isinstance(op, Primitive) and (op.handles_quantized or op.handles_grids)
    return says_so or op.moves_data or isinstance(op, Nested)


def _computed(
    g: Builder, op: Operation, operands: Sequence[Any], target: Fact | None
) -> Sequence[Tensor]:
    """An operation's results; in the target type, where tract goes there directly."""
    facts = [tensor.fact for tensor in flat(operands)]
    if isinstance(op, TypedCast) and target:
        if op.to and datum_type(op.to).dtype != target.dtype:
            message = f"'to' is '{op.to}', but the entry in graph.quant is for {target.dtype}"
            raise Error(message, "type")
        return [_cast(g, operands[0], target)]
    if isinstance(op, Variable) and target:
        stored = op.infer().dtype
        fits = stored == target.dtype or stored.kind == "f"
        require(fits, f"the file holds {stored}, but the entry is for {target.dtype}", "weights")
    if isinstance(op, Conv) and facts[0].dtype.kind in "iu" and facts[1].dtype.kind in "iu":
        return [_convolved(g, op, target, *operands)]
    if not any(fact.quantization for fact in facts) or _sees_codes(op):
        return g.apply_all(op, *operands)
    if isinstance(op, Linear | Relu | Clamp):
        return [op.expand(g, *operands)]
    if isinstance(op, MatMul) and all(fact.dtype.kind in "iu" for fact in facts):
        return [_multiplied(g, op, target, *operands)]
    if isinstance(op, Binary):
        return [_combined(g, op, target, *operands)]
    if isinstance(op, Unary):
        return [_truncated(g, g.apply(op, _real(g, operands[0])), target or facts[0])]
    if isinstance(op, Join):
        like = target or facts[0]
        parts = [_cast(g, _cast(g, part, like), _codes(like)) for part in operands[0]]
        return [_cast(g, g.apply(op, parts), like)]
    results = g.apply_all(op, *map_operands(lambda tensor: _real(g, tensor), operands))
    like = facts[isinstance(op, Select)]
    like = target if target and not isinstance(op, _KEEPING_QUANTIZATION) else like
    return [
        _cast(g, t, like) if like.quantization and t.fact.dtype.kind == "f" else t for t in results
    ]


def _codes(fact: Fact) -> Fact:
    return Fact(fact.dtype, ())


def _quantization(fact: Fact) -> Quantization:
    return fact.quantization or Quantization(0, 1.0)


def _cast(g: Builder, tensor: Tensor, like: Fact) -> Tensor:
    fact = tensor.fact
    if (fact.dtype, fact.quantization) == (like.dtype, like.quantization):
        return tensor
    if fact.tdim and like.quantization:  # a dimension is a number, where other integers are codes
        tensor = _cast(g, tensor, _FLOATS)
    family = QuantizedCast if like.quantization else TypedCast
    return g.apply(family(to=full_type_name(like)), tensor)


def _real(g: Builder, tensor: Tensor) -> Tensor:
    return _cast(g, tensor, _FLOATS) if tensor.fact.quantization else tensor


def _truncated(g: Builder, real: Tensor, like: Fact) -> Tensor:
    """Element-wise functions cut their codes toward zero."""
    if real.fact.dtype == BOOL:
        return real
    quantization = _quantization(like)
    codes = g.apply(ADD, g.apply(DIV, real, quantization.scale), float(quantization.zero_point))
    return _cast(g, _cast(g, codes, _codes(like)), like)


def _combined(g: Builder, op: Binary, target: Fact | None, x: Tensor, y: Tensor) -> Tensor:
    if not (x.fact.quantization and y.fact.quantization):
        # A constant takes the other side's type. Else floats win, and plain integers are codes.
        plain, coded = (y.fact, x.fact) if x.fact.quantization else (x.fact, y.fact)
        like = plain if plain.dtype.kind == "f" and not plain.constant else coded
        x, y = _cast(g, x, like), _cast(g, y, like)
    real, like = g.apply(op, _real(g, x), _real(g, y)), target or x.fact
    if real.fact.dtype == BOOL or not like.quantization:
        return real
    if not x.fact.dtype == y.fact.dtype == like.dtype == np.uint8:
        return _cast(g, real, like)
    # Between unsigned codes, halves go to even before the zero point is added.
    steps, inverse = real, 1 / np.float32(like.quantization.scale)
    if op in (MUL, DIV):
        a, b, c = (np.float32(_quantization(fact).scale) for fact in (x.fact, y.fact, like))
        steps = g.apply(op, _centred(g, x), _centred(g, y))
        inverse = a * b * inverse if op == MUL else a / (b * c)
    steps = g.apply(ROUND_EVEN, g.apply(MUL, steps, float(inverse)))
    codes = g.apply(ADD, steps, float(like.quantization.zero_point))
    return _cast(g, _cast(g, codes, _codes(like)), like)


def _centred(g: Builder, tensor: Tensor) -> Tensor:
    codes = _cast(g, _cast(g, tensor, _codes(tensor.fact)), _FLOATS)
    return g.apply(ADD, codes, float(-_quantization(tensor.fact).zero_point))


def _product_scale(a: Fact, b: Fact) -> float:
    with np.errstate(all="ignore"):
        return float(np.float32(_quantization(a).scale) * np.float32(_quantization(b).scale))


def _quantization_operands(*facts: Fact) -> list[int | float]:
    return [
        item
        for fact in facts
        for item in (_quantization(fact).zero_point, _quantization(fact).scale)
    ]


def _convolved(
    g: Builder, op: Conv, target: Fact | None, input: Tensor, filter: Tensor, bias: Tensor
) -> Tensor:
    """Without an entry, the result is the real value as a plain int32."""
    if bias.fact.quantization or bias.fact.dtype.kind == "f":
        unit = quantized_type("i32", 0, _product_scale(input.fact, filter.fact))
        bias = _cast(g, _cast(g, bias, unit), _codes(unit))  # tract takes only plain integers
    like = target or Fact(INT32, ())
    conv = QuantizedConv(**op.geometry(), groups=op.groups, output_dt=full_type_name(like))
    return g.apply(
        conv, input, filter, bias, *_quantization_operands(filter.fact, input.fact, like)
    )


def _multiplied(g: Builder, op: MatMul, target: Fact | None, a: Tensor, b: Tensor) -> Tensor:
    """Without an entry, the result is the int32 sums, on the product of the two scales."""
    batch = ascii_uppercase[: op.infer(a.fact, b.fact).rank - 2]
    left, right = "km" if op.transposeA else "mk", "nk" if op.transposeB else "kn"
    like = target or quantized_type("i32", 0, _product_scale(a.fact, b.fact))
    einsum = QuantizedEinsum(
        expr=f"{batch}{left},{batch}{right},,,,,,,->{batch}mn",
        acc="i32",
        output=full_type_name(like),
    )
    return g.apply(einsum, [a, b], 0, *_quantization_operands(a.fact, b.fact, like))
