"""What nnefkit needs of another runtime."""

from collections.abc import Callable, Sequence
from typing import Protocol

from attrs import frozen

from nnefkit.nnef.dialect import Dialect
from nnefkit.nnef.facts import Array
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.text_model import TextModel


class Program(Protocol):
    """A model that a runtime has loaded."""

    def __call__(self, inputs: Sequence[Array], fresh: bool = True, /) -> Sequence[Array]:
        """The outputs, in the graph's order. The inputs come in its order and types too.

        Unless `fresh`, the run starts from the state that the last one left.
        """


@frozen
class Engine:
    """Another runtime.

    `load` hands it a model without converting it, given the text and the graph that this says.
    Whatever the runtime refuses, then or in a run, is an `Error`.
    """

    name: str
    load: Callable[[TextModel, Graph], Program]
    dialect: Dialect | None = None
    """What a model is converted to first. None if `load` takes either dialect."""
    lacks: Callable[[Node], str | None] = lambda node: None
    """For a node that is valid in the target's format but that the runtime cannot run: why."""
    parse: Callable[[TextModel], object] = lambda text: None
    """Reads a model that may hold such nodes, and raises if the runtime refuses its files."""
    keeps_state: bool = True
    """False if every run starts from fresh state, whatever its program is told."""
