"""What the registries say of their operations, as text for a terminal and as a reference page."""

import textwrap
from collections.abc import Iterable, Iterator

from nnefkit.grammar.edits import INDENT
from nnefkit.grammar.errors import Error
from nnefkit.grammar.formatter.line_breaks import WIDTH
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.dialect import registry_line
from nnefkit.nnef.signatures import Signature
from nnefkit.registry.catalogue import BUILT_IN, Catalogue
from nnefkit.registry.registry import Registry
from nnefkit.registry.standard import REGISTRY as STANDARD

_INTRODUCTION = """\
# Operations

`nnefkit ops --markdown` generates this page from the registries; `nnefkit ops NAME` prints one
entry. A parameter with `=` has that default. `?` is the type between `<` and `>` in the call, or
the type of the arguments.
"""


def declaration(signature: Signature) -> str:
    """The signature as NNEF declares it, with a parameter to a line if it is long."""
    text = f"{signature};"
    if len(text) <= WIDTH or not signature.parameters:
        return text
    parameters = list(map(str, signature.parameters))
    lines = ",".join(f"\n{INDENT}{parameter}" for parameter in parameters)
    return text.replace(f"({', '.join(parameters)})", f"({lines}\n)", 1)


def explanation(signature: Signature) -> list[str]:
    """Paragraphs: what the operation does, and what its declaration cannot show."""
    paragraphs = [signature.doc] if signature.doc else []
    facts = []
    for parameter in signature.parameters:
        choices = [f"`'{choice}'`" for part in parameter.type.walk() for choice in part.choices]
        if choices:
            facts.append(f"`{parameter.name}` takes {_listed(choices, 'or')}.")
    optional = [f"`{p.name}`" for p in signature.parameters if not p.required and p.default is None]
    if optional:
        facts.append(f"{_listed(optional, 'and')} may be left out.")
    return paragraphs + ([textwrap.fill(" ".join(facts), WIDTH)] if facts else [])


def describe(name: str) -> str:
    """One operation in full, or the signatures of one registry."""
    registries = list(Catalogue().registries())
    for registry in registries:
        if name in registry.operations:
            signature = registry.operations[name].signature
            needs = [f"Needs `{registry_line(registry.name)}`"] if registry is not STANDARD else []
            return "\n\n".join([declaration(signature), *explanation(signature), *needs])
        if name in registry.unsupported:
            raise Error(f"{name} is not supported: {registry.unsupported[name]}", "unsupported")
    if chosen := [registry for registry in registries if registry.name == name]:
        return listing(chosen)
    known = [n for r in registries for n in (*r.operations, *r.unsupported, r.name)]
    raise misspelt(f"there is no operation '{name}'", "unknown-operation", name, known)


def listing(registries: Iterable[Registry] | None = None) -> str:
    """A line for each operation, under its registry."""
    sections = []
    for registry in Catalogue().registries() if registries is None else registries:
        lines = [f"# {registry.name}"]
        lines += [str(signature).removeprefix("fragment ") for signature in _signatures(registry)]
        lines += [f"# {name} is not supported: {why}" for name, why in registry.unsupported.items()]
        sections.append("\n".join(lines))
    return "\n\n".join(sections)


def reference_page() -> str:
    """`docs/operations.md`. Installed registries of other packages are left out."""
    registries = [r for r in Catalogue().registries() if r is STANDARD or r.name in BUILT_IN]
    counts = [(f"[{r.name}](#{r.name})", len(r.operations), len(r.unsupported)) for r in registries]
    blocks = [_INTRODUCTION.rstrip(), _table(("Registry", "Supported", "Not supported"), counts)]
    for registry in registries:
        blocks += _section(registry)
    return "\n\n".join(blocks) + "\n"


def _section(registry: Registry) -> Iterator[str]:
    yield f"## {registry.name}"
    if registry is not STANDARD:
        yield f"These need the line `{registry_line(registry.name)}`."
    if registry.unsupported:
        rows = [(f"`{name}`", why) for name, why in sorted(registry.unsupported.items())]
        yield _table(("Not supported", "Why"), rows)
    for signature in _signatures(registry):
        yield f"### `{signature.name}`"
        yield f"```nnef\n{declaration(signature)}\n```"
        yield from explanation(signature)


def _signatures(registry: Registry) -> list[Signature]:
    return [registry.operations[name].signature for name in sorted(registry.operations)]


def _listed(words: list[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if words[1:] else words[0]


def _table(headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    cells = ([str(cell).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
