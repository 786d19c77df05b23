"""Which output feeds which input, and whether they fit."""

from collections.abc import Collection, Iterable, Mapping

from attrs import evolve, frozen

from nnefkit.grammar.errors import Error, Note
from nnefkit.grammar.suggestions import misspelt
from nnefkit.nnef import dims
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.graph import Graph
from nnefkit.nnef.values import Tensor


@frozen
class Connection:
    """An output of the first model, and the input of the second that it feeds."""

    output: Tensor
    input: Tensor
    notes: tuple[Note, ...]

    def between(self, first: Graph, second: Graph) -> "Connection":
        """The same in two graphs that were converted."""
        output, input = first.tensors[self.output.name], _inputs(second)[self.input.name]
        return evolve(self, output=output, input=input)

    def __str__(self) -> str:
        return (
            f"the first model's output '{self.output.name}' is {self.output.fact}, "
            f"and the second's input '{self.input.name}' is {self.input.fact}"
        )


def connections(
    first: Graph, second: Graph, connect: Mapping[str, str | Iterable[str]] | None
) -> list[Connection]:
    """Unless told, equal names are connected, or else the only output to the only input."""
    outputs, inputs = {tensor.name: tensor for tensor in first.outputs}, _inputs(second)
    if connect is None:
        connect = {name: name for name in outputs if name in inputs}
        if len(outputs) == len(inputs) == 1:
            connect = dict(zip(outputs, inputs, strict=True))
    if not connect or not isinstance(connect, Mapping):
        message = (
            f"say which outputs ({', '.join(outputs)}) feed which inputs ({', '.join(inputs)})"
        )
        raise Error(f"{message}, as connect={{'an output': 'an input'}}", "usage")
    found: dict[str, Connection] = {}
    for source, targets in connect.items():
        output = _named(source, outputs, "the first model has no output")
        for target in targets if isinstance(targets, list | tuple | set) else [targets]:
            input = _named(target, inputs, "the second model has no input")
            if input.name in found:
                raise Error(f"two outputs are connected to the input '{target}'", "usage")
            ends = (("output", first, output), ("input", second, input))
            notes = [
                Note(f"the {end}", g.producers[t].origin.chain()[-1].span) for end, g, t in ends
            ]
            found[input.name] = Connection(output, input, tuple(notes))
    return list(found.values())


def symbol_values(
    links: list[Connection], renamed: dims.Symbols, theirs: Collection[str], converts_integers: bool
) -> tuple[dict[str, Dim], dict[str, Dim]]:
    """What the symbols of each model become, so that the connected shapes are equal.

    `theirs` are the second model's, of which some are `renamed`. Those give way first.
    """
    values: dict[str, Dim] = {}
    for link in links:
        given, taken = link.output.fact, link.input.fact.bound(renamed)
        converts = converts_integers and given.type_name == taken.type_name == "integer"
        if (given.dtype, given.quantization) != (taken.dtype, taken.quantization) and not converts:
            raise Error(f"{link}: the types differ", "type", notes=link.notes)
        pairs = zip(given.shape, taken.shape, strict=False)
        if given.rank != taken.rank or not all(_unify(*pair, values) for pair in pairs):
            raise Error(f"{link}: the shapes differ", "shape", notes=link.notes)
    of_second = {n: dims.substitute(renamed.get(n, dims.symbol(n)), values) for n in theirs}
    taken_names = dims.symbols_in(renamed.get(name, dims.symbol(name)) for name in theirs)
    return (
        {name: value for name, value in values.items() if name not in taken_names},
        {name: value for name, value in of_second.items() if value != dims.symbol(name)},
    )


def _unify(given: Dim, taken: Dim, values: dict[str, Dim]) -> bool:
    given, taken = (dims.substitute(dim, values) for dim in (given, taken))
    if given == taken or dims.UNKNOWN in (given, taken):
        return True
    for side, other in ((taken, given), (given, taken)):
        solution = dims.solve_for(side, other) if isinstance(side, dims.Symbolic) else None
        if (
            solution is None
            or solution[0] in dims.symbols_in([other])
            or dims.negative(solution[1])
        ):
            continue
        found = dict([solution])
        if dims.substitute(side, found) == other:
            values.update({name: dims.substitute(v, found) for name, v in values.items()} | found)
            return True
    return False


def _inputs(graph: Graph) -> dict[str, Tensor]:
    return {tensor.name: tensor for tensor in graph.inputs}


def _named(name: object, tensors: Mapping[str, Tensor], lacking: str) -> Tensor:
    if not isinstance(name, str) or name not in tensors:
        message = f"{lacking} '{name}'; it has {', '.join(tensors) or 'none'}"
        raise misspelt(message, "undefined-name", str(name), tensors)
    return tensors[name]
