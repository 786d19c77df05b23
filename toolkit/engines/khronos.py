"""The interpreter of Khronos's `nnef` package as an engine."""

from collections.abc import Iterable

from nnefkit.engines.engine import Engine
from nnefkit.engines.process import RemoteModel
from nnefkit.extras import import_extra
from nnefkit.nnef.dialect import KHRONOS
from nnefkit.nnef.graph import Graph, Node
from nnefkit.nnef.text_model import TextModel
from nnefkit.registry.graph_quant import unwrapped
from nnefkit.registry.standard.convolution import FilterAttributes
from nnefkit.registry.standard.pooling import Pool
from nnefkit.registry.standard.reductions import IndexReduction
from nnefkit.registry.standard.resizing import MultilinearUpsample
from nnefkit.registry.standard.shapes import Tile, Transpose
from nnefkit.registry.standard.slicing import Pad, Slice

# Both lists describe the interpreter's table of kernels, not the operations.
LOWERED = (
    *("clamp", "prelu", "moments", "rms_pool", "separable_conv", "separable_deconv", "softabs"),
    *("batch_normalization", "l1_normalization", "l2_normalization", "copy_n", "add_n", "softmax"),
    *("local_response_normalization", "local_mean_normalization", "local_variance_normalization"),
    *("local_contrast_normalization", "nearest_downsample", "area_downsample", "nearest_upsample"),
    *("linear_quantize", "min_max_linear_quantize", "zero_point_linear_quantize"),
    "logarithmic_quantize",
)
"""What it runs only through the fragment's body. Its own softmax takes a single axis."""
ABSENT = (
    *("argmax_pool", "sample", "desample", "max_pool_with_index", "roi_resample"),
    *("avg_roi_pool", "max_roi_pool", "avg_roi_align", "max_roi_align"),
)
HIGHEST_RANK = 5
_RANKED = FilterAttributes | Pool | Transpose | Pad | Tile | Slice


def load(text: TextModel, graph: Graph, lowered: Iterable[str] = LOWERED) -> RemoteModel:
    return _remote(text, lowered).loaded()


def parse(text: TextModel) -> None:
    _remote(text, ()).parse()


def lacks(node: Node) -> str | None:
    op = unwrapped(node.op)
    if op.name in ABSENT:
        return f"Khronos's interpreter has no {op.name}"
    if form := _missing_form(node):
        return f"Khronos's interpreter has no {op.name} {form}"
    return None


def _missing_form(node: Node) -> str | None:
    op = unwrapped(node.op)
    if isinstance(op, FilterAttributes | Pool):
        borders = ("constant", "ignore") if isinstance(op, Pool) else ("constant",)
        if op.border not in borders:
            return f"with the border '{op.border}'"
    if isinstance(op, _RANKED) and node.output.fact.rank > HIGHEST_RANK:
        return f"on more than {HIGHEST_RANK} axes"
    if isinstance(op, IndexReduction) and len(op.axes) != 1:
        return "over several axes"
    if isinstance(op, MultilinearUpsample):
        is_plain = op.method != "aligned" and op.border in ("constant", "replicate")
        if not is_plain or op.factor not in ((2,), (2, 2)):
            return "in this form"
    return None


def _remote(text: TextModel, lowered: Iterable[str]) -> RemoteModel:
    import_extra("nnef", "verify", "running a model in Khronos's interpreter")
    names = [*lowered, *text.index.fragments]
    return RemoteModel("khronos", "Khronos's interpreter", text.files, lowered=names)


ENGINE = Engine("khronos", load, KHRONOS, lacks, parse, keeps_state=False)
