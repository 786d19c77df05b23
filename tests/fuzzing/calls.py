"""One sound call of every operation, for the property tests to vary.

`F[n, 2]`, `I[...]`, `B[...]` and `U[...]` are inputs of floats, integers, logicals and bytes, and
`{...}` is a number. The letters n, c, k and w are small extents, drawn anew each time. An operation
that is not listed takes a float tensor for each operand that it requires.
"""

_POOL = "F[n, c, w + 3], size = [1, 1, 2]"
_ROI = "F[2, c, 4, 5], constant(shape = [2, 4], value = [0.0, 1.0, 3.0, 4.0, 1.5, 0.0, 4.0, 2.5]),"
_ROI += " I[2], output_size = [2, {k}]"
_GRU = "F[n, k], F[n, c], F[k + c, 2 * c], F[k + c, c], F[2 * c], F[c]"
_LSTM = "F[n, c], F[n, c], F[k + c, 4 * c], F[c], F[c], F[c], F[4 * c]"
_PARAMETERS = "a0 = 1, a_scale = 0.5, b0 = 0, b_scale = 2.0, c0 = 3, c_scale = 0.25"
_HEADS = "F[n, 2, w, c], F[n, 2, w, c], F[n, 2, w, c]"
_CACHE = (
    "F[1, 2, w, 4], name = 'k', axis = 2, datum_type = 'f32',"
    "past_sequence_shape = [1, 2, 0, 4], input_sequence_shape = [1, 2, {w}, 4]"
)
_GROUPS = {
    "external": "shape = [{n}, {c}]",
    "tract_core_external": "shape = [{n}, {c}], datum_type = 'f32'",
    "constant": "shape = [{n}, 2], value = [1.5]",
    "variable": "shape = [2], label = 'v'",
    "update": "variable<scalar>(shape = [2], label = 'v'), F[2]",
    "cast<integer>": "F[n, c]",
    "not": "B[n]",
    "and or tract_core_xor": "B[n, c], B[n]",
    "select": "B[n, c], F[n], F[n, c]",
    "all_reduce any_reduce": "B[n, c], axes = [1]",
    "sum_reduce mean_reduce max_reduce min_reduce argmax_reduce argmin_reduce moments "
    "l1_normalization l2_normalization tract_core_softmax tract_core_log_softmax "
    "tract_core_product_reduce tract_core_argmax_reduce_last tract_core_argmin_reduce_last": (
        "F[n, c, w], axes = [1]"
    ),
    "reshape": "F[n, c, w], shape = [0, -1]",
    "squeeze unsqueeze": "F[n, 1, w], axes = [1]",
    "transpose": "F[n, c, w], axes = [1, 0]",
    "split": "F[n, 3 * c], axis = 1, ratios = [1, 2]",
    "concat stack": "[F[n, c], F[n, c]], axis = 1",
    "unstack": "F[n, 2], axis = 1",
    "slice": "F[n, c + 2], axes = [1], begin = [1], end = [3]",
    "pad": "F[n, c + 2], padding = [(0, 0), (1, 2)]",
    "tile": "F[n, c], repeats = [2, {k}]",
    "gather tract_core_gather": "F[n + 1, c + 1], I[k], axis = 1",
    "copy_n": "F[n], times = 2",
    "add_n": "[F[n, c], F[n]]",
    "matmul": "F[w, n, k], F[w, k, c]",
    "linear": "F[n, k], F[c, k], F[1, c]",
    "conv": "F[n, c, w + 3], F[k, c, 2], F[1, k]",
    "deconv": "F[n, c, w], F[c, c, 3], F[1, c]",
    "separable_conv": "F[n, c, w + 3], F[c, 1, 2], F[k, c, 1]",
    "separable_deconv": "F[n, 1, w], F[1, 1, 3], F[1, 1, 1]",
    "box debox avg_pool rms_pool argmax_pool max_pool max_pool_with_index "
    "local_response_normalization local_mean_normalization local_variance_normalization "
    "local_contrast_normalization": _POOL,
    "sample desample": "F[n, c, w], I[n, c, w], size = [1, 1, 2]",
    "nearest_downsample area_downsample nearest_upsample multilinear_upsample": (
        "F[n, c, 2 * w], factor = [2]"
    ),
    "avg_roi_pool max_roi_pool roi_resample": _ROI,
    "avg_roi_align max_roi_align": f"{_ROI}, sampling_rate = [2, 1]",
    "batch_normalization": "F[n, c, w], F[1, c], F[1, c], F[1, c], F[1, c], epsilon = 9.0",
    "linear_quantize": "F[n, c], -1.0, 2.0, bits = 4",
    "min_max_linear_quantize": "F[n, c], -1.0, 2.0, bits = 4, signed = true, symmetric = false",
    "zero_point_linear_quantize": "F[n, c], 1, 0.5, bits = 4, signed = true, symmetric = false",
    "logarithmic_quantize": "F[n, c], 4.0, bits = 3",
    "leaky_relu": "F[n, c], alpha = 0.1",
    "softabs": "F[n, c], epsilon = 0.1",
    "parametric_softplus scaled_tanh": "F[n, c], alpha = 2.0, beta = 0.5",
    "tract_core_cast": "F[n, c], to = 'i8'",
    "tract_core_rms_norm tract_transformers_rms_norm": "F[n, c], axis = 1",
    "tract_core_cumsum": "F[n, c], axis = 1, exclusive = false, reverse = false",
    "tract_core_gelu_approx tract_transformers_gelu_approx": "F[n, c], fast_impl = false",
    "tract_core_range": "1, {n + 3}, 2",
    "tract_core_trilu": "F[n, c], I[], upper = true",
    "tract_core_dyn_slice": "F[n, c + 2], 1, 3, len = 2, axis = 1",
    "tract_core_downsample": "F[n, c + 2], axis = 1, stride = 2",
    "tract_core_broadcast": "F[n, 1], shape = [{n}, {c}]",
    "tract_core_gather_elements": "F[n, c + 1], I[n, k], axis = 1",
    "tract_core_gather_nd": "F[n + 1, c], I[k, 1], batch_dims = 0",
    "tract_core_scatter_elements": "F[n, c + 1], I[n, 1], F[n, 1], axis = 1",
    "tract_core_scatter_nd": "F[n + 1, c], I[1, 1], F[1, c]",
    "tract_core_one_hot": "I[n], axis = 1, dim = {k + 1}",
    "tract_core_topk": "F[n, c + 1], 2, axis = 1, largest = true",
    "tract_core_einsum": "[F[n, k], F[c, k]], expr = 'ak,bk->ab', acc = 'f32'",
    "tract_core_fft": "F[n, c, 2], axis = 1, inverse = false",
    "tract_core_stft": "F[n, w + 4, 2], axis = 1, frame = 4, stride = 2",
    "tract_core_bitand tract_core_bitor tract_core_bitxor tract_shl tract_shr": ("I[n, c], I[n]"),
    "tract_core_bitnot": "I[n, c]",
    "tract_core_scan": (
        "body = 'step', scan = [('x', F[n, c], 0, 1)], full = [],"
        "state = [('s', F[1, c], 'y')], output = [('y', 'full', 0, 1)]"
    ),
    "tract_core_lstm_epilogue": "F[n, 4 * c], F[n, c], hidden = {c}",
    "tract_core_gru_epilogue": "F[n, 3 * c], F[n, 3 * c], F[n, c], hidden = {c}",
    "tract_extra_exp_unit_norm tract_extra_exp_mean_norm": "F[w, c], F[c], axis = 0, alpha = 0.5",
    "tract_transformers_sdpa": (
        "F[n, 2, w, c], F[n, 2, k, c], F[n, 2, k, c],"
        "datum_type = 'f32', acc_datum_type = 'f32', is_causal = false"
    ),
    "tract_transformers_scaled_masked_softmax": "F[n, w, c], F[1, w, c], scale = 0.5",
    "tract_transformers_apply_rope": "F[n, w, 2 * c], F[1, w, 2 * c], F[1, w, 2 * c]",
    "tract_core_pow_const": "F[n, c], exponent = 2.0",
    "tract_core_clamped_swiglu": "F[n, c], F[n, c], alpha = 1.7, limit = 1.0",
    "tract_core_scaled_rms_norm": "F[n, c], F[c], axis = 1",
    "tract_core_matmul": "F[n, k], F[k, c], axes = [0, 1, 0, 1, 0, 1]",
    "tract_core_resize tract_onnx_resize": "F[n, c, w], [1.0, 1.0, 2.0]",
    "tract_core_grid_sample tract_onnx_grid_sample": "F[n, c, 3, w], F[n, k, 2, 2]",
    "tract_core_gru_seq": (
        "F[n, w, k], F[3 * c, k], F[3 * c, c], F[1, 6 * c], F[n, 1, c],"
        "hidden = {c}, chunk = 1, has_bias = true"
    ),
    "tract_core_qconv": f"U[n, c, w + 2], U[k, c, 2], 0, groups = 1, {_PARAMETERS}",
    "tract_core_qmatmul": (
        f"U[n, k], U[k, c], 0, axes = [0, 1, 0, 1, 0, 1], {_PARAMETERS}, output_type = 'u8'"
    ),
    "tract_core_einsum_q": (
        f"[U[n, k], U[k, c]], expr = 'ak,kb,,,,,,,->ab', acc = 'i32', output = 'u8', {_PARAMETERS}"
    ),
    "tract_core_submodel": "F[2], label = 'inner'",
    "tract_onnx_lrn": "F[n, c, w], size = 3",
    "tract_onnx_non_zero": "B[n, c], count_symbol = 'N'",
    "tract_onnx_non_max_suppression": "F[n, w, 4], F[n, c, w], 2, 0.5",
    "tract_onnx_random": (
        "datum_type = 'f32', shape = [{n}], dist = 'normal', parameters = [0.0, 1.0], seed = 1"
    ),
    "tract_onnx_multinomial": "F[n, c], seed = 1.0",
    "tract_onnx_ml_direct_lookup": "I[n], F[c], F[]",
    "tract_onnx_ml_reverse_lookup": "I[n], I[c], fallback = -1",
    "tract_onnx_ml_tree_ensemble_classifier": (
        "F[n, 1], tract_core_cast([0], to = 'u32'),"
        "tract_core_cast([[0, 1, 2, 0, 3], [0, 1, 0, 0, 0], [1, 2, 0, 0, 0]], to = 'u32'),"
        "tract_core_cast([[0, 1065353216], [1, 1065353216]], to = 'u32'),"
        "max_used_feature = 0, n_classes = 2, aggregate_fn = 'SUM'"
    ),
    "tract_pulse_delay": "F[w, c], axis = 0, delay = 2, overlap = 1",
    "tract_pulse_mask": "F[w, c], axis = 0, begin = 1, end = 2, value = 0.0",
    "tract_pulse_pulse_pad": (
        "F[w + 2, c], axis = 0, before = 1, after = 1, begin_input = 1, end_input = 3,"
        "border = 'constant', overlap = 0"
    ),
    "tract_pulse_cumsum": "F[w, c], axis = 0, exclusive = false, skip = 1",
    "tract_transformers_dyn_kv_cache": _CACHE,
    "tract_transformers_quantized_dyn_kv_cache": f"{_CACHE}, bits = 8, per_channel = 0",
    "tract_transformers_window_kv_sdpa": f"{_HEADS}, axis = 2, window = 3",
    "tract_transformers_quantized_kv_sdpa": f"{_HEADS}, axis = 2",
    "tract_transformers_causal_conv1d_update tract_qwen35_causal_conv1d_update": (
        "F[n, c, w], F[c, 4], F[n, c, 4]"
    ),
    "tract_transformers_gdn_recurrent tract_qwen35_gdn_recurrent": (
        "F[n, w, 2, c], F[n, w, 2, c], F[n, w, 2, c], F[n, w, 2], F[n, w, 2], F[n, 2, c, c]"
    ),
    "tract_moe_ffn": (
        "F[n, c], F[3, c], F[3, c, k], F[3, k, c],k = 2, activation = 'relu', gate = 'softmax_topk'"
    ),
    "gru_block_cell": _GRU,
    "gru_block_cell_grad": _GRU + ", F[n, c]" * 4,
    "lstm_block_cell": f"F[n, k], {_LSTM}",
    "lstm_block_cell_grad": f"F[n, k], {_LSTM}" + ", F[n, c]" * 8,
    "block_lstm": f"I[], F[w, n, k], {_LSTM}",
    "block_lstm_grad": f"I[], F[w, n, k], {_LSTM}" + ", F[w, n, c]" * 9,
}
CALLS = {
    callee.partition("<")[0]: f"{callee}({arguments})"
    for callees, arguments in _GROUPS.items()
    for callee in callees.split()
}
STEP = (
    "fragment step(x: tensor<scalar>, s: tensor<scalar>) -> (y: tensor<scalar>) { y = add(x, s); }"
)
