"""Operators that make a tensor from few numbers."""

import numpy as np

from nnefkit.nnef.facts import FLOAT32, INT64, DType, Fact
from nnefkit.nnef.values import Tensor
from nnefkit.onnx.importer.builder import FromOnnx
from nnefkit.onnx.importer.reading import dtype_of, type_code
from nnefkit.onnx.importer.rule import OnnxNode, Rules, unsupported
from nnefkit.onnx.importer.shape_arithmetic import as_integers
from nnefkit.registry import emit
from nnefkit.registry.standard.binary import EQ, SUB
from nnefkit.registry.tract_core.arrays import Range
from nnefkit.registry.tract_core.types import datum_type_name
from nnefkit.registry.tract_onnx.randomness import Multinomial, Random

RULES = Rules()
_CONSTANT_TYPES = {
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}


@RULES.add("Constant", "a literal, or `variable`")
def constant(g: FromOnnx, node: OnnxNode) -> Tensor:
    (name,) = node.attributes
    if name in _CONSTANT_TYPES:
        return g.constant(node[name], _CONSTANT_TYPES[name])
    if name.startswith("value_string"):
        raise unsupported("strings are not supported")
    array = node.file.dense_array(node[name]) if name == "sparse_value" else node[name]
    # Some exporters hold weights in these nodes, under the name that an initializer would have.
    is_weight = array.size > 8 and array.dtype != INT64 and "Constant" not in node.proto.output[0]
    stored = node.attributes[name].t.data_type
    if name == "value" and stored != type_code(array.dtype):
        tensor = g.constant(array, label=node.proto.output[0])
        g.shared.stored_types[tensor] = stored
        return tensor
    return g.constant(array, label=node.proto.output[0] if is_weight else None)


@RULES.add("ConstantOfShape", "`tract_core_broadcast`")
def constant_of_shape(g: FromOnnx, node: OnnxNode, shape: Tensor) -> Tensor:
    value = node.get("value", np.zeros((), FLOAT32))
    if "value" in node.attributes:
        dtype_of(node.attributes["value"].t.data_type)
    return g.broadcast_to(g.constant(value.reshape(())), tuple(g.extents(shape)))


@RULES.add("Range", "`tract_core_range`")
def range_(g: FromOnnx, node: OnnxNode, *bounds: Tensor) -> Tensor:
    numbers = [g.scalar(emit.cast_wide(g, bound)) for bound in bounds]
    if any(number.fact.value is None for number in numbers):  # perhaps an extent, as a float
        whole = [as_integers(g, number, INT64, may_round=False) for number in numbers]
        numbers = [each for each in whole if each] if all(whole) else numbers
    if all(number.fact.value is not None for number in numbers):
        numbers = list(map(g.as_index, numbers))
    return emit.cast(g, g.apply(Range(), *numbers), bounds[0].fact.dtype)


@RULES.add("EyeLike", "`tract_core_range`, `eq`")
def eye_like(g: FromOnnx, node: OnnxNode, like: Tensor) -> Tensor:
    diagonals = g.apply(SUB, g.positions(like, 1), g.positions(like, 0))
    return emit.cast(g, g.elementwise(EQ, diagonals, node["k"]), _result_type(node, like))


def _result_type(node: OnnxNode, like: Tensor | None) -> DType:
    return like.fact.dtype if like and node.get("dtype") is None else dtype_of(node["dtype"])


@RULES.add("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "`tract_onnx_random`")
def random(g: FromOnnx, node: OnnxNode, like: Tensor | None = None) -> Tensor:
    is_normal, seed = "Normal" in node.op_type, node.get("seed")
    op = Random(
        datum_type=datum_type_name(Fact(_result_type(node, like), ())),
        shape=g.shape(like) if like else tuple(node["shape"]),
        dist="normal" if is_normal else "uniform",
        parameters=(node["mean"], node["scale"]) if is_normal else (node["low"], node["high"]),
        seed=None if seed is None else int(seed),
    )
    return g.apply(op)


@RULES.add("Multinomial", "`tract_onnx_multinomial`")
def multinomial(g: FromOnnx, node: OnnxNode, x: Tensor) -> Tensor:
    op = Multinomial(dtype=node["dtype"], sample_size=node["sample_size"], seed=node.get("seed"))
    return g.apply(op, x)
