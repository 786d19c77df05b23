"""The part of `nnefkit info` that says what a model needs on a device."""

from typing import Any

import click
from attrs import asdict, frozen

from nnefkit.arrays.random import DEFAULT_EXTENT
from nnefkit.cli.display import print_table
from nnefkit.costs import (
    LayerCosts,
    costs,
    costs_by_layer,
    peak_bytes,
    spell_count,
    state_bytes,
    weight_bytes,
)
from nnefkit.grammar.errors import printable
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.graph import Graph


@frozen
class Budget:
    """`graph` is what one run computes: with a `pulse`, so many frames.

    A model that is already pulsed has a `delay`, but no longer tells its `receptive_field`.
    """

    graph: Graph
    weight_bytes: int
    pulse: int | None = None
    delay: dict[str, int] | None = None
    receptive_field: dict[str, int | None] | None = None

    @staticmethod
    def of(graph: Graph, properties: dict[str, Any], symbol: str, pulse: int | None) -> "Budget":
        if pulse is None:
            return Budget(graph, weight_bytes(graph))
        if "pulse.delay" in properties:
            return Budget(graph, weight_bytes(graph), pulse, _written_delays(graph, properties))
        from nnefkit.streaming.latency import latency  # slow to import

        found = latency(graph, symbol, pulse)
        return Budget(found.graph, weight_bytes(graph), pulse, found.delay, found.receptive_field)

    def as_json(self) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "weight_bytes": self.weight_bytes,
            "peak_bytes": json_dim(peak_bytes(self.graph)),
            "state_bytes": json_dim(state_bytes(self.graph)),
        }
        if self.pulse:
            summary |= {"delay": self.delay, "multiply_adds": json_dim(self._multiply_adds)}
        if self.receptive_field is not None:
            summary["receptive_field"] = self.receptive_field
        return summary

    def print(self) -> None:
        rows = {
            "bytes of weights": self.weight_bytes,
            "bytes alive at the peak": peak_bytes(self.graph),
            "bytes of state": state_bytes(self.graph),
        } | ({"multiply-adds": self._multiply_adds} if self.pulse else {})
        heading = "one pulse" if self.pulse else "one run"
        print_table(["budget", heading], ((name, spell_count(n)) for name, n in rows.items()))
        if self.delay is not None:
            print()
            headings = ["output", "delay, in its frames", "receptive field, in input frames"]
            print_table(headings, ((n, f"{d:,}", self._field(n)) for n, d in self.delay.items()))

    @property
    def _multiply_adds(self) -> Dim:
        return costs(self.graph).multiply_adds

    def _field(self, output: str) -> str:
        if self.receptive_field is None:
            return "unknown once pulsed"
        frames = self.receptive_field[output]
        return "no bound" if frames is None else f"{frames:,}"


def _written_delays(graph: Graph, properties: dict[str, Any]) -> dict[str, int]:
    delays = properties["pulse.delay"]
    delays = delays if isinstance(delays, list) else [delays]
    if not all(isinstance(delay, int) for delay in delays):
        raise click.UsageError("the model's property pulse.delay holds no whole numbers")
    return {tensor.name: delay for tensor, delay in zip(graph.outputs, delays, strict=False)}


def json_dim(dim: Dim) -> int | str:
    return dim if isinstance(dim, int) else str(dim)


def layers_as_json(graph: Graph) -> list[dict[str, Any]]:
    layers = costs_by_layer(graph)
    return [
        {"name": name, **{key: json_dim(count) for key, count in _counts(row).items()}}
        | {"shares": shares}
        for (name, row), shares in zip(layers.items(), _shares(layers), strict=True)
    ]


def print_layers(graph: Graph) -> None:
    layers, rows = costs_by_layer(graph), []
    for (name, row), shares in zip(layers.items(), _shares(layers), strict=True):
        pairs = ((spell_count(n), f"{shares[key]:.1%}") for key, n in _counts(row).items())
        rows.append([name, *(cell for pair in pairs for cell in pair)])
    print_table(["layer", "parameters", "share", "bytes", "share", "multiply-adds", "share"], rows)
    if symbols := sorted(dims.symbols_in(row.multiply_adds for row in layers.values())):
        note = (
            f"The shares take {', '.join(symbols)} as {DEFAULT_EXTENT}; --set gives other values."
        )
        print(printable(note))


def _counts(row: LayerCosts) -> dict[str, Dim]:
    return asdict(row, recurse=False)


def _shares(layers: dict[str, LayerCosts]) -> list[dict[str, float]]:
    rows = [{key: _number(n) for key, n in _counts(row).items()} for row in layers.values()]
    totals = {key: sum(row[key] for row in rows) or 1 for key in _counts(LayerCosts())}
    return [{key: count / totals[key] for key, count in row.items()} for row in rows]


def _number(count: Dim) -> int:
    """A count that only the data decides has no share."""
    bound = dims.substitute(count, dict.fromkeys(dims.symbols_in([count]), DEFAULT_EXTENT))
    return max(bound, 0) if isinstance(bound, int) else 0
