"""Builds a `tract_core_scan` around a body that rules add to."""

from collections.abc import Sequence

from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Names
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.finishing import finish_body
from nnefkit.onnx.importer.naming import identifier
from nnefkit.registry.tract_core.scan import Full, Output, Port, Scan, Scanned, State, body_fact


class ScanBuilder:
    """A scan under construction. Nodes added to `body` may read the outer graph's tensors."""

    def __init__(self, g: FromOnnx, name: str) -> None:
        self.g, self.name, self.body = g, name, g.body_builder()
        self._names = Names(dims.symbols_in(dim for x in g.shared.inputs for dim in x.fact.shape))
        self._ports: list[tuple[Tensor, Tensor, Port]] = []
        self._states: list[Tensor] = []
        self._collected: list[tuple[str, Tensor, int, int]] = []

    def scanned(self, name: str, tensor: Tensor, axis: int = 0, step: int = 1) -> Tensor:
        """In the body, the tensor's slice of each step. It keeps the axis, with an extent of 1."""
        return self._parameter(name, tensor, Scanned(axis, step))

    def state(self, name: str, initial: Tensor) -> Tensor:
        self._states.append(self._parameter(name, initial, State(len(self._states))))
        return self._states[-1]

    def collect(self, name: str, tensor: Tensor, axis: int = 0, step: int = 1) -> None:
        """Make an output that joins a tensor's values along an axis."""
        self._collected.append((name, tensor, axis, step))

    def finish(self, next_states: Sequence[Tensor]) -> Sequence[Tensor]:
        """The last value of each state, then what was collected."""
        results: dict[str, Tensor] = {}
        for old, new in zip(self._states, next_states, strict=True):
            if old.fact.dtype != new.fact.dtype or old.fact.shape != new.fact.shape:
                message = f"a step turns the state '{old.name}' from {old.fact} into {new.fact}"
                raise Error(message, "shape")
            results[self._fresh(f"next_{old.name}")] = new
        outputs = [Output(index, last=True) for index in range(len(results))]
        for name, tensor, axis, step in self._collected:
            outputs.append(Output(len(results), axis=axis, step=step))
            results[self._fresh(name)] = tensor
        operands, parameters, ports = zip(*self._ports, strict=True)
        body, outer = finish_body(self.body, self.name, parameters, results)
        ports += (Full(),) * len(outer)
        op = Scan(body=body, ports=ports, outputs=tuple(outputs), reset_every_turn=True)
        return self.g.apply_all(op, [*operands, *outer])

    def _parameter(self, name: str, tensor: Tensor, port: Port) -> Tensor:
        parameter = self.body.parameter(self._fresh(name), body_fact(tensor.fact, port))
        self._ports.append((tensor, parameter, port))
        return parameter

    def _fresh(self, name: str) -> str:
        return self._names.fresh(identifier(name))
