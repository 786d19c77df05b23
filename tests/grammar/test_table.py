from nnefkit.grammar.compiling import compiled
from nnefkit.grammar.lalr import TABLE


def test_the_table_is_that_of_the_grammar():
    assert TABLE.read_text(encoding="utf-8") == compiled(), (
        "run python -m nnefkit.grammar.compiling"
    )
