"""Makes a graph of what rules have built: drops dead nodes, stores constants, names tensors."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from nnefkit.grammar.errors import Error
from nnefkit.grammar.syntax import KEYWORDS
from nnefkit.nnef import dims
from nnefkit.nnef.builder import Builder, Names
from nnefkit.nnef.facts import BOOL, FLOAT32, INT32, Array
from nnefkit.nnef.files import inner_path, is_litter, loose_name
from nnefkit.nnef.graph import Graph, Node, live_nodes, map_operands
from nnefkit.nnef.operation import Literal, Measure, Nested
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer import naming
from nnefkit.onnx.importer.builder import FromOnnx, Module
from nnefkit.onnx.importer.fragments import PreciseSigmoid
from nnefkit.onnx.importer.rule import unsupported
from nnefkit.onnx.importer.weights import weight_of
from nnefkit.registry.declaration import Primitive
from nnefkit.registry.standard.sources import Copy
from nnefkit.registry.standard.unary import SIGMOID
from nnefkit.registry.tract_core.scan import Scan
from nnefkit.registry.tract_core.types import TypedCast, datum_type_name

LARGEST_LITERAL = 8
SMALLEST_SHARED = 1 << 16
"""A weight of this many items is stored once, even if statements must then rearrange it."""
LONGEST_LABEL = 200
_PREFIX = re.compile(r"tract_(core_|onnx_|transformers_)?")
_ROLE = re.compile(r"(weight|bias|mean|var|scale|zero_point|gamma|beta)(?:_quantized)?\Z")


def finish_model(
    g: FromOnnx, name: str, outputs: Sequence[tuple[str, Tensor]]
) -> tuple[Graph, dict[str, str]]:
    """The graph, and the comment that goes above the first tensor of each layer."""
    inputs, named = g.shared.inputs, {tensor.name: tensor for tensor in g.shared.inputs}
    for port, tensor in outputs:
        node = g.producers.get(tensor)
        if node and node.op is SIGMOID and tensor.fact.dtype == FLOAT32:
            node.op = PreciseSigmoid()
        named[port] = named.get(port) or _as_result(g, tensor, port)
    results = [named[port] for port, _ in outputs]
    nodes = live_nodes(g.nodes, [*inputs, *results])
    read = {*results, *(tensor for node in nodes for tensor in node.inputs)}
    # A name that starts with `_` tells `check` that a tensor is unused on purpose.
    spare = [
        _copied(g, tensor, f"_{naming.identifier(tensor.name)}")
        for tensor in inputs
        if tensor not in read
    ]
    nodes += [g.producers[tensor] for tensor in spare]
    graph, comments = _Writer(g, inputs, nodes, results).graph(naming.identifier(name or "network"))
    if spare:
        comments[spare[0].name] = "Inputs that no statement reads"
    return graph, comments


def finish_body(
    g: FromOnnx, name: str, parameters: Sequence[Tensor], results: dict[str, Tensor]
) -> tuple[Graph, list[Tensor]]:
    """A loop's body, and the outer tensors that it reads, which follow its own parameters."""
    outputs = [_as_result(g, tensor, key) for key, tensor in results.items()]
    nodes = live_nodes(g.nodes, outputs)
    own = {*parameters, *(tensor for node in nodes for tensor in node.outputs)}
    measured = {node.op.symbol for node in nodes if isinstance(node.op, Measure)}
    if any(node.symbols() & g.shared.measured.keys() - measured for node in nodes):
        raise unsupported("its body needs an extent that depends on data outside the loop")
    read = dict.fromkeys(tensor for node in nodes for tensor in node.inputs)
    for parameter in parameters:
        parameter.name = parameter.name if parameter in read else f"_{parameter.name}"
    outer = [tensor for tensor in read if tensor not in own and not _is_literal(g, tensor)]
    inner = {tensor: _parameter_for(g, tensor) for tensor in outer}
    for node in nodes:
        node.operands = map_operands(lambda tensor: inner.get(tensor, tensor), node.operands)
    return _Writer(g, [*parameters, *inner.values()], nodes, outputs).graph(name)[0], outer


