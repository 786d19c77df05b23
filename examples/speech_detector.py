"""Writes detector.onnx, a small audio network with random weights, and inputs for it in samples/.

It stands in for a model from PyTorch, whose exporter names nodes and weights in this way.
"""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

TEXT = """
<ir_version: 10, opset_import: ["": 18]>
detector (float[1, 32, time] mel) => (float[time, 1, 1] speech)
<int64[1] axes = {1}>
{
    ["/stem/conv/Conv"] filtered = Conv<pads = [2, 0]>(mel, "stem.conv.weight", "stem.conv.bias")
    ["/stem/act/Relu"] features = Relu(filtered)
    ["/gru/Transpose"] frames = Transpose<perm = [2, 0, 1]>(features)
    ["/gru/GRU"] states = GRU<hidden_size = 64, linear_before_reset = 1>(frames, "gru.W", "gru.R")
    ["/gru/Squeeze"] hidden = Squeeze(states, axes)
    ["/head/MatMul"] logits = MatMul(hidden, "head.weight")
    ["/head/Sigmoid"] speech = Sigmoid(logits)
}
"""
SHAPES = {
    "stem.conv.weight": (64, 32, 3),
    "stem.conv.bias": (64,),
    "gru.W": (1, 192, 64),
    "gru.R": (1, 192, 64),
    "head.weight": (64, 1),
}

random, model = np.random.default_rng(0), onnx.parser.parse_model(TEXT)
for name, shape in SHAPES.items():
    weights = random.standard_normal(shape, np.float32) / 10
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
onnx.save(model, "detector.onnx")

Path("samples").mkdir(exist_ok=True)
for number in range(4):
    np.savez(f"samples/{number}.npz", mel=random.standard_normal((1, 32, 100), np.float32))
