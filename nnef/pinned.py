"""Finds the statements that work for only one value of a symbol."""

from collections.abc import Iterator

from attrs import frozen

from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.graph import Graph, Node, map_operands
from nnefkit.nnef.values import Tensor

# A difference that is small for so large a value is a remainder, which many values make 0.
_HUGE, _LARGEST_REMAINDER = 2**40, 2**20
_TRIALS = (720, 1440)


@frozen
class Pin:
    """A node that needs `left` to equal `right`."""

    node: Node
    left: Dim
    right: Dim

    @property
    def symbols(self) -> set[str]:
        return dims.symbols_in([self.left - self.right])

    def __str__(self) -> str:
        difference = self.left - self.right
        solution = dims.solve(difference, 0) if isinstance(difference, dims.Symbolic) else None
        name, value = solution or ("", None)
        claim = f"{self.left} is {self.right}" if value is None else f"{name} is {value}"
        return f"{self.node.op.name} works only if {claim}"


def pins(graph: Graph) -> Iterator[Pin]:
    """At most one for each node. Only the symbols of the inputs count."""
    free = graph.input_symbols()
    for node in graph.own_nodes() if free else ():
        if all(dims.concrete(tensor.fact.shape) is not None for tensor in node.inputs):
            continue
        with dims.recorded_assumptions() as assumptions:
            _fails(graph, node, {})
        for assumed in assumptions:
            left, right = sorted((assumed.left, assumed.right), key=lambda d: isinstance(d, int))
            pin = Pin(node, left, right)
            # An operation may have accepted either of two shapes, so other values are tried.
            if pin.symbols <= free and _has_one_solution(pin):
                trials = (dict.fromkeys(pin.symbols, value) for value in _TRIALS)
                if any(_fails(graph, node, values) for values in trials):
                    yield pin
                    break


def _has_one_solution(pin: Pin) -> bool:
    if not pin.symbols or len(pin.symbols) > 1 and not isinstance(pin.right, int):
        return False
    far = dims.substitute(pin.left - pin.right, dict.fromkeys(pin.symbols, _HUGE))
    return isinstance(far, int) and abs(far) > _LARGEST_REMAINDER


def _fails(graph: Graph, node: Node, values: dims.Symbols) -> bool:
    try:
        operands = map_operands(lambda t: Tensor(t.name, t.fact.substituted(values)), node.operands)
        Builder(graph.library).add(node.op.bound(values), operands, node.conversions)
    except Error:
        return True
    return False
