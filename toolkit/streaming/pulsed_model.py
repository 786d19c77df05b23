"""Writes a pulsed model, with the properties by which tract's users find their way in it."""

from nnefkit.conversion import convert_graph, write_for_target
from nnefkit.grammar import syntax
from nnefkit.grammar.edits import INDENT, add_extensions, apply_edits
from nnefkit.grammar.errors import Error
from nnefkit.interpreter.streaming.translate import Pulsed, fixed_pulse
from nnefkit.nnef.dialect import SYMBOL_EXTENSION, TRACT
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.files import GRAPH
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import spell
from nnefkit.registry.catalogue import PROPERTIES
from nnefkit.streaming.preparation import checked_pulse, with_scans

NO_TIME_AXIS = -1


def pulsify(text: TextModel, graph: Graph, symbol: str, pulse: int) -> TextModel:
    pulsed = fixed_pulse(with_scans(graph), symbol, checked_pulse(symbol, pulse))
    fragments = {PROPERTIES: _properties(text, pulsed)}
    try:
        written = write_for_target(text, graph, convert_graph(pulsed.graph, TRACT), fragments)
    except Error as error:
        if error.code != "conversion" or graph.dialect is not TRACT:
            raise
        # tract lacks an operation, such as a user's, but nnefkit still runs the model.
        written = write(text, graph, pulsed.graph, fragments=fragments)
    return _declaring(written, symbol)


def _declaring(text: TextModel, symbol: str) -> TextModel:
    """The symbol stays declared even if no padding needs it, so that it can always be bound."""
    if symbol in text.index.symbols:
        return text
    document = text.document
    edit = add_extensions(document, [f"extension {SYMBOL_EXTENSION} {symbol};"], document.version)
    return text.changed({GRAPH: apply_edits(document.source.text, [edit])})


def _properties(text: TextModel, pulsed: Pulsed) -> str:
    """The fragment that lists the model's properties, with those of a pulsed one."""
    names = [tensor.name for tensor in pulsed.graph.outputs]
    outputs, delays = [pulsed.outputs.get(name) for name in names], pulsed.delays
    inputs = [pulsed.inputs.get(tensor.name) for tensor in pulsed.graph.inputs]
    numbers = {
        "pulse.delay": [delays[name] for name in names],
        "pulse.input_axes": [flow.axis if flow else NO_TIME_AXIS for flow in inputs],
        "pulse.output_axes": [flow.axis if flow else NO_TIME_AXIS for flow in outputs],
    }
    values = {name: f"tract_core_cast({spell(row)}, to = 'i64')" for name, row in numbers.items()}
    values["pulse.streaming_symbol"] = spell([pulsed.time.symbol])
    pairs = [pair for name, pair in _written_pairs(text) if name not in values]
    pairs += [f"({spell(name)}, {value})" for name, value in values.items()]
    newline = text.document.source.newline
    return newline.join(
        [
            f"fragment {PROPERTIES}() -> (properties: (string, tensor<scalar>)[])",
            "{",
            f"{INDENT}properties = [",
            f",{newline}".join(2 * INDENT + pair for pair in pairs),
            f"{INDENT}];",
            "}",
        ]
    )


def _written_pairs(text: TextModel) -> list[tuple[str | None, str]]:
    """The name and the text of each property that a model has."""
    document = text.document
    for fragment in filter(text.library.is_metadata, document.fragments):
        for statement in fragment.body.statements[:1] if fragment.body else ():
            if not isinstance(statement, syntax.Assignment) or not isinstance(
                statement.value, syntax.Array
            ):
                message = "pulsing adds to the properties, so they must be written as an array"
                raise Error(message, "streaming", document.span(statement))
            return [
                (_name_of(pair), document.source.text[pair.start : pair.end])
                for pair in statement.value.items
            ]
    return []


def _name_of(pair: syntax.Syntax) -> str | None:
    return next((node.value for node in syntax.walk(pair) if isinstance(node, syntax.String)), None)
