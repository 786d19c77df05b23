"""What quantizing a model saved, what it cost, and what it left alone."""

from attrs import frozen

from nnefkit.arrays.statistics import Distance
from nnefkit.nnef.rewriting import Outcome


@frozen
class QuantizationReport:
    """The bytes of the weights, and the errors on the samples; without samples, there are none.

    `outputs` compares each output with the original's. `layers` starts with the layer that costs
    most: each has the relative error of its results when it alone is quantized. `left` lists what
    stays float32, with the reason.
    """

    kind: str
    bytes_before: int
    bytes_after: int
    samples: int
    outputs: dict[str, Distance]
    layers: dict[str, float]
    left: tuple[Outcome, ...]
