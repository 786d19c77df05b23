"""Builds a loop over the first axis: a scan, or its steps written out where there is no scan."""

from collections.abc import Callable, Mapping, Sequence

from attrs import frozen

from nnefkit.grammar.limits import current_limits, past_limit
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.rewriting import Declined
from nnefkit.registry.nnefkit_rnn.algebra import Wire, joined, part
from nnefkit.registry.standard.sources import Copy
from nnefkit.registry.tract_core.scan import Full, Output, Port, Scan, Scanned, State, body_fact

Wires = Mapping[str, Wire]


@frozen
class Loop:
    """`step` gets the sequences' frames, the states and the fixed tensors, all by name.

    Its results are named too. `carried` gives the result that each state takes, in the order of
    `states` and of the results, since tract pairs them by position.
    """

    name: str
    step: Callable[[Wires], Wires]
    sequences: Wires
    states: Wires
    fixed: Wires
    carried: Sequence[str]
    backwards: bool = False

    def build(self, g: Builder, every: Sequence[str], last: Sequence[str] = ()) -> list[Wire]:
        """The results named in `every`, joined over time, then the last of those in `last`."""
        return (self._scan if g.dialect == "tract" else self._unrolled)(g, every, last)

    def _scan(self, g: Builder, every: Sequence[str], last: Sequence[str]) -> list[Wire]:
        stride = -1 if self.backwards else 1
        names = list(dict.fromkeys([*self.carried, *every, *last]))
        ports: list[Port] = [Scanned(0, stride)] * len(self.sequences)
        ports += [*map(State, range(len(self.states))), *[Full()] * len(self.fixed)]
        operands = {**self.sequences, **self.states, **self.fixed}
        body = Builder(g.library)
        body.origin = g.origin
        parameters = {
            name: Wire(body, body.parameter(name, body_fact(wire.tensor.fact, port)))
            for (name, wire), port in zip(operands.items(), ports, strict=True)
        }
        computed, results = self.step(parameters), []
        for name in names:
            result = computed[name].tensor
            result = body.apply(Copy(), result) if result.given else result
            result.name, result.given = name, True
            results.append(result)
        outputs = [Output(names.index(name), step=stride) for name in every]
        outputs += [Output(names.index(name), last=True) for name in last]
        scan = Scan(
            body=body.finish(self.name, [wire.tensor for wire in parameters.values()], results),
            ports=tuple(ports),
            outputs=tuple(outputs),
            reset_every_turn=True,
        )
        return [Wire(g, t) for t in g.apply_all(scan, [w.tensor for w in operands.values()])]

    def _unrolled(self, g: Builder, every: Sequence[str], last: Sequence[str]) -> list[Wire]:
        count = next(iter(self.sequences.values())).shape[0]
        if not isinstance(count, int) or not count:
            raise Declined(f"standard operations have no loop, so {count} steps cannot be written")
        states, first_node, history = self.states, len(g.nodes), list[Wires]()
        order = -1 if self.backwards else 1
        for t in range(count)[::order]:
            frames = {name: part(x, t, t + 1, axis=0) for name, x in self.sequences.items()}
            history.append(self.step({**frames, **states, **self.fixed}))
            states = dict(zip(states, (history[-1][name] for name in self.carried), strict=True))
            if (len(g.nodes) - first_node) // len(history) * count > current_limits().expansion:
                raise past_limit("expansion", f"{count:,} steps are too many to write out")
        wholes = [joined(*(row[name] for row in history[::order]), axis=0) for name in every]
        return [*wholes, *(history[-1][name] for name in last)]
