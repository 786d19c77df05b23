"""A submodel that tract would refuse or compute differently is inlined, and converted in place."""

from nnefkit.conversion.common import inlined
from nnefkit.conversion.converter import Converter, rule
from nnefkit.conversion.tract.syntax_checks import TractReader
from nnefkit.grammar.parser import parse
from nnefkit.nnef.files import Files
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor
from nnefkit.registry.tract_core.submodel import Submodel


def _is_misread(body: Graph) -> bool:
    span = next((node.origin.span for node in body.nodes if node.origin.span), None)
    if span is None:
        return False
    reader = TractReader(TextModel(parse(span.source), Files("", {}), body.library), body)
    incompatibilities = [
        *map(reader.incompatibility, reader.top.statements),
        *reader.fragment_incompatibilities.values(),
    ]
    return any(reader.fixes()) or any(found and found.certain for found in incompatibilities)


@rule("inline-submodel", Submodel, purpose="tract would refuse or misread the submodel")
def inline(g: Converter, op: Submodel, inputs: list[Tensor]) -> list[Tensor] | None:
    trial = g.for_body(op.body)
    trial.run()
    in_order = [node.output for node in op.body.nodes if node.op.is_input] == list(op.body.inputs)
    if in_order and not trial.changes and not _is_misread(op.body):
        return None
    return inlined(g, op.body, inputs, op.label)
