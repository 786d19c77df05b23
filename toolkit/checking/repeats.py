"""Keeps one cause that strikes many times from burying the rest."""

from collections import Counter

from attrs import evolve

from nnefkit.grammar.errors import Diagnostic

MOST_OF_A_KIND = 10
_REST = {
    "missing-weights": "tensor files are missing; --no-weights checks the text alone",
    "unchecked": "calls cannot be checked",
    "unknown-argument": "arguments are unknown",
    "unknown-extension": "extensions are unknown",
    "argument": "arguments are ignored",
    "unused-tensor": "tensors are never used",
    "unused-parameter": "parameters are never read",
    "broadcast": "results grow by broadcasting",
    "shared-label": "labels are shared",
    "unused-fragment": "fragments are never called",
    "unused-weights": "tensor files are never read",
    "unused-quantization": "entries name no tensor",
}


def capped(diagnostics: list[Diagnostic]) -> list[Diagnostic]:
    """Of the kinds that tend to repeat, the first few; the last of those counts the others."""
    total, seen = Counter(map(_kind, diagnostics)), Counter[str]()
    kept = []
    for diagnostic in diagnostics:
        code = _kind(diagnostic)
        seen[code] += 1
        if code not in _REST or seen[code] < MOST_OF_A_KIND or total[code] <= MOST_OF_A_KIND + 1:
            kept.append(diagnostic)
        elif seen[code] == MOST_OF_A_KIND:
            rest = f" ({total[code] - MOST_OF_A_KIND:,} more {_REST[code]})"
            kept.append(evolve(diagnostic, message=diagnostic.message + rest))
    return kept


def _kind(diagnostic: Diagnostic) -> str:
    """Errors about arguments have many causes, so each is shown; warnings have just one."""
    is_varied = diagnostic.code == "argument" and diagnostic.severity == "error"
    return "" if is_varied else diagnostic.code
