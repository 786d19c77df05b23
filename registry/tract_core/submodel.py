"""`tract_core_submodel`: a call of another model, whose files lie within this one's."""

from collections.abc import Sequence

from attrs import field

from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim, Symbolic
from nnefkit.nnef.facts import Array, Fact, shapes_differ
from nnefkit.nnef.graph import Graph, Operand, has_state
from nnefkit.nnef.library import Call
from nnefkit.nnef.operation import Nested, Operation, RunBody
from nnefkit.nnef.rewriting.symbols import bind
from nnefkit.registry.annotations import AnyFact, Implied
from nnefkit.registry.declaration import Primitive, primitive
from nnefkit.registry.registry import Entry
from nnefkit.registry.tract_core.operands import unless_unchanged

# Marks a symbol that only a run of the submodel tells, to keep it apart from the caller's.
_PRIVATE = "_of_submodel"


@primitive("tract_core_submodel", "outputs")
class Submodel(Primitive, Nested[None]):
    """Run the model in the folder `label`, or in the archive `label.nnef.tgz`.

    Its symbols are its own, and take their values from the operands' shapes.
    """

    handles_quantized = True
    body: Implied[Graph] = field(repr=False)
    label: str

    @property
    def folder(self) -> str:
        return self.label

    @classmethod
    def deserialize(cls, call: Call) -> tuple[Operation, Sequence[Operand]]:
        label, operands = call.arguments["label"], call.arguments["input"]
        body = call.surroundings.submodel(label)
        facts = [tensor.fact for tensor in operands]
        if len(facts) != len(body.inputs):
            message = f"the submodel '{label}' has {len(body.inputs)} inputs, not {len(facts)}"
            raise Error(message, "argument")
        symbols: dict[str, Dim] = {name: dims.symbol(name + _PRIVATE) for name in body.symbols()}
        symbols |= _symbols_for(body, facts)
        return cls(body=bind(body, symbols) if symbols else body, label=label), [operands]

    def conversions(self, facts: Sequence[Fact]) -> Sequence[Fact] | None:
        # A literal's type means little, so a constant takes that of the input.
        pairs = list(zip(facts, (tensor.fact for tensor in self.body.inputs), strict=True))
        wanted = [b if a.constant and a.type_name == b.type_name else a for a, b in pairs]
        return unless_unchanged(facts, wanted)

    def infer(self, input: list[Fact]) -> list[AnyFact]:
        for given, tensor in zip(input, self.body.inputs, strict=True):
            if given.dtype != tensor.fact.dtype or shapes_differ(given.shape, tensor.fact.shape):
                message = f"the input '{tensor.name}' of '{self.label}' is {tensor.fact}"
                raise Error(f"{message}, but gets {given}", "shape")
        facts = [tensor.fact for tensor in self.body.outputs]
        return [fact.with_shape(map(_as_seen_outside, fact.shape)) for fact in facts]

    def carries_state(self) -> bool:
        return has_state(self.body)

    def start(self, input: list[Array]) -> None:
        return None

    def step(self, carry: None, body: RunBody, input: list[Array]) -> tuple[None, list[Array]]:
        return None, list(body(input))


def _as_seen_outside(dim: Dim) -> Dim:
    return dims.UNKNOWN if any(name.endswith(_PRIVATE) for name in dims.symbols_in([dim])) else dim


def _symbols_for(body: Graph, operands: Sequence[Fact]) -> dict[str, Dim]:
    """The submodel's symbols, in the caller's terms."""
    symbols: dict[str, Dim] = {}
    for tensor, operand in zip(body.inputs, operands, strict=True):
        for inner, outer in zip(tensor.fact.shape, operand.shape, strict=False):
            solution = dims.solve_for(inner, outer) if isinstance(inner, Symbolic) else None
            if solution and outer != dims.UNKNOWN:
                symbols.setdefault(*solution)
    return symbols


OPERATIONS: list[Entry] = [Submodel]
