"""Attention whose mask limits each query to a block or a band of keys.

A tensor with time on two axes, one for the queries and one for the keys, has no pulses. So its node
is put off, until a sum over the keys leaves one time axis. Then `scores` gathers those nodes,
`masks` proves which keys can count, and `banding` computes the nodes for those keys alone.
"""

from typing import Any

from nnefkit.interpreter.streaming.pulser import Pulser, Rule
from nnefkit.interpreter.streaming.rules.attention.banding import banded
from nnefkit.interpreter.streaming.rules.attention.masks import band_of
from nnefkit.interpreter.streaming.rules.attention.scores import gathered
from nnefkit.interpreter.streaming.rules.framewise import ACROSS_TIME, compound
from nnefkit.interpreter.streaming.timeline import Deferred, Flow, Refusal
from nnefkit.nnef.graph import Node
from nnefkit.registry.standard.activations import Softmax
from nnefkit.registry.tract_core.arrays import DynSlice, Trilu


def rule_at(g: Pulser, node: Node) -> Rule | None:
    """The rule for a node that has to do with such tensors. None leaves it to its operation's."""
    waiting = [t for t in node.inputs if isinstance(g.withheld.get(t), Deferred)]
    counts = [len(g.time.axes_of(tensor.fact)) for tensor in node.outputs]
    if node.op.is_input or not waiting and max(counts, default=0) < 2:
        return None
    if isinstance(node.op, DynSlice | Trilu):  # their own rules spell them out
        return None
    if node.op.implements("expand") and not isinstance(node.op, Softmax):
        return compound
    if max(counts, default=0) > 1:
        return _put_off
    if any(len(g.time.axes_of(tensor.fact)) > 1 for tensor in waiting):
        return _over_keys
    if any(tensor in g.flows for tensor in node.inputs) or 0 in counts:
        raise g.withheld[waiting[0]]
    return _put_off


def _put_off(g: Pulser, node: Node) -> Any:
    fact = node.output.fact
    reason = f"its result, {fact}, has time on several axes, so it keeps growing"
    if len(g.time.axes_of(fact)) < 2:  # a table of relative positions
        reason = str(next(g.withheld[t] for t in node.inputs if t in g.withheld))
    return [Deferred(reason, node) for _ in node.outputs]


def _over_keys(g: Pulser, node: Node) -> Flow:
    if len(node.outputs) > 1 or not g.time.axes_of(node.output.fact):
        raise Refusal(ACROSS_TIME)
    scores = gathered(g, node)
    return banded(g, scores, band_of(g, scores))