def _parameter_for(g: FromOnnx, tensor: Tensor) -> Tensor:
    is_stored = g.is_constant(tensor)
    name = (
        _role(g.shared.labels.get(tensor))
        if is_stored
        else tensor.name
        if tensor.given
        else "outer"
    )
    return Tensor(naming.identifier(name), tensor.fact.with_shape(tensor.fact.shape))


def _as_result(g: FromOnnx, tensor: Tensor, name: str) -> Tensor:
    node = g.producers.get(tensor)
    if tensor.given or node is None or not g.has_built(node):
        return _copied(g, tensor, name)
    tensor.name, tensor.given = name, True
    return tensor


def _copied(g: FromOnnx, tensor: Tensor, name: str) -> Tensor:
    copy = Tensor(name, tensor.fact, given=True)
    g.producers[copy] = node = Node(Copy(), (tensor,), (copy,), g.origin)
    g.nodes.append(node)
    return copy


def _is_literal(g: FromOnnx, tensor: Tensor) -> bool:
    """Whether a tensor is a constant that goes into the text, not into a file."""
    value = tensor.fact.value
    if value is None or not g.is_constant(tensor):
        return False
    if value.dtype == object:
        return True
    label = g.shared.labels.get(tensor)
    is_weight = label and value.dtype.kind == "f" and (value.size > 1 or _role(label) == "bias")
    if is_weight or not 0 < value.size <= LARGEST_LITERAL:
        return False
    if value.dtype.kind == "f":
        return bool((value.astype(FLOAT32) == value).all() or not value.ndim and np.isnan(value))
    return bool((value <= dims.LARGEST_INTEGER).all() and (value >= -dims.LARGEST_INTEGER).all())


def _result_suffixes(node: Node) -> list[str]:
    """What tells the results of one node apart."""
    op = node.op
    if isinstance(op, Scan):
        return [f"_{op.body.outputs[output.result].name}" for output in op.outputs]
    if len(node.outputs) > 1 and isinstance(op, Primitive):
        return [f"_{name}" for name in op.result_names]
    return [""] * len(node.outputs)


def _role(label: str | None) -> str:
    """What a stored tensor is to its module."""
    if label is None:
        return "constant"
    if found := _ROLE.search(label):
        return found[1].lower()
    return found[1] if (found := re.search(r"\.([a-z][a-z_]{2,20})\Z", label)) else "weight"


