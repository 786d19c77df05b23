"""`nnefkit info`."""

import json
from collections import Counter
from typing import Any

import click

from nnefkit.cli.display import print_table
from nnefkit.cli.options import reading_options, set_option
from nnefkit.grammar.errors import printable
from nnefkit.model import Model, load
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import Dialect, Fact
from nnefkit.nnef.operation import Literal, Measure
from nnefkit.review.costs import costs, spell_count


@click.command("info")
@click.argument("path", metavar="MODEL")
@set_option
@click.option(
    "--format", type=click.Choice(["text", "json"]), default="text", help="The form of the output."
)
@reading_options
def command(path: str, symbols: dict[str, int], format: str, dialect: Dialect | None) -> None:
    """Show a model's inputs, outputs, operations and size.

    Operations are counted with fragments expanded, and those of a loop's body once.
    """
    model = load(path, dialect)
    model = model.bind(**symbols) if symbols else model
    (_print_json if format == "json" else _print_text)(model)


def _operations(model: Model) -> dict[str, int]:
    ops = [node.op for node in model.graph.all_nodes()]
    counts = Counter(op.name for op in ops if not isinstance(op, Literal | Measure))
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))


def _print_text(model: Model) -> None:
    size, properties = costs(model.graph), model.properties
    print(printable(f"graph {model.graph.name}, in the {model.dialect} dialect"))
    counts = spell_count(size.parameters), spell_count(size.multiply_adds)
    print(printable("{} parameters, {} multiply-adds".format(*counts)))
    for heading, facts in ("input", model.inputs), ("output", model.outputs):
        print()
        print_table([heading, "type"], facts.items(), left=2)
    print()
    print_table(["operation", "count"], _operations(model).items())
    if properties:
        print()
        print_table(["property", "value"], properties.items(), left=2)


def _print_json(model: Model) -> None:
    size = costs(model.graph)
    summary = {
        "name": model.graph.name,
        "dialect": model.dialect,
        "inputs": {name: _fact(fact) for name, fact in model.inputs.items()},
        "outputs": {name: _fact(fact) for name, fact in model.outputs.items()},
        "operations": _operations(model),
        "parameters": size.parameters,
        "multiply_adds": _dim(size.multiply_adds),
        "properties": model.properties,
    }
    print(json.dumps(summary, indent=2, default=str))


def _fact(fact: Fact) -> dict[str, Any]:
    return {"dtype": fact.dtype.name, "shape": list(map(_dim, fact.shape))}


def _dim(dim: Dim) -> int | str:
    return dim if isinstance(dim, int) else str(dim)
