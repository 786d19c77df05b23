"""Scans that tract's loader or optimizer gets wrong."""

from functools import partial

from attrs import evolve

from nnefkit.conversion.converter import Converter, rule
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.facts import FLOAT32
from nnefkit.nnef.graph import Graph, needed_nodes
from nnefkit.nnef.rewriting.copier import Copier
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import GT, Select
from nnefkit.registry.standard.reductions import SumReduce
from nnefkit.registry.tract_core.scan import Scan, Scanned, State


@rule("scan", Scan)
def unsupported(g: Converter, op: Scan, inputs: list[Tensor]) -> None:
    if any(output.step < -1 and not output.last for output in op.outputs):
        raise g.refusal("tract misplaces an output that is joined backward in chunks")
    if len({(output.result, output.last) for output in op.outputs}) < len(op.outputs):
        raise g.refusal("tract gives each result only once as 'full' and once as 'last'")
    if any(isinstance(node.op, Scan) for node in op.body.nodes):
        raise g.refusal("tract miscomputes a scan inside a scan")
    for tensor, port in zip(inputs, op.ports, strict=True):
        new = op.body.outputs[port.result] if isinstance(port, State) else tensor
        if new.fact.quantization != tensor.fact.quantization:
            raise g.refusal("tract needs a state to be quantized both before and after a step")


@rule("scanned-constant", Scan, purpose="tract takes each step of a scanned constant for the whole")
def scanned_constant(g: Converter, op: Scan, inputs: list[Tensor]) -> tuple[Tensor, ...] | None:
    pairs = list(zip(inputs, op.ports, strict=True))
    constants = {t for t, port in pairs if isinstance(port, Scanned) and t.fact.constant}
    if not constants:
        return None
    given = [node.output for node in g.nodes if node.op.is_input]
    numbers = [tensor for tensor in given if tensor.fact.dtype.kind != "U"]
    if not numbers:
        raise g.refusal("tract cannot scan a constant before the model's first input")
    smallest = min(numbers, key=lambda tensor: dims.known_volume(tensor.fact.shape) or 2**62)
    tied = partial(_tied, g, _flag(g, smallest))
    return g.apply_all(op, [tied(t) if t in constants else t for t in inputs])


@rule("unread-scan", Scan, purpose="tract drops a scanned input that no result needs, then fails")
def unread_input(g: Converter, op: Scan, inputs: list[Tensor]) -> tuple[Tensor, ...] | None:
    body, source = op.body, g.source
    is_read = [
        not isinstance(g.visited.op, Scan) or tensor in source.outputs or source.consumers[tensor]
        for tensor in (g.visited if isinstance(g.visited.op, Scan) else g.node).outputs
    ]
    live = {output.result for output, read in zip(op.outputs, is_read, strict=True) if read}
    live |= {port.result for port in op.ports if isinstance(port, State)}
    results = [body.outputs[index] for index in live]
    read = {*results, *(t for node in needed_nodes(body.nodes, results) for t in node.inputs)}
    scanned = [i for i, port in enumerate(op.ports) if isinstance(port, Scanned)]
    if not live or any(body.inputs[index] in read for index in scanned):
        return None
    return g.apply_all(op.with_body(_reading(body, scanned[0])), inputs)


def _reading(body: Graph, index: int) -> Graph:
    """The same body, with results that depend on one of its inputs."""
    copier = Copier(body)
    for node in body.nodes:
        copier.copy(node)
    flag = _flag(copier, copier.copies[body.inputs[index]])
    for result in dict.fromkeys(body.outputs):
        old = copier.copies[result]
        new = copier.copies[result] = _tied(copier, flag, old)
        new.name, new.given, old.given = old.name, True, False
    return evolve(copier.result(), name=body.name)


def _flag(g: Builder, tensor: Tensor) -> Tensor:
    """A single logical that tract cannot know before it has the tensor."""
    axes = tuple(range(tensor.fact.rank))
    total = emit.cast(g, tensor, FLOAT32)
    total = emit.squeeze(g, g.apply(SumReduce(axes=axes), total), *axes) if axes else total
    return g.apply(GT, total, 0.0)


def _tied(g: Builder, flag: Tensor, tensor: Tensor) -> Tensor:
    """Exactly the tensor, whatever the flag is."""
    return g.apply(Select(), flag, tensor, tensor)


RULES = [unsupported, scanned_constant, unread_input]
