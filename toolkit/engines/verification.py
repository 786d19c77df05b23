"""Runs a converted model in its target's own runtime, and compares it with the source."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from attrs import define, evolve, field

from nnefkit.arrays.compare import Verdict, stacked
from nnefkit.engines.cutting import without_nodes
from nnefkit.engines.engine import Engine
from nnefkit.engines.runner import Loaded, with_outputs, with_symbols
from nnefkit.engines.samples import STEADY_RUNS, Arrays, Pulses, made_up
from nnefkit.engines.tolerance import Tolerance
from nnefkit.grammar.errors import Diagnostic, Error, Note
from nnefkit.grammar.limits import deep_recursion
from nnefkit.interpreter.inputs import checked_inputs, read_symbols
from nnefkit.interpreter.reference import State
from nnefkit.interpreter.runner import Runner
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, Node, needed_nodes
from nnefkit.nnef.text_model import TextModel
from nnefkit.nnef.values import Tensor
from nnefkit.registry.tract_onnx.randomness import Multinomial, Random

CODE = "verification"


@define
class Verification:
    """What was seen to agree."""

    verdicts: list[tuple[str, Verdict]] = field(factory=list)
    """For each sample of inputs, each output's name and how near it came."""
    unchecked: list[Diagnostic] = field(factory=list)
    """A warning for each statement that the runtime could not run."""


