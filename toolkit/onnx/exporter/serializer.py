"""Turns a lowered graph into ONNX's protocol buffers."""

import hashlib
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from attrs import frozen

from nnefkit.extras import import_extra
from nnefkit.grammar.errors import Error
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Names
from nnefkit.nnef.dims import Dim
from nnefkit.nnef.facts import INT64, Array, DType, Fact
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.operation import Literal, Measure
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.exporter.dimensions import Dimensions
from nnefkit.onnx.exporter.operators import IR_VERSION, OPSET, Initializer, Operator, Subgraph
from nnefkit.registry.standard.sources import Copy

onnx = import_extra("onnx", "onnx", "exporting to ONNX")

LARGEST_INLINE = 1024
"""Bytes. Shape inference reads small tensors, and never looks into external data."""


@frozen
class Exported:
    """An ONNX model whose larger initializers have no data yet. `weights` has that, by name."""

    proto: Any
    weights: dict[str, Array]


def serialize(graph: Graph, source: Graph) -> Exported:
    """`graph` is `source` lowered, which has the names and the shapes that a caller knows."""
    shared = _Shared(graph, source)
    writer = _GraphWriter(shared)
    inputs = {tensor.name: tensor.fact for tensor in source.inputs}
    writer.dimensions.read_inputs(inputs)
    writer.write(graph.nodes)
    for old, new in zip(source.outputs, graph.outputs, strict=True):
        if shared.values[new] != old.name:
            writer.operator("Identity", shared.values[new], outputs=[old.name])
            shared.values[new] = old.name
    ports = (
        [_value_info(t.name, t.fact, named=True) for t in tensors]
        for tensors in (source.inputs, source.outputs)
    )
    proto = onnx.helper.make_model(
        onnx.helper.make_graph(writer.nodes, source.name or "network", *ports, shared.initializers),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="nnefkit",
        producer_version=version("nnefkit"),
    )
    return Exported(proto, shared.weights)


class _Shared:
    """What a graph shares with its subgraphs: one set of names, and the initializers."""

    def __init__(self, graph: Graph, source: Graph) -> None:
        self.values = {new: old.name for old, new in zip(source.inputs, graph.inputs, strict=True)}
        self.reserved: dict[Tensor, str] = {}
        computed = {t for n in graph.nodes if isinstance(n.op, Operator) for t in n.outputs}
        for old, new in zip(source.outputs, graph.outputs, strict=True):
            if new in computed:
                self.reserved.setdefault(new, old.name)
        ports = {tensor.name for tensor in (*source.inputs, *source.outputs)}
        self.reserved |= {t: t.name for t in computed if t.given and t.name not in ports}
        self.names = Names([*ports, *self.reserved.values()])
        self.initializers: list[Any] = []
        self.weights: dict[str, Array] = {}
        self._stored: dict[object, str] = {}

    def name(self, tensor: Tensor) -> str:
        self.values[tensor] = self.reserved.get(tensor) or self.names.fresh(tensor.name or "t")
        return self.values[tensor]

    def initializer(self, array: Array, stem: str) -> str:
        """Equal constants share one, as the steps of an unrolled loop share their weights."""
        array = np.asarray(array, order="C")
        digest = hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()
        key = stem, array.dtype, array.shape, digest
        if key not in self._stored:
            name = self._stored[key] = self.names.fresh(stem)
            if array.nbytes > LARGEST_INLINE and array.dtype.kind != "U":
                self.weights[name] = array
                tensor = onnx.TensorProto(name=name, data_type=_type(array.dtype), dims=array.shape)
            else:
                tensor = onnx.numpy_helper.from_array(array, name)
            self.initializers.append(tensor)
        return self._stored[key]


class _GraphWriter:
    def __init__(self, shared: _Shared, outer: "_GraphWriter | None" = None) -> None:
        self.shared = shared
        self.nodes: list[Any] = []
        self.dimensions: Dimensions = Dimensions(self, outer.dimensions if outer else None)

    def operator(
        self, op_type: str, *inputs: str, outputs: Sequence[str] = (), **attributes: Any
    ) -> str:
        """Add a node, which is named after its first output. Gives that name."""
        outputs = outputs or [self.shared.names.fresh(op_type.lower())]
        fields = {key: self._attribute(value) for key, value in attributes.items()}
        self.nodes.append(onnx.helper.make_node(op_type, inputs, outputs, outputs[0], **fields))
        return outputs[0]

    def initializer(self, array: Array) -> str:
        return self.shared.initializer(array, "constant")

    def write(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            try:
                self._write(node)
            except Error as error:
                raise node.origin.locate(error) from None

    def _write(self, node: Node) -> None:
        op, values = node.op, self.shared.values
        if isinstance(op, Operator):
            inputs = [values[t] if t else "" for t in node.operands if not isinstance(t, list)]
            while inputs and not inputs[-1]:
                inputs.pop()
            outputs = [self.shared.name(tensor) for tensor in node.outputs]
            self.operator(op.op_type, *inputs, outputs=outputs, **op.attributes)
        elif isinstance(op, Literal):
            values[node.output] = self._constant(op)
        elif isinstance(op, Measure):
            self.dimensions.measure(op.symbol, self._item(node.inputs[0], op.index))
        elif isinstance(op, Copy):
            values[node.output] = values[node.inputs[0]]
        else:
            assert op.is_input

    def _constant(self, op: Literal) -> str:
        array, dtype = op.fact.value, op.fact.dtype
        assert array is not None
        if isinstance(op, Initializer):
            return self.shared.initializer(array, op.label)
        if array.dtype != object:
            return self.initializer(array)
        value = self.dimensions.vector(list(array.flat))
        if array.ndim != 1:
            value = self.operator("Reshape", value, self.initializer(np.array(array.shape, INT64)))
        return value if dtype == INT64 else self.operator("Cast", value, to=dtype)

    def _item(self, tensor: Tensor, index: tuple[int, ...]) -> str:
        value = self.shared.values[tensor]
        if index:
            value = self.operator("GatherND", value, self.initializer(np.array([index], INT64)))
        else:
            value = self.operator("Unsqueeze", value, self.initializer(np.zeros(1, INT64)))
        return value if tensor.fact.dtype == INT64 else self.operator("Cast", value, to=INT64)

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, Subgraph):
            return self._subgraph(value)
        return _type(value) if isinstance(value, np.dtype) else value

    def _subgraph(self, body: Subgraph) -> Any:
        shared, writer = self.shared, _GraphWriter(self.shared, self)
        inputs = [_value_info(shared.name(tensor), tensor.fact) for tensor in body.inputs]
        writer.write(body.nodes)
        unclaimed, outputs = {name for node in writer.nodes for name in node.output}, []
        for tensor in body.outputs:  # each needs a node of its own, inside the body
            name = shared.values[tensor]
            if name not in unclaimed:
                name = writer.operator("Identity", name)
            unclaimed.discard(name)
            outputs.append(_value_info(name, tensor.fact))
        return onnx.helper.make_graph(writer.nodes, body.name, inputs, outputs)


def _type(dtype: DType) -> Any:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(object) if dtype.kind == "U" else dtype)


def _value_info(name: str, fact: Fact, named: bool = False) -> Any:
    shape = [d if isinstance(d, int) else _axis_name(d) if named else None for d in fact.shape]
    return onnx.helper.make_tensor_value_info(name, _type(fact.dtype), shape)


def _axis_name(dim: Dim) -> str | None:
    names = [name for name in dims.symbols_in([dim]) if dims.symbol(name) == dim]
    return names[0] if names else None if dim == dims.UNKNOWN else str(dim)
