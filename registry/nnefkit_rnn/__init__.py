"""The registry `nnefkit_rnn`: TensorFlow's block GRU and LSTM operations."""

from nnefkit.registry.nnefkit_rnn import gru, lstm, sequences
from nnefkit.registry.registry import Registry

REGISTRY = Registry("nnefkit_rnn", [*gru.OPERATIONS, *lstm.OPERATIONS, *sequences.OPERATIONS])
