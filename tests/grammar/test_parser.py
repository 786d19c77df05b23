import nnef
import pytest

import nnefkit
from nnefkit.grammar import syntax
from nnefkit.grammar.parser import parse, parse_leniently, parse_quantization
from nnefkit.grammar.source import Source


def document(body, header="version 1.0;"):
    return parse(Source("g", f"{header}\ngraph g(x) -> (y)\n{{\n{body}\n}}"))


def expression(text):
    return document(f"y = {text};").statements[0].value


def grouping(node):
    """The expression with every operator's operands in parentheses."""
    match node:
        case syntax.Chain(operands=[first, *others], operators=operators):
            text = grouping(first)
            for operator, operand in zip(operators, others, strict=True):
                text = f"({text} {operator} {grouping(operand)})"
            return text
        case syntax.Unary(operator=operator, operand=operand):
            return f"({operator}{grouping(operand)})"
        case syntax.Conditional(then=a, condition=c, otherwise=b):
            return f"({grouping(a)} if {grouping(c)} else {grouping(b)})"
        case syntax.Subscript(base=base, index=index):
            return f"{grouping(base)}[{grouping(index)}]"
    return node.name


@pytest.mark.parametrize(
    ("text", "grouped"),
    [
        ("a + b * c", "(a + (b * c))"),
        ("a - b - c", "((a - b) - c)"),
        ("a ^ b ^ c", "((a ^ b) ^ c)"),
        ("a || b && c", "((a || b) && c)"),
        ("a < b + c && d in e", "(((a < (b + c)) && d) in e)"),
        ("-a + b", "((-a) + b)"),
        ("a * -b + c", "((a * (-b)) + c)"),
        ("-a ^ b", "(-(a ^ b))"),
        ("!a && b", "((!a) && b)"),
        ("-a[b][c]", "(-a[b][c])"),
        ("a + b if c else d if e else f", "((a + b) if c else (d if e else f))"),
        ("max < x", "(max < x)"),
    ],
)
def test_operators_group_by_level_and_to_the_left(text, grouped):
    assert grouping(expression(text)) == grouped


@pytest.mark.parametrize("spelling", ["1", "1.", "1.5", "1e2", "1E+2", "1.e1", "1e-14", "007"])
def test_numbers_keep_their_spelling(spelling):
    assert expression(spelling).spelling == spelling


@pytest.mark.parametrize(
    ("spelling", "value"),
    [
        ("'a'", "a"),
        ('"it\'s"', "it's"),
        (r"'it\'s'", "it's"),
        (r"'a\\b'", "a\\b"),
        ("'# no comment'", "# no comment"),
        ("'é\nb'", "é\nb"),
    ],
)
def test_strings(spelling, value):
    assert expression(spelling).value == value


@pytest.mark.parametrize(
    "name", ["format", "iffy", "index", "info", "true_x", "if", "in", "tensor", "scalar", "graph"]
)
def test_a_keyword_is_reserved_only_where_one_is_expected(name):
    (statement,) = document(f"{name} = f({name}, {name} = {name});").statements
    assert [n.name for n in syntax.names_in(statement)] == [name] * 3


def test_a_quoted_name_is_the_plain_one():
    assert expression('i"a"') == expression("a") == expression("i'a'")
    assert expression('i"a/b c"').name == "a/b c"


def test_a_call_is_generic_only_with_a_type_between_its_angles():
    assert expression("add(copy<scalar>(x), x)").arguments[0].value.generic == "scalar"
    assert expression("f(x == y)").arguments[0].name is None


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_line_ends_marks_and_blanks_change_nothing(newline, mark):
    lines = ["version1.0; # größe", "graph\tg(x)\f->\v(y) {", "y = f(x); }"]
    parsed = parse(Source("g", mark + newline.join(lines)))
    assert parsed == document("y = f(x);")
    assert [comment.text for comment in parsed.comments] == ["# größe"]
    assert parsed.span(parsed.statements[0]).line == 3


def test_an_extension_has_a_name_and_free_text():
    header = "version 1.0; extension a, b; extension tract_assert tg: S#T >= 1 # why\n;"
    parsed = document("", header)
    assert [(e.name, e.rest) for e in parsed.extensions] == [
        ("a", ", b"),
        ("tract_assert", "tg: S#T >= 1"),
    ]
    assert [comment.text for comment in parsed.comments] == ["# why"]


@pytest.mark.parametrize(
    "text", [".5", "0x10", "[1, 2,]", "f(x,)", "(1,)", "()", "a if b", "[for i in a]", "'a", "a b"]
)
def test_what_khronos_refuses_is_refused(text):
    whole = f"""version 1.0; extension KHR_enable_operator_expressions;
        graph g(x) -> (y) {{ x = external(shape = [1]); y = x + {text}; }}"""
    with pytest.raises(nnef.Error):
        nnef.parse_string(whole)
    with pytest.raises(nnefkit.Error) as caught:
        nnefkit.loads(whole)
    assert (caught.value.code, caught.value.line) == ("syntax", 2)


def test_nnef_2_is_named_and_nothing_else_is_reported():
    _, faults = parse_leniently(Source("g", "version 2.0;\nimport nn;\ngraph G { @input {} }"))
    assert [fault.code for fault in faults] == ["unsupported-version"]


def test_quantization_entries():
    text = '"a": f(bits = 8); # c\n\'b\': f(min = -1.0);\ni"c d": f(x = [1]);'
    entries = parse_quantization(Source("q", text)).entries
    assert [entry.name.name for entry in entries] == ["a", "b", "c d"]


def test_parsing_goes_on_after_each_error():
    text = "version 1.0;\ngraph g(x) -> (y) {\na = f(x;\nb = g(a);\nc = $;\ny = h(b)\n}"
    parsed, faults = parse_leniently(Source("g", text))
    assert [fault.line for fault in faults] == [3, 5, 6]
    kinds = [type(statement).__name__ for statement in parsed.statements]
    assert kinds == ["Broken", "Assignment", "Broken", "Assignment"]


@pytest.mark.parametrize("junk", ["$;", "// x\n", "} graph g(x) -> (y) {", "graph g", "{"])
def test_errors_stop_at_a_hundred(junk):
    text = "version 1.0; graph g(x) -> (y) {" + f"{junk} " * 3000
    assert 0 < len(parse_leniently(Source("g", text))[1]) <= 100
