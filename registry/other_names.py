"""What PyTorch and ONNX call the operations, where NNEF calls them something else."""

import re

from attrs import frozen


@frozen
class Equivalent:
    """The operations to look at, the likeliest first, and how they are used to the same end."""

    operations: tuple[str, ...]
    advice: str = ""


# Other names | operations | advice. A name is matched without case, underscores or a final "2d".
_TABLE = """
layer_norm LayerNormalization | moments rsqrt | write m, v = moments(x, axes = [...]); y = (x - m) * rsqrt(v + 1e-5) * weight + bias
instance_norm InstanceNormalization | moments rsqrt | write m, v = moments(x, axes = [2, 3]); y = (x - m) * rsqrt(v + 1e-5)
group_norm GroupNormalization | moments reshape | reshape to [N, groups, -1], normalize with moments over axis 2, and reshape back
rms_norm RMSNormalization | tract_core_rms_norm mean_reduce | or write x * rsqrt(mean_reduce(x * x, axes = [...]) + 1e-6)
batch_norm | batch_normalization | the order is mean, variance, offset, scale, each of shape [1, C]
normalize LpNormalization | l2_normalization l1_normalization
LRN local_response_norm | local_response_normalization
Gemm addmm dense fully_connected | linear matmul | linear transposes its filter, as PyTorch does
mm bmm dot | matmul | both operands need the same rank
Conv convolution depthwise_conv | conv | for no padding, write padding = [(0, 0), ...]; the default pads as "same" does
ConvTranspose transposed_conv | deconv
AveragePool AvgPool | avg_pool | size and stride cover every axis, as in [1, 1, 2, 2]
MaxPool | max_pool | size and stride cover every axis, as in [1, 1, 2, 2]
MaxUnpool | desample
GlobalAveragePool global_avg_pool adaptive_avg_pool | mean_reduce | write mean_reduce(x, axes = [2, 3])
GlobalMaxPool adaptive_max_pool | max_reduce | write max_reduce(x, axes = [2, 3])
upsample interpolate Resize | nearest_upsample multilinear_upsample tract_core_resize
downsample | nearest_downsample area_downsample
pixel_shuffle pixel_unshuffle DepthToSpace SpaceToDepth | reshape transpose | reshape, transpose, and reshape again
view flatten unflatten | reshape
permute swapaxes movedim | transpose
cat concatenate | concat
chunk | split
unbind | unstack
narrow | slice
flip | slice | give a negative stride
expand expand_as broadcast_to repeat | tile tract_core_broadcast
expand_dims | unsqueeze
embedding index_select take | gather
where masked_fill | select
clip hardtanh relu6 | clamp
dropout Identity clone contiguous | copy | it changes nothing at inference
zeros ones full ConstantOfShape | constant
arange | tract_core_range
tril triu | tract_core_trilu
Shape size | shape_of tract_core_shape_of
to astype | cast tract_core_cast
sum ReduceSum | sum_reduce
mean ReduceMean | mean_reduce
amax ReduceMax | max_reduce
amin ReduceMin | min_reduce
prod ReduceProd | tract_core_product_reduce
var std var_mean | moments
argmax | argmax_reduce
argmin | argmin_reduce
any | any_reduce
all | all_reduce
maximum | max
minimum | min
multiply | mul
subtract | sub
divide true_divide | div
reciprocal | rcp
square | sqr
negative | neg
Equal | eq
not_equal | ne
Less | lt
LessOrEqual less_equal | le
Greater | gt
GreaterOrEqual greater_equal | ge
logical_and | and
logical_or | or
logical_not | not
swish | silu
log_softmax | tract_core_log_softmax softmax | or write log(softmax(x, axes = [...]))
scaled_dot_product_attention Attention MultiheadAttention sdpa | tract_transformers_sdpa matmul softmax
RotaryEmbedding rope | tract_transformers_apply_rope
LSTM | block_lstm lstm_block_cell tract_core_scan
GRU | tract_core_gru_seq gru_block_cell tract_core_scan
RNN Loop | tract_core_scan
QuantizeLinear DequantizeLinear | zero_point_linear_quantize tract_core_cast
DFT rfft irfft ifft | tract_core_fft
"""  # noqa: E501


def plain_name(name: str) -> str:
    """Equal for `torch.nn.MaxPool2d`, `F.max_pool2d`, `onnx::MaxPool` and `max_pool`."""
    last = re.split(r"[.:]", name.strip().removesuffix("()"))[-1]
    return re.sub(r"[-_ ]|[123]d_?$", "", last.lower())


EQUIVALENTS = {
    plain_name(name): Equivalent(tuple(operations.split()), *advice)
    for names, operations, *advice in (row.split(" | ") for row in _TABLE.strip().splitlines())
    for name in names.split()
}