@deep_recursion
def verify(
    source: Graph,
    text: TextModel,
    graph: Graph,
    engine: Engine,
    samples: Iterable[Mapping[str, Any]] = (),
    *,
    pulse: tuple[str, int] | None = None,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verification:
    """Raises unless the engine computes, from `text` and its `graph`, what numpy does of `source`.

    Without `samples`, the inputs are random. If the model is the pulsed form of `source`, `pulse`
    holds the time axis's symbol and the frames of one run.
    """
    verifier = _Verifier(source, engine, Tolerance.of(graph, rtol, atol))
    given = [_typed(source, sample) for sample in samples]
    pulses = Pulses.of(text, graph) if engine.keeps_state else None
    if pulse and pulses:
        symbol, frames = pulse
        length = frames * (2 * pulses.runs_for() + STEADY_RUNS)
        for inputs in given or [_random(source, seed, {symbol: length})]:
            verifier.check_pulsed(text, graph, pulses, symbol, inputs)
    elif pulses or engine.keeps_state and any(node.op.assigns for node in graph.nodes):
        delay = pulses.runs_for() if pulses else 0
        runs = range(max(delay + STEADY_RUNS, len(given)))
        calls = [given[i % len(given)] if given else _random(source, seed + i) for i in runs]
        verifier.check(source, text, graph, calls, delay)
    else:
        for inputs in given or [_random(source, seed)]:
            verifier.check(source, text, graph, [inputs])
        updates = [node for node in graph.nodes if node.op.assigns][:1]
        verifier.note_unchecked(
            dict.fromkeys(
                updates, "the runtime keeps no updated variable, so only a first run was compared"
            )
        )
    return verifier.found


class _Verifier:
    """`calls` are the inputs of runs that carry state on. The first `delay` are not compared."""

    def __init__(self, source: Graph, engine: Engine, tolerance: Tolerance) -> None:
        self.source, self.engine, self.tolerance = source, engine, tolerance
        self.found = Verification()
        self._loaded: Loaded | None = None

    def check(
        self, reference: Graph, text: TextModel, graph: Graph, calls: list[Arrays], delay: int = 0
    ) -> None:
        expected = _stacked(_in_numpy(reference, reference.outputs, calls)[delay:])
        missing = {node: why for node in graph.nodes if (why := self.engine.lacks(node))}
        if drawing := [node for node in graph.nodes if _draws(node)]:
            missing |= dict.fromkeys(drawing, "each runtime draws random numbers of its own")
            random = _descendants(graph, drawing)
            expected = {n: a for n, a in expected.items() if graph.tensors[n] not in random}
        if missing:
            # nnefkit stands in for the runtime at those nodes, so its own numbers must be right.
            self.engine.parse(text)
            needed = needed_nodes(graph.nodes, graph.outputs)
            own = _stacked(_in_numpy(graph, graph.outputs, calls)[delay:])
            self._require_same(own, expected, "nnefkit", lambda name: None)
            self.note_unchecked({node: missing[node] for node in needed if node in missing})
            if not (rest := without_nodes(text, graph, missing)):
                return
            ends = [graph.tensors[t.name] for t in (*rest[1].inputs, *rest[1].outputs)]
            values, (text, graph) = _in_numpy(graph, ends, calls), rest
            calls = [{t.name: run[t.name] for t in graph.inputs} for run in values]
            known = _stacked(values[delay:]) | expected
            expected = {tensor.name: known[tensor.name] for tensor in graph.outputs}
        actual = _stacked(self._in_engine(text, graph, calls)[delay:])
        self.found.verdicts += self._require_same(
            actual,
            expected,
            self.engine.name,
            lambda name: self._first_difference(name, reference, text, graph, calls, delay),
        )

    def check_pulsed(
        self, text: TextModel, graph: Graph, pulses: Pulses, symbol: str, inputs: Arrays
    ) -> None:
        (expected,) = _in_numpy(self.source, self.source.outputs, [inputs])
        lengths, delay = pulses.lengths(expected, inputs), pulses.runs_for()
        calls = pulses.split(inputs, max(pulses.runs_for(lengths), 1))
        within = calls[: pulses.whole_runs(inputs)]
        if symbol in graph.symbols():
            # The padding at the end waits for a length, which tract's Python package cannot give
            # it. So the files as they are run up to the end, and a copy that knows it runs past.
            if len(within) > delay:
                verdicts = list(self.found.verdicts)
                self.check(graph, text, graph, within, delay)
                self.found.verdicts = verdicts
            shapes = [inputs[tensor.name].shape for tensor in self.source.inputs]
            length = read_symbols(self.source.inputs, shapes)[symbol]
            text, graph = with_symbols(text, graph, {symbol: length})
        self.found.verdicts += self._require_same(
            pulses.joined(self._in_engine(text, graph, calls), lengths),
            expected,
            self.engine.name,
            lambda name: self._first_difference(name, graph, text, graph, within, delay),
        )

    def _in_engine(self, text: TextModel, graph: Graph, calls: Sequence[Arrays]) -> list[Arrays]:
        if not self._loaded or self._loaded.graph is not graph:
            self._loaded = Loaded(self.engine, text, graph)
        return [self._loaded.run(call, fresh=not index) for index, call in enumerate(calls)]

    def _require_same(
        self,
        actual: Arrays,
        expected: Arrays,
        runtime: str,
        first_difference: Callable[[str], tuple[str, Verdict] | None],
    ) -> list[tuple[str, Verdict]]:
        verdicts = [(n, self.tolerance.compare(actual[n], want)) for n, want in expected.items()]
        for output, verdict in verdicts:
            if not verdict.agrees:
                found = first_difference(output)
                name, first = found or (output, verdict)
                message = f"'{name}' is the first tensor that differs in {runtime}: {first.detail}"
                notes = [Note(f"so does '{output}': {verdict.detail}")] if name != output else []
                if not found:
                    notes.append(Note("the cause may lie earlier, but no inner tensor shows it"))
                error, tensor = Error(message, CODE, notes=notes), self.source.tensors.get(name)
                raise self.source.producers[tensor].origin.locate(error) if tensor else error
            if _has_nan(expected[output]) and np.isnan(expected[output]).all():
                self._warn(output, "it is all NaN on these inputs")
        return verdicts

    def _first_difference(
        self,
        output: str,
        reference: Graph,
        text: TextModel,
        graph: Graph,
        calls: list[Arrays],
        delay: int,
    ) -> tuple[str, Verdict] | None:
        """Runs both again, with every tensor that leads to an output and that both name."""
        tensors = [
            tensor
            for node in needed_nodes(graph.nodes, [graph.tensors[output]])
            for tensor in node.outputs
            if tensor.given and not node.op.is_input and tensor.fact.dtype.kind != "U"
            if tensor.name in reference.tensors and tensor.name in text.index.graph_assignments
            if reference.tensors[tensor.name].given and not tensor.fact.constant
        ]
        if not tensors or len(calls) <= delay:
            return None
        own = [{t.name: call[t.name] for t in reference.inputs} for call in calls]
        # More outputs change what a runtime fuses, so it may now refuse the model, or be right.
        with suppress(Error):
            wanted = _in_numpy(reference, [reference.tensors[t.name] for t in tensors], own)
            given = self._in_engine(*with_outputs(text, graph, tensors), calls)
            expected, actual = _stacked(wanted[delay:]), _stacked(given[delay:])
            for name, want in expected.items():
                if not (verdict := self.tolerance.compare(actual[name], want)).agrees:
                    return name, verdict
        return None

    def note_unchecked(self, missing: Mapping[Node, str]) -> None:
        for node, reason in missing.items():
            name = next((t.name for t in node.outputs if t.given), node.output.name)
            self._warn(name, reason)

    def _warn(self, name: str, reason: str) -> None:
        tensor = self.source.tensors.get(name)
        span = self.source.producers[tensor].origin.span if tensor else None
        message = f"'{name}' could not be checked: {reason}"
        warning = Diagnostic("unchecked", message, span, severity="warning")
        if warning not in self.found.unchecked:
            self.found.unchecked.append(warning)


def _random(source: Graph, seed: int, least: Mapping[str, int] | None = None) -> Arrays:
    """Inputs between 0 and 1 if normal ones give NaN, which would hide every difference."""
    inputs = made_up(source, seed, least)
    floats = {name: array for name, array in inputs.items() if array.dtype.kind == "f"}
    if floats and any(map(_has_nan, _in_numpy(source, source.outputs, [inputs])[0].values())):
        inputs |= {n: np.asarray(0.5 + 0.4 * np.tanh(a), a.dtype) for n, a in floats.items()}
    return inputs


def _has_nan(array: Array) -> bool:
    return array.dtype.kind == "f" and bool(np.isnan(array).any())


def _draws(node: Node) -> bool:
    return any(isinstance(each.op, Random | Multinomial) for each in node.all_nodes())


def _descendants(graph: Graph, nodes: Sequence[Node]) -> set[Tensor]:
    found = {tensor for node in nodes for tensor in node.outputs}
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _typed(graph: Graph, sample: Mapping[str, Any]) -> Arrays:
    names = [tensor.name for tensor in graph.inputs]
    return dict(zip(names, checked_inputs(graph.inputs, sample), strict=True))


def _in_numpy(graph: Graph, outputs: Sequence[Tensor], calls: Sequence[Arrays]) -> list[Arrays]:
    runner = Runner(evolve(graph, outputs=tuple(outputs)))
    state: State = {}
    return [runner.run(call, state) for call in calls]


def _stacked(runs: Sequence[Arrays]) -> Arrays:
    return {name: stacked([run[name] for run in runs]) for name in runs[0]}
