"""The two dialects of NNEF, and the extension lines that tell them apart."""

from typing import Any

from attrs import field, frozen

from nnefkit.grammar import syntax
from nnefkit.grammar.errors import Error
from nnefkit.nnef.facts import BOOL, FLOAT32, INT32, INT64, STRING, DType

TRACT_PREFIX = "tract_"
TRACT_CORE = "tract_core"
"""The registry that generated text always names, so that it is read in tract's dialect."""
REGISTRY_EXTENSION = "tract_registry"
SYMBOL_EXTENSION = "tract_symbol"
ASSERT_EXTENSION = "tract_assert"
FRAGMENTS_EXTENSION = "KHR_enable_fragment_definitions"
EXPRESSIONS_EXTENSION = "KHR_enable_operator_expressions"


@frozen(eq=False, repr=False, slots=False, kw_only=True)
class Dialect(str):
    """The rules by which one implementation reads NNEF. As a string, it is its name."""

    name: str = field(kw_only=False)
    integer_dtype: DType
    checks_types: bool
    """Arguments must fit their parameters exactly. Otherwise they are converted, or ignored."""
    checks_declarations: bool
    """Unused fragments, extension lines, the input list and `graph.quant` must be in order too."""
    allows_reassignment: bool
    allows_empty_tensors: bool
    values_are_tensors: bool
    """A number or array becomes a tensor when it is assigned, and a tensor may be an attribute."""
    sign_binds_to_digits: bool
    """`-2 ^ 2` is 4."""
    spells_inf: bool
    quotes_names: bool
    """`i"any text"` is a name."""
    has_tract_extensions: bool
    """Symbols, scans, and the other operations whose names start with `tract_`."""
    file_decides_type: bool
    """A variable has the type of its tensor file, whatever the text declares."""
    quantizes_to_codes: bool
    """An entry of `graph.quant` makes a tensor of integers, not one of rounded floats."""
    deconv_outputs_first: bool
    """A `deconv` filter is laid out as a `conv` filter is, and `output_shape` may be spatial."""
    max_pool_ignores_padding: bool
    """A constant border never wins, and a window of padding gives the lowest finite number."""
    pool_index_in_plane: bool
    """`max_pool_with_index` counts over the whole plane, not within the window."""
    slices_upward: bool
    """`begin` lies below `end` even where the stride is negative."""

    def __new__(cls, name: str, **properties: Any) -> "Dialect":
        return super().__new__(cls, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return dialect_named, (self.name,)

    def dtype(self, type_name: str) -> DType:
        """The numpy type of `scalar`, `integer`, `logical` or `string`."""
        others = {"scalar": FLOAT32, "logical": BOOL, "string": STRING}
        return self.integer_dtype if type_name == "integer" else others[type_name]

    def lacks(self, operation: str) -> bool:
        """Whether calling an operation would put a text in the other dialect."""
        return operation.startswith(TRACT_PREFIX) and not self.has_tract_extensions


KHRONOS = Dialect(
    "khronos",
    integer_dtype=INT32,
    checks_types=True,
    checks_declarations=True,
    allows_reassignment=False,
    allows_empty_tensors=False,
    values_are_tensors=False,
    sign_binds_to_digits=False,
    spells_inf=False,
    quotes_names=False,
    has_tract_extensions=False,
    file_decides_type=False,
    quantizes_to_codes=False,
    deconv_outputs_first=False,
    max_pool_ignores_padding=False,
    pool_index_in_plane=False,
    slices_upward=False,
)
TRACT = Dialect(
    "tract",
    integer_dtype=INT64,
    checks_types=False,
    checks_declarations=False,
    allows_reassignment=True,
    allows_empty_tensors=True,
    values_are_tensors=True,
    sign_binds_to_digits=True,
    spells_inf=True,
    quotes_names=True,
    has_tract_extensions=True,
    file_decides_type=True,
    quantizes_to_codes=True,
    deconv_outputs_first=True,
    max_pool_ignores_padding=True,
    pool_index_in_plane=True,
    slices_upward=True,
)


def dialect_named(name: str) -> Dialect:
    for dialect in (KHRONOS, TRACT):
        if name == dialect.name:
            return dialect
    raise Error(f"a dialect is 'khronos' or 'tract', not {name!r}", "usage")


def dialect_of(document: syntax.Document) -> Dialect:
    """tract's, if the name of an extension, a fragment or an operation starts with `tract_`."""
    names = [e.rest if e.name == REGISTRY_EXTENSION else e.name for e in document.extensions]
    names += [fragment.name.name for fragment in document.fragments] + list(document.callees)
    return TRACT if any(name.startswith(TRACT_PREFIX) for name in names) else KHRONOS


def registry_line(registry: str | None) -> str:
    """The line that enables a registry."""
    return f"extension {REGISTRY_EXTENSION} {registry};"
