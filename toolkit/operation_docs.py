"""What the registries say of their operations, as text for a terminal and as a reference page."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from nnefkit.grammar.edits import INDENT
from nnefkit.grammar.errors import Error
from nnefkit.grammar.formatter.line_breaks import WIDTH
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.dialect import registry_line
from nnefkit.nnef.index import Index
from nnefkit.nnef.signatures import Signature
from nnefkit.registry.catalogue import BUILT_IN, Catalogue
from nnefkit.registry.other_names import plain_name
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


def describe(word: str, own: Iterable[Registry] = ()) -> str:
    """One operation in full, the signatures of one registry, or else what a search finds."""
    catalogue = Catalogue(registries=own)
    registries = list(catalogue.registries())
    for registry in registries:
        if signature := _signatures(registry).get(word):
            needs = [f"Needs `{registry_line(registry.name)}`"] if registry is not STANDARD else []
            return "\n\n".join([declaration(signature), *explanation(signature), *needs])
        if word in registry.unsupported:
            raise Error(f"{word} is not supported: {registry.unsupported[word]}", "unsupported")
    if chosen := [registry for registry in registries if registry.name == word]:
        return listing(chosen)
    if found := _search(word, catalogue):
        return found
    known = [n for r in registries for n in (*_signatures(r), *r.unsupported, r.name)]
    raise misspelt(f"there is no operation '{word}'", "unknown-operation", word, known)


def _search(word: str, catalogue: Catalogue) -> str:
    """First what PyTorch or ONNX mean by a word, then the names and descriptions that hold it."""
    signatures = {n: s for r in catalogue.registries() for n, s in _signatures(r).items()}
    equivalents, advice = catalogue.equivalents(word)
    stem, words = plain_name(word), word.lower().replace("_", " ").split()
    starts = [re.compile(rf"\b{re.escape(each)}", re.IGNORECASE) for each in words]
    named = [name for name in signatures if stem and stem in plain_name(name)]
    described = [
        n for n, s in signatures.items() if starts and all(w.search(s.doc) for w in starts)
    ]
    others = [name for name in dict.fromkeys([*named, *described]) if name not in equivalents]
    sections = []
    if equivalents:
        heading = f"# For {word}, use {' or '.join(equivalents[:1] if advice else equivalents)}"
        entries = [_entry(signatures[name]) for name in equivalents if name in signatures]
        sections.append("\n".join([heading + (f": {advice}" if advice else ""), *entries]))
    if others:
        entries = [_entry(signatures[name]) for name in others]
        sections.append("\n".join([f"# Names and descriptions with '{word}'", *entries]))
    return "\n\n".join(sections)


def _entry(signature: Signature) -> str:
    summary = " ".join(signature.doc.partition("\n\n")[0].split())
    return str(signature).removeprefix("fragment ") + (f"\n{INDENT}{summary}" if summary else "")


def listing(registries: Iterable[Registry] | None = None) -> str:
    """A line for each operation, under its registry."""
    sections = []
    for registry in Catalogue().registries() if registries is None else registries:
        lines = [f"# {registry.name}"]
        lines += [
            str(signature).removeprefix("fragment ") for signature in _signatures(registry).values()
        ]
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
    for signature in _signatures(registry).values():
        yield f"### `{signature.name}`"
        yield f"```nnef\n{declaration(signature)}\n```"
        yield from explanation(signature)


def _signatures(registry: Registry) -> dict[str, Signature]:
    if registry.document:
        index = Index(registry.document, Catalogue())
        return {name: index.declared_signatures[name] for name in sorted(index.fragments)}
    return {name: registry.operations[name].signature for name in sorted(registry.operations)}


def _listed(words: list[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if words[1:] else words[0]


def _table(headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    cells = ([str(cell).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
