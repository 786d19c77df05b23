"""Converts an ONNX model to NNEF. `docs/onnx.md` describes the result.

`reading` parses the file and `inputs` declares the inputs. `translator` walks the nodes and calls a
rule from `operators/` for each; rules add to a `builder.FromOnnx`. `finishing` then stores the
constants and names the tensors.
"""

from collections.abc import Mapping
from typing import Any

from nnefkit.grammar.errors import Error
from nnefkit.grammar.limits import building_trees
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.dumper.new_model import files_for
from nnefkit.nnef.files import Files
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.finishing import finish_model
from nnefkit.onnx.importer.fragments import definitions
from nnefkit.onnx.importer.inputs import declare_inputs
from nnefkit.onnx.importer.reading import OnnxFile
from nnefkit.onnx.importer.translator import Translator
from nnefkit.onnx.source import OnnxSource
from nnefkit.registry.catalogue import Catalogue


def convert(source: OnnxSource, shapes: Mapping[str, Any], constants: Mapping[str, Any]) -> Files:
    try:
        with building_trees():
            file, g = OnnxFile(source), FromOnnx(Catalogue(TRACT))
            values = declare_inputs(g, file, shapes, constants)
            outputs = Translator(file).main_graph(g, values)
            graph, comments = finish_model(g, file.model.graph.name, outputs)
            contents = files_for(graph, comments, definitions(graph), omits_defaults=True)
    except Error as error:
        if error.file:
            raise
        notes = error.diagnostic.notes
        raise type(error)(error.message, error.code, path=source.blob.name, notes=notes) from None
    return Files(source.blob.name, {}).changed(contents)
