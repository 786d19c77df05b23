"""Export to ONNX: one run of a model from fresh state, with the same numbers or an error.

Rules lower the flat graph to ONNX's operators, and the serializer writes those out.
"""

import json
from pathlib import Path

import numpy as np
from attrs import evolve

from nnefkit.grammar.limits import building_trees, deep_recursion
from nnefkit.nnef.deserializer.model import properties
from nnefkit.nnef.files.folders import StrPath
from nnefkit.nnef.graph import Graph, needed_nodes
from nnefkit.nnef.text_model import TextModel
from nnefkit.onnx.exporter import files
from nnefkit.onnx.exporter.converter import ToOnnx
from nnefkit.onnx.exporter.fusions import fused
from nnefkit.onnx.exporter.rules import RULES
from nnefkit.onnx.exporter.serializer import Exported, serialize
from nnefkit.registry.graph_quant import without_entries
from nnefkit.state import first_run


def export(graph: Graph) -> Exported:
    needed = evolve(graph, nodes=needed_nodes(graph.nodes, graph.inputs + graph.outputs))
    stateless = first_run(without_entries(needed))
    lowered = ToOnnx(fused(stateless), RULES).run()
    with building_trees():
        return serialize(lowered, stateless)


@deep_recursion
def save_onnx(text: TextModel, graph: Graph, path: StrPath) -> None:
    """The model's properties, such as a pulsed one's delays, become metadata."""
    exported = export(graph)
    for key, value in properties(text).items():
        spelt = value if isinstance(value, str) else json.dumps(np.asarray(value).tolist())
        exported.proto.metadata_props.add(key=key, value=spelt)
    files.write(exported, Path(path))
