"""The rewrite "fuse-lstm": each scan that is an LSTM becomes a `block_lstm`."""

from typing import cast

import numpy as np
from attrs import evolve, frozen

from nnefkit.nnef import dims
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.rewriting import Declined, Rewriter, Rewritten, Rule, rewrite
from nnefkit.nnef.values import Tensor
from nnefkit.registry import emit
from nnefkit.registry.nnefkit_rnn.formulas import Wire, joined, part
from nnefkit.registry.nnefkit_rnn.lstm import RESULTS
from nnefkit.registry.nnefkit_rnn.sequences import BlockLstm
from nnefkit.registry.standard.slicing import Slice
from nnefkit.registry.tract_core.scan import Output, Scan, Scanned, State
from nnefkit.rewrites.fuse_lstm.gates import Feed, Gate, Vector
from nnefkit.rewrites.fuse_lstm.hoisting import hoisted
from nnefkit.rewrites.fuse_lstm.layouts import TIME, Layout, from_rows, to_rows
from nnefkit.rewrites.fuse_lstm.packing import Packer
from nnefkit.rewrites.fuse_lstm.recognition import recognize

NAME = "fuse-lstm"
FORGETS = "its state is no longer carried between calls"


def fuse_lstms(graph: Graph) -> Rewritten:
    """There is an outcome for each scan, those inside others included."""
    loops = [node.op for node in graph.all_nodes() if isinstance(node.op, Scan)]
    repeated = {inner for loop in loops for inner in loop.body.all_nodes()}
    carried: list[bool] = []

    def replace(g: Rewriter, node: Node) -> list[Tensor]:
        carries = not cast(Scan, node.op).reset_every_turn
        fusion = _Fusion(g, node)
        if carries and node in repeated:
            raise Declined("it carries its state between the steps of the loop around it")
        outputs = fusion.outputs()
        carried.append(carries)
        return outputs

    done = rewrite(graph, [Rule(NAME, (Scan,), replace)])
    remarks = (FORGETS if carries else None for carries in carried)
    outcomes = [
        evolve(outcome, verb="fused", remark=None if outcome.reason else next(remarks))
        for outcome in done.outcomes
    ]
    return Rewritten(done.graph, outcomes)


@frozen
class _Sequence:
    """A tensor of the old graph that feeds the gates."""

    tensor: Tensor
    layout: Layout
    backwards: bool


