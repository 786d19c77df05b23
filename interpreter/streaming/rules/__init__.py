"""Which rule streams which operation."""

from nnefkit.interpreter.streaming.pulser import Pulser, Rule
from nnefkit.interpreter.streaming.reach import Reach
from nnefkit.interpreter.streaming.rules import framewise, layout, resize, stateful, windows
from nnefkit.interpreter.streaming.timeline import Flow, Refusal
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Operation
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.standard.binary import Binary, Select
from nnefkit.registry.standard.convolution import FilterAttributes
from nnefkit.registry.standard.joining import Concat, Split, Stack
from nnefkit.registry.standard.pooling import Pool
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.resizing import MultilinearUpsample
from nnefkit.registry.standard.sampling import IndexedMaxPool, MaxPool
from nnefkit.registry.standard.shapes import Reshape, Squeeze, Tile, Transpose, Unsqueeze
from nnefkit.registry.standard.slicing import Gather, Pad, Slice
from nnefkit.registry.standard.sources import Cast, Constant, Copy
from nnefkit.registry.standard.unary import Unary
from nnefkit.registry.tract_core.arrays import Broadcast, Downsample, DynSlice, Range
from nnefkit.registry.tract_core.einsum import Einsum
from nnefkit.registry.tract_core.fourier import Stft
from nnefkit.registry.tract_core.indexing import (
    GatherElements,
    OneHot,
    ScatterElements,
    TractGather,
)
from nnefkit.registry.tract_core.quantized import QuantizedEinsum
from nnefkit.registry.tract_core.reductions import Cumsum
from nnefkit.registry.tract_core.resize import Resize
from nnefkit.registry.tract_core.scan import Scan
from nnefkit.registry.tract_core.submodel import Submodel
from nnefkit.registry.tract_core.types import TypedCast
from nnefkit.registry.tract_extra.exp_norms import ExpNorm
from nnefkit.registry.tract_onnx.images import OnnxResize

Kinds = tuple[type[Operation], ...]

# These come before an operation's expansion.
_OWN_RULES: list[tuple[Kinds, Rule]] = [
    ((MaxPool,), windows.windowed),
    ((IndexedMaxPool,), windows.max_pool_with_index),
]
_PRIMITIVE_RULES: list[tuple[Kinds, Rule]] = [
    ((Binary,), framewise.binary),
    ((Unary, Select, Copy, Cast, TypedCast), framewise.framewise),
    ((Transpose, Squeeze, Unsqueeze, Stack, MatMul), framewise.framewise),
    ((Gather, TractGather), framewise.gather),
    ((GatherElements, ScatterElements), framewise.by_elements),
    ((OneHot,), framewise.one_hot),
    ((Einsum, QuantizedEinsum), framewise.einsum),
    ((Pool, FilterAttributes), windows.windowed),
    ((Stft,), windows.stft),
    ((MultilinearUpsample,), resize.multilinear_upsample),
    ((Resize, OnnxResize), resize.resize),
    ((Reshape,), layout.reshape),
    ((Slice,), layout.slice_),
    ((DynSlice,), layout.dyn_slice),
    ((Downsample,), layout.downsample),
    ((Split,), layout.split),
    ((Pad,), layout.pad),
    ((Concat,), layout.concat),
    ((Tile, Broadcast, Constant), layout.stretch),
    ((Scan,), stateful.scan),
    ((Submodel,), stateful.submodel),
    ((ExpNorm,), stateful.exp_norm),
    ((Cumsum,), stateful.cumsum),
    ((Range,), stateful.range_),
]


def rule_for(op: Operation) -> Rule | None:
    if op.is_input:
        return _input
    if op.is_elementwise and op.is_pure and not isinstance(op, Binary):
        return framewise.framewise
    is_compound = op.implements("expand")
    rules = _OWN_RULES if is_compound else _OWN_RULES + _PRIMITIVE_RULES
    found = (rule for kinds, rule in rules if isinstance(op, kinds))
    if is_compound:
        return next(found, framewise.compound)
    return next(found, None if op.mixed_axes() is None else framewise.off_axis)


def _input(g: Pulser, node: Node) -> Flow:
    op, whole = node.op, node.output.fact
    axis, *others = g.time.axes_of(whole)
    if others:
        raise Refusal(f"the input {whole} has time on several axes")
    frames = g.time.frames_in(whole.shape[axis])
    shape = whole.with_extent(axis, g.extent(frames)).shape
    if isinstance(op, Quantized):
        op = op.changed(op=op.op.changed(shape=shape))
    else:
        op = op.changed(shape=shape)
    return Flow(g.apply(op), axis, frames, 0, whole.shape[axis], Reach(input=node.output.name))
