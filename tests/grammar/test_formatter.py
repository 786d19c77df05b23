import nnef
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnefkit
from nnefkit.grammar import formatter
from nnefkit.grammar.formatter import format_graph, format_quantization
from nnefkit.grammar.formatter.diff import layout_diff
from nnefkit.grammar.parser import parse
from nnefkit.grammar.source import Source
from support import KHRONOS, TRACT, assert_same, floats, graph_text, run_in_tract

HEAD = "version 1.0;\n\ngraph g(x) -> (y)\n{\n"
LONG = "n" * 40


def formatted(text):
    result = format_graph(Source("g", text))
    assert format_graph(Source("g", result)) == result
    return result


def body(text):
    lines = formatted(f"{HEAD}{text}\n}}").removeprefix(HEAD).splitlines()[:-1]
    return [line.removeprefix("    ") for line in lines]


def test_a_whole_document():
    text = """

# licence


version   1.0 ; # v
extension   tract_assert   S>=1 ;extension a,b;
# about f
fragment f< ? =scalar >( a :tensor< ? >,b:(integer,integer) [ ]=[ (1,-2) ] )->(y:tensor<?>){

y=a;


# the end

}fragment d()->(y:tensor<>);graph g( x )->( y ){y=f(x);}# bye"""
    expected = """\
# licence

version 1.0;  # v
extension tract_assert S>=1;
extension a,b;

# about f
fragment f<? = scalar>(a: tensor<?>, b: (integer, integer)[] = [(1, -2)]) -> (y: tensor<?>)
{
    y = a;

    # the end
}

fragment d() -> (y: tensor<>);

graph g(x) -> (y)
{
    y = f(x);
}  # bye
"""
    assert formatted(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y=a[1 : 2][ : 3]+-b*c^2;", "y = a[1:2][:3] + -b * c ^ 2;"),
        (
            "y=a if!c else[for(j,k)in[1]if j>0 yield-j];",
            "y = a if !c else [for (j, k) in [1] if j > 0 yield -j];",
        ),
        (
            "[ a,b ],( c,d )=f < scalar > ( x,k=( 1,2 ) );",
            "[a, b], (c, d) = f<scalar>(x, k = (1, 2));",
        ),
        ("y=f(1E+2,1.,007,\"a\",'b',i'c');", "y = f(1E+2, 1., 007, \"a\", 'b', i'c');"),
        ("if=in[0]in if(-else);", "if = in[0] in if(-else);"),
        ("y = f(\n  x,\n\n  k = 1\n);", "y = f(x, k = 1);"),
        ("y = - 1.0 - -2.0 ^ 2.0 * - 2.0 ^ 2.0;", "y = -1.0 - -2.0 ^ 2.0 * - 2.0 ^ 2.0;"),
    ],
)
def test_spacing(text, expected):
    assert body(text) == [expected]


def test_a_long_call_takes_an_argument_to_a_line():
    assert body(f"y = conv({LONG}, {LONG}, padding = [(0, 0), (1, 1)]);") == [
        "y = conv(",
        f"    {LONG},",
        f"    {LONG},",
        "    padding = [(0, 0), (1, 1)]",
        ");",
    ]


def test_a_line_of_a_hundred_columns_stays_whole():
    assert len(body(f"y = f({'n' * 88});")) == 1
    assert len(body(f"y = f({'n' * 89});")) == 3


def test_a_long_formula_breaks_at_its_loosest_operators():
    assert body(f"y = {LONG} * {LONG} + f({LONG}) - b;") == [
        f"y = {LONG} * {LONG}",
        f"    + f({LONG})",
        "    - b;",
    ]


def test_numbers_fill_their_lines():
    lines = body(f"y = [{', '.join(['-1.5'] * 30)}];")
    assert [line.count("-1.5") for line in lines] == [0, 15, 15, 0]


def test_the_longer_list_of_a_heading_opens():
    text = formatted(f"version 1.0; graph g(x) -> ({LONG}, {LONG}a, {LONG}b) {{}}")
    assert "graph g(x) -> (\n" in text


def test_comments_stay_with_what_they_describe():
    text = "# above\ny = f(x # operand\n,\n# before\nk = 1 # last\n# closing\n) # end\n;"
    assert body(text) == [
        "# above",
        "y = f(",
        "    x,  # operand",
        "    # before",
        "    k = 1  # last",
        "    # closing",
        ");  # end",
    ]


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_line_ends_and_the_byte_order_mark_stay(newline):
    text = "\ufeffversion 1.0; # é\ngraph g(x)->(y){y=x;}"
    assert formatted(text.replace("\n", newline)) == formatted(text).replace("\n", newline)
    assert formatted(text).startswith("\ufeffversion")


def test_quantization():
    text = "# q\n\"a\" :f( min=-1.0,bits=8 ) ;'b':f(bits=8);"
    expected = "# q\n\"a\": f(min = -1.0, bits = 8);\n'b': f(bits = 8);\n"
    assert format_quantization(Source("q", text)) == expected
    assert format_quantization(Source("q", "\n")) == ""


