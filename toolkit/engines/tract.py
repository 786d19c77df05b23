"""tract as an engine."""

from nnefkit.engines.engine import Engine
from nnefkit.engines.process import CODE, RemoteModel
from nnefkit.extras import import_extra
from nnefkit.grammar.edits import Edit, add_extensions, apply_edits
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import spell_name
from nnefkit.grammar.syntax import names_in
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Names
from nnefkit.nnef.dialect import TRACT, TRACT_CORE, registry_line
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.files import GRAPH, Files
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.tract_core.types import datum_type_name, full_type_name


def load(text: TextModel, graph: Graph) -> RemoteModel:
    import_extra("tract", "verify", "running a model in tract")
    for tensor in (*graph.inputs, *graph.outputs):
        if tensor.fact.dtype.kind == "U":
            message = f"tract's Python package cannot pass strings, such as '{tensor.name}'"
            raise graph.producers[tensor].origin.locate(Error(message, CODE))
    return RemoteModel("tract", "tract", _with_plain_interface(text, graph)).loaded()


def _with_plain_interface(text: TextModel, graph: Graph) -> Files:
    """tract's Python package passes no quantized tensor and no dimension, so casts stand between.

    Only those statements are touched, since the rest of the text is what is being tried.
    """
    document, definition = text.document, text.document.graph
    assert definition is not None
    entries = text.quantization.entries if text.quantization else ()
    names = Names(name.name for name in (*names_in(definition), *(e.name for e in entries)))
    edits = []
    for tensor in graph.inputs:
        if tensor.fact.quantization:
            index = graph.producers[tensor].origin.statement
            assert index is not None
            statement, codes = document.statements[index], names.fresh("codes")
            target = document.source.text[statement.start : statement.end].partition("=")[0]
            lines = (
                f"{codes} = tract_core_external(shape = {dims.show(tensor.fact.shape)}, "
                f"datum_type = '{_plain_type(tensor.fact)}'); "
                f"{target}= tract_core_cast({codes}, to = '{full_type_name(tensor.fact)}');"
            )
            edits.append(Edit(statement.start, statement.end, lines))
    end = definition.body.end - 1
    for tensor, name in zip(graph.outputs, definition.outputs, strict=True):
        if tensor.fact.quantization or tensor.fact.tdim:
            plain = names.fresh("plain")
            cast = f"tract_core_cast({spell_name(name.name)}, to = '{_plain_type(tensor.fact)}')"
            edits += [Edit(name.start, name.end, plain), Edit(end, end, f"{plain} = {cast};")]
    if not edits:
        return text.files
    if TRACT_CORE not in text.index.registries:
        edits.append(add_extensions(document, [registry_line(TRACT_CORE)], document.version))
    return text.files.changed({GRAPH: apply_edits(document.source.text, edits)})


def _plain_type(fact: Fact) -> str:
    return datum_type_name(Fact(fact.dtype, ()))


ENGINE = Engine("tract", load, TRACT)
