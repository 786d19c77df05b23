"""Which rule streams which operation."""

from collections.abc import Sequence

from nnefkit.interpreter.streaming.pulser import Pulser, Rule
from nnefkit.interpreter.streaming.reach import Reach
from nnefkit.interpreter.streaming.rules import (
    attention,
    finals,
    framewise,
    layout,
    resize,
    stateful,
    windows,
)
from nnefkit.interpreter.streaming.timeline import Flow, Refusal
from nnefkit.nnef.graph import Node
from nnefkit.nnef.operation import Operation
from nnefkit.registry.graph_quant.wrappers import Quantized
from nnefkit.registry.nnefkit_rnn.sequences import BlockLstm, BlockLstmGrad
from nnefkit.registry.standard.binary import Binary, Select
from nnefkit.registry.standard.convolution import FilterAttributes
from nnefkit.registry.standard.joining import Concat, Split, Stack
from nnefkit.registry.standard.pooling import Pool
from nnefkit.registry.standard.products import MatMul
from nnefkit.registry.standard.regions import RegionOperation
from nnefkit.registry.standard.resizing import MultilinearUpsample
from nnefkit.registry.standard.sampling import IndexedMaxPool, MaxPool
from nnefkit.registry.standard.shapes import Reshape, Squeeze, Tile, Transpose, Unsqueeze
from nnefkit.registry.standard.slicing import Gather, Pad, Slice
from nnefkit.registry.standard.sources import Cast, Constant, Copy, Update, Variable
from nnefkit.registry.standard.unary import Unary
from nnefkit.registry.tract_core.arrays import Broadcast, Downsample, DynSlice, Range, Trilu
from nnefkit.registry.tract_core.einsum import Einsum
from nnefkit.registry.tract_core.fourier import Stft
from nnefkit.registry.tract_core.grid_sample import GridSample
from nnefkit.registry.tract_core.indexing import (
    GatherElements,
    GatherNd,
    OneHot,
    ScatterElements,
    ScatterNd,
    TractGather,
)
from nnefkit.registry.tract_core.quantized import QuantizedEinsum
from nnefkit.registry.tract_core.reductions import Cumsum
from nnefkit.registry.tract_core.resize import Resize
from nnefkit.registry.tract_core.scan import Scan
from nnefkit.registry.tract_core.submodel import Submodel
from nnefkit.registry.tract_core.types import ShapeOf, TypedCast
from nnefkit.registry.tract_extra.exp_norms import ExpNorm
from nnefkit.registry.tract_onnx.classical import DirectLookup, ReverseLookup, TreeEnsemble
from nnefkit.registry.tract_onnx.images import OnnxResize
from nnefkit.registry.tract_onnx.randomness import Multinomial, Random
from nnefkit.registry.tract_onnx.selection import NonMaxSuppression, NonZero
from nnefkit.registry.tract_pulse.delay import Delay
from nnefkit.registry.tract_pulse.padding import Mask, PulsePad
from nnefkit.registry.tract_pulse.sums import PulsedCumsum
from nnefkit.registry.tract_transformers.caches import Cache, CachedAttention
from nnefkit.registry.tract_transformers.experts import MixtureOfExperts
from nnefkit.registry.tract_transformers.linear_attention import CausalConv1dUpdate, GdnRecurrent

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
    ((GatherNd,), framewise.gather_nd),
    ((ScatterNd,), framewise.scatter_nd),
    ((GridSample,), framewise.grid_sample),
    ((RegionOperation,), framewise.regions),
    ((DirectLookup, ReverseLookup), framewise.lookup),
    ((TreeEnsemble, MixtureOfExperts), framewise.by_rows),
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
    ((Trilu,), layout.trilu),
    ((Split,), layout.split),
    ((Pad,), layout.pad),
    ((Concat,), layout.concat),
    ((Tile, Broadcast, Constant), layout.stretch),
    ((Scan,), stateful.scan),
    ((CausalConv1dUpdate, GdnRecurrent), stateful.own_state),
    ((Submodel,), stateful.submodel),
    ((ExpNorm,), stateful.exp_norm),
    ((Cumsum,), stateful.cumsum),
    ((Range,), stateful.range_),
]
_AT_EACH_PULSE = "it keeps a cache of its own, which goes by runs and not by frames"
_BY_DATA = "the data decides how many results it has"
_RANDOM = "it draws anew at each run, and does not say how it treats the time axis"
_REASONS: list[tuple[Kinds, str]] = [
    ((Random, Multinomial), _RANDOM),
    ((NonZero, NonMaxSuppression), _BY_DATA),
    ((Cache, CachedAttention), _AT_EACH_PULSE),
    ((Delay, Mask, PulsePad, PulsedCumsum), "it belongs to a model that is pulsed already"),
    ((BlockLstm,), "it keeps no state between runs; expand it first, with the rewrite expand-rnn"),
    ((BlockLstmGrad,), "it runs backwards, from the end of the sequence"),
    ((ShapeOf,), "it computes with the length of the stream"),
    ((Variable, Update), "a variable does not change with time, but from one sequence to the next"),
]


def rule_for(g: Pulser, node: Node) -> Rule:
    found = finals.rule_at(g, node) or attention.rule_at(g, node) or rule_or_reason(node.op)
    if not callable(found):
        raise Refusal(found or "it does not say how it treats the time axis")
    return found


def rule_or_reason(op: Operation) -> Rule | str | None:
    """An operation's rule, or else why it can have none. None is for a user's that does not say."""
    if op.is_input:
        return _input
    if op.is_elementwise and op.is_pure and not isinstance(op, Binary):
        return framewise.framewise
    is_compound = op.implements("expand")
    entries: Sequence[tuple[Kinds, Rule | str]]
    entries = _OWN_RULES if is_compound else [*_OWN_RULES, *_PRIMITIVE_RULES, *_REASONS]
    found = (entry for kinds, entry in entries if isinstance(op, kinds))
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
