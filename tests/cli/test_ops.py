from nnefkit import operation_docs
from nnefkit.grammar.parser import parse
from nnefkit.grammar.source import Source
from nnefkit.registry.catalogue import Catalogue
from support import ROOT, invoke


def test_one_operation_shows_its_defaults_choices_and_extension():
    out = invoke("ops conv").out
    assert "    groups: integer = 1\n" in out and "'reflect'" in out and "extension" not in out
    assert "extension tract_registry tract_extra;" in invoke("ops tract_extra_exp_unit_norm").out


def test_lists():
    everything, one = invoke("ops").out, invoke("ops tract_extra").out
    assert one.strip() in everything and "\nconv(" not in one
    assert all(f"\n{name}" in everything for name in Catalogue().names())


def test_a_misspelt_name_gets_a_suggestion():
    result = invoke("ops max_polo")
    assert result.status == 1 and "did you mean 'max_pool'" in result.err


def test_every_operation_is_described_and_its_declaration_parses():
    library = Catalogue()
    signatures = [library.find(name).signature for name in library.names()]
    assert [signature.name for signature in signatures if not signature.doc] == []
    declarations = "\n".join(map(operation_docs.declaration, signatures))
    document = parse(Source("g", f"version 1.0; {declarations} graph g() -> () {{}}"))
    assert len(document.fragments) == len(signatures)


def test_the_reference_page_is_current():
    page = (ROOT / "docs" / "operations.md").read_text("utf-8")
    assert page == invoke("ops --markdown").out, "run: nnefkit ops --markdown > docs/operations.md"
    for registry in Catalogue().registries():
        assert all(f"| `{name}` |" in page for name in registry.unsupported)
