"""Takes the state out of a model's operations, so that each run depends on its inputs alone."""

from typing import Any

from nnefkit.conversion.common import inlined
from nnefkit.conversion.converter import Converter, rule
from nnefkit.conversion.storage import inlined_files
from nnefkit.conversion.tract import with_inputs_in_order
from nnefkit.nnef.deserializer.model import elaborate
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.graph import Graph, has_state
from nnefkit.nnef.operation import Operation, Stateful
from nnefkit.nnef.rewriting.symbols import bind
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor
from nnefkit.registry.graph_quant import without_entries
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.tract_core.retyping import with_types_kept
from nnefkit.registry.tract_core.submodel import Submodel
from nnefkit.state import buffers, caches, recurrent
from nnefkit.state.exposer import Exposer, FirstRun, exposing


@exposing(Stateful)
def _unknown(g: Exposer, op: Operation, *operands: Any) -> None:
    if op.carries_state():
        raise g.refusal("it has no expansion into other operations")


_RULES = [*recurrent.RULES, *buffers.RULES, *caches.RULES, _unknown]


def with_state_exposed(text: TextModel, graph: Graph) -> TextModel:
    """The state follows the inputs, and its next value the outputs, in one order."""
    if not has_state(graph):
        return text
    exposed, _ = with_inputs_in_order(Exposer(_unpacked(graph), _RULES).run())
    written = write(text, graph, with_types_kept(exposed))
    written = written.changed(dict.fromkeys(inlined_files(written, graph, exposed)))
    elaborate(written).valid_graph()  # a text that does not load must never be saved
    return written


def first_run(graph: Graph) -> Graph:
    """What the graph computes from fresh state. Only loops and random numbers stay stateful."""
    if not any(isinstance(n.op, Stateful) or n.op.assigns for n in graph.all_nodes()):
        return graph
    graph = _unpacked(graph)
    stateful = [node.op for node in graph.nodes if isinstance(node.op, Stateful)]
    empty = {name: value for op in stateful for name, value in op.carried_symbols(None).items()}
    return FirstRun(bind(graph, empty) if empty else graph, _RULES).run()


class _Unpacker(Converter):
    target = TRACT


@rule("inline", Submodel)
def _inline(g: Converter, op: Submodel, inputs: list[Tensor]) -> list[Tensor] | None:
    is_plain = not any(isinstance(n.op, Stateful) or n.op.assigns for n in op.body.nodes)
    return None if is_plain else inlined(g, op.body, inputs, op.label)


@rule("expand", Operation)
def _expand(g: Converter, op: Operation, *operands: Any) -> Any:
    """A user's operation may say what it carries by its expansion."""
    has_rule = any(known.matches(op) for known in _RULES[:-1])
    is_opaque = not op.is_pure and not has_rule and not isinstance(op, Quantized)
    return op.expand(g, *operands) if is_opaque and op.implements("expand") else None


def _unpacked(graph: Graph) -> Graph:
    """The graph with no state behind an entry of `graph.quant`, in a submodel or in a compound."""
    if any(isinstance(n.op, Quantized) and n.op.carries_state() for n in graph.own_nodes()):
        graph = without_entries(graph)
    return _Unpacker(graph, [_inline, _expand], repeat=True).run()