class _Fusion:
    def __init__(self, g: Rewriter, node: Node) -> None:
        self.g, self.node, self.scan = g, node, cast(Scan, node.op)
        if any(dims.UNKNOWN in tensor.fact.shape for tensor in node.inputs):
            raise Declined("the shape of one of its inputs is known only as the model runs")
        self.lstm = recognize(self.scan)
        self.trace = self.lstm.trace
        self.operands = dict(zip(self.scan.body.inputs, node.inputs, strict=True))
        self.time = self.scan.step_count([tensor.fact for tensor in node.inputs])
        self.batch = dims.volume(self.trace.rows.values())
        if 0 in (self.time, self.batch):
            raise Declined("its input is empty")
        self.rows = {**({} if self.time == 1 else {TIME: self.time}), **self.trace.rows}
        self.cell = self.trace[self.lstm.cs_prev].items.size
        outside = {inner: g.copies[outer] for inner, outer in self.operands.items()}
        self.packer = Packer(g, outside, self.lstm.cs_prev.fact)
        self.packer.makers |= self.trace.makers

    def outputs(self) -> list[Tensor]:
        g, lstm, packer = self.g, self.lstm, self.packer
        x, w, biases = self._input_and_weights()
        forget_bias = _take_number(biases["f"])
        b = emit.concat(self.g, [packer.vector(terms, self.cell) for terms in biases.values()], 0)
        use_peephole = any(gate.peepholes for gate in lstm.gates.values())
        if use_peephole:
            peepholes = [self._peephole(gate) for gate in "ifo"]
        else:
            peepholes = [packer.stored(packer.vector([], self.cell), "no_peephole")] * 3
        initial = {"cs": self._initial(lstm.cs_prev), "h": self._initial(lstm.h_prev)}
        w, b = packer.stored(w, "w"), packer.stored(b, "b")
        op = BlockLstm(forget_bias=forget_bias, cell_clip=lstm.cell_clip, use_peephole=use_peephole)
        results = g.apply_all(op, self.time, x, *initial.values(), w, *peepholes, b)
        for name, result in zip(RESULTS, results, strict=True):
            result.name = f"{g.stem}_{name}"
        return [
            self._output(output, old, results[RESULTS.index(name)], initial.get(name))
            for output, old, name in zip(
                self.scan.outputs, self.node.outputs, lstm.outputs, strict=True
            )
        ]

    def _input_and_weights(self) -> tuple[Tensor, Tensor, dict[str, list[Vector]]]:
        """`x` joins every sequence that a gate reads. Last come each gate's biases."""
        packer, gates = self.packer, self.lstm.gates
        biases = {name: list(gate.biases) for name, gate in gates.items()}
        inputs: dict[_Sequence, dict[str, list[Feed]]] = {}
        recurrent: dict[str, list[Feed]] = {name: [] for name in gates}
        for name, gate in gates.items():
            for feed in gate.feeds:
                if feed.tensor is self.lstm.h_prev:
                    recurrent[name].append(feed)
                    continue
                found, sequences = self._from_outside(feed)
                biases[name] += found.biases
                for sequence, outer in zip(sequences, found.feeds, strict=True):
                    inputs.setdefault(sequence, {key: [] for key in gates})[name].append(outer)
        parts, blocks = [], []
        for sequence, feeds in inputs.items():
            read = np.unique(np.concatenate([f.features for fs in feeds.values() for f in fs]))
            whole = self.g.copies[sequence.tensor]
            whole = to_rows(self.g, whole, sequence.layout, (self.time, self.batch))
            parts.append(self._flipped(packer.take(whole, read, 2), sequence.backwards))
            blocks.append([packer.block(fs, read, self.cell) for fs in feeds.values()])
        cells = np.arange(self.cell)
        blocks.append([packer.block(feeds, cells, self.cell) for feeds in recurrent.values()])
        w = emit.concat(self.g, [emit.concat(self.g, row, 1) for row in blocks], 0)
        return emit.concat(self.g, parts, 2), w, biases

    def _from_outside(self, feed: Feed) -> tuple[Gate, list[_Sequence]]:
        """A feed from a scanned parameter, as feeds from tensors around the loop."""
        port = cast(Scanned, self.scan.ports[self.scan.body.inputs.index(feed.tensor)])
        layout, backwards = list(self.trace[feed.tensor].layout), port.step < 0
        if TIME in self.rows:
            layout[port.axis] = (TIME,)
        outer = evolve(feed, tensor=self.operands[feed.tensor])
        if (length := outer.tensor.fact.shape[port.axis]) != self.time:
            raise Declined(f"its inputs take {self.time} and {length} steps, which may differ")
        found = None if feed.matrix else hoisted(self.g.source, outer, tuple(layout), self.rows)
        if found is None:
            return Gate([outer]), [_Sequence(outer.tensor, tuple(layout), backwards)]
        gate, trace = found
        self.packer.makers |= trace.makers
        return gate, [_Sequence(f.tensor, trace[f.tensor].layout, backwards) for f in gate.feeds]

    def _peephole(self, gate: str) -> Tensor:
        weights = self.packer.vector(self.lstm.gates[gate].peepholes, self.cell)
        return self.packer.stored(weights, f"wc{gate}")

    def _initial(self, state: Tensor) -> Tensor:
        tensor = self.g.copies[self.operands[state]]
        return to_rows(self.g, tensor, self.trace[state].layout, (self.batch,))

    def _output(self, output: Output, old: Tensor, every: Tensor, initial: Tensor | None) -> Tensor:
        """One of the scan's outputs, from the result of `block_lstm` that holds its items."""
        result = self.scan.body.outputs[output.result]
        shape, layout = result.fact.shape, self.trace[result].layout
        if output.last:
            last = self._last(every, initial if State(output.result) in self.scan.ports else None)
            return emit.reshape_fewest_axes(
                self.g, from_rows(self.g, last, self.trace.rows, shape, layout), shape
            )
        if TIME in self.rows:
            shape = (*shape[: output.axis], self.time, *shape[output.axis :])
            layout = (*layout[: output.axis], (TIME,), *layout[output.axis :])
        every = self._flipped(every, output.step < 0)
        return emit.reshape_fewest_axes(
            self.g, from_rows(self.g, every, self.rows, shape, layout), old.fact.shape
        )

    def _last(self, every: Tensor, initial: Tensor | None) -> Tensor:
        """The last step. With none, a scan gives the initial state, or else zeros."""
        steps = Wire(self.g, every)
        if not dims.at_least(self.time, 1):
            one = every.fact.with_extent(0, 1)
            first = (
                emit.reshape_fewest_axes(self.g, initial, one.shape)
                if initial
                else emit.zeros(self.g, one)
            )
            steps = joined(Wire(self.g, first), steps, axis=0)
        count = steps.shape[0]
        return steps.tensor if count == 1 else part(steps, count - 1, count, axis=0).tensor

    def _flipped(self, sequence: Tensor, backwards: bool) -> Tensor:
        if not backwards or self.time == 1:
            return sequence
        # tract takes the range upward and then walks it back.
        begin, end = (0, self.time) if self.g.dialect.slices_upward else (-1, -self.time - 1)
        flip = Slice(axes=(0,), begin=(begin,), end=(end,), stride=(-1,), dialect=self.g.dialect)
        return self.g.apply(flip, sequence)


def _take_number(biases: list[Vector]) -> float:
    """Remove a bias that is one number written out, to serve as `forget_bias`."""
    for bias in biases:
        value = None if bias.negated or bias.tensor.fact.rank else bias.tensor.fact.value
        if value is not None and value.dtype == np.float32 and np.isfinite(value):
            biases.remove(bias)
            return float(str(value))
    return 0.0
