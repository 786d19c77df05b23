"""All registries together, as the `Library` through which `nnef/` reaches operations."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any, cast

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error, Note
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dialect import KHRONOS, dialect_named
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.files.tensor_file import Weight
from nnefkit.nnef.library import Definition, Dumped, QuantEntry
from nnefkit.nnef.operation import Operation
from nnefkit.nnef.values import Tensor
from nnefkit.registry import graph_quant
from nnefkit.registry.declaration import Primitive
from nnefkit.registry.graph_quant.wrappers import NAME_PREFIX
from nnefkit.registry.other_names import EQUIVALENTS, plain_name
from nnefkit.registry.registry import Registry
from nnefkit.registry.standard import REGISTRY as STANDARD
from nnefkit.registry.standard.joining import Stack
from nnefkit.registry.standard.sources import Copy, External, Variable

BUILT_IN = (
    "tract_core",
    "tract_onnx",
    "tract_pulse",
    "tract_extra",
    "tract_transformers",
    "nnefkit_activations",
    "nnefkit_rnn",
)
ENTRY_POINT_GROUP = "nnefkit.registries"
PROPERTIES = "tract_core_properties"
# tract has these too, but they hold no operations beyond the standard ones and those above.
_EMPTY = ("tract_nnef", "tract_resource")
_OLDER_NAMES = {"pulse": "tract_pulse"}
_OPERATORS = {
    1: {"+": "copy", "-": "neg", "!": "not"},
    2: {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow", "&&": "and", "||": "or"}
    | {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"},
}


class Catalogue:
    """All registries, under one dialect.

    Registries are imported when first needed, since declaring operations takes time.
    """

    def __init__(self, dialect: str = KHRONOS, registries: Iterable[Registry] = ()) -> None:
        self.dialect = dialect_named(dialect)
        self.own = _distinct(registries)
        self._owners: dict[str, Registry] = dict.fromkeys(STANDARD.operations, STANDARD)

    def in_dialect(self, dialect: str) -> "Catalogue":
        other = Catalogue(dialect, self.own)
        other._owners = dict(self._owners)
        return other

    def registries(self) -> Iterator[Registry]:
        """Every registry there is: the standard one, the caller's, ours, and installed ones."""
        yield STANDARD
        yield from self.own
        yield from map(_built_in, BUILT_IN)
        yield from map(_installed, self._entry_points.values())

    def load(self, registry: str) -> str:
        registry = _OLDER_NAMES.get(registry, registry)
        if registry not in _EMPTY:
            found = self._named(registry)
            self._owners.update(dict.fromkeys(found.operations, found))
        return registry

    def fragment_libraries(self) -> Mapping[str, syntax.Document]:
        return {r.name: r.document for r in self.own if r.document}

    def find(self, name: str) -> Definition | None:
        owner = self._owner(name)
        return cast(Definition, owner.operations[name]) if owner else None

    def registry_of(self, name: str) -> str | None:
        name = name.removeprefix(NAME_PREFIX)
        owner = None if name in ("literal", "measure") else self._owner(name)
        return None if owner is None or owner is STANDARD else owner.name

    def names(self) -> Iterable[str]:
        return [name for registry in self.registries() for name in registry.operations]

    def equivalents(self, name: str) -> tuple[Sequence[str], str]:
        wanted = plain_name(name)
        if listed := EQUIVALENTS.get(wanted):
            return listed.operations, listed.advice
        stems = {
            operation: plain_name(operation.removeprefix(f"{registry.name}_"))
            for registry in self.registries()
            for operation in registry.operations
        }
        return [operation for operation, stem in stems.items() if stem == wanted], ""

    def why_unsupported(self, name: str) -> str | None:
        return next((r.unsupported[name] for r in self.registries() if name in r.unsupported), None)

    def operator(self, symbol: str, arity: int) -> str:
        return _OPERATORS[arity][symbol]

    def copy(self, builder: Builder, tensor: Tensor) -> Tensor:
        return builder.apply(Copy(), tensor)

    def stack(self, builder: Builder, tensors: list[Tensor]) -> Tensor:
        return builder.apply(Stack(axis=0), tensors)

    def variable(self, label: str, weight: Weight) -> Operation:
        return Variable.holding(label, weight, self.dialect)

    def input(self, fact: Fact) -> Operation:
        is_plain = fact.dtype == self.dialect.dtype(fact.type_name) and not fact.quantization
        if is_plain or not self.dialect.has_tract_extensions:
            return External(dialect=self.dialect, generic=fact.type_name, shape=fact.shape)
        types = import_module("nnefkit.registry.tract_core.types")  # slow, and seldom needed
        return cast(
            Operation, types.TypedExternal(shape=fact.shape, datum_type=types.full_type_name(fact))
        )

    def adapt(self, op: Operation, facts: Sequence[Fact]) -> Operation:
        return graph_quant.adapt(op, facts, self.dialect)

    def quantize(self, builder: Builder, tensor: Tensor, entry: QuantEntry) -> Tensor:
        return graph_quant.quantize(builder, tensor, entry)

    def quantizations(self, op: Operation) -> Sequence[QuantEntry | None]:
        return graph_quant.quantizations(op, self.dialect)

    def dump(self, op: Operation, operands: Sequence[Any]) -> Dumped:
        return cast(Primitive, graph_quant.unwrapped(op)).dump(operands)

    def stored(self, op: Operation) -> Mapping[str, Weight]:
        op = graph_quant.unwrapped(op)
        return {op.label: op.weight} if isinstance(op, Variable) and op.weight else {}

    def label_of(self, op: Operation) -> str | None:
        op = graph_quant.unwrapped(op)
        return op.label if isinstance(op, Variable) else None

    def is_metadata(self, fragment: syntax.Fragment) -> bool:
        return fragment.name.name == PROPERTIES

    @cached_property
    def _entry_points(self) -> dict[str, Any]:
        points = import_module("importlib.metadata").entry_points(group=ENTRY_POINT_GROUP)
        return {point.name: point for point in points}

    def _owner(self, name: str) -> Registry | None:
        if name not in self._owners:
            owner = next((r for r in self.registries() if name in r.operations), None)
            if owner is None:
                return None
            self._owners[name] = owner
        return self._owners[name]

    def _named(self, name: str) -> Registry:
        for registry in self.own:
            if registry.name == name:
                return registry
        if name in BUILT_IN:
            return _built_in(name)
        installed = self._entry_points
        if name in installed:
            return _installed(installed[name])
        known = [*(registry.name for registry in self.own), *BUILT_IN, *installed]
        error = misspelt(f"there is no registry '{name}'", "unknown-registry", name, known)
        raise error.at(None, [Note("for a file of fragments, give its path with --library")])


def _distinct(registries: Iterable[Registry]) -> tuple[Registry, ...]:
    """A library is named after its file, so its name may be taken without anyone meaning it."""
    given, texts = tuple(registries), dict[str, str]()
    for name, source in ((r.name, r.document.source) for r in given if r.document):
        is_ours = name in (*BUILT_IN, *_EMPTY, STANDARD.name)
        if is_ours or texts.setdefault(name, source.text) != source.text:
            message = f"another registry is named '{name}' too; rename this file"
            raise Error(message, "duplicate", path=source.name)
    return given


def _built_in(name: str) -> Registry:
    return cast(Registry, import_module(f"nnefkit.registry.{name}").REGISTRY)


def _installed(point: Any) -> Registry:
    try:
        registry = point.load()
    except (ImportError, AttributeError) as error:
        message = f"the installed registry '{point.name}' cannot be loaded: {error}"
        raise Error(message, "unknown-registry") from error
    if not isinstance(registry, Registry) or registry.name != point.name:
        message = f"the entry point '{point.name}' must be a Registry of that name"
        raise Error(message, "unknown-registry")
    return registry
