import json
import re

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Error, Keyword, Name, Number, String

from nnefkit.grammar.syntax import KEYWORDS
from support import ROOT


def test_pygments_finds_the_lexer_and_knows_every_character():
    lexer = get_lexer_for_filename("graph.nnef")
    paths = (ROOT / "tests/fuzzing/samples").iterdir()
    tokens = {token for path in paths for token in lexer.get_tokens(path.read_text())}
    assert not [text for kind, text in tokens if kind is Error]
    assert tokens >= {
        (Keyword, "yield"),
        (Keyword.Type, "scalar"),
        (Name.Function, "external"),
        (Name, 'i"z.0"'),
        (String, '"reflect"'),
        (Number, "0.5"),
        (Comment.Single, "# a literal"),
    }


def test_the_textmate_grammar_knows_every_keyword():
    grammar = json.loads((ROOT / "editors/vscode/nnef.tmLanguage.json").read_text())
    patterns = [re.compile(rule["match"]) for rule in grammar["patterns"]]
    known = {word for word in {*KEYWORDS, "input"} if any(p.fullmatch(word) for p in patterns)}
    assert known == KEYWORDS
