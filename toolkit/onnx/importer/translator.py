"""Walks ONNX graphs and functions, and applies each node's rule."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import onnx
from attrs import evolve, frozen
from onnx import AttributeProto, NodeProto, helper

from nnefkit.grammar.errors import Error, require
from nnefkit.grammar.limits import LimitError, current_limits, past_limit
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer import fusion
from nnefkit.onnx.importer.builder import FromOnnx, Module
from nnefkit.onnx.importer.naming import module_path
from nnefkit.onnx.importer.operators import RULES
from nnefkit.onnx.importer.reading import OnnxFile, domain_of, subgraphs, type_code
from nnefkit.onnx.importer.refusals import Failure, Refused
from nnefkit.onnx.importer.rule import OnnxNode, OnnxValue, unsupported

# What Python raises where a rule indexes or unpacks what a valid node would have had.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@frozen
class Scope:
    """The names that a node can read. Within a function, `attributes` are those of its call."""

    values: MutableMapping[str, Any]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto]
    depth: int = 0
    is_named: bool = True
    """The nodes are the author's, unlike those of a standard operator's function body."""


class Translator:
    def __init__(self, file: OnnxFile) -> None:
        self.file = file
        self.functions = {(f.domain, f.name, f.overload): f for f in file.model.functions}
        self._expanded = 0

    def main_graph(self, g: FromOnnx, inputs: Mapping[str, Tensor]) -> list[tuple[str, Tensor]]:
        """The outputs, with their names."""
        graph = self.file.model.graph
        try:
            with np.errstate(all="ignore"):
                outputs = self._graph(g, graph, Scope({}, self.file.opsets, {}), inputs)
        except Refused as failed:
            raise failed.as_error() from None
        for port, output in zip(graph.output, outputs, strict=True):
            require(type(output) is Tensor, f"the output '{port.name}' is no tensor", "unsupported")
        return [(port.name, output) for port, output in zip(graph.output, outputs, strict=True)]

    def _graph(
        self, g: FromOnnx, graph: onnx.GraphProto, outer: Scope, inputs: Mapping[str, Any]
    ) -> list[Any]:
        values: dict[str, Any] = {}
        for tensor in graph.initializer:
            values[tensor.name] = self._initializer(g, tensor)
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            values[name] = g.constant(self.file.dense_array(sparse), label=name)
        values.update(inputs)
        scope = evolve(outer, values=ChainMap(values, outer.values) if outer.values else values)
        return self._nodes(g, graph.node, scope, [port.name for port in graph.output])

    def _initializer(self, g: FromOnnx, proto: onnx.TensorProto) -> Tensor | Failure:
        try:
            tensor = g.constant(self.file.array(proto), label=proto.name)
        except Error as error:
            if error.code != "unsupported":
                raise
            return Failure(NodeProto(op_type="Constant", name=proto.name), error, ())
        g.shared.stored_types[tensor] = proto.data_type
        return tensor

    def _subgraph(
        self, scope: Scope, g: FromOnnx, graph: onnx.GraphProto, inputs: Sequence[OnnxValue]
    ) -> list[Any]:
        message = f"its subgraph takes {len(graph.input)} inputs, but gets {len(inputs)}"
        require(len(graph.input) == len(inputs), message, "argument")
        self._count(len(graph.node), scope)
        names, origin = [port.name for port in graph.input], g.origin
        try:
            return self._graph(g, graph, scope, dict(zip(names, inputs, strict=True)))
        finally:
            g.origin = origin

    def _nodes(
        self, g: FromOnnx, nodes: Sequence[NodeProto], scope: Scope, outputs: Sequence[str]
    ) -> list[Any]:
        for node in _in_order(nodes):
            inputs = [_look_up(scope, name) if name else None for name in node.input]
            if scope.is_named and node.op_type != "Constant":
                weights = [
                    g.shared.labels.get(x)
                    for x in inputs
                    if type(x) is Tensor and x.fact.dtype.kind == "f" and x.fact.rank
                ]
                if (path := module_path(node, weights)) is not None:
                    g.origin = Module(path=path)
            scope.values.update(
                zip(node.output, self._outputs(g, node, inputs, scope), strict=False)
            )
        results = [_look_up(scope, name) for name in outputs]
        if failures := [result for result in results if isinstance(result, Failure)]:
            raise Refused(failures)
        return results

    def _outputs(
        self, g: FromOnnx, node: NodeProto, inputs: list[Any], scope: Scope
    ) -> Sequence[Any]:
        error, causes = None, tuple(each for each in inputs if isinstance(each, Failure))
        try:
            self._require_known(node, scope)
            if not causes:
                return self._apply(g, node, inputs, scope)
        except LimitError:
            raise
        except Refused as failed:
            error, causes = failed.reason, failed.failures
        except Error as refusal:
            if refusal.code in ("weights", "missing-weights", "path", "foreign-file"):
                raise
            error = refusal
        except _MALFORMED as problem:
            error = Error(f"its inputs or attributes are not valid ({problem})", "argument")
        return [Failure(node, error, causes)] * len(node.output)

    def _require_known(self, node: NodeProto, scope: Scope) -> None:
        domain = domain_of(node.domain)
        if (node.domain, node.op_type, node.overload) in self.functions:
            return
        require(domain in scope.opsets, f"the model imports no opset of '{domain}'", "invalid")
        schema = _schema(node.op_type, scope.opsets[domain], domain)
        if (domain, node.op_type) not in RULES and not (schema and has_body(schema)):
            raise unsupported("")

    def _apply(
        self, g: FromOnnx, proto: NodeProto, inputs: list[Any], scope: Scope
    ) -> Sequence[Any]:
        attributes = _attributes(proto, scope)
        if function := self.functions.get((proto.domain, proto.op_type, proto.overload)):
            return self._call(g, function, proto, inputs, attributes, scope)
        domain = domain_of(proto.domain)
        opset = scope.opsets[domain]
        schema = _schema(proto.op_type, opset, domain)
        if schema:
            _check(proto, attributes, schema)
        results = None
        if rule := RULES.get((domain, proto.op_type)):
            node = OnnxNode(
                proto, attributes, schema, opset, self.file, partial(self._subgraph, scope)
            )
            while inputs and inputs[-1] is None:
                inputs = inputs[:-1]
            results = rule.build(g, node, *inputs)
        if results is None:
            require(schema, f"opset {opset} has no such operator", "unsupported")
            assert schema is not None
            body = _function_body(schema, opset, proto, attributes, inputs)
            defaults = {name: each.default_value for name, each in schema.attributes.items()}
            attributes = {name: each for name, each in defaults.items() if each.type} | attributes
            return self._call(g, body, proto, inputs, attributes, evolve(scope, is_named=False))
        if type(results) is Tensor:
            results = (fusion.fused(g, results),)
        wanted = max((i + 1 for i, name in enumerate(proto.output) if name), default=0)
        if len(results) < wanted:
            raise unsupported(f"only {len(results)} of its {wanted} outputs can be imported")
        return list(results)

    def _call(
        self,
        g: FromOnnx,
        function: onnx.FunctionProto,
        call: NodeProto,
        inputs: list[Any],
        attributes: dict[str, AttributeProto],
        outer: Scope,
    ) -> list[Any]:
        self._count(len(function.node), outer)
        scope = Scope(
            dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False)),
            {**outer.opsets, **{domain_of(o.domain): o.version for o in function.opset_import}},
            {default.name: default for default in function.attribute_proto} | attributes,
            outer.depth + 1,
            is_named=False,
        )
        wanted = {i: name for i, name in enumerate(function.output) if any(call.output[i : i + 1])}
        results = dict(
            zip(wanted, self._nodes(g, function.node, scope, [*wanted.values()]), strict=True)
        )
        return [results.get(index) for index in range(len(function.output))]

    def _count(self, nodes: int, scope: Scope) -> None:
        """Functions that call each other can make a small file stand for any number of nodes."""
        self._expanded += nodes + 1
        if scope.depth >= current_limits().recursion:
            raise past_limit("recursion", "the model's functions are nested too deeply")
        if self._expanded > current_limits().expansion:
            raise past_limit(
                "expansion", "the model's functions and loops expand to too many nodes"
            )


def has_body(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


@cache
def _schema(op_type: str, opset: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _look_up(scope: Scope, name: str) -> Any:
    try:
        return scope.values[name]
    except KeyError:
        raise Error(f"nothing in the model computes '{name}'", "undefined-name") from None


def _attributes(node: NodeProto, scope: Scope) -> dict[str, AttributeProto]:
    found = {
        a.name: scope.attributes.get(a.ref_attr_name) if a.ref_attr_name else a
        for a in node.attribute
    }
    return {name: attribute for name, attribute in found.items() if attribute is not None}


def _check(node: NodeProto, attributes: Mapping[str, AttributeProto], schema: Any) -> None:
    """An attribute that a rule would not read may mean other numbers."""
    declared = schema.attributes if attributes else {}
    for name, attribute in attributes.items():
        require(name in declared, f"it has no attribute '{name}' in this opset", "unknown-argument")
        require(attribute.type == int(declared[name].type), f"'{name}' has the wrong type", "type")
    fits = schema.min_input <= len(node.input) <= schema.max_input
    require(fits, f"it cannot take {len(node.input)} inputs in this opset", "argument")


def _function_body(
    schema: Any,
    opset: int,
    call: NodeProto,
    attributes: Mapping[str, AttributeProto],
    inputs: Sequence[Any],
) -> onnx.FunctionProto:
    """The function by which ONNX defines an operator, in its version nearest to the opset."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    function = onnx.FunctionProto()
    if schema.has_function:
        function.ParseFromString(schema.get_function_with_opset_version(version))
        return function
    names = [
        name if value is not None else "" for name, value in zip(call.input, inputs, strict=False)
    ]
    node = NodeProto(op_type=call.op_type, domain=call.domain, input=names, output=call.output)
    for name, attribute in attributes.items():
        node.attribute.append(attribute)
        node.attribute[-1].name = name
    body = schema.get_context_dependent_function_with_opset_version(
        version, node.SerializeToString(), [_type_of(x).SerializeToString() for x in inputs]
    )
    require(body, "ONNX defines no function body for these inputs", "unsupported")
    function.ParseFromString(body)
    return function


def _type_of(value: OnnxValue) -> onnx.TypeProto:
    if not isinstance(value, Tensor):
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in value.fact.shape]
    return helper.make_tensor_type_proto(type_code(value.fact.dtype), shape)


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        own = {port.name for port in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        names = [port.name for port in graph.output] + [n for i in graph.node for n in _reads(i)]
        yield from (name for name in names if name not in own)


def _in_order(nodes: Sequence[NodeProto]) -> Sequence[NodeProto]:
    """ONNX wants the nodes sorted, but runtimes do not, so graph editors leave them unsorted."""
    places = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {i: [places[x] for x in _reads(node) if x in places] for i, node in enumerate(nodes)}
    if all(earlier < index for index, indices in needs.items() for earlier in indices):
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        name = nodes[error.args[1][0]].output[0]
        raise Error(f"the graph has a cycle: '{name}' depends on itself", "invalid") from None