@pytest.mark.parametrize("damage", [("x;", "z;"), ("# c", ""), (";", "")])
def test_a_layout_that_says_something_else_is_refused(monkeypatch, damage):
    text = f"{HEAD}y = x; # c\n}}"
    monkeypatch.setattr(formatter, "_lines", lambda text: text.replace(*damage).splitlines())
    with pytest.raises(nnefkit.Error, match="would change"):
        format_graph(Source("g", text))


@pytest.mark.parametrize("header", [KHRONOS, TRACT])
def test_the_peers_read_every_kind_of_break(header):
    fragment = f"""fragment f({LONG}: tensor<scalar>, # operand
        {LONG}k: scalar = 1.0) -> (r: tensor<scalar>) # heading
        {{ r = {LONG} * {LONG}k + {LONG} - {LONG}k; }}"""
    statement = f"y = # why\n reshape(f(x, {LONG}k = 2.0), # k\n shape = [3, # rows\n 2]);"
    inputs = {"x": floats(2, 3)}
    text = graph_text(statement, inputs, header=f"{header}\n{fragment}")
    model = nnefkit.loads(formatted(text))
    assert_same(run_in_tract(model, inputs), nnefkit.loads(text).run(inputs))
    if header == KHRONOS:
        assert nnef.parse_string(model.dumps()).operations[-1].attribs["shape"] == [3, 2]


def listed(items, opener, closer, fewest=0):
    def joined(parts):
        return [*opener, *[word for part in parts for word in (",", *part)][1:], *closer]

    return st.lists(items, min_size=fewest, max_size=4).map(joined)


def sequence(*parts):
    """Words, and strategies for lists of words, one after another."""
    strategies = [st.just(part.split()) if isinstance(part, str) else part for part in parts]
    return st.tuples(*strategies).map(lambda lists: [word for words in lists for word in words])


def one_of(words):
    return st.sampled_from(words.split()).map(lambda word: [word])


def compound(inner):
    group = sequence("(", inner, ")")
    operand = atoms | group
    argument = inner | sequence(names, "=", inner)
    return st.one_of(
        group,
        listed(inner, "[", "]"),
        listed(inner, "(", ")", fewest=2),
        sequence(names, st.sampled_from([[], ["<scalar>"]]), listed(argument, "(", ")")),
        sequence(one_of("- + !"), operand),
        sequence(inner, one_of("+ - * / ^ < >= == && || in"), operand),
        sequence(operand, "if", operand, "else", inner),
        sequence(operand, "[", inner, "]") | sequence(operand, "[", inner, ": ]"),
        sequence("[ for", names, "in", operand, "if", operand, "yield", inner, "]"),
    )


names = one_of(f'a if in else graph i"q;#" {LONG} {LONG * 3}')
atoms = names | one_of("1 2.0 1E+2 'a#,' \"(\" true")
expressions = st.recursive(atoms, compound, max_leaves=12)
statements = st.lists(sequence(names | listed(names, "[", "]"), "=", expressions, ";"), max_size=3)
bodies = sequence("{", statements.map(lambda lists: sum(lists, [])), "}")
types = sequence(one_of("scalar tensor<?>"), st.sampled_from([[], ["[", "]"]]))
parameters = listed(sequence(names, ":", types), "(", ")")
fragments = st.just([]) | sequence("fragment", names, parameters, "->", parameters, bodies)
interface = listed(names, "(", ")")
documents = sequence("version 1.0 ;", fragments, "graph g", interface, "->", interface, bodies)
BLANKS = [" ", " ", " ", "\n", "\t", "\n\n\n"]


def scattered(words, random, gaps):
    return "".join(random.choice(gaps).format(i) + word for i, word in enumerate([*words, ""]))


@given(documents, st.randoms(use_true_random=True), st.integers(1, 20))
def test_generated_documents_keep_their_meaning_and_comments(words, random, sparseness):
    gaps = BLANKS * sparseness + [" # c{} \n", "\n# c{}\n\n", "#{}\n #\n"]
    text = scattered(words, random, gaps)
    result = formatted(text)
    before, after = parse(Source("g", text)), parse(Source("g", result))
    assert after == before == parse(Source("g", " ".join(words)))
    assert [c.text for c in after.comments] == [c.text.rstrip() for c in before.comments]
    assert all(line == line.rstrip() for line in result.splitlines())
    assert patched(text, layout_diff("g", text, result)) == result


@given(documents, st.randoms(use_true_random=True))
def test_the_layout_does_not_depend_on_the_old_one(words, random):
    assert formatted(scattered(words, random, BLANKS[:-1])) == formatted(" ".join(words))


def patched(text, diff):
    """What `patch` makes of a text."""
    old, new, done = text.splitlines(keepends=True), [], 0
    for line in list(diff)[2:]:
        if line.startswith("@@"):
            start = int(line.split()[1][1:].partition(",")[0]) - 1
            new, done = new + old[done:start], start
        elif line[0] in " -":
            assert old[done].rstrip("\n") == line[1:-1]
            done += 1
        if line[0] in " +":
            new.append(line[1:])
    return "".join(new + old[done:])
