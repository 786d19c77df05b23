"""`nnefkit info`."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import click

from nnefkit.cli.budget import Budget, json_dim, layers_as_json, print_layers
from nnefkit.cli.display import print_table
from nnefkit.cli.options import loading, model_options, pulse_options, set_option
from nnefkit.costs import costs, spell_count
from nnefkit.grammar.errors import printable
from nnefkit.model import Model, load, time_symbol
from nnefkit.nnef.deserializer.model import elaborate
from nnefkit.nnef.facts import Fact
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.operation import Literal, Measure
from nnefkit.nnef.values import Tensor


@click.command("info")
@click.argument("path", metavar="MODEL")
@set_option
@pulse_options
@click.option("--layers", is_flag=True, help="Show parameters, bytes and multiply-adds by layer.")
@click.option(
    "--format", type=click.Choice(["text", "json"]), default="text", help="The form of the output."
)
@model_options
def command(
    path: str,
    symbols: dict[str, int],
    pulse: int | None,
    symbol: str | None,
    layers: bool,
    format: str,
    dialect: str | None,
) -> None:
    """Show a model's inputs, outputs, operations, size and budget.

    Operations are counted with fragments expanded, and those of a loop's body once. With --pulse,
    the budget is that of one pulse. Nothing is run, and no weights are needed.
    """
    model = load(path, dialect, **loading())
    model = model.bind(**symbols) if symbols else model
    graph, properties = _outline(model), model.properties
    budget = Budget.of(graph, properties, symbol or time_symbol(graph), pulse)
    (_print_json if format == "json" else _print_text)(graph, properties, budget, layers)


def _outline(model: Model) -> Graph:
    """An export may keep an epsilon in a tensor file, and no shape or count depends on that."""
    if not any(path.endswith(".dat") for path in model.text.files.blobs):
        guessed = elaborate(model.text, weights="ignored")
        if not any(diagnostic.code == "unchecked" for diagnostic in guessed.diagnostics):
            return guessed.valid_graph()
    return model.graph


def _facts(tensors: Iterable[Tensor]) -> dict[str, Fact]:
    return {tensor.name: tensor.fact for tensor in tensors}


def _operations(graph: Graph) -> dict[str, int]:
    ops = [node.op for node in graph.all_nodes()]
    counts = Counter(op.name for op in ops if not isinstance(op, Literal | Measure))
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))


def _print_text(graph: Graph, properties: dict[str, Any], budget: Budget, layers: bool) -> None:
    size = costs(graph)
    print(printable(f"graph {graph.name}, in the {graph.dialect} dialect"))
    counts = spell_count(size.parameters), spell_count(size.multiply_adds)
    print(printable("{} parameters, {} multiply-adds".format(*counts)))
    for heading, facts in ("input", _facts(graph.inputs)), ("output", _facts(graph.outputs)):
        print()
        print_table([heading, "type"], facts.items(), left=2)
    print()
    budget.print()
    if layers:
        print()
        print_layers(graph)
    print()
    print_table(["operation", "count"], _operations(graph).items())
    if properties:
        print()
        print_table(["property", "value"], properties.items(), left=2)


def _print_json(graph: Graph, properties: dict[str, Any], budget: Budget, layers: bool) -> None:
    size = costs(graph)
    summary = {
        "name": graph.name,
        "dialect": graph.dialect,
        "inputs": {name: _fact(fact) for name, fact in _facts(graph.inputs).items()},
        "outputs": {name: _fact(fact) for name, fact in _facts(graph.outputs).items()},
        "operations": _operations(graph),
        "parameters": size.parameters,
        "multiply_adds": json_dim(size.multiply_adds),
        "properties": properties,
        "budget": budget.as_json(),
    } | ({"layers": layers_as_json(graph)} if layers else {})
    print(json.dumps(summary, indent=2, default=str))


def _fact(fact: Fact) -> dict[str, Any]:
    return {"dtype": fact.dtype.name, "shape": list(map(json_dim, fact.shape))}
