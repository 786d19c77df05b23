"""From either dialect to the specification's, as Khronos's tools read it.

The first pass keeps the source's types, and leaves only standard operations and casts. The second
brings those to the specification's three types, and to the forms that Khronos's tools accept.
"""

from attrs import evolve

from nnefkit.conversion.khronos import (
    arithmetic,
    forms,
    general,
    images,
    indexing,
    integers,
    loops,
    quantized,
)
from nnefkit.conversion.khronos.general import LACKS, ToKhronos
from nnefkit.grammar.errors import Error
from nnefkit.grammar.literals import PLAIN_NAME
from nnefkit.grammar.syntax import KEYWORDS, plain_name
from nnefkit.nnef.builder import Names
from nnefkit.nnef.dialect import KHRONOS
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.rewriting import Outcome
from nnefkit.nnef.values import Tensor
from nnefkit.registry.standard.sources import Variable
from nnefkit.rewrites import expand_rnn

STANDARD_OPERATIONS = [
    *general.FIRST_RULES,
    *(evolve(rule, purpose=LACKS) for rule in expand_rnn.RULES),
    *quantized.RULES,
    *loops.RULES,
    *images.RULES,
    *indexing.RULES,
    *arithmetic.RULES,
    *integers.RULES,
    *general.LAST_RULES,
    integers.note_bounds,
]


def convert(graph: Graph, tolerant: bool) -> tuple[Graph, list[Outcome]]:
    refusals = _interface_refusals(graph)
    if refusals and refusals[0].error and not tolerant:
        raise refusals[0].error
    first = ToKhronos(
        _without_attributes(graph), STANDARD_OPERATIONS, graph.library, tolerant=tolerant
    )
    second = ToKhronos(
        first.run(), forms.RULES, graph.library.in_dialect(KHRONOS), tolerant=tolerant
    )
    result = _with_valid_names(second.run())
    return result, [*refusals, *first.changes, *second.changes]


def is_valid_name(name: str) -> bool:
    return bool(PLAIN_NAME.match(name)) and name not in KEYWORDS


def _interface_refusals(graph: Graph) -> list[Outcome]:
    """Callers know a model by its inputs and outputs, so those are never renamed or dropped."""

    def refusal(tensor: Tensor, reason: str) -> Outcome:
        node = graph.producers[tensor]
        return Outcome.failure(node, node.origin.locate(Error(reason, "conversion")))

    found, seen = [], set()
    for tensor in (*graph.inputs, *graph.outputs):
        if not is_valid_name(tensor.name):
            reason = f"Khronos's NNEF cannot name an input or output '{tensor.name}'; rename it"
            found.append(refusal(tensor, reason))
        elif tensor in seen:
            reason = f"Khronos's NNEF lists '{tensor.name}' only once among inputs and outputs"
            found.append(refusal(tensor, f"{reason}; give a copy of it another name"))
        seen.add(tensor)
    if not graph.inputs and graph.outputs:
        found.append(refusal(graph.outputs[0], "Khronos's NNEF has no graph without inputs"))
    if not graph.outputs:
        reason = "Khronos's NNEF has no graph without outputs"
        if not graph.inputs:
            raise Error(reason, "conversion")
        found.append(refusal(graph.inputs[0], reason))
    return found


def _without_attributes(graph: Graph) -> Graph:
    """In tract's dialect tensors serve as attributes; no node reads those, and they can go."""

    def is_spare(node: Node) -> bool:
        facts = [tensor.fact for tensor in node.outputs]
        is_weight = isinstance(node.op, Variable) and facts[0].dtype == FLOAT32
        return all(fact.constant for fact in facts) and not is_weight

    if graph.dialect is KHRONOS:
        return graph
    wanted = [tensor for node in graph.nodes if not is_spare(node) for tensor in node.outputs]
    return evolve(graph, nodes=needed_nodes(graph.nodes, [*graph.outputs, *wanted]))


def _with_valid_names(graph: Graph) -> Graph:
    """The graph is new, so its tensors can be renamed in place."""
    tensors = [tensor for node in graph.nodes for tensor in node.outputs if tensor.name]
    names = Names([*KEYWORDS, *(tensor.name for tensor in tensors)])
    for tensor in tensors:
        if not is_valid_name(tensor.name):
            tensor.name = names.fresh(plain_name(tensor.name))
    return graph.renamed(Names(KEYWORDS).fresh(plain_name(graph.name)))
