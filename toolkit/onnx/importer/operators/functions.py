"""The operators that are known to import through the function bodies by which ONNX defines them.

Any other operator that has a body is tried in the same way, so this list serves the documentation.
"""

from nnefkit.onnx.importer.rule import Rules

RULES = Rules()
_STANDARD = """
    AffineGrid Attention BlackmanWindow CausalConvWithState Celu CenterCropPad GeGLU GroupedMatMul
    HammingWindow HannWindow LinearAttention LogCumSumExp MeanVarianceNormalization Pack
    RotaryEmbedding Shrink Softsign SwiGLU Unpack
"""


@RULES.add(_STANDARD, "its function body")
@RULES.add("FlexAttention", "its function body", "ai.onnx.preview")
def function_body(*_: object) -> None:
    return None
