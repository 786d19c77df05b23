"""The rewrites that `Model.rewrite` and `convert --rewrite` offer, by name."""

from collections.abc import Callable, Sequence

from nnefkit import conversion
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef.dialect import TRACT
from nnefkit.nnef.dumper.write_back import write
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Nested
from nnefkit.nnef.rewriting import Outcome, Rewritten, Rule, rewrite
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.nnefkit_rnn.cell import Cell
from nnefkit.registry.tract_core.scan import Scan
from nnefkit.rewrites import expand_rnn, fuse_lstm, lower

_IN_SUBMODEL = "it is in a submodel, whose files have to be rewritten on their own"


def _expand_rnn(graph: Graph) -> Rewritten:
    apart = _in_submodels(graph)
    reasons = {
        node: _IN_SUBMODEL if node in apart else None
        for node in graph.all_nodes()
        if any(rule.matches(node.op) for rule in expand_rnn.RULES)
    }
    needs_scan = any(not isinstance(node.op, Cell) for node in reasons if node not in apart)
    if needs_scan and not graph.dialect.has_tract_extensions:
        graph = conversion.convert_graph(graph, TRACT)
    outcomes = [
        Outcome.at(node, expand_rnn.NAME, reason, verb="expanded")
        for node, reason in reasons.items()
    ]
    return Rewritten(rewrite(graph, expand_rnn.RULES).graph, outcomes)


def _fuse_lstm(graph: Graph) -> Rewritten:
    done = fuse_lstm.fuse_lstms(graph)
    done.outcomes += [
        Outcome.at(node, fuse_lstm.NAME, _IN_SUBMODEL, verb="fused")
        for node in _in_submodels(graph)
        if isinstance(node.op, Scan)
    ]
    return done


def _in_submodels(graph: Graph) -> dict[Node, None]:
    ops = [node.op for node in graph.all_nodes()]
    bodies = [op.body for op in ops if isinstance(op, Nested) and not op.body_is_fragment]
    return dict.fromkeys(node for body in bodies for node in body.all_nodes())


_REWRITES: dict[str, Callable[[Graph], Rewritten]] = {
    lower.NAME: lower.lower,
    expand_rnn.NAME: _expand_rnn,
    fuse_lstm.NAME: _fuse_lstm,
}
NAMES = tuple(_REWRITES)


def apply_rewrite(
    rules: str | Sequence[Rule], text: TextModel, graph: Graph, repeat: bool = False
) -> tuple[TextModel, list[Outcome]]:
    """The new text, and what happened at each place. With nothing to do, no byte changes."""
    if isinstance(rules, str) and rules not in _REWRITES:
        message = f"there is no rewrite '{rules}'; the rewrites are {', '.join(NAMES)}"
        raise misspelt(message, "usage", rules, NAMES)
    done = (
        _REWRITES[rules](graph) if isinstance(rules, str) else rewrite(graph, rules, repeat=repeat)
    )
    if not done.changed:
        return text, done.outcomes
    writer = write if done.graph.dialect == graph.dialect else conversion.write_for_target
    return writer(text, graph, done.graph), done.outcomes