class _Writer(Builder):
    """A builder of the final graph. It puts each constant before the first node that reads it."""

    def __init__(
        self,
        g: FromOnnx,
        inputs: Sequence[Tensor],
        nodes: list[Node],
        outputs: Sequence[Tensor],
    ) -> None:
        super().__init__(g.library)
        self.g, self.inputs, self.outputs, self.source = g, inputs, outputs, nodes
        self._stored: dict[Tensor, Tensor] = {}
        self._label_names = Names()
        layouts = {t for node in nodes for t in node.inputs if t in g.shared.labels}
        self._layout_counts = Counter(map(self._initializer_of, layouts))
        paths = {
            node: node.origin.path if isinstance(node.origin, Module) else () for node in nodes
        }
        relative = naming.without_common_start(paths.values())
        self._paths = {node: relative[path] for node, path in paths.items()}
        self._full_paths = paths

    def graph(self, name: str) -> tuple[Graph, dict[str, str]]:
        modules = naming.short_names(self._paths.values())
        last = {path: node for node, path in self._paths.items()}
        parents = {path[:end] for path in last for end in range(len(path))} | {()}
        openers: dict[Tensor, str] = {}
        layer: naming.Path = ()
        for node in self.source:
            path, start = self._paths[node], len(self.nodes)
            module, op = modules[path], _PREFIX.sub("", node.op.name)
            # The result of an innermost module takes that module's name.
            is_result = last[path] is node and path not in parents
            stem = module if is_result or module.endswith(op) else f"{module}_{op}".lstrip("_")
            node.operands = map_operands(partial(self._operand, stem=module or op), node.operands)
            self.nodes.append(node)
            for tensor, suffix in zip(node.outputs, _result_suffixes(node), strict=True):
                tensor.name = (
                    tensor.name if tensor.given else (module or op) + suffix if suffix else stem
                )
            first = next((t for new in self.nodes[start:] for t in new.outputs if t.name), None)
            if first and path and naming.layer_of(path) != layer:
                layer, whole = naming.layer_of(path), self._full_paths[node]
                openers[first] = ".".join(whole[: len(whole) - len(path) + len(layer)][-3:])
        symbols = dims.symbols_in(d for n in self.nodes for t in n.outputs for d in t.fact.shape)
        symbols |= dims.symbols_in(dim for t in self.g.shared.inputs for dim in t.fact.shape)
        bodies = [node.op.body.name for node in self.nodes if isinstance(node.op, Nested)]
        graph = self.finish(name, self.inputs, self.outputs, (), [*symbols, *KEYWORDS, *bodies])
        return graph, {tensor.name: text for tensor, text in openers.items()}

    def _operand(self, tensor: Tensor, stem: str) -> Tensor:
        if self.g.is_constant(tensor) and tensor not in self._stored:
            self._stored[tensor] = self._written(tensor, stem)
        return self._stored.get(tensor, tensor)

    def _written(self, tensor: Tensor, stem: str) -> Tensor:
        shared, value = self.g.shared, tensor.fact.value
        assert value is not None
        if _is_literal(self.g, tensor):
            return self._literal(tensor, value)
        label, step = shared.labels.get(tensor), shared.rearranged.get(tensor)
        name = f"{stem}_{_role(label)}"
        is_large = value.size >= SMALLEST_SHARED
        if step and is_large and self._layout_counts[self._initializer_of(tensor)] > 1:
            operands = map_operands(lambda operand: self._operand(operand, stem), step.operands)
            results = self.add(step.op, operands).outputs
            self._stored.update(zip(step.outputs, results, strict=True))
            for result in results:
                result.name = name
            return self._stored[tensor]
        variable = self.apply(
            self.library.variable(self._label(label or name), weight_of(value, name))
        )
        variable.name = name
        return variable

    def _literal(self, tensor: Tensor, value: Array) -> Tensor:
        """NNEF's literals have few types, so a constant of another is a cast of one."""
        fact = tensor.fact
        if value.dtype.kind == "f":
            written = self.g.constant(value, FLOAT32)
        else:
            written = self.g.tensor(value.tolist())
        literal = Tensor("", written.fact)
        self.nodes.append(Node(Literal(literal.fact), (), (literal,), self.origin))
        is_as_written = written.fact.dtype == fact.dtype and written.fact.tdim == fact.tdim
        if is_as_written and (fact.tdim or fact.dtype in (FLOAT32, INT32, BOOL)):
            return literal
        result = self.apply(TypedCast(to=datum_type_name(fact)), literal)
        digits = str(value.item()).replace("-", "minus_") if value.size == 1 else "items"
        result.name = naming.identifier(f"{datum_type_name(fact)}_{digits}")
        return result

    def _initializer_of(self, tensor: Tensor) -> Tensor:
        while step := self.g.shared.rearranged.get(tensor):
            tensor = step.inputs[0]
        return tensor

    def _label(self, name: str) -> str:
        """The name itself, if every file system can hold it and keep it apart from the others."""
        try:
            is_usable = inner_path(name, "label") == name and name.isprintable()
        except Error:
            is_usable = False
        if (
            not is_usable
            or len(name.encode()) > LONGEST_LABEL
            or any(map(is_litter, name.split("/")))
        ):
            name = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[-LONGEST_LABEL:] or "weight"
        return name + self._label_names.fresh(loose_name(name)).removeprefix(loose_name(name))
